"""Turns each library's tensors for one module into a portable weight that has the same codes."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from accel.checkpoints.base import Reordered, Stored, mismatch, unsupported
from accel.checkpoints.groups import Groups, encoding_of, grouped
from accel.checkpoints.libraries.floats import NVFP4_GROUP
from accel.checkpoints.safetensors_files import ModuleTensors
from accel.checkpoints.schemes import COLUMN_ORDER
from accel.lowbit.encoded import unpack_fields
from accel.lowbit.formats import BLOCK_SIZE, FP8_BLOCK, FP8_DTYPES, FP8_E4M3, MXFP4, NF4, NVFP4
from accel.lowbit.grids import NIBBLE_BITS, pack_nibbles, unpack_nibbles
from accel.spi import Weight

_WORD_BITS = 32
#: What GPTQModel's `pack_dtype` can be beside int32, under safetensors' names.
_WORD_DTYPES = {"I8": torch.int8, "I16": torch.int16, "I64": torch.int64}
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
) -> Weight | Reordered | Tensor:
    bits = encoding_of(stored).bits
    dtype = _WORD_DTYPES.get(tensors.stored_type("qweight"), torch.int32)
    word_bits = torch.iinfo(dtype).bits
    words = tensors.read("qweight", columns * bits // word_bits, rows, dtype=dtype)
    scales = tensors.read("scales", None, rows)
    zeros = tensors.read("qzeros", len(scales), _words(rows, bits, word_bits), dtype=dtype)
    groups = tensors.read("g_idx", columns) if tensors.has("g_idx") else None
    if zero_points == "word-less-ones":
        # GPTQModel and AutoRound subtract within the whole word, so a zero point of 0 borrows from
        # the next one.
        zeros = zeros + sum(1 << shift for shift in range(0, word_bits, bits))
    zeros = unpack_fields(_bytes(zeros), bits)[:, :rows]
    if zero_points == "each-less-one":
        zeros = (zeros + 1) & (1 << bits) - 1
    return grouped(tensors.module, stored, Groups(_bytes(words.T), scales.T, zeros.T, groups))


def awq(
    tensors: ModuleTensors, stored: Stored, rows: int, columns: int
) -> Weight | Reordered | Tensor:
    def unpack(ending: str, count: int) -> Tensor:
        words = tensors.read(ending, count, rows // len(_AWQ_NIBBLES), dtype=torch.int32)
        nibbles = torch.unflatten(unpack_nibbles(_bytes(words)).T, 0, (-1, len(_AWQ_NIBBLES)))
        return nibbles[:, _AWQ_NIBBLES].flatten(0, 1)

    scales = tensors.read("scales", None, rows)
    codes = pack_nibbles(unpack("qweight", columns))
    return grouped(tensors.module, stored, Groups(codes, scales.T, unpack("qzeros", len(scales))))


def compressed(
    tensors: ModuleTensors, stored: Stored, rows: int, columns: int, block: tuple[int, int] | None
) -> Weight | Reordered | Tensor:
    if stored.format in FP8_DTYPES:
        return fp8(
            tensors, stored, rows, columns, block if stored.format == FP8_BLOCK.name else None
        )
    if stored.format == MXFP4.name:
        codes = tensors.read("weight_packed", rows, columns // 2, dtype=torch.uint8)
        return _mxfp4(tensors, codes, "weight_scale")
    if stored.format == NVFP4.name:
        # Unlike ModelOpt's second scale, this one divides.
        return _nvfp4(tensors, "weight_packed", rows, columns, "weight_global_scale", power=-1)
    return _compressed_integers(tensors, stored, rows, columns)


def _compressed_integers(
    tensors: ModuleTensors, stored: Stored, rows: int, columns: int
) -> Weight | Reordered | Tensor:
    encoding = encoding_of(stored)
    bits, middle = encoding.bits, 1 << encoding.bits - 1
    _require_blocks(tensors, columns, BLOCK_SIZE)
    if bits == 4 or tensors.has("weight_packed"):
        codes = _bytes(
            tensors.read("weight_packed", rows, _words(columns, bits), dtype=torch.int32)
        )
    else:
        codes = tensors.read("weight", rows, columns, dtype=torch.int8).view(torch.uint8) ^ middle

    def by_row(ending: str) -> Tensor:
        whole = tensors.read(ending)
        return whole.expand(rows, 1) if whole.numel() == 1 else tensors.read(ending, rows, None)

    scales, zeros = by_row("weight_scale"), None
    is_asymmetric = stored.foreign or encoding.has_zeros or encoding.has_minimums
    if is_asymmetric or tensors.has("weight_zero_point"):
        if tensors.read("weight_zero_point").dtype == torch.int32:
            zeros = tensors.read("weight_zero_point", _words(rows, bits), scales.shape[1])
            zeros = unpack_fields(_bytes(zeros.T), bits)[:, :rows].T
        else:  # older releases did not pack them
            zeros = by_row("weight_zero_point").int() + middle
    groups = tensors.read("weight_g_idx", columns) if tensors.has("weight_g_idx") else None
    return grouped(tensors.module, stored, Groups(codes, scales, zeros, groups))


def modelopt(tensors: ModuleTensors, stored: Stored, rows: int, columns: int) -> Weight | Tensor:
    if stored.format == NVFP4.name:
        return _nvfp4(tensors, "weight", rows, columns, "weight_scale_2", power=1)
    return fp8(tensors, stored, rows, columns, None)


def mxfp4(tensors: ModuleTensors, stored: Stored, rows: int, columns: int) -> Weight:
    _require_blocks(tensors, columns, BLOCK_SIZE)
    blocks = tensors.read("blocks", rows, columns // BLOCK_SIZE, BLOCK_SIZE // 2, dtype=torch.uint8)
    return _mxfp4(tensors, blocks.flatten(1), "scales")


def _nvfp4(
    tensors: ModuleTensors, codes: str, rows: int, columns: int, second_scale: str, power: int
) -> Weight | Tensor:
    _require_blocks(tensors, columns, NVFP4_GROUP)
    scales = tensors.read("weight_scale", rows, columns // NVFP4_GROUP, dtype=torch.float8_e4m3fn)
    second = tensors.read(second_scale).float().flatten()
    if len(second) != 1:
        raise mismatch(f"{tensors.module}.{second_scale} has {len(second)} values, not one.")
    parts = {
        "codes": tensors.read(codes, rows, columns // 2, dtype=torch.uint8),
        "scales": scales.view(torch.uint8),
        "row_scales": second.pow(power).repeat(rows),
    }
    if columns % NVFP4.block_size:
        return NVFP4.dequantize(parts)
    return Weight(NVFP4, rows, columns, parts)


def _mxfp4(tensors: ModuleTensors, codes: Tensor, scales: str) -> Weight:
    rows, columns = len(codes), 2 * codes.shape[1]
    _require_blocks(tensors, columns, BLOCK_SIZE)
    exponents = tensors.read(scales, rows, columns // BLOCK_SIZE, dtype=torch.uint8)
    return Weight(MXFP4, rows, columns, {"codes": codes, "scales": exponents})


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


def _require_blocks(tensors: ModuleTensors, values: int, block_size: int) -> None:
    if values % block_size:
        raise unsupported(f"blocks of {block_size} that do not fill {tensors.module}")


def _words(codes: int, bits: int, word_bits: int = _WORD_BITS) -> int:
    return -(-codes * bits // word_bits)


def _bytes(words: Tensor) -> Tensor:
    return words.clone(memory_format=torch.contiguous_format).view(torch.uint8)
