"""The short causal convolution, with its activation or its gates and its state, in one launch."""

from __future__ import annotations

import triton
import triton.language as tl
from torch import Tensor

from accel.kernels.triton.common import cdiv, over, power_of_two, store
from accel.kernels.triton.tunings import Tunings
from accel.spi import MOST_DRAFTS, Batch, BoundOp, ConvolutionProblem, Device

#: A program's channels while all sequences decode, and its channels and tokens otherwise.
_DECODE_CHANNELS = 256
_PROMPT_CHANNELS = 64
_PROMPT_TOKENS = 16
_PROMPT_WARPS = 4
#: A prompt is split until each of the device's usual programs has this many to switch between.
_WAVES = 8


@triton.jit
def _inputs_at(
    x: tl.tensor,
    history: tl.tensor,
    places: tl.tensor,
    wanted: tl.tensor,
    earliest: tl.tensor,
    x_stride: tl.int32,
    width: tl.int32,
    TAPS: tl.constexpr,
    GATED: tl.constexpr,
) -> tl.tensor:
    """The convolution's inputs at places in the step's part of a sequence, or before it."""
    new = wanted & (places >= 0)
    rows = x + places.to(tl.int64) * x_stride
    values = tl.load(rows, mask=new, other=0.0).to(tl.float32)
    if GATED:
        values *= tl.load(rows + 2 * width, mask=new, other=0.0).to(tl.float32)
    kept = wanted & (places < 0) & (places >= earliest)
    return values + tl.load(history + (places + TAPS - 1) * width, mask=kept, other=0.0)


@triton.jit(do_not_specialize=["table_width"])
def _convolve(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    state: tl.tensor,
    query_starts: tl.tensor,
    context_lens: tl.tensor,
    block_tables: tl.tensor,
    slots: tl.tensor,
    out: tl.tensor,
    table_width: tl.int32,
    x_stride: tl.int32,
    out_stride: tl.int32,
    width: tl.int32,
    TAPS: tl.constexpr,
    GATED: tl.constexpr,
    CHANNELS: tl.constexpr,
    TOKENS: tl.constexpr,
    SAVED_TOKENS: tl.constexpr,
    PADDED_HISTORY: tl.constexpr,
) -> None:
    """Some channels of one sequence. Only its first split reads or writes a state."""
    sequence, split = tl.program_id(0), tl.program_id(2)
    start = tl.load(query_starts + sequence)
    length = tl.load(query_starts + sequence + 1) - start
    earliest = tl.where(tl.load(context_lens + sequence) > length, 1 - TAPS, 0)
    channels = (tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS))[None, :]
    inside = channels < width
    x += start.to(tl.int64) * x_stride + channels
    out += start.to(tl.int64) * out_stride + channels
    read = tl.load(block_tables + sequence * table_width).to(tl.int64)
    history = state + read * (TAPS - 1) * width + channels

    for first in range(split * TOKENS, length, tl.num_programs(2) * TOKENS):
        places = (first + tl.arange(0, TOKENS))[:, None]
        wanted = (places < length) & inside
        total = tl.zeros((TOKENS, CHANNELS), tl.float32)
        total += tl.load(bias + channels, mask=inside, other=0.0)
        for tap in tl.static_range(TAPS):
            factors = tl.load(weight + tap * width + channels, mask=inside, other=0.0)
            earlier = places + (tap + 1 - TAPS)
            total += factors * _inputs_at(
                x, history, earlier, wanted, earliest, x_stride, width, TAPS, GATED
            )
        if GATED:
            gates = x + places.to(tl.int64) * x_stride + width
            total *= tl.load(gates, mask=wanted, other=0.0).to(tl.float32)
        else:
            total *= tl.sigmoid(total)
        store(out + places.to(tl.int64) * out_stride, total, wanted)

    if split == 0:
        cells = tl.arange(0, SAVED_TOKENS * PADDED_HISTORY)[:, None]
        last, row = length - 1 - cells // PADDED_HISTORY, cells % PADDED_HISTORY
        slot = tl.load(slots + start + last, mask=(last >= 0) & (row < TAPS - 1), other=-1)
        saved = (slot >= 0) & inside
        inputs = _inputs_at(
            x, history, last + row + (2 - TAPS), saved, earliest, x_stride, width, TAPS, GATED
        )
        # A slot that is written may be the one that was read.
        tl.debug_barrier()
        tl.store(state + (slot.to(tl.int64) * (TAPS - 1) + row) * width + channels, inputs, saved)


def bind(
    tunings: Tunings,
    problem: ConvolutionProblem,
    device: Device,
    weight: Tensor,
    bias: Tensor | None,
) -> BoundOp:
    width, history = problem.width, power_of_two(problem.taps - 1)
    taps = weight.view(width, problem.taps).T.contiguous().to(device.torch_device)
    biases = (weight.new_zeros(width) if bias is None else bias).to(device.torch_device)
    decode = {"CHANNELS": _DECODE_CHANNELS, "TOKENS": 1, "SAVED_TOKENS": 1}
    prompt = {
        "CHANNELS": _PROMPT_CHANNELS,
        # No later split may reach back into the state.
        "TOKENS": max(_PROMPT_TOKENS, history),
        "SAVED_TOKENS": power_of_two(MOST_DRAFTS + 1),
        "num_warps": _PROMPT_WARPS * tunings.warps_factor,
    }

    def convolution(x: Tensor, state: Tensor, batch: Batch, out: Tensor) -> None:
        tokens, (sequences, table_width) = len(x), batch.block_tables.shape
        if not tokens:
            return
        tile = decode if tokens == sequences else prompt
        stretches = cdiv(width, tile["CHANNELS"])
        longest = cdiv(tokens - sequences + 1, tile["TOKENS"])
        splits = min(longest, cdiv(tunings.programs * _WAVES, stretches))
        over(_convolve, sequences, stretches, splits)(
            x,
            taps,
            biases,
            state,
            batch.query_starts,
            batch.context_lens,
            batch.block_tables,
            batch.slots,
            out,
            table_width,
            x.stride(0),
            out.stride(0),
            width,
            TAPS=problem.taps,
            GATED=problem.gated,
            PADDED_HISTORY=history,
            **tile,
        )

    return convolution
