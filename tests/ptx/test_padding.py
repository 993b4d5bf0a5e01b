"""Padding in a recorded step with prompts, which must touch no live block or state."""

import pytest

from accel.kernels.ops import variants
from accel.lowbit.formats import FORMATS
from accel_cuda.kernels import kernels
from tests.ptx.running import padded_faults

pytestmark = pytest.mark.ptx

PADDED = [(kernel.op, kernel.name) for kernel in kernels() if kernel.pads_prompts]


@pytest.mark.parametrize("op", [op for op, name in PADDED if name == "triton"])
def test_spare_tokens_and_empty_sequences(compiled, op):
    problem, *_ = next(iter(variants(op, "bfloat16", FORMATS).values()))
    assert compiled(padded_faults, problem) == []
