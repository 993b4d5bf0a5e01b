"""Records a step, so that each run of native calls costs one call from Python."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from accel.spi import Call, Device, run_calls
from accel_cpu.ops.base import NativeOp


class _Recording:
    def __init__(self, calls: Sequence[Call], device: Device) -> None:
        # The records hold bare addresses, so this keeps the ops and their tensors alive.
        self._originals = tuple(calls)
        self._calls: list[Call] = []
        for _, run in itertools.groupby(calls, lambda call: isinstance(call.op, NativeOp)):
            records = []
            for call in run:
                if isinstance(call.op, NativeOp):
                    native = call.op.library
                    records.append(call.op.describe(*call.args))
                else:
                    self._calls.append(call)
            if records:
                self._calls.append(Call(native.run, (b"".join(records), device.threads)))

    def __call__(self) -> None:
        run_calls(self._calls)


def record(calls: Sequence[Call], device: Device) -> Callable[[], None]:
    """Runs nothing. Any call that is not a native op stays a Python call, in its place."""
    return _Recording(calls, device)
