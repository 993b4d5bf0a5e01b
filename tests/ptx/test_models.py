"""Small models on the compiled kernels, in graphs, against transformers."""

import pytest

from accel.testing.families import FAMILIES
from accel.testing.supervisor import Status
from tests.ptx.running import ARCHITECTURES, half_of, model_outcome

pytestmark = pytest.mark.ptx

#: Between them they have experts, the delta rule, windows, and latent and sparse attention.
QUICK = ("deepseek-v3.2", "qwen3.5-moe", "gemma4-26b-a4b")


def assert_passes(outcome):
    assert outcome.status is Status.PASSED and "replayed" in outcome.detail, outcome.detail


@pytest.mark.parametrize("low_bit", [None, "sym_int4"])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_llama(compiled, architecture, low_bit):
    dtype = half_of(architecture)
    assert_passes(compiled(model_outcome, architecture, dtype, low_bit, None, True))


@pytest.mark.parametrize(
    "family",
    [name if name in QUICK else pytest.param(name, marks=pytest.mark.full) for name in FAMILIES],
)
def test_each_family_in_float32(compiled, family):
    # The comparison says more than the self-tests, which would compile as many kernels again.
    assert_passes(compiled(model_outcome, 90, "float32", None, family, False))
