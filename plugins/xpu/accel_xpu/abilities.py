"""What kernels ask of a GPU and of a problem, as objections. This imports no torch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from accel.spi import Device, LinearProblem, Problem, Reason

#: The `Kernel.layout` of 4-bit weights whose scales are transposed for oneDNN.
ONEDNN_LAYOUT = "onednn"
#: Intel's Triton and its attention kernels use XMX only where no sub-group is narrower than this.
WIDE_SUB_GROUP = 16


def has_wide_sub_groups(device: Device) -> bool:
    return bool((device.details.get("sub_group") or 0) >= WIDE_SUB_GROUP)


def needs_formats(problem: LinearProblem, formats: Sequence[str]) -> Iterator[Reason]:
    if problem.format not in formats:
        yield f"needs {' or '.join(formats)} weights, and these are {problem.format}"


def needs_xmx(problem: Problem, device: Device) -> Iterator[Reason]:
    if problem.dtype == "float32":
        yield "needs float16 or bfloat16 activations, and these are float32"
    if "xmx" not in device.features:
        yield f"needs XMX units, and {device.name} has none"


def needs_wide_xmx(problem: Problem, device: Device) -> Iterator[Reason]:
    yield from needs_xmx(problem, device)
    if not has_wide_sub_groups(device):
        found = device.details.get("sub_group") or "an unknown width"
        yield f"needs sub-groups of {WIDE_SUB_GROUP} to use XMX, and {device.name} has {found}"
