"""The kit proves itself: it rejects each wrong backend, and passes the sound one they came from."""

from functools import partial

import pytest

from accel.testing.supervisor import Status
from tests.conformance import wrong
from tests.conformance.running import failures, outcomes


@pytest.mark.parametrize("name", wrong.FLAWS)
def test_a_wrong_backend_is_rejected(name):
    flaw = wrong.FLAWS[name]
    failed = failures(outcomes(partial(wrong.registry, name), flaw.check))
    assert flaw.words in failed[flaw.check]


def test_the_sound_backend_passes_the_same_checks():
    # Two ranks over plain gloo are part of the CPU backend's run.
    checks = {flaw.check for flaw in wrong.FLAWS.values()} - {"collectives/two-ranks"}
    statuses = {path: each.status for path, each in outcomes(wrong.registry, *checks).items()}
    assert statuses == dict.fromkeys(checks, Status.PASSED)


def test_a_model_fails_where_the_engine_had_to_drop_a_kernel():
    failed = failures(outcomes(partial(wrong.registry, "eps_ignored"), "model/llama/float32"))
    assert "failed its self-test" in failed["model/llama/float32"]
