"""Unpacks the Intel software that `make test-intel` runs. Nothing outside the folder changes.

`FOLDER/debian` holds the GPU driver and the graphics compiler, with the C library that they were
built against. `FOLDER/wheels` holds Intel's Triton, SYCL, oneDNN and OpenCL CPU runtime, laid out
as pip lays out a prefix. `FOLDER/vllm` holds the files of vllm-xpu-kernels that say how it is
called. Together they take 3.3 GB. Delete a part to fetch it again.

    python scripts/install_intel_stack.py .venv-intel
"""

import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path

#: No stable release of Debian has a driver that knows B-series cards.
DEBIAN_SOURCE = (
    "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] "
    "http://deb.debian.org/debian sid main"
)
DEBIAN_PACKAGES = ("intel-ocloc", "intel-opencl-icd", "libze-intel-gpu1", "libze1")
#: 3.3.0b1 is the last release of Intel's Triton on PyPI.
WHEELS = ("triton-xpu==3.3.0b1", "onednn-devel==2026.1.0", "intel-opencl-rt==2026.2.1")
VLLM_WHEELS = ("vllm-xpu-kernels==0.1.16.2",)
VLLM_FILES = (
    "_vllm_fa2_C.abi3.so",
    "_xpu_C.abi3.so",
    "flash_attn_interface.py",
    "libattn_kernels_xe_2.so",
)


def unpack_debian(packages: tuple[str, ...], root: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        state = Path(scratch)
        for folder in ("lists/partial", "archives/partial", "parts"):
            (state / folder).mkdir(parents=True)
        (state / "sources.list").write_text(DEBIAN_SOURCE + "\n")
        # With nothing recorded as installed, apt fetches every dependency too.
        (state / "status").touch()
        folders = {
            "Dir::Etc::SourceList": state / "sources.list",
            "Dir::Etc::SourceParts": state / "parts",
            "Dir::State": state,
            "Dir::State::status": state / "status",
            "Dir::Cache": state,
        }
        # The system's hooks would refresh its own package catalogues.
        hooks = ("Pre-Invoke", "Post-Invoke", "Post-Invoke-Success")
        settings = state / "apt.conf"
        settings.write_text("".join(f"#clear APT::Update::{hook};\n" for hook in hooks))
        apt = [
            "apt-get",
            "-qq",
            f"-c{settings}",
            *(f"-o{name}={path}" for name, path in folders.items()),
        ]
        subprocess.run([*apt, "update"], check=True)
        download = ["install", "--download-only", "--no-install-recommends"]
        subprocess.run([*apt, *download, *packages], check=True)
        for archive in state.glob("archives/*.deb"):
            subprocess.run(["dpkg-deb", "--extract", archive, root], check=True)


def unpack_wheels(wheels: tuple[str, ...], root: Path) -> None:
    # Without --ignore-installed, pip would count and replace what this Python already has.
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--ignore-installed", "--no-compile"]
    subprocess.run([*pip, "--no-warn-script-location", "--prefix", root, *wheels], check=True)


def unpack_vllm(wheels: tuple[str, ...], root: Path) -> None:
    with tempfile.TemporaryDirectory() as downloads:
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
        subprocess.run([*pip, "--dest", downloads, *wheels], check=True)
        with zipfile.ZipFile(next(Path(downloads).glob("*.whl"))) as wheel:
            wheel.extractall(root, [f"vllm_xpu_kernels/{name}" for name in VLLM_FILES])


def install(
    unpack: Callable[[tuple[str, ...], Path], None], names: tuple[str, ...], root: Path
) -> None:
    stamp, wanted = root / "installed", repr((names, sys.version_info[:2]))
    if stamp.exists() and stamp.read_text() == wanted:
        return
    shutil.rmtree(root, ignore_errors=True)
    root.mkdir(parents=True)
    unpack(names, root)
    stamp.write_text(wanted)


def main(folder: Path) -> None:
    if os.uname().machine != "x86_64" or not shutil.which("apt-get"):
        sys.exit("Intel's stack needs x86-64 Debian, or Ubuntu with debian-archive-keyring.")
    install(unpack_debian, DEBIAN_PACKAGES, folder / "debian")
    install(unpack_wheels, WHEELS, folder / "wheels")
    install(unpack_vllm, VLLM_WHEELS, folder / "vllm")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
