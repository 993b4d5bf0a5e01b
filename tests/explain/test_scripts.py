"""Launch scripts and .env files. Where a script is safe to run, bash is the oracle."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accel.doctor.scripts import read_script
from accel.spi import InputError

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=100)
GIB = 2**30

ARC = """\
#!/bin/bash
# Four Arc cards, in the café's rack
model="/llm/models/Llama 2"
export CCL_WORKER_COUNT=2 FI_PROVIDER=shm
export CCL_ATL_SHM='1'   # shared memory
unset CCL_LOG_LEVEL
source /opt/intel/oneapi/setvars.sh --force
USE_XETLA=OFF python -m ipex_llm.vllm.xpu.entrypoints.openai.api_server \\
  --served-model-name NAME --port 8000 --model "$model" --trust-remote-code \\
  --gpu-memory-utilization 0.95 --device xpu --dtype float16 --enforce-eager \\
  --load-in-low-bit fp8 --max-model-len 2048 --max-num-batched-tokens 4000 \\
  --tensor-parallel-size 2 2>&1 | tee serve.log
"""


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scripts")

    def read(text, name="launch.sh", environ=None):
        (folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return read_script(folder / name, environ)

    return read


def exported_by_bash(text):
    done = subprocess.run(
        ["bash", "--norc", "-c", f"{text}\nenv -0"],
        env={"HOME": "/home/u"},
        capture_output=True,
        stdin=subprocess.DEVNULL,
    )
    pairs = (item.partition("=") for item in done.stdout.decode().split("\0") if item)
    return {name: value for name, _, value in pairs if name not in ("PWD", "SHLVL", "_", "HOME")}


@pytest.mark.parametrize(
    "saved",
    [
        ARC.encode(),
        ARC.encode("utf-8-sig"),
        ARC.encode("cp1252"),
        ARC.replace("\n", "\r\n").encode(),
        ARC.replace("\n", "\r\n").encode("utf-16"),
        ("\ufeff" + ARC.replace("\n", "\r")).encode("utf-16-be"),
        ARC.replace(" --", "\xa0--").encode(),
    ],
    ids=["plain", "bom", "cp1252", "crlf", "utf-16", "cr-utf-16-be", "nbsp"],
)
def test_the_founding_script_however_it_was_saved(read, saved):
    script = read(saved)
    assert script.exports == {
        "CCL_WORKER_COUNT": "2",
        "FI_PROVIDER": "shm",
        "CCL_ATL_SHM": "1",
        "USE_XETLA": "OFF",
    }
    assert script.engine == "ipex-llm"
    assert script.settings == {
        "model": "/llm/models/Llama 2",
        "gpu_memory_utilization": 0.95,
        "device": "xpu",
        "dtype": "float16",
        "low_bit": "fp8",
        "max_model_len": 2048,
        "tensor_parallel_size": 2,
    }
    assert (script.lines["CCL_ATL_SHM"], script.lines["tensor_parallel_size"]) == (5, 12)
    assert script.sourced == ("/opt/intel/oneapi/setvars.sh",)
    assert [item.line for item in script.unfollowed] == [7]
    assert set(script.environment({"CCL_LOG_LEVEL": "info", "A": "1"})) == {"A", *script.exports}
    bash_can_run_it = saved in (ARC.encode(), ARC.encode("cp1252"))
    assert ("script-windows-text" in [f.code for f in script.findings]) != bash_can_run_it


@pytest.mark.parametrize(
    "text",
    [
        "A=1; export B=$A-$A.x C=a$A/b${A}c D=~/x E='$A' F=\"\\$A \\q\" G=$'a\\tb'",
        "export A=1; A+=2; B=3; export B; C=4; export D=5; unset D",
        "A=1; export A=2 B=$A",
        "export A=${U:-x y} B=${U:+no} C=${U-}; : ${V:=3}; export D=$V",
        "P=/a/b.c.d; export A=${P##*/} B=${P%.*} C=${P#*/} D=${P%%.*}",
        "N=4; export A=$((N * 2 + $N / 3)) B=$(( (N - 1) * 2 ))",
        'X=(a "b c"); X+=(d); export A="${X[@]}" B=${X[1]} C=$X',
        'if [ -z "$U" ]; then export A=1; else export A=2; fi; [ -n "$U" ] && export B=1',
        'M=b; if [[ $M == a ]]; then A=1; elif ! [ "$M" != b ]; then A=2; fi; export A',
        'f() { local L=$1; export A="$L-$2"; return; export B=1; }; f x "y z"; export C=${L:-gone}',
        "(export A=1); export B=2 | true; { export C=3; }; D=4 true; true || export E=5",
        "set -a; A=1; set +a; B=2; declare -x C=3; export D=4; export -n D",
        "cat >/dev/null <<'END'\nexport A=1 it's\nEND\nexport B=a#b # export C=1",
        'export A=a\\\nb \\\n  B="c\nd"; eval "export C=$A"',
        'for x in a; do case "$x" in ""|\\#*) continue ;; esac; done; export A=1',
        "export FI_PROVIDER=tcp;ofi_rxm",
        "[[ a =~ ^(#|$) ]] && true; if ! { false && true; }; then export A=1; fi",
    ],
)
def test_exports_agree_with_bash(read, text):
    assert read(text, environ={"HOME": "/home/u"}).exports == exported_by_bash(text)


PLAIN = st.text("abc019_/.,:^-+@%é", min_size=1, max_size=4)
EXPANSION = st.sampled_from(["${A}", "$B/", "${C:-d}", "${A:+p}", "${B%b}", "${U:-'q r'}"])
IN_QUOTES = st.sampled_from([" ", "'", "#", ";", "\\\\", '\\"', "\\$", "\\x", "\n", "\\\n", "("])
PART = st.one_of(
    PLAIN,
    EXPANSION,
    st.sampled_from(["\\ ", "\\'", "\\;", "\\\n"]),
    st.text(' ab"$\\#;\n', max_size=4).map("'{}'".format),
    st.lists(PLAIN | EXPANSION | IN_QUOTES, max_size=3).map(lambda p: f'"{"".join(p)}"'),
)
STATEMENT = st.builds(
    "{}{}={}{}".format,
    st.sampled_from(["", "export "]),
    st.sampled_from("ABC"),
    st.lists(PART, max_size=3).map("".join),
    st.sampled_from(["\n", "; ", " # note\n", " && true\n"]),
)


@SEEDED
@given(st.lists(STATEMENT, min_size=1, max_size=5))
def test_generated_scripts_agree_with_bash(read, statements):
    text = "A=a; export B=b; C=\n" + "".join(statements)
    assert read(text).exports == exported_by_bash(text)


VOCABULARY = r"""
if then else fi for do done case in esac { } ( ) (( )) [[ ]] ; ;; & && || | ! < << > ' " ` \
$ $( ${ $(( # = A= A=( export unset eval source f() f vllm serve --tp 2 docker run -e --shm-size
bash -c env -u $A ${A[@]} launch.sh
"""
SCRAPS = st.sampled_from(VOCABULARY.split())


@SEEDED
@given(st.lists(st.tuples(SCRAPS, st.sampled_from(["", " ", " ", "\n"])), max_size=25))
def test_any_text_is_read_without_a_crash(read, scraps):
    text = "".join(scrap + gap for scrap, gap in scraps)
    script = read(text)
    assert all(1 <= item.line <= text.count("\n") + 1 for item in script.unfollowed)
    assert "\0" not in str([*script.exports.values(), *script.settings.values()])


TP = "tensor_parallel_size"


@pytest.mark.parametrize(
    ("command", "engine", "expected"),
    [
        ("accel serve m --low-bit nf4 --dtype auto", "accel", {"model": "m", "low_bit": "nf4"}),
        (
            "ACCEL_DEVICE=cpu ACCEL_THREADS=2 accel run --threads 4",
            "accel",
            {"device": "cpu", "threads": 4},
        ),
        (
            "vllm serve m -tp 2 --max_model_len=32K",
            "vllm",
            {"model": "m", TP: 2, "max_model_len": 32768},
        ),
        (
            "nohup .venv/bin/vllm serve -pp 3 --dtype half &",
            "vllm",
            {"pipeline_parallel_size": 3, "dtype": "float16"},
        ),
        ("python3 -m sglang.launch_server --model-path m --tp 8", "sglang", {"model": "m", TP: 8}),
        (
            "NUM_SHARD=4 text-generation-launcher --quantize awq",
            "tgi",
            {TP: 4, "quantization": "awq"},
        ),
        ("deepspeed --num_gpus 2 chat.py", "deepspeed", {"processes": 2}),
        ("torchrun --nnodes 2:4 --nproc_per_node=8 a.py", "torchrun", {"nodes": 2, "processes": 8}),
        ("mpirun -np 2 python a.py --tp 2", None, {"processes": 2, TP: 2}),
        (
            "./llama-server -m a.gguf -c 4096",
            "llama.cpp",
            {"model": "a.gguf", "max_model_len": 4096},
        ),
        (
            'A=(--tp 2); B="--pp 3"; uv run vllm serve "${A[@]}" $B',
            "vllm",
            {TP: 2, "pipeline_parallel_size": 3},
        ),
        ('N=2; sudo bash -lc "vllm serve --tp $N"', "vllm", {TP: 2}),
        ("pip install vllm; uv pip install vllm; echo vllm serve m; pkill vllm", None, {}),
    ],
)
def test_each_engines_flags_get_accels_names(read, command, engine, expected):
    script = read(command)
    assert (script.engine, script.settings, script.unfollowed) == (engine, expected, ())


def test_the_environment_is_the_one_at_the_launch(read):
    script = read("export A=1 Z=1\nB=2 ray start\nenv -u Z C=3 vllm serve m\nexport D=4")
    assert (script.exports, script.unsets) == ({"A": "1", "C": "3"}, ("Z",))


def test_a_container_gets_only_what_it_is_given(read):
    read("FROM_FILE=a b\n", "vars")
    script = read(
        "export OUTSIDE=1 PASSED=2\n"
        "sudo docker run -it --rm --gpus all -e PASSED -e A=1 --env=B=2 --env-file vars \\\n"
        "  --device /dev/dri -v /m:/models:ro --cap-add sys_ptrace --shm-size 1g \\\n"
        "  vllm/vllm-openai:latest --model /models/a --tensor-parallel-size 2"
    )
    assert script.environment({"X": "1"}) == {"PASSED": "2", "A": "1", "B": "2", "FROM_FILE": "a b"}
    assert (script.engine, script.settings) == ("vllm", {"model": "/models/a", TP: 2})
    container = script.container
    assert (container.shm_size, container.gpus, container.devices) == (GIB, "all", ("/dev/dri",))
    assert (container.mounts, container.capabilities) == (("/models",), ("SYS_PTRACE",))


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ("", 64 * 2**20),
        ('--shm-size="16GB"', 16 * GIB),
        ("--ipc=host", None),
        ("-v /dev/shm:/dev/shm", None),
        ("--shm-size $SIZE", None),
        ("$MORE_OPTIONS", None),
    ],
)
def test_the_size_of_a_containers_shared_memory(read, options, size):
    assert read(f"podman run {options} image").container.shm_size == size


@pytest.mark.parametrize(
    ("text", "line", "reason"),
    [
        ("\nexport A=$(hostname)", 2, "command's output"),
        ("export A=$SLURM_NODEID", 1, "$SLURM_NODEID is not set"),
        ("export A=1\nif [ -f x ]; then\nexport A=2\nfi", 3, "depends on line 2"),
        ("for n in 1 2; do export A=$n; done", 1, "depends on line 1"),
        ("vllm serve m \\\n --tp $1", 2, "script's arguments"),
        ("vllm serve m --tp two", 1, "'two' is not a valid value"),
        ("vllm serve m \\ \n --tp 2", 2, "belongs to no command"),
        ("vllm serve m --config a.yaml", 1, "--config"),
        ("vllm serve m\nvllm serve n --tp 2", 2, "only the launch at line 1"),
        ("export A = 1", 1, "no spaces"),
        ("export $(cat vars | xargs)", 1, "command's output"),
        ('\n\nexport A="1', 3, 'closing " is missing'),
        ("bash other.sh", 1, "other.sh"),
        ("source launch.sh", 1, "includes itself"),
        ("f() { f; f; }; f", 1, "calls itself"),
    ],
)
def test_what_cannot_be_followed_is_said_and_not_guessed(read, text, line, reason):
    script = read(text)
    assert "A" not in script.exports and TP not in script.settings
    assert any(item.line == line and reason in item.reason for item in script.unfollowed)
    assert {finding.severity for finding in script.findings} == {"skipped"}


def test_nothing_is_run(read, tmp_path):
    read(f"touch {tmp_path}/a; export A=$(touch {tmp_path}/b) B=`touch {tmp_path}/c`")
    assert not list(tmp_path.iterdir())


def test_a_quoted_line_keeps_no_secret(read):
    (item,) = read("export HF_TOKEN=hf_abc A=$(date)").unfollowed
    assert item.text == "export HF_TOKEN=... A=$(date)"


def test_a_file_beside_the_script_is_followed(read):
    read("A=1\n", "common.env")
    script = read('set -a\nsource "$(dirname "$0")/common.env"\nset +a\nexport B=$A')
    assert (script.exports, script.lines["A"], script.unfollowed) == ({"A": "1", "B": "1"}, 2, ())


def test_a_variable_that_is_never_exported_is_pointed_out(read):
    (finding,) = read("NCCL_DEBUG=INFO\nMODEL_DIR=/m\nvllm serve $MODEL_DIR").findings
    assert (finding.code, finding.evidence["variable"]) == (
        "script-variable-not-exported",
        "NCCL_DEBUG",
    )


@pytest.mark.parametrize("name", [".env", "prod.env", ".env.local"])
def test_env_files_have_their_own_looser_syntax(read, name):
    script = read(
        "# note\nA = b c # why\nexport B='x\nY=1'\nC=tcp;ofi_rxm\nD=${A}!\nE=\noops\n", name
    )
    assert script.exports == {"A": "b c", "B": "x\nY=1", "C": "tcp;ofi_rxm", "D": "b c!", "E": ""}
    assert (script.lines["C"], [item.line for item in script.unfollowed]) == (5, [8])


def test_a_value_that_is_not_utf_8_is_not_guessed(read):
    script = read("export A=/données B=1".encode("cp1252"))
    assert (script.exports, script.unknown) == ({"B": "1"}, ("A",))
    assert "UTF-8" in script.unfollowed[0].reason


def test_what_is_no_script_is_refused(read, tmp_path):
    with pytest.raises(InputError, match="not a text file"):
        read(b"\x7fELF\x02\x01\x01\x00" + bytes(range(256)))
    with pytest.raises(InputError, match="No such file"):
        read_script(tmp_path / "absent.sh")
