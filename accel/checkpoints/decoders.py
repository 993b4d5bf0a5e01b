"""Turns each library's tensors for one module into a portable weight that has the same codes.

Groups that are wider than a block repeat their scale in each of their blocks.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from accel.checkpoints.base import Reordered, Stored, mismatch, unsupported
from accel.checkpoints.safetensors_files import ModuleTensors
from accel.checkpoints.schemes import COLUMN_ORDER
from accel.lowbit.formats import (
    ASYM_INT4,
    BLOCK_SIZE,
    FP8_BLOCK,
    FP8_E4M3,
    INT4_OFFSET,
    NF4,
    SYM_INT4,
)
from accel.lowbit.grids import NIBBLE_BITS, NIBBLE_MAX, pack_nibbles, unpack_nibbles
from accel.spi import Weight

_WORD_CODES = 8
_ONE_IN_EACH_NIBBLE = 0x11111111
#: The nibble of an AWQ word that holds each of its eight rows.
_AWQ_NIBBLES = (0, 4, 1, 5, 2, 6, 3, 7)


def own(tensors: ModuleTensors, stored: Stored, rows: int, columns: int) -> Weight | Reordered:
    format = tensors.formats.get(stored.format)
    if format is None:
        raise unsupported(f"{stored.format} (a format that no loaded plugin defines)")
    _require_blocks(tensors, columns, format.block_size)
    parts = {
        name: tensors.read(
            name, None if name in format.tables else rows, *like.shape[1:], dtype=like.dtype
        )
        for name, like in _one_row(format.quantize, columns).items()
    }
    for table, index in format.tables.items():
        if parts[index].min() < 0 or parts[index].max() >= len(parts[table]):
            raise mismatch(f"{tensors.module}.{index} points outside {table}.")
    weight = Weight(format, rows, columns, parts)
    if not stored.scattered_groups:
        return weight
    order = tensors.read(COLUMN_ORDER, columns, dtype=torch.int32)
    if not torch.equal(order.sort().values, torch.arange(columns)):
        raise mismatch(f"{tensors.module}.{COLUMN_ORDER} does not name each column once.")
    return Reordered(weight, order, stored.scattered_groups)


@functools.cache
def _one_row(
    quantize: Callable[[Tensor], Mapping[str, Tensor]], columns: int
) -> Mapping[str, Tensor]:
    """A format's parts for one row, which show their widths and dtypes."""
    return quantize(torch.zeros(1, columns, device="cpu"))


