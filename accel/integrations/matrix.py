"""A low-bit matrix on a device: what is behind a converted weight."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from accel.api.accelerator import Accelerator, dtype_name, invalid_argument
from accel.checkpoints.base import Reordered
from accel.checkpoints.schemes import COLUMN_ORDER
from accel.spi import BoundOp, EmbeddingProblem, LinearProblem, Weight

#: torch.compile can pass an op only tensors and numbers, so it finds a matrix by its number.
_by_handle: weakref.WeakValueDictionary[int, LowBitMatrix] = weakref.WeakValueDictionary()
_handles = itertools.count()


class LowBitMatrix:
    def __init__(
        self,
        weight: Weight | Reordered,
        accelerator: Accelerator,
        dtype: torch.dtype,
        looked_up: bool = False,
    ) -> None:
        """`dtype` is that of the model's activations. `looked_up`: an embedding shares it."""
        #: Where the columns are sorted by their groups: the input column that each one meets.
        self._order: Tensor | None = None
        if isinstance(weight, Reordered):
            self._order, self._group_size = weight.order.clone(), weight.group_size
            weight = weight.weight
        self.shape = weight.shape
        self.format = weight.format
        self.looked_up = looked_up
        self.handle = next(_handles)
        _by_handle[self.handle] = self
        self._bind(weight, accelerator, dtype)

    def _bind(self, weight: Weight, accelerator: Accelerator, dtype: torch.dtype) -> None:
        # A new record, so that what is repacked for this device does not outlive this binding.
        weight = replace(weight)
        compute_dtype = accelerator.compute_dtype(dtype)
        name, format, (rows, columns) = dtype_name(compute_dtype), weight.format.name, weight.shape
        product = LinearProblem(dtype=name, format=format, in_features=columns, out_features=rows)
        lookup = EmbeddingProblem(dtype=name, format=format, vocab_size=rows, width=columns)
        linear = accelerator.bind(product, weight, None)
        self._embedding: BoundOp | None = (
            accelerator.bind(lookup, weight) if self.looked_up else None
        )
        self._linear, self._compute_dtype = linear, compute_dtype
        self._product: Callable[[Tensor], Tensor | None] | None = getattr(linear, "product", None)
        self.accelerator, self.dtype, self.device = accelerator, dtype, accelerator.torch_device
        self._order = None if self._order is None else self._order.to(self.device)
        # A kernel that can undo its repack spares the host a second copy.
        self._portable: Callable[[], Weight] = getattr(linear, "portable", lambda: weight)

    def stored(self) -> Weight | Reordered:
        """As a checkpoint holds it."""
        if self._order is None:
            return self._portable()
        return Reordered(self._portable(), self._order.cpu(), self._group_size)

    def parts(self) -> dict[str, Tensor]:
        order = {} if self._order is None else {COLUMN_ORDER: self._order.cpu()}
        return {**self._portable().parts, **order}

    def move(self, device: torch.device, dtype: torch.dtype) -> None:
        """Follow the model to another device or dtype. The values stay as they are."""
        accelerator = self.accelerator.on(device)
        same_kernels = accelerator.compute_dtype(dtype) == self._compute_dtype
        if accelerator is self.accelerator and same_kernels:
            self.dtype = dtype
        else:
            self._bind(self._portable(), accelerator, dtype)

    def load(self, parts: Mapping[str, Tensor]) -> None:
        """Take the parts of another matrix of this shape and format."""
        on_host = {name: part.to("cpu", copy=True) for name, part in parts.items()}
        self._order = on_host.pop(COLUMN_ORDER, None)
        self._bind(Weight(self.format, *self.shape, on_host), self.accelerator, self.dtype)

    def multiply(self, x: Tensor) -> Tensor:
        """`x @ matrix.T`, in the dtype of `x`."""
        if torch.compiler.is_compiling() or x.requires_grad:
            product: Tensor = _multiply(x, self.handle, self.shape[0])
            return product
        return self._multiply(x)

    def look_up(self, token_ids: Tensor) -> Tensor:
        if torch.compiler.is_compiling():
            rows: Tensor = _look_up(token_ids, self.handle, self.shape[1], self.dtype)
            return rows
        return self._look_up(token_ids)

    def _multiply(self, x: Tensor) -> Tensor:
        given = x.dtype
        if given is not self._compute_dtype:
            x = x.to(self._compute_dtype)
        out = self._product(x) if self._product and self._order is None else None
        if out is None:
            out = self._checked_product(x)
        return out if given is self._compute_dtype else out.to(given)

    def _checked_product(self, x: Tensor) -> Tensor:
        rows, columns = self.shape
        *leading, width = x.shape
        if width != columns or x.device != self.device:
            raise invalid_argument(
                f"The input is {list(x.shape)} on {x.device}, and the weight is "
                f"{list(self.shape)} on {self.device}.",
                f"Give it {columns} features, on {self.device}.",
            )
        if self._order is not None:
            x = x.index_select(-1, self._order)
        flat = x.contiguous().view(-1, columns)
        out = flat.new_empty((flat.shape[0], rows))
        with self.accelerator.context():
            self._linear(flat, out)
        return out.view(*leading, rows)

    def _look_up(self, token_ids: Tensor) -> Tensor:
        assert self._embedding is not None
        self._require_rows(token_ids)
        flat = token_ids.reshape(-1).to(self.device, torch.int32).contiguous()
        out = flat.new_empty(flat.shape[0], self.shape[1], dtype=self._compute_dtype)
        with self.accelerator.context():
            self._embedding(flat, out)
        return out.view(*token_ids.shape, self.shape[1]).to(self.dtype)

    def _require_rows(self, token_ids: Tensor) -> None:
        """Kernels trust their ids, and would read whatever lies beside the matrix."""
        inside = ((token_ids >= 0) & (token_ids < self.shape[0])).all()
        message = f"A token id is outside the embedding's {self.shape[0]} rows."
        if not inside.is_cpu:
            torch._assert_async(inside, message)  # as torch's own lookup does, without a wait
        elif not inside:
            raise invalid_argument(message, "Call resize_token_embeddings before optimize_model.")

    def dequantize(self) -> Tensor:
        values = self._portable().dequantize().to(self.device, self.dtype)
        return values if self._order is None else values[:, self._order.argsort()]

    def __reduce__(self) -> tuple[Any, ...]:
        group_size = 0 if self._order is None else self._group_size
        state = self.format.name, self.shape, self.parts(), group_size
        return _restore, (*state, self.accelerator, self.dtype, self.looked_up)


