"""Searches for settings that fit: parallel sizes for given devices, and ways out when none do."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from accel.lowbit.formats import SYM_INT4, SYM_INT8
from accel.models.layout import ModelLayout, bytes_of, placed
from accel.models.shard import tensor_parallel_sizes
from accel.planning.memory import memory_budget
from accel.planning.placement import (
    FLAG,
    fit_ranks,
    host_shortage,
    layers_that_would_fit,
    place_experts,
)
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
    lay_out: Callable[[Settings], ModelLayout],
    settings: Settings,
    devices: Sequence[Device],
    hosts: Sequence[Device],
) -> Iterator[str]:
    """Changes, each of which has been planned and is enough by itself."""

    def search_with(settings: Settings) -> _Search:
        return _Search(place_experts(lay_out(settings), settings, devices, hosts)[0], hosts)

    def on_host(settings: Settings, *flags: str) -> str | None:
        found = layers_that_would_fit(lay_out(settings), settings, devices, hosts)
        if found is None:
            return None
        layers, size = found
        return f"experts in {size_text(size)} of host memory: {' '.join([*flags, FLAG])} {layers}"

    search = search_with(settings)
    if moved := on_host(settings):
        yield moved
    if settings.max_model_len and (context := search.longest_context(settings, devices)):
        yield f"a shorter context: --max-model-len {context}"
    smaller = [
        *(("low_bit", format.name) for format in (SYM_INT8, SYM_INT4)),
        ("kv_cache_dtype", "fp8"),
    ]
    for name, value in smaller:
        changed = replace(settings, **{name: value})  # type: ignore[arg-type]
        flag = f"--{name.replace('_', '-')} {value}"
        try:
            if search_with(changed).fits(changed, devices):
                yield f"a smaller format: {flag}"
            elif not moved and (both := on_host(changed, flag)):
                yield f"a smaller format, and {both}"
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

    def __init__(self, layout: ModelLayout, hosts: Sequence[Device] = ()) -> None:
        self._layout, self._hosts = layout, hosts
        self._weight_bytes = bytes_of(placed(layout.ops, on_host=False))

    def fits(self, settings: Settings, devices: Sequence[Device]) -> bool:
        if not self._might_fit(settings, devices):
            return False
        planner = Planner(self._layout, settings, devices)
        return planner.fits(devices) and self._hosts_hold(planner, devices)

    def longest_context(self, settings: Settings, devices: Sequence[Device]) -> int | None:
        settings = replace(settings, max_model_len=None)
        if not self._might_fit(settings, devices):
            return None
        try:
            split = Planner(self._layout, settings, devices).split(devices)
            ranks = fit_ranks(split, settings, self._hosts)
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
        if fewest == len(counts) or not self._hosts_hold(planner, [device] * size * counts[fewest]):
            return None
        return _sized(settings, size, counts[fewest])

    def _hosts_hold(self, planner: Planner, devices: Sequence[Device]) -> bool:
        """Further devices are taken to be in the last rank's machine."""
        if not self._layout.precision.host_layers:
            return True
        hosts = [*self._hosts, *[self._hosts[-1]] * len(devices)]
        return not host_shortage(planner.split(devices).footprints, hosts)

    def _might_fit(self, settings: Settings, devices: Sequence[Device]) -> bool:
        return self._weight_bytes < sum(memory_budget(settings, device) for device in devices)


def _sized(settings: Settings, tensor: int, stages: int) -> Settings:
    return replace(settings, tensor_parallel_size=tensor, pipeline_parallel_size=stages)
