"""Searches for settings that fit: parallel sizes for given devices, and ways out when none do."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from accel.lowbit.formats import SYM_INT4, SYM_INT8
from accel.models.layout import ModelLayout
from accel.models.shard import tensor_parallel_sizes
from accel.planning.memory import MemoryPlan
from accel.planning.stages import Planner
from accel.settings import Settings
from accel.spi import AccelError, Device, LaunchError
from accel.spi.text import size_text


def spread_over(layout: ModelLayout, settings: Settings, devices: Sequence[Device]) -> Settings:
    """The settings, with each parallel size that is left at 1 raised to use the devices.

    Of the splits that fit, it is the one that uses the most devices, and then has the most stages:
    stages need the least of a network.
    """
    tensor, stages = settings.tensor_parallel_size, settings.pipeline_parallel_size
    valid = [tensor] if tensor > 1 else tensor_parallel_sizes(layout.spec, layout.precision)
    candidates = (
        _sized(
            settings, size, stages if stages > 1 else min(layout.spec.layers, len(devices) // size)
        )
        for size in valid
        if size * stages <= len(devices)
    )
    best_first = sorted(candidates, key=lambda candidate: -candidate.world_size)
    fitting = (each for each in best_first if _fit(layout, each, devices[: each.world_size]))
    return next(fitting, best_first[0] if best_first else settings)


def what_would_fit(
    lay_out: Callable[[Settings], ModelLayout], settings: Settings, devices: Sequence[Device]
) -> Iterator[str]:
    """Changes, each of which has been planned and is enough by itself."""
    layout = lay_out(settings)
    if settings.max_model_len and (
        memory := _fit(layout, replace(settings, max_model_len=None), devices)
    ):
        yield f"a shorter context: --max-model-len {memory.max_model_len}"
    smaller = [
        *(("low_bit", format.name) for format in (SYM_INT8, SYM_INT4)),
        ("kv_cache_dtype", "fp8"),
    ]
    for name, value in smaller:
        changed = replace(settings, **{name: value})  # type: ignore[arg-type]
        try:
            if _fit(lay_out(changed), changed, devices):
                yield f"a smaller format: --{name.replace('_', '-')} {value}"
        except AccelError:  # the format's blocks rule out this tensor-parallel size
            continue
    largest = max(devices, key=lambda device: device.total_memory)
    if more := _more_devices(layout, settings, largest):
        yield (
            f"{more.world_size} devices of {size_text(largest.total_memory)}: "
            f"--tensor-parallel-size {more.tensor_parallel_size} "
            f"--pipeline-parallel-size {more.pipeline_parallel_size}"
        )


def _more_devices(layout: ModelLayout, settings: Settings, device: Device) -> Settings | None:
    """The fewest stages that fit, at the least tensor-parallel size at which any number does."""
    for size in tensor_parallel_sizes(layout.spec, layout.precision):
        if size >= settings.tensor_parallel_size and (
            found := _fewest_stages(layout, _sized(settings, size, 1), device)
        ):
            return found
    return None


def _fewest_stages(layout: ModelLayout, settings: Settings, device: Device) -> Settings | None:
    size, planner = settings.tensor_parallel_size, Planner(layout, settings, [device])

    def fits(stages: int) -> bool:
        return _planned(planner, settings, [device] * (size * stages)) is not None

    counts = range(1, layout.spec.layers + 1)
    if not fits(counts[-1]):
        return None
    return _sized(settings, size, counts[bisect.bisect_left(counts, True, key=fits)])


def _fit(layout: ModelLayout, settings: Settings, devices: Sequence[Device]) -> MemoryPlan | None:
    return _planned(Planner(layout, settings, devices), settings, devices)


def _planned(planner: Planner, settings: Settings, devices: Sequence[Device]) -> MemoryPlan | None:
    try:
        return planner.split(devices).fit(settings)[0].memory
    except LaunchError:
        return None


def _sized(settings: Settings, tensor: int, stages: int) -> Settings:
    return replace(settings, tensor_parallel_size=tensor, pipeline_parallel_size=stages)
