"""The kit proves itself: it rejects each wrong backend, and passes the sound one they came from."""

import json
import re
from functools import partial

import pytest
import torch
from safetensors import safe_open

from accel.settings import Settings
from accel.spi import NormProblem
from accel.testing.conformance.report import Report
from accel.testing.conformance.subject import find_subject
from accel.testing.conformance.suite import list_checks
from accel.testing.supervisor import Status, outcome_of
from tests.conformance import wrong, wrong_at_size  # noqa: F401 - it adds to FLAWS
from tests.conformance.running import failures, outcomes

#: The large sizes take a second each, so the usual run has one flaw of each kind.
USUAL = (
    "context_ends_at_1024",
    "block_numbers_in_16_bits",
    "only_256_sequences",
    "columns_end_at_32768",
    "last_of_many_rows_lost",
)
SLOW = [n for n, flaw in wrong.FLAWS.items() if flaw.check.startswith("sizes") and n not in USUAL]
QUICK = [name for name in wrong.FLAWS if name not in SLOW]


@pytest.mark.parametrize("name", [*QUICK, *(pytest.param(n, marks=pytest.mark.full) for n in SLOW)])
def test_a_wrong_backend_is_rejected(name):
    flaw = wrong.FLAWS[name]
    failed = failures(outcomes(partial(wrong.registry, name), flaw.check))
    assert flaw.words in failed[flaw.check]


@pytest.mark.parametrize("names", [QUICK, pytest.param(SLOW, marks=pytest.mark.full)])
def test_the_sound_backend_passes_the_same_checks(names):
    # Two ranks over plain gloo are part of the CPU backend's run.
    checks = {wrong.FLAWS[name].check for name in names} - {"collectives/two-ranks"}
    statuses = {path: each.status for path, each in outcomes(wrong.registry, *checks).items()}
    assert statuses == dict.fromkeys(checks, Status.PASSED)


def report_of(flaw, only, folder=None):
    subject = find_subject(Settings(), partial(wrong.registry, flaw))
    return Report([(check, outcome_of(check)) for check in list_checks(subject, [only], folder)])


def test_a_kernel_that_is_wrong_only_at_size_fails_in_the_matrix():
    report = report_of("row_ends_at_16384", "norm/float32/plain")
    assert (report.counts()["passed"], report.counts()["failed"]) == (1, 1)
    assert [cell["status"] for cell in report.to_json()["matrix"]] == ["failed"]


def test_a_failure_says_where_and_its_saved_inputs_repeat_it(tmp_path):
    (finding,) = report_of("row_ends_at_16384", "norm/float32/plain", tmp_path).findings()
    (file,) = tmp_path.iterdir()
    assert finding.evidence["inputs"] == str(file)
    with safe_open(file, "pt") as opened:
        problem = NormProblem(**json.loads(opened.metadata()["problem"]))
        saved = {name: opened.get_tensor(name) for name in opened.keys()}  # noqa: SIM118
    total = saved["x"] + saved["addend"]
    expected = torch.rms_norm(total, [problem.width], saved["constants.0"], problem.eps)
    torch.testing.assert_close(saved["expected.out"], expected)

    told = r"([\d,]+) of ([\d,]+) values are wrong; the worst is at (.+?): got 0, expected (\S+);"
    count, size, place, value = re.search(told, finding.message).groups()
    place, lost = tuple(json.loads(place)), expected[:, 2**14 :]
    assert size == f"{expected.numel():,}"
    assert int(count.replace(",", "")) == pytest.approx(lost.numel(), rel=0.01)
    assert saved["got.out"][place] == 0
    assert float(value) == pytest.approx(float(expected[place]), rel=1e-5)
    assert expected[place].abs() > lost.abs().max() / 2


def test_inputs_are_saved_where_a_kernel_raises(tmp_path):
    (finding,) = report_of("empty_step_fails", "kernels/linear/float32/fp32", tmp_path).findings()
    with safe_open(finding.evidence["inputs"], "pt") as opened:
        assert set(opened.keys()) == {"constants.0.values", "x", "out"}
        assert len(opened.get_tensor("x")) == 0


def test_a_model_fails_where_the_engine_had_to_drop_a_kernel():
    failed = failures(outcomes(partial(wrong.registry, "eps_ignored"), "model/llama/float32"))
    assert "failed its self-test" in failed["model/llama/float32"]
    assert "is not used. out differs from the reference" in failed["model/llama/float32"]
