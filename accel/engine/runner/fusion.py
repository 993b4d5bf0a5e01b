"""Lets kernels join neighbouring calls of a recorded step, and checks each way in which they do."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import torch
from torch import Tensor

from accel.engine.runner.graphs import TRIAL_SEQUENCES
from accel.kernels.check import row_error, some_rows
from accel.kernels.ops.base import TOLERANCES
from accel.registry.autotuning import ByShape
from accel.registry.faults import raise_if_fatal
from accel.spi import Call, Device, Finding, Fusion, run_calls
from accel.spi.steps import MOST_FUSED
from accel.spi.text import exception_text

#: A fusion stands for a few ops, each of which may round otherwise than alone.
_TOLERANCE_FACTOR = 3
_CACHE_DIMS = 4


class Fuser:
    """Rewrites a step's calls. It runs some of them, and so overwrites the step's buffers."""

    def __init__(self, device: Device, dtype: str) -> None:
        self._device, self._tolerance = device, _TOLERANCE_FACTOR * TOLERANCES[dtype]
        self.findings: list[Finding] = []

    def __call__(self, calls: list[Call]) -> list[Call]:
        plain = [Call(op.op_for(*a) if isinstance(op, ByShape) else op, a) for op, a in calls]
        # A step's size selects binaries and grids, so no verdict is kept for another.
        passed: dict[Hashable, bool] = {}
        result, at = [], 0
        while at < len(calls):
            fuse = getattr(plain[at].op, "fuse", None)
            fusion: Fusion | None = fuse(plain[at : at + MOST_FUSED]) if fuse else None
            if fusion and fusion.key not in passed:
                passed[fusion.key] = self._passes(fusion, plain[at : at + fusion.calls])
            if fusion and passed[fusion.key]:
                result.append(Call(fusion.run, ()))
                at += fusion.calls
            else:
                result.append(calls[at])
                at += 1
        return result

    def _passes(self, fusion: Fusion, calls: Sequence[Call]) -> bool:
        try:
            fault = fusion_fault(fusion, calls, self._tolerance)
        except Exception as error:
            raise_if_fatal(error, self._device)
            fault = exception_text(error)
        if fault:
            self.findings = [
                Finding.warning(
                    "kernel-self-test-failed",
                    f"A fused kernel failed its self-test on {self._device.label}, and its ops "
                    "run one by one.",
                    "Report this to the kernel's authors, with the output of `accel devices`.",
                    faults=fault,
                    problem=repr(fusion.key),
                )
            ]
        return not fault


def fusion_fault(fusion: Fusion, calls: Sequence[Call], tolerance: float) -> str | None:
    """How it differs from its calls, which have been held to the reference, on seeded inputs."""
    given = [each for call in calls for each in call.args if isinstance(each, Tensor)]
    tensors = [each.flatten(1) for each in given if each.dim() < _CACHE_DIMS]
    blocks = [each[:TRIAL_SEQUENCES] for each in given if each.dim() == _CACHE_DIMS]
    results = []
    for program in (calls, [Call(fusion.run, ())]):
        seeded = torch.Generator().manual_seed(0)
        for tensor in tensors:
            # Three short vectors make the rows, so that no large temporary is needed.
            shapes = (len(tensor), 1), (1, tensor.shape[1]), (1, tensor.shape[1])
            a, b, c = (torch.randn(each, generator=seeded).to(tensor) for each in shapes)
            tensor.copy_(a).mul_(b).add_(c)
        for each in blocks:
            each.zero_()
        run_calls(program)
        written = (each.to("cpu", copy=True).flatten(1) for each in blocks)
        results.append([*map(some_rows, tensors), *written])
    error = max(map(row_error, results[1], results[0]))
    if error > tolerance:
        return f"differs from its ops by {error:.2g} (allowed: {tolerance:.2g})"
    return None
