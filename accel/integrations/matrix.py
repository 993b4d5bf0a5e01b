"""A low-bit matrix on a device: what a converted module has in place of its weight."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from accel.api.accelerator import Accelerator, dtype_name, invalid_argument
from accel.spi import BoundOp, EmbeddingProblem, Finding, LinearProblem, Weight

#: torch.compile can pass an op only tensors and numbers, so it finds a matrix by its number.
_by_handle: weakref.WeakValueDictionary[int, LowBitMatrix] = weakref.WeakValueDictionary()
_handles = itertools.count()


class LowBitMatrix:
    """It has a tensor's `shape`, `dtype` and `device`, for code that looks at `module.weight`."""

    requires_grad = False

    def __init__(
        self, weight: Weight, accelerator: Accelerator, dtype: torch.dtype, looked_up: bool = False
    ) -> None:
        """`dtype` is that of the model's activations. `looked_up`: an embedding shares it."""
        self.shape = torch.Size(weight.shape)
        self.format = weight.format
        self._looked_up = looked_up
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
            accelerator.bind(lookup, weight) if self._looked_up else None
        )
        self._linear, self._compute_dtype = linear, compute_dtype
        self._accelerator, self.dtype, self.device = accelerator, dtype, accelerator.torch_device
        # A kernel that can undo its repack spares the host a second copy.
        self.portable: Callable[[], Weight] = getattr(linear, "portable", lambda: weight)

    def move(self, device: torch.device, dtype: torch.dtype) -> None:
        """Follow the model to another device or dtype. The values stay as they are."""
        accelerator = self._accelerator.on(device)
        same_kernels = accelerator.compute_dtype(dtype) == self._compute_dtype
        if accelerator is self._accelerator and same_kernels:
            self.dtype = dtype
        else:
            self._bind(self.portable(), accelerator, dtype)

    def load(self, parts: Mapping[str, Tensor]) -> None:
        """Take the parts of another matrix of this shape and format."""
        on_host = {name: part.to("cpu", copy=True) for name, part in parts.items()}
        self._bind(
            Weight(self.format, self.shape[0], self.shape[1], on_host),
            self._accelerator,
            self.dtype,
        )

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
        # This runs hundreds of times for each token, so it skips every torch call that it can.
        rows, columns = self.shape
        *leading, width = x.shape
        if width != columns or x.device != self.device:
            raise invalid_argument(
                f"The input is {list(x.shape)} on {x.device}, and the weight is "
                f"{list(self.shape)} on {self.device}.",
                f"Give it {columns} features, on {self.device}.",
            )
        converts = x.dtype is not self._compute_dtype
        flat = (x.to(self._compute_dtype) if converts else x).contiguous().view(-1, columns)
        out = flat.new_empty((flat.shape[0], rows))
        with self._accelerator.context():
            self._linear(flat, out)
        out = out.view(*leading, rows)
        return out.to(x.dtype) if converts else out

    def _look_up(self, token_ids: Tensor) -> Tensor:
        assert self._embedding is not None
        self._require_rows(token_ids)
        flat = token_ids.reshape(-1).to(self.device, torch.int32).contiguous()
        out = flat.new_empty(flat.shape[0], self.shape[1], dtype=self._compute_dtype)
        with self._accelerator.context():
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
        return self.portable().dequantize().to(self.device, self.dtype)

    # Code that computes with `module.weight` itself gets the right answer, slowly.

    def _expanded(self, use: str) -> Tensor:
        message = f"The model passes a low-bit weight to {use}, which expands it."
        fix = "Name its module in modules_to_not_convert."
        self._accelerator.report(Finding.warning("weight-expanded", message, fix))
        return self.dequantize()

    def t(self) -> Tensor:
        return self._expanded("a transpose").T

    T = property(t)

    def __matmul__(self, other: Tensor) -> Tensor:
        return self._expanded("matmul") @ other

    def __getitem__(self, index: Any) -> Tensor:
        return self._expanded("an index")[index]

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        def expanded(value: Any) -> Any:
            if isinstance(value, list | tuple) and any(isinstance(each, cls) for each in value):
                return [expanded(each) for each in value]
            return value._expanded(function.__name__) if isinstance(value, cls) else value

        named = {name: expanded(value) for name, value in (kwargs or {}).items()}
        return function(*map(expanded, args), **named)

    def __reduce__(self) -> tuple[Any, ...]:
        state = self.format.name, tuple(self.shape), dict(self.portable().parts)
        return _restore, (*state, self._accelerator, self.dtype, self._looked_up)

    def __repr__(self) -> str:
        return f"LowBitMatrix({list(self.shape)}, {self.format.name}, device={self.device})"


def _restore(
    format: str,
    shape: tuple[int, int],
    parts: Mapping[str, Tensor],
    accelerator: Accelerator,
    dtype: torch.dtype,
    looked_up: bool,
) -> LowBitMatrix:
    weight = Weight(accelerator.format(format), *shape, parts)
    return LowBitMatrix(weight, accelerator, dtype, looked_up)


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
