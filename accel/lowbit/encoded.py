"""Reads and writes any format that an `Encoding` describes. This is the reference for kernels."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache

import torch
from torch import Tensor

from accel.lowbit.formats import INT8_LIMIT
from accel.lowbit.grids import divided, inverse
from accel.spi import Encoding

_BYTE_BITS = 8
#: For fields of some bits, the integer that has a byte for each field of a packed byte.
_WORDS = {4: torch.int16, 2: torch.int32, 1: torch.int64}
_E8M0_BIAS = 127
_E8M0_NAN = 0xFF
_E4M3_NAN = 0x7F
_FLOAT32_MANTISSA_BITS = 23
#: The largest of each type of scale that has a second level above it.
_LARGEST_SCALE = {"int8": INT8_LIMIT, "uint4": 15, "e4m3": 448}


def pack_fields(fields: Tensor, bits: int) -> Tensor:
    """Rows of uint8 below `2 ** bits`, each byte filled from its lowest bit up."""
    # Strided arithmetic is slow, so the fields of a byte are taken as one wider integer.
    words = fields.clone(memory_format=torch.contiguous_format).flatten().view(_WORDS[bits])
    for doubling in range(words.itemsize.bit_length() - 1):
        words |= words >> ((_BYTE_BITS - bits) << doubling)
    return words.to(torch.uint8).view(len(fields), fields.shape[1] // words.itemsize)


def unpack_fields(packed: Tensor, bits: int) -> Tensor:
    if bits == _BYTE_BITS:
        return packed
    words = packed.to(_WORDS[bits], memory_format=torch.contiguous_format)
    for doubling in range(words.itemsize.bit_length() - 1):
        words |= words << ((_BYTE_BITS - bits) << doubling)
    fields = words.flatten().view(torch.uint8) & (1 << bits) - 1
    return fields.view(len(packed), packed.shape[1] * words.itemsize)


def pack_codes(codes: Tensor, encoding: Encoding) -> dict[str, Tensor]:
    """The parts that hold `[rows, columns]` codes."""
    if encoding.bits == _BYTE_BITS:
        return {"codes": codes.to(torch.int8)}
    codes, low_bits = codes.to(torch.uint8), encoding.low_bits
    parts = {"codes": pack_fields(codes & (1 << low_bits) - 1, low_bits)}
    if encoding.high_bits:
        parts["high_codes"] = pack_fields(codes >> low_bits, encoding.high_bits)
    return parts


def unpack_codes(parts: Mapping[str, Tensor], encoding: Encoding) -> Tensor:
    if encoding.bits == _BYTE_BITS:
        return parts["codes"]
    codes = unpack_fields(parts["codes"], encoding.low_bits)
    if encoding.high_bits:
        codes |= unpack_fields(parts["high_codes"], encoding.high_bits) << encoding.low_bits
    return codes


def dequantize(parts: Mapping[str, Tensor], encoding: Encoding) -> Tensor:
    codes = unpack_codes(parts, encoding)
    if encoding.levels:
        table = _table(encoding.levels, codes.device)
        values = table.index_select(0, codes.flatten().int()).view(codes.shape)
    else:
        values = codes.float().sub_(encoding.offset) if encoding.offset else codes.float()
    values = _groups(values, encoding.group)
    if encoding.has_zeros:
        values -= parts["zeros"].unsqueeze(-1)
    values *= _factors(parts, "scales", encoding)
    if encoding.has_minimums:
        values += _factors(parts, "minimums", encoding)
    return values.flatten(1)


def has_nan_scales(parts: Mapping[str, Tensor], encoding: Encoding) -> bool:
    """For the floats that lie in bytes."""
    if encoding.scale_type == "e8m0":
        return bool(parts["scales"].amax() == _E8M0_NAN)
    return encoding.scale_type == "e4m3" and bool((parts["scales"] & _E4M3_NAN).amax() == _E4M3_NAN)


def quantize(rows: Tensor, encoding: Encoding) -> dict[str, Tensor]:
    """Plain rounding: a group's levels just cover its values."""
    values, (lowest, highest) = _groups(rows.float(), encoding.group), _level_range(encoding)
    low, high = values.amin(-1, keepdim=True), values.amax(-1, keepdim=True)
    parts: dict[str, Tensor] = {}
    if encoding.has_minimums:
        # Unsigned minimums under one super minimum cannot have both signs.
        parts |= _stored(low.clamp(max=0) if encoding.super_group else low, "minimums", encoding)
        minimums = _factors(parts, "minimums", encoding)
        values, wanted = values - minimums, (high - minimums).clamp(min=0) / highest
    elif encoding.has_zeros:
        low = low.clamp(max=0)
        wanted = (high.clamp(min=0) - low) / (highest - lowest)
    elif lowest == -highest or encoding.bits == _BYTE_BITS:
        lowest, wanted = -highest, divided(torch.maximum(high, -low), highest)
    else:
        # The scale's sign puts the extreme on the side with more reach.
        wanted = torch.where(high > -low, high, low) / lowest
    parts |= _stored(wanted, "scales", encoding)
    # Rounding against the scale as it is stored is closer than against the wanted one.
    inverses = inverse(_factors(parts, "scales", encoding))
    steps = values * inverses
    if encoding.has_zeros:
        zeros = (lowest - low * inverses).round_().clamp_(lowest, highest)
        parts["zeros"], steps = zeros.squeeze(-1).to(torch.int8), steps + zeros
    if encoding.levels:
        levels, order = _table(encoding.levels, rows.device).sort(stable=True)
        codes = order[torch.bucketize(steps, (levels[1:] + levels[:-1]) / 2)]
    else:
        codes = steps.round_().clamp_(lowest, highest).add_(encoding.offset)
    return pack_codes(codes.flatten(1), encoding) | parts


