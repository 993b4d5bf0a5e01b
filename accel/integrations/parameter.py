"""The parameter of a converted module: it has the original's shape, and no values of its own."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from accel.api.accelerator import invalid_argument
from accel.integrations.matrix import LowBitMatrix
from accel.models.foreign.stand_ins import StandIn
from accel.spi import Finding, Format

_KEEP_IT = "Name its module in modules_to_not_convert."
#: What gives the same values again, perhaps in another dtype or on another device.
_CASTS = frozenset(("to", "float", "half", "bfloat16", "double", "cpu", "cuda", "xpu", "detach"))
#: The properties that hold values. Any other only describes the tensor.
_VIEWS = frozenset(("T", "mT", "H", "mH", "real"))
_WRITES = frozenset(("__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__"))


@dataclass(frozen=True, eq=False)
class Matrices:
    """What is behind a parameter: one matrix, or for each expert `members` of them in turn."""

    each: Sequence[LowBitMatrix]
    stacked: bool = False
    #: The parameter has each as `[columns, rows]`.
    transposed: bool = False
    #: An expert's gate and up projection are two matrices where they differ in format.
    members: int = 1
    #: The members take turns, row by row. Otherwise one follows the other.
    interleaved: bool = False

    @property
    def count(self) -> int:
        return len(self.each) // self.members

    @property
    def shape(self) -> tuple[int, ...]:
        """The parameter's."""
        rows, columns = self.each[0].shape
        own = self.members * rows, columns
        return *[self.count] * self.stacked, *(own[::-1] if self.transposed else own)

    def of_expert(self, expert: int) -> Sequence[LowBitMatrix]:
        return self.each[expert * self.members : (expert + 1) * self.members]

    def multiply(self, x: Tensor, expert: int | None, transposed: bool) -> Tensor:
        if transposed == self.transposed:
            return self._joined([each.multiply(x) for each in self.of_expert(expert or 0)], -1)
        self._warn_of_expansion()
        return x @ self._values(expert or 0).to(x.dtype)

    def _values(self, expert: int) -> Tensor:
        return self._joined([each.dequantize() for each in self.of_expert(expert)], -2)

    def _joined(self, parts: list[Tensor], dim: int) -> Tensor:
        """`dim` runs over the matrices' rows, and counts from the end."""
        if len(parts) == 1:
            return parts[0]
        return torch.stack(parts, dim if self.interleaved else dim - 1).flatten(dim - 1, dim)

    def look_up(self, token_ids: Tensor) -> Tensor:
        matrix = self.each[0]
        return matrix.look_up(token_ids) if matrix.looked_up else self.expanded()[token_ids]

    def expanded(self) -> Tensor:
        """Code that computes with the values itself gets the right answer, slowly."""
        self._warn_of_expansion()
        return self.dequantize()

    def dequantize(self) -> Tensor:
        values = [self._values(expert) for expert in range(self.count)]
        whole = torch.stack(values) if self.stacked else values[0]
        return whole.mT if self.transposed else whole

    def warn(self, code: str, message: str) -> None:
        self.each[0].accelerator.report(Finding.warning(code, message, _KEEP_IT))

    def _warn_of_expansion(self) -> None:
        self.warn("weight-expanded", "The model reads a low-bit weight's values, which is slow.")