def _restore(
    format: str,
    shape: tuple[int, int],
    parts: dict[str, Tensor],
    group_size: int,
    accelerator: Accelerator,
    dtype: torch.dtype,
    looked_up: bool,
) -> LowBitMatrix:
    order = parts.pop(COLUMN_ORDER, None)
    weight = Weight(accelerator.format(format), *shape, parts)
    stored = weight if order is None else Reordered(weight, order, group_size)
    return LowBitMatrix(stored, accelerator, dtype, looked_up)


@torch.library.custom_op("accel::multiply", mutates_args=())
def _multiply(x: Tensor, handle: int, rows: int) -> Tensor:
    return _by_handle[handle]._multiply(x.detach())


@_multiply.register_fake
def _multiply_shape(x: Tensor, handle: int, rows: int) -> Tensor:
    return x.new_empty(*x.shape[:-1], rows)


def _keep_handle(ctx: Any, inputs: tuple[Tensor, int, int], output: Tensor) -> None:
    ctx.handle, ctx.columns = inputs[1], inputs[0].shape[-1]


def _input_gradient(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
    return _multiply_back(gradient, ctx.handle, ctx.columns), None, None


_multiply.register_autograd(_input_gradient, setup_context=_keep_handle)


@torch.library.custom_op("accel::multiply_back", mutates_args=())
def _multiply_back(gradient: Tensor, handle: int, columns: int) -> Tensor:
    return gradient @ _by_handle[handle].dequantize().to(gradient.dtype)


_multiply_back.register_fake(_multiply_shape)


@torch.library.custom_op("accel::look_up", mutates_args=())
def _look_up(token_ids: Tensor, handle: int, columns: int, dtype: torch.dtype) -> Tensor:
    return _by_handle[handle]._look_up(token_ids)


@_look_up.register_fake
def _look_up_shape(token_ids: Tensor, handle: int, columns: int, dtype: torch.dtype) -> Tensor:
    return token_ids.new_empty(*token_ids.shape, columns, dtype=dtype)
