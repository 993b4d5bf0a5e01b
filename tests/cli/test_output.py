"""How findings look on a terminal and in a pipe."""

import re

import pytest

from accel.cli.output import print_findings
from accel.spi import Finding

COMMAND = "`conda install -c nvidia cuda-toolkit=12.1`"
FINDING = Finding.error(
    "toy-code",
    "The compiler that would build the extensions is older than the one that torch was built with.",
    f"With no root, get the toolkit of the version that torch has: {COMMAND}.\nOr ask for one.",
    lines=["7: " + "a long line of the log " * 6],
)


@pytest.fixture
def shown(capsys, monkeypatch):
    def show(**variables):
        for name in ("FORCE_COLOR", "NO_COLOR", "TTY_COMPATIBLE"):
            monkeypatch.delenv(name, raising=False)
        for name, value in {"COLUMNS": "80", "TERM": "xterm", **variables}.items():
            monkeypatch.setenv(name, value)
        print_findings([FINDING])
        return capsys.readouterr().err

    return show


def test_a_terminal_gets_whole_words_and_whole_commands(shown):
    text = re.sub(r"\x1b\[[0-9;]*m", "", shown(FORCE_COLOR="1"))
    assert max(map(len, text.splitlines())) <= 80
    assert text.split() == shown().split()
    assert COMMAND in text
    assert all(line.startswith("  ") for line in text.strip().splitlines()[1:])


def test_a_pipe_gets_plain_unbroken_lines(shown):
    assert shown().splitlines()[0] == f"error [toy-code] {FINDING.message}"


def test_no_color_is_obeyed(shown):
    colour = re.compile(r"\x1b\[(\d+;)?3\dm")
    assert colour.search(shown(FORCE_COLOR="1"))
    assert not colour.search(shown(FORCE_COLOR="1", NO_COLOR="1"))
