"""Checks a tensor against what the C code will assume of it, and gives its address."""

from __future__ import annotations

import torch
from torch import Tensor

from accel.spi import Batch, Finding, InputError


def address(name: str, tensor: Tensor, dtype: torch.dtype, *shape: int) -> int:
    """Where a contiguous tensor is."""
    _require(name, tensor, dtype, shape)
    if not tensor.is_contiguous():
        raise unfit(name, "is not contiguous")
    return tensor.data_ptr()


def sequences(batch: Batch) -> tuple[int, ...]:
    """How many a batch has, the width of their block tables, and where its three tables are."""
    count, width = batch.context_lens.size(0), batch.block_tables.size(-1)
    return (
        count,
        width,
        address("query_starts", batch.query_starts, torch.int32, count + 1),
        address("context_lens", batch.context_lens, torch.int32, count),
        address("block_tables", batch.block_tables, torch.int32, count, width),
    )


def strided_address(
    name: str, tensor: Tensor, dtype: torch.dtype, shape: tuple[int, ...], strides: tuple[int, ...]
) -> int:
    """Where a tensor is that has these strides, and no gaps in its last dimension."""
    _require(name, tensor, dtype, shape)
    if tensor.stride() != (*strides, 1):
        raise unfit(name, f"has the strides {tensor.stride()}, not {(*strides, 1)}")
    return tensor.data_ptr()


def rows(
    name: str, tensor: Tensor, *shape: int, dtype: torch.dtype = torch.float32
) -> tuple[int, int]:
    """The `accel_rows` of a tensor that is strided in its first dimension only."""
    _require(name, tensor, dtype, shape)
    strides = tensor.stride()
    if strides[1:] == (1,):  # the usual case, and eager callers pay for each check on each call
        return tensor.data_ptr(), strides[0]
    expected = 1
    for dimension in range(len(shape) - 1, 0, -1):
        if strides[dimension] != expected and shape[dimension] > 1 and shape[0]:
            raise unfit(name, f"has the strides {strides}, and only the first may leave gaps")
        expected *= shape[dimension]
    return tensor.data_ptr(), strides[0]


def require_indices(name: str, indices: Tensor, lowest: int, end: int) -> None:
    if indices.numel() and not lowest <= int(indices.min()) <= int(indices.max()) < end:
        raise unfit(name, f"has entries outside {lowest} to {end - 1}")


def _require(name: str, tensor: Tensor, dtype: torch.dtype, shape: tuple[int, ...]) -> None:
    if tensor.dtype is not dtype or tensor.shape != shape or not tensor.is_cpu:
        found = f"{tensor.dtype} {list(tensor.shape)} on {tensor.device}"
        raise unfit(name, f"is {found}, not {dtype} {list(shape)} on cpu")


def unfit(name: str, reason: str) -> InputError:
    message = f"A native CPU kernel cannot take {name}: it {reason}."
    fix = "Pass what the op's contract in accel.spi.problems describes."
    return InputError(Finding.error("kernel-argument-invalid", message, fix))
