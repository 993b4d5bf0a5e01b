"""Tensors that take a parameter's place in a transformers model, and hand its uses to a matrix.

No module is replaced, so one that scales its product or its lookup goes on doing so.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils._pytree import tree_map_only

#: What only asks about a tensor, and reads no values.
_QUESTIONS = frozenset(
    ("shape", "dtype", "device", "ndim", "requires_grad", "grad_fn", "layout", "is_meta", "is_cuda")
) | frozenset(("size", "dim", "numel", "is_floating_point", "__len__", "__hash__"))


class Held(Protocol):
    """The values behind a stand-in. `expert` is None unless they are a stack of matrices."""

    def multiply(self, x: Tensor, expert: int | None, transposed: bool) -> Tensor:
        """`x @ values.T`, or with `transposed`, `x @ values`."""

    def look_up(self, token_ids: Tensor) -> Tensor: ...

    def expanded(self) -> Tensor:
        """All values, for any other use."""


class StandIn(Tensor):
    """It has the parameter's shape, dtype and device, and takes no memory."""

    held: Held
    #: It is one matrix of a stack, and has its last two dimensions swapped.
    expert: int | None
    flipped: bool
    _blank: Tensor

    @classmethod
    def of(
        cls, held: Held, blank: Tensor, expert: int | None = None, flipped: bool = False
    ) -> StandIn:
        own = blank.as_subclass(cls)
        own.held, own._blank, own.expert, own.flipped = held, blank, expert, flipped
        return own

    @classmethod
    def __torch_function__(
        cls,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func is functional.linear and cls._is_weight(args, 1, 2):
            bias = args[2] if len(args) > 2 else kwargs.get("bias")
            product = args[1].held.multiply(args[0], args[1].expert, args[1].flipped)
            return product if bias is None else product + bias
        name = getattr(func, "__name__", "")
        name = func.__self__.__name__ if name == "__get__" else name  # type: ignore[attr-defined]
        if name in _QUESTIONS:
            return func(args[0]._blank, *args[1:], **kwargs)
        if (result := cls._without_values(name, args, kwargs)) is not None:
            return result
        args, kwargs = tree_map_only(cls, cls._values, (args, kwargs))
        return func(*args, **kwargs)

    @classmethod
    def _without_values(
        cls, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Tensor | None:
        """The other spellings of a product, a lookup, and the views that lead to them."""
        if name == "embedding" and cls._is_weight(args, 1, 2):
            table: StandIn = args[1]
            is_plain = table.expert is None and not table.flipped and not kwargs.get("max_norm")
            return table.held.look_up(args[0]) if is_plain else None
        if kwargs:
            return None
        if name in ("matmul", "__matmul__", "mm") and cls._is_weight(args, 1, 2):
            return cls._after(args[1], args[0])
        if name == "addmm" and cls._is_weight(args, 2, 2):
            return cls._after(args[2], args[1]).add_(args[0])
        if name == "bmm" and cls._is_weight(args, 1, 3):
            return torch.stack([cls._after(args[1][each], x) for each, x in enumerate(args[0])])
        if name in ("T", "t") and cls._is_weight(args, 0, 2):
            return cls.of(args[0].held, args[0]._blank.T, args[0].expert, not args[0].flipped)
        if name == "__getitem__" and cls._is_weight(args, 0, 3):
            stack, index = args
            if isinstance(index, int) or (isinstance(index, Tensor) and index.dim() == 0):
                return cls.of(stack.held, stack._blank[0], int(index))
        return None

    @classmethod
    def _is_weight(cls, args: Sequence[Any], place: int, dimensions: int) -> bool:
        """Whether the one stand-in among these is at this place."""
        places = [index for index, each in enumerate(args) if isinstance(each, cls)]
        return places == [place] and args[place]._blank.dim() == dimensions

    def _after(self, x: Tensor) -> Tensor:
        """`x @ self`."""
        return self.held.multiply(x, self.expert, not self.flipped)

    def _values(self) -> Tensor:
        values = self.held.expanded()
        values = values if self.expert is None else values[self.expert]
        return values.mT if self.flipped else values


def stand_in(held: Held, like: Tensor, device: str) -> StandIn:
    return StandIn.of(held, torch.zeros((), dtype=like.dtype, device=device).expand(like.shape))


def put(model: nn.Module, names: Sequence[str], tensor: Tensor) -> None:
    """Make this the parameter or buffer of each of these names."""
    for name in names:
        path, _, attribute = name.rpartition(".")
        module = model.get_submodule(path)
        tensors: Any = module._parameters if attribute in module._parameters else module._buffers
        tensors[attribute] = tensor
