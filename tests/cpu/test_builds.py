"""The C code under sanitizers, other compilers and other CPUs, and an install with no compiler."""

import json
import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

import accel_cpu
from accel_cpu import library

ROOT = Path(__file__).parents[2]
SOURCES = ROOT / "plugins/cpu/csrc"
HARNESS = Path(__file__).with_name("c") / "compare.c"
#: The harness takes one format in each round.
ROUNDS = len(set(library.FORMATS.values()))
x86_only = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 host")


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def link_harness(folder, built, compiler="gcc", flags=()):
    run(compiler, *flags, f"-I{SOURCES}", HARNESS, built, "-lm", "-o", folder / "compare")
    return folder / "compare"


def build(folder, compiler, flags=(), options=()):
    """The harness over a library that the project's own CMake files built, free of warnings."""
    settings = [f"-DCMAKE_C_COMPILER={compiler}", f"-DCMAKE_C_FLAGS=-Werror {' '.join(flags)}"]
    run("cmake", "-S", ROOT, "-B", folder, *settings, *options)
    run("cmake", "--build", folder, "--parallel", 2)
    return link_harness(folder, folder / "plugins/cpu" / library.FILE_NAME, compiler, flags)


@pytest.mark.system
def test_address_and_undefined_behaviour_sanitizers(tmp_path):
    flags = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
    # Instruction sets that this CPU cannot run need not be compiled.
    native = library.load()
    absent = [f"-Dcompiles_{name}=0" for name in native.built if name not in native.usable]
    assert run(build(tmp_path, "gcc", flags, absent), ROUNDS).split() == native.usable


@pytest.mark.full
def test_thread_sanitizer(tmp_path):
    harness = build(tmp_path, "gcc", ["-fsanitize=thread"])
    # Older runtimes cannot place their shadow memory under a recent kernel's randomisation.
    assert run("setarch", "-R", harness, 10).split() == library.load().usable


@pytest.mark.full
def test_clang(tmp_path):
    harness = build(tmp_path, "clang", options=["-DCMAKE_BUILD_TYPE=Release"])
    assert run(harness, 40).split() == library.load().usable


@x86_only
@pytest.mark.system
@pytest.mark.parametrize(
    ("cpu", "expected"),
    [("core2duo", ["portable"]), ("SandyBridge", ["portable"]), ("Haswell", ["portable", "avx2"])],
)
def test_the_installed_library_keeps_to_what_an_older_cpu_has(tmp_path, cpu, expected):
    installed = (Path(folder, library.FILE_NAME) for folder in accel_cpu.__path__)
    harness = link_harness(tmp_path, next(filter(Path.is_file, installed)))
    assert run("qemu-x86_64", "-cpu", cpu, harness, 4).split() == expected


@x86_only
@pytest.mark.system
def test_arm_under_emulation(tmp_path):
    target = ["-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_SYSTEM_PROCESSOR=aarch64"]
    options = [*target, "-DCMAKE_BUILD_TYPE=Release"]
    harness = build(tmp_path, "aarch64-linux-gnu-gcc", options=options)
    qemu = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu"]
    assert run(*qemu, "neoverse-n1", harness, ROUNDS).split() == ["portable", "neon_dot"]
    assert run(*qemu, "cortex-a53", harness, 2).split() == ["portable"]


@x86_only
@pytest.mark.system
def test_vnni_under_emulation(tmp_path):
    emulated = ["-w", "-Wno-psabi", f"-I{HARNESS.with_name('emulated')}"]
    sets = {
        "portable": ['-DSIMD_HEADER="portable.h"'],
        "avx2": ['-DSIMD_HEADER="avx2.h"', "-mavx2", "-mfma", "-mf16c"],
        "avx_vnni": ['-DSIMD_HEADER="avx2.h"', "-D__AVXVNNI__", *emulated],
        "avx512_vnni": ['-DSIMD_HEADER="avx512.h"', *emulated],
    }
    for name, flags in sets.items():
        (tmp_path / name).mkdir()
        kernels = SOURCES.glob("kernels/*.c")
        run("gcc", *flags, f"-DINSTRUCTION_SET={name}", "-c", *kernels, cwd=tmp_path / name)
    parts = [*SOURCES.glob("*.c"), *tmp_path.glob("*/*.o"), HARNESS, "-lm", "-pthread"]
    present = [f"-DHAVE_{name}" for name in sets]
    run("gcc", *emulated, f"-I{SOURCES}", *present, *parts, cwd=tmp_path)
    assert run(tmp_path / "a.out", ROUNDS).split() == list(sets)


@pytest.mark.full
def test_without_a_compiler_the_install_works_and_says_so(tmp_path, tiny_llama):
    tools, target = tmp_path / "bin", tmp_path / "site"
    tools.mkdir()
    for tool in ("cmake", "make", "uname"):
        (tools / tool).symlink_to(run("sh", "-c", f"command -v {tool}").strip())
    bare = {name: value for name, value in os.environ.items() if name not in ("CC", "CXX")}
    # CMake also looks for compilers in the system's folders, whatever PATH says.
    bare |= {"PATH": str(tools), "CC": str(tools / "cc")}
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation"]
    run(*pip, "--target", target, ROOT, env=bare)
    assert (target / "accel_cpu/ops/base.py").is_file()
    assert not list(target.rglob("*.so"))

    # -S leaves out the .pth files, and with them the editable install.
    packages = os.pathsep.join([str(target), str(Path(pytest.__file__).parents[1])])
    main = "import sys; from accel.cli.main import main; sys.exit(main())"
    command = [sys.executable, "-S", "-c", main, "run", tiny_llama, "hi", "--device", "cpu"]
    answer = json.loads(
        run(*command, "--max-tokens", 2, "--json", env=bare | {"PYTHONPATH": packages}, cwd=tools)
    )
    assert answer["token_ids"]
    assert set(answer["kernels"].values()) == {"reference"}
    codes = [finding["code"] for finding in answer["findings"]]
    assert codes.count("native-kernels-missing") == 1
