"""What a kernel's `bind` may build on. This imports torch."""

from accel.kernels.batches import prompt_runs, sub_batch
from accel.kernels.ops.rotary import write_slots
from accel.kernels.portable.linear import place_bias
from accel.kernels.portable.ops import bind_activation
from accel.kernels.portable.pieces import piecewise, scratch_bytes, spans, stacked
from accel.lowbit.deferred import DeferredWeight

__all__ = [
    "DeferredWeight",
    "bind_activation",
    "piecewise",
    "place_bias",
    "prompt_runs",
    "scratch_bytes",
    "spans",
    "stacked",
    "sub_batch",
    "write_slots",
]
