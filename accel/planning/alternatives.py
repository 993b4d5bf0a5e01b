"""Searches for settings that fit: parallel sizes for given devices, and ways out when none do."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from accel.lowbit.formats import SYM_INT4, SYM_INT8
from accel.models.layout import ModelLayout
from accel.models.shard import tensor_parallel_sizes
from accel.planning.memory import memory_budget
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
            settings, size, stages if stages > 1 else min(layout.most_stages, len(devices) // size)
        )
        for size in valid
        if size * stages <= len(devices)
    )
    best_first = sorted(candidates, key=lambda candidate: -candidate.world_size)
    search = _Search(layout)
    fitting = (each for each in best_first if search.fits(each, devices[: each.world_size]))
    return next(fitting, best_first[0] if best_first else settings)


def what_would_fit(
    lay_out: Callable[[Settings], ModelLayout], settings: Settings, devices: Sequence[Device]
) -> Iterator[str]:
    """Changes, each of which has been planned and is enough by itself."""
    search = _Search(lay_out(settings))
    if settings.max_model_len and (context := search.longest_context(settings, devices)):
        yield f"a shorter context: --max-model-len {context}"
    smaller = [
        *(("low_bit", format.name) for format in (SYM_INT8, SYM_INT4)),
        ("kv_cache_dtype", "fp8"),
    ]
    for name, value in smaller:
        changed = replace(settings, **{name: value})  # type: ignore[arg-type]
        try:
            if _Search(lay_out(changed)).fits(changed, devices):
                yield f"a smaller format: --{name.replace('_', '-')} {value}"
        except AccelError:  # the format's blocks rule out this tensor-parallel size
            continue
    largest = max(devices, key=lambda device: device.total_memory)
    if more := search.fewest_devices(settings, largest):
        yield (
            f"{more.world_size} devices of {size_text(largest.total_memory)}: "
            f"--tensor-parallel-size {more.tensor_parallel_size} "
            f"--pipeline-parallel-size {more.pipeline_parallel_size}"
        )


class _Search:
    """Laying a model out for its ranks is slow, so what plainly cannot fit is never planned."""

    def __init__(self, layout: ModelLayout) -> None:
        self._layout, self._weight_bytes = layout, layout.weight_bytes

    def fits(self, settings: Settings, devices: Sequence[Device]) -> bool:
        return self._might_fit(settings, devices) and Planner(self._layout, settings, devices).fits(
            devices
        )

    def longest_context(self, settings: Settings, devices: Sequence[Device]) -> int | None:
        settings = replace(settings, max_model_len=None)
        if not self._might_fit(settings, devices):
            return None
        try:
            ranks = Planner(self._layout, settings, devices).split(devices).fit(settings)
        except LaunchError:
            return None
        return ranks[0].memory.max_model_len

    def fewest_devices(self, settings: Settings, device: Device) -> Settings | None:
        """The fewest stages that fit, at the least tensor-parallel size where any do."""
        sizes = tensor_parallel_sizes(self._layout.spec, self._layout.precision)
        larger = (size for size in sizes if size >= settings.tensor_parallel_size)
        found = (self._fewest_stages(_sized(settings, size, 1), device) for size in larger)
        return next(filter(None, found), None)

    def _fewest_stages(self, settings: Settings, device: Device) -> Settings | None:
        size, counts = settings.tensor_parallel_size, range(1, self._layout.most_stages + 1)
        if not self._might_fit(settings, [device] * (size * counts[-1])):
            return None
        planner = Planner(self._layout, settings, [device])
        fewest = bisect.bisect_left(counts, True, key=lambda n: planner.fits([device] * (size * n)))
        return _sized(settings, size, counts[fewest]) if fewest < len(counts) else None

    def _might_fit(self, settings: Settings, devices: Sequence[Device]) -> bool:
        return self._weight_bytes < sum(memory_budget(settings, device) for device in devices)


def _sized(settings: Settings, tensor: int, stages: int) -> Settings:
    return replace(settings, tensor_parallel_size=tensor, pipeline_parallel_size=stages)