class LowBitParameter(StandIn):
    """Products and lookups go to the kernels, and any other use gets an expanded copy."""

    held: Matrices

    @classmethod
    def over(
        cls, held: Matrices, dtype: torch.dtype | None = None, device: torch.device | None = None
    ) -> LowBitParameter:
        first = held.each[0]
        blank = torch.zeros((), dtype=dtype or first.dtype, device=device or first.device)
        own = cls.of(held, blank.expand(held.shape))
        own._is_param = True  # as nn.Parameter marks a subclass
        return own

    @classmethod
    def of(
        cls, held: Any, blank: Tensor, expert: int | None = None, flipped: bool = False
    ) -> LowBitParameter:
        own = Tensor._make_wrapper_subclass(cls, blank.shape, dtype=blank.dtype)
        own.held, own._blank, own.expert, own.flipped = held, blank, expert, flipped
        return own

    @property
    def format(self) -> Format:
        return self.held.each[0].format

    def dequantize(self) -> Tensor:
        return self.held.dequantize()

    def nelement(self) -> int:
        return self._blank.numel()

    def element_size(self) -> float:  # type: ignore[override]
        """A fraction, by which `get_memory_footprint` comes out right."""
        return self.nbytes / self.nelement()

    @property
    def nbytes(self) -> int:  # type: ignore[override]
        return sum(matrix.format.bytes_for(*matrix.shape) for matrix in self.held.each)

    @classmethod
    def __torch_function__(
        cls,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if args and isinstance(own := args[0], cls):
            name = getattr(func, "__name__", "")
            answer = own._answer(func, name, args[1:], kwargs or {})
            if answer is not NotImplemented:
                return answer
        elif isinstance(written := (kwargs or {}).get("tensor"), cls):  # as torch.nn.init has it
            written._refuse_write()
        return super().__torch_function__(func, types, args, kwargs)

    @classmethod
    def __torch_dispatch__(cls, func: Any, *rest: Any, **options: Any) -> NoReturn:  # type: ignore[override]
        """For a caller that has switched `__torch_function__` off."""
        raise invalid_argument(f"{func} cannot read a low-bit weight.", _KEEP_IT)

    def _answer(self, func: Any, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """What torch, transformers and PEFT do to any parameter, without reading its values."""
        if name == "__get__" and (asked := func.__self__.__name__) not in _VIEWS:
            return self if asked == "data" else getattr(self._blank, asked)
        if name == "__set__":
            return self._set(func.__self__.__name__, *args)
        if name == "requires_grad_":
            self._set("requires_grad", args[0] if args else kwargs.get("requires_grad", True))
            return self
        if name in _CASTS:
            probe = func(self._blank.new_empty(0), *args, **kwargs)
            if (probe.dtype, probe.device) == (self._blank.dtype, self._blank.device):
                return self
            blank = probe.new_zeros(()).expand(self._blank.shape)
            return self.of(self.held, blank, self.expert, self.flipped)
        if name == "_has_compatible_shallow_copy_type":  # `Module.to` then assigns to `data`
            return True
        if name == "equal" and isinstance(args[0], LowBitParameter):
            return self.dequantize().equal(args[0].dequantize())
        if name == "copy_" and args[0] is self:
            return self
        if name in _WRITES or (name.endswith("_") and not name.endswith("__")):
            self._refuse_write()
        return NotImplemented

    def _set(self, name: str, value: Any) -> None:
        if name == "data":
            if getattr(value, "held", None) is not self.held:
                self._refuse_write()
            for matrix in self.held.each:
                matrix.move(value.device, value.dtype)
            self._blank = value._blank
        elif name == "requires_grad" and value:
            self.held.warn("weight-not-trainable", "A low-bit weight gets no gradient.")

    def _refuse_write(self) -> None:
        raise invalid_argument(
            "A low-bit weight cannot be changed.",
            "Merge adapters and resize embeddings before converting the model, or name this module "
            "in modules_to_not_convert.",
        )

    def _values(self) -> Tensor:
        return super()._values().to(self._blank.device, self._blank.dtype)

    def __deepcopy__(self, memo: dict[int, Any]) -> LowBitParameter:
        return self.over(copy.deepcopy(self.held, memo), self.dtype, self.device)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return self.over, (self.held, self.dtype)

    def __repr__(self) -> str:  # type: ignore[override]
        formats = " and ".join(each.format.name for each in self.held.of_expert(0))
        return f"LowBitParameter({list(self.shape)}, {formats}, device={self.device})"


def low_bit_parameters(module: nn.Module, recurse: bool = True) -> dict[str, LowBitParameter]:
    named = module.named_parameters(recurse=recurse)
    return {name: each for name, each in named if isinstance(each, LowBitParameter)}


def keep_parts_in_state(module: nn.Module) -> None:
    """Its state dict then has the format's portable parts, such as `codes` and `scales`."""
    if _save_parts not in module._state_dict_hooks.values():
        module.register_state_dict_post_hook(_save_parts)
        module.register_load_state_dict_pre_hook(_load_parts)


def _prefixes(name: str, parameter: LowBitParameter) -> Iterator[tuple[str, LowBitMatrix]]:
    for index, matrix in enumerate(parameter.held.each):
        yield f"{name}.{index}." if parameter.held.stacked else name.removesuffix("weight"), matrix


def _save_parts(module: nn.Module, state: dict[str, Any], prefix: str, metadata: object) -> None:
    for name, parameter in low_bit_parameters(module, recurse=False).items():
        del state[prefix + name]
        for start, matrix in _prefixes(prefix + name, parameter):
            state |= {start + key: part for key, part in matrix.parts().items()}


def _load_parts(module: nn.Module, state: dict[str, Any], prefix: str, *rest: Any) -> None:
    missing, errors = rest[2], rest[4]
    for name, parameter in low_bit_parameters(module, recurse=False).items():
        # Copying it onto itself does nothing, and copying other values onto it is refused.
        state.setdefault(prefix + name, parameter)
        for start, matrix in _prefixes(prefix + name, parameter):
            own = matrix.parts()
            given = {key: state.pop(start + key) for key in own if start + key in state}
            missing += [start + key for key in own if key not in given]
            faults = [
                f"{start}{key} is {part.dtype} {list(part.shape)}, and {matrix.format.name} here "
                f"needs {own[key].dtype} {list(own[key].shape)}."
                for key, part in given.items()
                if not _fits(part, own[key], is_table=key in matrix.format.tables)
            ]
            errors += faults
            if len(given) == len(own) and not faults:
                matrix.load(given)


def _fits(part: Tensor, like: Tensor, is_table: bool) -> bool:
    """A table has as many rows as the quantizer happened to need."""
    return (part.dtype, part.shape[is_table:]) == (like.dtype, like.shape[is_table:])
