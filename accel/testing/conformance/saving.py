"""Writes a trial's tensors to a file, from which a kernel's author can repeat the call."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor

from accel.kernels.check import CaseResult, named_tensors
from accel.kernels.ops.base import Case
from accel.spi import Problem, Weight


def save_case(path: Path, problem: Problem, case: Case, result: CaseResult | None = None) -> None:
    tensors = dict(_constants("constants", case.constants)) | dict(named_tensors(case.arguments))
    if result:
        for name, got in result.got.items():
            if name in case.outputs:
                tensors |= {f"got.{name}": got, f"expected.{name}": result.expected[name]}
    # The format takes neither views nor shared memory.
    own = {name: t.clone(memory_format=torch.contiguous_format) for name, t in tensors.items()}
    save_file(own, path, {"op": problem.op, "problem": json.dumps(asdict(problem))})


def _constants(name: str, value: Any) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield name, value
    elif isinstance(value, Weight):
        yield from ((f"{name}.{part}", tensor) for part, tensor in value.parts.items())
    elif value is not None:
        for index, each in enumerate(value):
            yield from _constants(f"{name}.{index}", each)
