"""`accel explain` as a user runs it."""

import gzip
import json
import subprocess
import sys

import pytest

from accel.cli.main import main
from tests.explain.support import saved_log

PROGRAM = """
import sys
from accel.cli.main import main
status = main(["explain", "-", "--json"])
sys.exit("torch was imported" if "torch" in sys.modules else status)
"""


def test_a_gzip_log_through_a_pipe_without_torch():
    log = gzip.compress(saved_log("oneccl-shm").encode())
    done = subprocess.run([sys.executable, "-c", PROGRAM], input=log, capture_output=True)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert (result["verdict"], result["lines"]) == ("cause", 8)
    assert result["findings"][0]["code"] == "shm-too-small"


def test_log_text_is_printed_as_text(tmp_path, capsys):
    (tmp_path / "log").write_text(
        "[bold]a[/x] :smile: \x1b]0;title\x07\x1bc\x08 Duplicate GPU detected"
    )
    assert main(["explain", str(tmp_path / "log")]) == 0
    out = capsys.readouterr().out
    assert out.startswith("error [duplicate-gpu-ranks]")
    assert r"1: [bold]a[/x] :smile: \x1bc\x08 Duplicate GPU detected" in out


@pytest.mark.parametrize("name", ["absent.log", "."])
def test_a_file_that_cannot_be_read_is_status_2(tmp_path, capsys, name):
    assert main(["explain", str(tmp_path / name), "--json"]) == 2
    assert json.loads(capsys.readouterr().out)["findings"][0]["code"] == "log-unreadable"


def test_an_empty_log_is_read_and_says_so(tmp_path, capsys):
    (tmp_path / "log").touch()
    assert main(["explain", str(tmp_path / "log")]) == 0
    out = capsys.readouterr().out
    assert "2>&1" in out
    assert out.endswith("Cannot tell the cause from this log.\n")


def test_the_last_line_names_the_cause(cli, tmp_path):
    (tmp_path / "log").write_text(saved_log("old-nvcc"))
    assert "nvcc-gcc-mismatch" in cli("explain", tmp_path / "log").out.splitlines()[-1]
