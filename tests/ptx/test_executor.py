"""The executor has to fail where a card could."""

import random

import pytest

from accel.kernels.ops.paged import llama_heads
from accel.spi import AttentionProblem, LinearProblem, NormProblem
from tests.ptx import planted
from tests.ptx.running import kernel_faults
from tests.support.ptx.program import Fault, Program

pytestmark = pytest.mark.ptx

DTYPE = {"dtype": "bfloat16"}


@pytest.mark.parametrize(
    "problem",
    [
        NormProblem(**DTYPE, width=4096, eps=1e-5),
        LinearProblem(**DTYPE, format="sym_int4", in_features=2048, out_features=144),
        AttentionProblem(**llama_heads("bfloat16"), scale=128**-0.5),
    ],
    ids=lambda problem: problem.op,
)
@pytest.mark.parametrize("architecture", [90, 89])
def test_a_kernel_fails_without_its_barriers(compiled, architecture, problem):
    arguments = architecture, "triton", problem, [((1, 14), (200, 0))], False
    assert compiled(kernel_faults, *arguments, False) == []
    try:
        faults = compiled(kernel_faults, *arguments, True)
    except Fault as fault:
        faults = [fault]
    assert faults


@pytest.mark.parametrize(("shifts", "instruction"), [((-1, 0), "ld"), ((0, 1), "st")])
def test_an_access_one_cell_outside_a_tensor_is_a_fault(compiled, shifts, instruction):
    assert compiled(planted.copies, 0, 0)
    with pytest.raises(Fault, match=rf"_copy: an access outside .* {instruction}\.global"):
        compiled(planted.copies, *shifts)


def test_a_false_promise_of_alignment_is_a_fault(compiled):
    with pytest.raises(Fault, match="misaligned access of 16 bytes"):
        compiled(planted.copy_misaligned)


def test_lanes_part_at_a_branch_and_meet_again(compiled):
    counts = random.Random(0).choices(range(9), k=planted.SIZE)
    assert compiled(planted.sum_of_counts, counts) == sum(counts)


@pytest.mark.parametrize("opcode", ["atom.global.add.u32", "add.rm.f32", "add.f64"])
def test_an_unknown_instruction_is_not_guessed_at(opcode):
    with pytest.raises(NotImplementedError, match=opcode):
        Program(f".entry kernel()\n{{\n{opcode} %r1, %r2, %r3;\n}}", 1, 0)
