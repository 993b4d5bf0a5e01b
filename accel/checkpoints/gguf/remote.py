"""A GGUF model that is still on the hub. Its headers are enough to plan a launch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from pathlib import Path

from accel.checkpoints.base import Checkpoint
from accel.checkpoints.gguf.header import Header, fetch_part, joined, part_names, read_part
from accel.checkpoints.gguf.source import GgufSource
from accel.checkpoints.hub import HubRepository
from accel.checkpoints.naming import AS_STORED, Naming
from accel.checkpoints.source import ModelSource
from accel.lowbit.formats import FORMATS
from accel.spi import Format


def open_remote(
    repository: HubRepository, filename: str, download: Callable[[], ModelSource]
) -> ModelSource | None:
    """None where the cache has every part, or the hub does not offer the others."""
    cached = {name: repository.cached(name) for name in part_names(filename)}
    if all(cached.values()):
        return None
    parts = []
    for name, path in cached.items():
        if path:
            parts.append(read_part(path))
        elif size := repository.size_to_download(name):
            fetch = functools.partial(repository.read, name)
            parts.append(fetch_part(Path(repository.name, name), size, fetch))
        else:
            return None
    return _RemoteSource(joined(parts), download)


class _RemoteSource(GgufSource):
    """It is downloaded when its weights are first asked for."""

    def __init__(self, header: Header, download: Callable[[], ModelSource]) -> None:
        self._download = functools.cache(download)
        self._describe(header)

    def own_files(self) -> list[Path]:
        return self._download().own_files()

    def checkpoint(
        self, formats: Mapping[str, Format] = FORMATS, naming: Naming = AS_STORED
    ) -> Checkpoint:
        return self._download().checkpoint(formats, naming)

    def weight_files(self) -> list[Path]:
        return self._download().weight_files()
