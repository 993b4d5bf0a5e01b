"""Small kernels, most with a planted fault, which show what the executor catches."""

import torch
import triton
import triton.language as tl

from tests.ptx.running import on_card

SIZE = 128


@triton.jit
def _copy(source, target, read_shift, write_shift, SIZE: tl.constexpr):
    cells = tl.arange(0, SIZE)
    tl.store(target + cells + write_shift, tl.load(source + cells + read_shift))


@triton.jit
def _copy_as_if_aligned(source, target, shift, SIZE: tl.constexpr):
    cells = tl.max_contiguous(tl.multiple_of(tl.arange(0, SIZE) + shift, SIZE), SIZE)
    tl.store(target + tl.arange(0, SIZE), tl.load(source + cells))


@triton.jit
def _sum_of_counts(counts, out, SIZE: tl.constexpr):
    """Each lane loops as often as its count says, and all meet again for the sum."""
    turns = tl.inline_asm_elementwise(
        "{ .reg .pred more; mov.u32 $0, 0; AGAIN: setp.lt.s32 more, $0, $1; @!more bra DONE;"
        " add.s32 $0, $0, 1; bra AGAIN; DONE: }",
        "=&r,r",
        [tl.load(counts + tl.arange(0, SIZE))],
        tl.int32,
        is_pure=True,
        pack=1,
    )
    tl.store(out, tl.sum(turns))


def copies(read_shift, write_shift):
    """Whether a copy between the middles of two larger tensors is right."""
    source, target = torch.rand(3, SIZE)[1], torch.zeros(3, SIZE)[1]
    with on_card(90):
        _copy[(1,)](source, target, read_shift, write_shift, SIZE)
    return torch.equal(source, target)


def copy_misaligned():
    with on_card(90):
        _copy_as_if_aligned[(1,)](torch.rand(2 * SIZE), torch.zeros(SIZE), 3, SIZE, num_warps=1)


def sum_of_counts(counts):
    out = torch.zeros(1, dtype=torch.int32)
    with on_card(90):
        _sum_of_counts[(1,)](torch.tensor(counts, dtype=torch.int32), out, SIZE)
    return out.item()