def gptq(
    tensors: ModuleTensors, stored: Stored, rows: int, columns: int, zero_points: str
) -> Weight | Reordered:
    words = tensors.read("qweight", columns // _WORD_CODES, rows, dtype=torch.int32)
    scales = tensors.read("scales", None, rows)
    zeros = tensors.read("qzeros", len(scales), _words(rows), dtype=torch.int32)
    groups = tensors.read("g_idx", columns) if tensors.has("g_idx") else None
    if zero_points == "word-less-ones":
        # GPTQModel subtracts from the whole word, so a zero point of 0 borrows from the next.
        zeros = zeros + _ONE_IN_EACH_NIBBLE
    codes, zeros = _bytes(words.T), unpack_nibbles(_bytes(zeros))[:, :rows]
    if zero_points == "each-less-one":
        zeros = (zeros + 1) & NIBBLE_MAX
    return _grouped(tensors, stored, codes, scales.T, zeros.T, groups)


def awq(tensors: ModuleTensors, stored: Stored, rows: int, columns: int) -> Weight | Reordered:
    def unpack(ending: str, count: int) -> Tensor:
        words = tensors.read(ending, count, rows // _WORD_CODES, dtype=torch.int32)
        nibbles = torch.unflatten(unpack_nibbles(_bytes(words)).T, 0, (-1, _WORD_CODES))
        return nibbles[:, _AWQ_NIBBLES].flatten(0, 1)

    scales = tensors.read("scales", None, rows)
    codes = pack_nibbles(unpack("qweight", columns))
    return _grouped(tensors, stored, codes, scales.T, unpack("qzeros", len(scales)), None)


def compressed_int4(
    tensors: ModuleTensors, stored: Stored, rows: int, columns: int
) -> Weight | Reordered:
    words = tensors.read("weight_packed", rows, _words(columns), dtype=torch.int32)
    scales = tensors.read("weight_scale", rows, None)
    zeros = None
    if stored.format == ASYM_INT4.name:
        zeros = tensors.read("weight_zero_point", None, scales.shape[1])
        if zeros.dtype == torch.int32:
            zeros = tensors.read("weight_zero_point", _words(rows), None)
            zeros = unpack_nibbles(_bytes(zeros.T))[:, :rows].T
        else:  # older releases did not pack them
            zeros = tensors.read("weight_zero_point", rows, None) + INT4_OFFSET
    groups = tensors.read("weight_g_idx", columns) if tensors.has("weight_g_idx") else None
    _require_blocks(tensors, columns, BLOCK_SIZE)
    return _grouped(tensors, stored, _bytes(words), scales, zeros, groups)


def fp8(
    tensors: ModuleTensors, stored: Stored, rows: int, columns: int, block: tuple[int, int] | None
) -> Weight | Tensor:
    values = tensors.read("weight", rows, columns, dtype=torch.float8_e4m3fn)
    # Despite its name, weight_scale_inv multiplies.
    ending = "weight_scale_inv" if tensors.has("weight_scale_inv") else "weight_scale"
    codes, scales = values.view(torch.uint8), tensors.read(ending)
    if not scales.is_floating_point():  # such as exponents, kept as bytes
        raise unsupported(f"fp8 with scales of {scales.dtype} ({tensors.module})")
    if block is None:
        scales = scales.float().flatten()
        if len(scales) not in (1, rows):
            raise mismatch(f"{tensors.module} has {len(scales)} scales for {rows} rows.")
        return Weight(FP8_E4M3, rows, columns, {"codes": codes, "scales": scales.expand(rows)})
    height, width = block
    scales = tensors.read(ending, -(-rows // height), -(-columns // width)).float()
    row_bands = torch.arange(rows, dtype=torch.int32) // height
    if columns % FP8_BLOCK.block_size:
        return values.float() * scales[row_bands].repeat_interleave(width, 1)[:, :columns]
    scales = scales[:, torch.arange(0, columns, FP8_BLOCK.block_size) // width]
    parts = {"codes": codes, "scales": scales, "row_bands": row_bands}
    return Weight(FP8_BLOCK, rows, columns, parts)


def bitsandbytes(
    tensors: ModuleTensors, stored: Stored, rows: int, columns: int
) -> Weight | Tensor:
    """Its blocks run on from one row into the next."""
    try:
        state = json.loads(bytes(tensors.read("weight.quant_state.bitsandbytes__nf4").tolist()))
        block_size, shape = int(state["blocksize"]), state["shape"]
    except (json.JSONDecodeError, UnicodeError, KeyError, TypeError) as error:
        raise mismatch(f"The quant_state of {tensors.module} is malformed: {error!r}.") from None
    packed, count = _bytes(tensors.read("weight")).flatten(), rows * columns
    if shape != [rows, columns] or len(packed) * 2 != count:
        raise mismatch(f"{tensors.module} is {shape}; the config implies {[rows, columns]}.")
    _require_blocks(tensors, count, BLOCK_SIZE)
    scales = tensors.read("weight.absmax", -(-count // block_size))
    if tensors.has("weight.nested_absmax"):
        outer = tensors.read("weight.nested_absmax").repeat_interleave(state["nested_blocksize"])
        levels = tensors.read("weight.nested_quant_map")[scales.long()]
        scales = levels * outer[: len(scales)] + state["nested_offset"]
    scales = scales.half().repeat_interleave(block_size // BLOCK_SIZE)[: count // BLOCK_SIZE]
    # There an even column has the high half of its byte.
    parts = {"codes": packed << NIBBLE_BITS | packed >> NIBBLE_BITS, "scales": scales}
    if columns % BLOCK_SIZE:
        return NF4.dequantize({name: part[None] for name, part in parts.items()}).view(rows, -1)
    return Weight(NF4, rows, columns, {name: part.view(rows, -1) for name, part in parts.items()})


def _grouped(
    tensors: ModuleTensors,
    stored: Stored,
    codes: Tensor,
    scales: Tensor,
    zeros: Tensor | None,
    groups: Tensor | None,
) -> Weight | Reordered:
    """`(code - zero) * scale`, with `[rows, groups]` of the last two, and each column's group."""
    rows, columns, count = len(codes), 2 * codes.shape[1], scales.shape[1]
    size = columns // count if groups is None else int((groups == 0).sum())
    if not size or size % BLOCK_SIZE or columns % BLOCK_SIZE or -(-columns // size) != count:
        raise unsupported(f"{count} groups over the {columns} columns of {tensors.module}")
    in_order = torch.arange(columns) // size
    groups = in_order if groups is None else groups.long()
    order = groups.argsort(stable=True)
    fits_config = size == min(columns, stored.scattered_groups)
    if not torch.equal(groups[order] if fits_config else groups, in_order):
        raise mismatch(f"The groups of {tensors.module} are not those that the config describes.")

    block_groups = in_order[::BLOCK_SIZE]
    parts = {"codes": codes, "scales": scales.half()[:, block_groups]}
    if stored.format == ASYM_INT4.name and zeros is not None:
        parts["minimums"] = (-scales.half().float() * zeros).half()[:, block_groups]
    elif zeros is not None and (zeros != INT4_OFFSET).any():
        raise mismatch(f"{tensors.module} has zero points, but the config calls it symmetric.")
    if stored.scattered_groups:
        parts["codes"] = pack_nibbles(unpack_nibbles(codes).index_select(1, order))
    weight = Weight(ASYM_INT4 if "minimums" in parts else SYM_INT4, rows, columns, parts)
    return Reordered(weight, order.int(), size) if stored.scattered_groups else weight


def _require_blocks(tensors: ModuleTensors, values: int, block_size: int) -> None:
    if values % block_size:
        raise unsupported(f"blocks of {block_size} that do not fill {tensors.module}")


def _words(codes: int) -> int:
    return -(-codes // _WORD_CODES)


def _bytes(words: Tensor) -> Tensor:
    return words.clone(memory_format=torch.contiguous_format).view(torch.uint8)