def _level_range(encoding: Encoding) -> tuple[float, float]:
    if encoding.levels:
        return min(encoding.levels), max(encoding.levels)
    if encoding.bits == _BYTE_BITS:
        return -INT8_LIMIT - 1, INT8_LIMIT
    return -encoding.offset, (1 << encoding.bits) - 1 - encoding.offset


def _factors(parts: Mapping[str, Tensor], name: str, encoding: Encoding) -> Tensor:
    """Each group's scale or minimum, with its second level multiplied in: `[rows, groups, 1]`."""
    if not encoding.group:
        return parts["row_scales"].view(-1, 1, 1)
    stored = parts[name]
    if encoding.scale_type == "uint4":
        stored = unpack_fields(stored, 4)
    elif encoding.scale_type == "e4m3":
        stored = stored.view(torch.float8_e4m3fn)
    elif encoding.scale_type == "e8m0":
        # The byte is a float32's exponent. The smallest is subnormal there.
        bits = (stored.int() << _FLOAT32_MANTISSA_BITS).clamp_(min=1 << _FLOAT32_MANTISSA_BITS - 1)
        stored = bits.view(torch.float32)
    factors = stored.float()
    if encoding.super_group:
        supers = parts[f"super_{name}"].float().unsqueeze(-1)
        factors = (_groups(factors, encoding.super_group // encoding.group) * supers).flatten(1)
    if encoding.has_row_scales:
        factors = factors * parts["row_scales"].unsqueeze(-1)
    return factors.unsqueeze(-1)


def _stored(wanted: Tensor, name: str, encoding: Encoding) -> dict[str, Tensor]:
    """The parts from which `_factors` gives nearly these."""
    wanted, kind = wanted.squeeze(-1), encoding.scale_type
    if not encoding.group:
        return {"row_scales": wanted.squeeze(-1)}
    if kind == "float16":
        return {name: wanted.half()}
    if kind == "e8m0":
        return {name: (wanted.log2().ceil_() + _E8M0_BIAS).clamp_(min=0).to(torch.uint8)}
    largest = _LARGEST_SCALE[kind]
    under_one = _groups(wanted, encoding.super_group // encoding.group)
    supers = under_one.abs().amax(-1) / (-largest if name == "minimums" else largest)
    supers = supers if encoding.has_row_scales else supers.half()
    steps = (under_one * inverse(supers.float()).unsqueeze(-1)).flatten(1).clamp_(-largest, largest)
    if kind == "e4m3":
        return {name: steps.to(torch.float8_e4m3fn).view(torch.uint8), "row_scales": supers[:, 0]}
    codes = steps.round_().to(torch.int8)
    stored = pack_fields(codes.view(torch.uint8), 4) if kind == "uint4" else codes
    return {name: stored, f"super_{name}": supers}


def _groups(rows: Tensor, size: int) -> Tensor:
    """`[rows, groups, size]`, where a size of 0 is the whole row."""
    return torch.unflatten(rows, 1, (-1, size or rows.shape[1]))


@cache
def _table(levels: tuple[float, ...], device: torch.device) -> Tensor:
    return torch.tensor(levels, dtype=torch.float32, device="cpu").to(device)
