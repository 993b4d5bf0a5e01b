"""What the bound native ops share. Each checks its arguments, and packs an `accel_call`."""

from __future__ import annotations

import struct
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from accel.spi import (
    Device,
    Problem,
    Weight,
)
from accel_cpu import library
from accel_cpu.tensors import address, unfit
from accel_cpu.weights import PanelArray, Panels

NULL = 0
NO_ROWS = (NULL, 0)


def call_layout(fields: str) -> struct.Struct:
    """An `accel_call` whose op has these fields: `q` for integers and pointers, `d` for doubles."""
    used = f"2q{fields}"
    return struct.Struct(f"{used}{library.CALL_BYTES - struct.calcsize(used)}x")


class NativeOp(ABC):
    """A kernel bound to a problem. Calling it runs it; `describe` lets a replay run it later."""

    _LAYOUT: ClassVar[struct.Struct]

    def __init__(self, problem: Problem, device: Device) -> None:
        self.library = library.load()
        self._threads = device.threads
        self._run = self.library.run_beside_torch if device.beside_torch else self.library.run
        self._instruction_set = self.library.built.index(self.library.chosen())
        self._op = library.OPS.index(problem.op)
        self._kept: list[Tensor] = []

    def __call__(self, *arguments: Any) -> None:
        self._run(self.describe(*arguments), self._threads)

    def describe(self, *arguments: Any) -> bytes:
        """The call's record, which is valid while this op and the arguments' tensors live."""
        return self._LAYOUT.pack(self._op, self._instruction_set, *self._fields(*arguments))

    @abstractmethod
    def _fields(self, *arguments: Any, **named: Any) -> tuple[float, ...]:
        """The op's struct in csrc/accel_cpu.h, field by field."""

    def _pack(self, weights: Sequence[Weight], *shape: int, rounds_x: bool = False) -> PanelArray:
        def repack(weight: Weight) -> Panels:
            return Panels(weight, self.library, self._instruction_set, self._threads)

        for weight in weights:
            if weight.shape != shape:
                raise unfit("weight", f"is {list(weight.shape)}, not {list(shape)}")
        layout = ("cpu panels", self._instruction_set)
        return PanelArray([weight.packed(layout, repack) for weight in weights], rounds_x)

    def _keep(self, name: str, constant: Tensor | None, dtype: torch.dtype, *shape: int) -> int:
        """The address of a constant, which then lives as long as the op."""
        if constant is None:
            return NULL
        self._kept.append(constant.contiguous())
        return address(name, self._kept[-1], dtype, *shape)
