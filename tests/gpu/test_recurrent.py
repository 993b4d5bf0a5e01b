"""The convolution and the scan, in Triton's interpreter and in torch."""

import pytest
import torch

from accel.kernels.check import check_case
from accel.kernels.ops import make_case
from accel.spi import ConvolutionProblem, ScanProblem
from tests.gpu.cards import card, cuda_kernel, faults
from tests.gpu.problems import BOTH

pytestmark = pytest.mark.usefixtures("launches")

#: A draft in place, a prompt of several chunks, padding, a new sequence, and two that decode.
STEP = (3, 70, 0, 1, 1, 1), (9, 5, 0, 0, 7, 8)
DECODE = (1, 0, 1, 1), (4, 0, 0, 2)


def scan(dtype, delta_rule, **sizes):
    sizes = {"heads": 2, "key_heads": 1, "key_dim": 21, "value_dim": 19, **sizes}
    return ScanProblem(dtype=dtype, delta_rule=delta_rule, **sizes)


@pytest.mark.parametrize("name", BOTH)
@pytest.mark.parametrize(
    "problem",
    [
        ConvolutionProblem(dtype="float32", width=70, taps=4),
        ConvolutionProblem(dtype="bfloat16", width=20, taps=3, gated=True),
        scan("float32", delta_rule=False),
        scan("float32", delta_rule=True),
        scan("float16", delta_rule=True, heads=1, value_dim=35),
    ],
    ids=str,
)
def test_every_kind_of_sequence_and_nothing_waits(gpu, name, problem):
    assert faults(gpu, name, problem, *STEP) == []
    assert faults(gpu, name, problem, *DECODE) == []
    assert not [wait for wait in gpu.syncs if "copy" not in wait]


@pytest.mark.parametrize("name", BOTH)
def test_a_prompt_that_repeats_one_token(gpu, name):
    """Equal keys, written in full and never forgotten, are the worst case for a chunk's inverse."""
    problem = scan("float32", delta_rule=True, heads=1)
    case = make_case(problem, [66], past_lens=[3])
    case.arguments["key"][:] = case.arguments["key"][0].clone()
    case.arguments["beta"][:], case.arguments["step"][:] = torch.tensor(20.0), torch.tensor(-20.0)
    with gpu.context():
        assert check_case(cuda_kernel("scan", name), problem, card(), case) == []
