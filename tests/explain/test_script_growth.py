"""The work of reading a script is linear in its length, whatever its shape."""

import sys
import tracemalloc

import pytest

from accel.doctor.scripts import read_script
from accel.doctor.shell import budget

LAUNCH = "\nvllm serve m --tp 2\n"


def many(form, n):
    return "".join(form.replace("#", str(number)) for number in range(n))


#: Every line of these is followed.
PLAIN = {
    "exports": lambda n: many("export V#=#\n", n),
    "branches": lambda n: many("V#=#\nif [ -f x ]; then W#=1; fi\n", n),
    "subshells": lambda n: many("V#=#\n(W#=1) | cat\n", n),
    "commands": lambda n: many("V#=#\nA=1 mkdir x#\n", n),
    "functions": lambda n: many("f#() { local L=$1; V#=$L; }\nf# x\n", n),
    "case arms": lambda n: "case $1 in\n" + many("a#) V#=1;;\n", n) + "esac",
    "sourced files": lambda n: many("source /opt/#.sh\nls\n", n),
    "inner shells": lambda n: many("export V#=#\nbash -c 'ls $V#'\n", n),
    "one declaration": lambda n: "export" + many(" V#=#", n),
    "one command": lambda n: "env" + many(" V#=# -u W#", n) + " ls",
    "one container": lambda n: "docker run" + many(" -e V#=#", n) + " image",
    "unknowns on one line": lambda n: many("export V#=$(date); ", n),
    "here-documents": lambda n: many("cat <<E#\nV=#\nE#\n", n),
}
#: Followed to the end, these would take the square of their length, or far more.
REPEATING = {
    "a long function, often": lambda n: "f() {\n" + many("V#=#\n", n) + "}\n" + "f\n" * n,
    "a long word, often": lambda n: f"f() {{ ls {'x' * 9 * n}; }}\n" + "f\n" * n,
    "calls that double": lambda n: "f() { f; f; f; }\n" + "f\n" * n,
    "an array that doubles": lambda n: "A=(x)\n" + 'A+=("${A[@]}")\n' * n,
    "a string run often": lambda n: f"A='{many('V#=#;', n)}'\n" + 'bash -c "$A"\n' * n,
    "itself, sourced often": lambda n: "source launch.sh\n" * n,
}


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "launch.sh").write_text(text, newline="")
        return read_script(tmp_path / "launch.sh")

    return read


def measured(read, text):
    """The script, the lines of Python run to read it, and the most bytes held."""
    lines = 0

    def count(frame, event, argument):
        nonlocal lines
        lines += 1
        return count

    previous = sys.gettrace()
    tracemalloc.start()
    sys.settrace(count)
    try:
        return read(text), lines, tracemalloc.get_traced_memory()[1]
    finally:
        sys.settrace(previous)
        tracemalloc.stop()


@pytest.mark.parametrize("shape", [*PLAIN, *REPEATING])
def test_four_times_the_script_is_four_times_the_work(read, monkeypatch, shape):
    monkeypatch.setattr(budget, "BASE_UNITS", 0)
    make = (PLAIN | REPEATING)[shape]
    short, long = make(40) + LAUNCH, make(160) + LAUNCH
    read(short)  # compiles the regular expressions
    _, few_lines, few_bytes = measured(read, short)
    script, lines, held = measured(read, long)
    allowed = 1.25 * len(long) / len(short)
    assert lines < allowed * few_lines and held < allowed * few_bytes
    stopped = any("repeats or expands too much" in item.reason for item in script.unfollowed)
    assert stopped == (shape in REPEATING)
    assert stopped or script.settings["tensor_parallel_size"] == 2


def test_a_launch_before_a_runaway_function_is_still_checked(read, monkeypatch):
    monkeypatch.setattr(budget, "BASE_UNITS", 1000)
    script = read("docker run vllm/vllm-openai --tp 2\nf() { f; f; f; }; f")
    assert script.settings == {"tensor_parallel_size": 2}
    assert any(item.line == 2 and "too much" in item.reason for item in script.unfollowed)


def test_a_pipeline_past_all_reason_is_not_parsed(read):
    (item,) = read("a | " * 20_000 + "b").unfollowed
    assert "more than 10000 pipes" in item.reason


def test_containers_nested_past_all_reason_are_reported(read):
    (item,) = read("docker run image " * 600).unfollowed
    assert "reading stopped" in item.reason


@pytest.mark.full
@pytest.mark.parametrize(
    "start, piece, end",
    [
        ("", "\r", ""),
        ("A=", " ", "x y"),
        ("ls ", "[[ ", ""),
        ("ls ", "x", ""),
        ("ls $(", "dirname ", ")"),
        ("bash -", "c", "1 x"),
        ("docker run '", "/ipex-llm-serving", "\n'"),
        ("export A=$(date) ", "eyJ-", ""),
        ("A=", "x", "; B=${A%y}"),
    ],
)
def test_a_line_of_a_megabyte_is_read(read, start, piece, end):
    """Work inside a regular expression cannot be counted. At this size, its square never ends."""
    script = read(start + piece * (10**6 // len(piece)) + end + LAUNCH)
    assert script.settings["tensor_parallel_size"] == 2
