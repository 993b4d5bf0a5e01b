"""`accel conform`, and the same checks under pytest."""

import time

import pytest

from accel.testing.supervisor import Check, Outcome, Status, supervise
from tests.conformance.installing import BACKEND, HEADER, install, python

KERNELS = """
def sound(problem, device):
    print("Compiling...")
    return lazy("accel.kernels.ops.activation:bind_activation")(problem, device)

def idle(problem, device):
    return lambda gate_up, out: None

@hookimpl
def accel_kernels():
    own = dict(op="activation", backend="toy")
    yield Kernel(name="sound", bind=sound, features=frozenset({"gelu"}), **own)
    yield Kernel(name="idle", bind=idle, features=frozenset({"gelu"}), **own)
    yield Kernel(name="shy", bind=idle, objections=lambda *asked: ["needs a Toy 2000"], **own)
"""
MATRIX = """
op          kernel     dtypes  formats and features
activation  idle       fp32    FAILS: plain gelu
                               refuses: gelu-tanh squared-relu soft-cap
                                 clamped-swiglu ungated
activation  shy        fp32    refuses: plain gelu gelu-tanh squared-relu
                                 soft-cap clamped-swiglu ungated
activation  sound      fp32    runs: plain gelu
                               refuses: gelu-tanh squared-relu soft-cap
                                 clamped-swiglu ungated
activation  reference  fp32    takes over: gelu-tanh squared-relu soft-cap
                                 clamped-swiglu ungated

4 passed, 4 failed, 22 skipped
"""
#: pytest as a project has it that has installed nothing else.
PYTEST = "-m", "pytest", "-p", "accel.testing.pytest_plugin", "-q"
ALONE = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}


@pytest.fixture
def toy(site):
    install(site, "toy", HEADER + BACKEND.format("toy") + KERNELS)
    return site


def test_it_prints_the_matrix_and_says_what_failed(toy):
    flags = "--device", "toy", "--only", "activation", "--save-inputs", str(toy / "saved")
    done = python(toy, "-m", "accel", "conform", *flags)
    assert len(list(toy.glob("saved/*.activation.idle.*"))) == len(list(toy.glob("saved/*"))) == 4
    assert (done.returncode, done.stdout) == (1, f"toy:0  a toy\n{MATRIX}")
    assert done.stderr.count("[conformance-failed]") == 1
    assert "kernels/activation/idle/float32/plain: out differs" in done.stderr
    assert "--device toy:0 --only kernels/activation/idle/float32/plain`" in done.stderr
    assert "[kernel-untested] The activation kernel shy" in done.stderr


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (["--device", "tyo"], 2, "Did you mean toy?"),
        (["--device", "toy:1"], 3, "Choose from: toy:0"),
        (["--device", "toy", "--only", "activation/nf4"], 2, "No check of toy:0 matches"),
        (["--device", "toy", "--kernel", "activaton=idle"], 2, "Did you mean activation?"),
        (["--device", "toy", "--kernel", "activation=idel"], 2, "Did you mean idle?"),
        (["--device", "toy", "--disable-plugin", "toy"], 2, "no backend named 'toy'"),
        (["--device", "toy", "--save-inputs", __file__], 2, "is a file"),
        (["--device", "toy", "--save-inputs", f"{__file__}/in"], 2, "cannot make the folder"),
        (["--timeout", "0"], 2, "--timeout"),
    ],
)
def test_bad_input_runs_no_check(toy, cli, flags, status, words):
    outcome = cli("conform", "--json", *flags)
    assert outcome.status == status and words in outcome.err
    assert outcome.json.keys() == {"findings"}


def test_checks_carry_on_past_an_error_a_crash_and_a_hang():
    broken = [
        ("builtins:int", "x"),
        ("os:_exit", 7),
        ("signal:raise_signal", 9),
        ("time:sleep", 600),
    ]
    checks = [Check("", "", target, (value,)) for target, value in broken]
    checks.append(Check("", "", f"{Outcome.__module__}:Outcome", (Status.PASSED, "fine")))
    error, ended, killed, hang, fine = supervise(checks, 4, time.monotonic() + 60, workers=2)
    assert {error.status, ended.status, killed.status, hang.status} == {Status.FAILED}
    assert error.detail.startswith("ValueError") and error.traceback.startswith("Traceback")
    assert ended.detail.endswith("status 7") and "signal 9" in killed.detail
    assert (hang.detail, fine.status) == ("no result after 4 s", Status.PASSED)


def test_pytest_adds_the_checks_to_a_projects_own_tests(toy):
    (toy / "test_own.py").write_text("def test_activation(): pass\ndef test_other(): pass\n")
    done = python(toy, *PYTEST, "--accel-device", "toy", "-k", "activation", "-rfs", **ALONE)
    assert done.returncode == 1
    assert "4 failed, 5 passed, 22 skipped" in done.stdout
    assert "FAILED accel-conformance[toy]::kernels/activation/idle/float32/gelu" in done.stdout
    assert "needs a Toy 2000" in done.stdout


def test_pytest_fails_on_a_device_that_is_not_there(toy):
    done = python(toy, *PYTEST, "--accel-device", "tyo", **ALONE)
    assert done.returncode == 2 and "Did you mean toy?" in done.stdout


def test_pytest_loads_nothing_for_a_project_that_does_not_ask(tmp_path):
    (tmp_path / "test_own.py").write_text(
        "import sys\n"
        "def test_modules():\n"
        "    ours = {name for name in sys.modules if name.startswith(('accel', 'torch'))}\n"
        "    assert ours == {'accel', 'accel.integrations', 'accel.integrations.registration',\n"
        "                    'accel.testing', 'accel.testing.pytest_plugin'}\n"
    )
    assert "1 passed in" in python(tmp_path, *PYTEST, **ALONE).stdout
