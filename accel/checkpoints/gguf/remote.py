"""A GGUF model that is still on the hub. Its headers are enough to plan a launch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from pathlib import Path

from accel.checkpoints.base import Checkpoint
from accel.checkpoints.gguf.header import Header, fetch_part, joined, part_names
from accel.checkpoints.gguf.source import GgufSource
from accel.checkpoints.hub import HubRepository
from accel.checkpoints.naming import AS_STORED, Naming
from accel.checkpoints.source import ModelSource
from accel.lowbit.formats import FORMATS
from accel.spi import Format


def open_remote(
    repository: HubRepository, filename: str, download: Callable[[], ModelSource]
) -> ModelSource | None:
    """None unless each part is on the hub, and not in the cache."""
    parts = []
    for name in part_names(filename):
        if not (size := repository.size_to_download(name)):
            return None
        fetch = functools.partial(repository.read, name)
        parts.append(fetch_part(Path(repository.name, name), size, fetch))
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
