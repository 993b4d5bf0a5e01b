"""The native convolution and scan: the same bits however tokens arrive, and checked slots."""

import copy

import pytest
import torch

from accel.kernels.batches import BatchBuilder
from accel.kernels.check import check_case
from accel.kernels.ops import make_case
from accel.spi import AccelError, ConvolutionProblem, ScanProblem
from tests.cpu.native import KERNEL, bind, device

pytestmark = pytest.mark.usefixtures("instruction_set")
SCAN = {"dtype": "float32", "heads": 4, "key_heads": 2, "key_dim": 21, "value_dim": 53}
each_problem = pytest.mark.parametrize(
    "problem",
    [
        ConvolutionProblem(dtype="float32", width=300, taps=4),
        ConvolutionProblem(dtype="float32", width=37, taps=3, gated=True),
        ScanProblem(**SCAN),
        ScanProblem(**SCAN, delta_rule=True),
    ],
    ids=lambda problem: "-".join([problem.op, *problem.features]),
)


@each_problem
def test_every_kind_of_sequence(problem):
    case = make_case(problem, (3, 40, 0, 1, 16, 1), past_lens=(9, 5, 0, 0, 0, 8))
    assert check_case(KERNEL[problem.op], problem, device(), case) == []


@each_problem
def test_chunks_drafts_and_threads_change_no_bit(problem):
    case = make_case(problem, [30], past_lens=[0])
    whole = copy.deepcopy(case.arguments)
    bind(problem, *case.constants, threads=1)(*whole.values())

    op, parts = bind(problem, *case.constants, threads=3), copy.deepcopy(case.arguments)
    # Each step's tokens, and its slots. The third has two drafts, of which one is accepted.
    steps = [(0, 1, [0, 0]), (1, 20, [0, 1]), (20, 23, [1, 1, 2, 3]), (22, 30, [2, 2])]
    for start, stop, slots in steps:
        builder = BatchBuilder(block_size=1)
        builder.add_recurrent(start, stop, slots)
        given = {"state": parts["state"], "batch": builder.build("cpu")}
        rows = {n: t if t is None else t[start:stop] for n, t in parts.items() if n not in given}
        op(*({**parts, **rows, **given}.values()))
    assert torch.equal(parts["out"], whole["out"])
    assert torch.equal(parts["state"][2], whole["state"][whole["batch"].slots[-1]])


@each_problem
@pytest.mark.parametrize("field", ["slots", "block_tables", "query_starts"])
@pytest.mark.parametrize("value", [-2, 99])
def test_an_index_out_of_range_is_refused(problem, field, value):
    case = make_case(problem, [2], past_lens=[5])
    getattr(case.arguments["batch"], field).view(-1)[0] = value
    with pytest.raises(AccelError) as caught:
        bind(problem, *case.constants)(*case.arguments.values())
    assert caught.value.findings[0].code == "step-invalid"
