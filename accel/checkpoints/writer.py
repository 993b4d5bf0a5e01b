"""Writes Accel's own checkpoints. docs/low-bit.md specifies the layout."""

from __future__ import annotations

import json
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor

from accel.checkpoints.base import CACHE_SCALES, Reordered
from accel.checkpoints.safetensors_files import CHECKSUM_PREFIX
from accel.checkpoints.schemes import (
    COLUMN_ORDER,
    CONFIG_KEY,
    FORMAT_VERSION,
    OWN_METHOD,
    STATIC_CACHE,
)
from accel.lowbit.formats import DENSE_DTYPES
from accel.spi import Weight

#: A file's tensors wait in memory until it is written.
SHARD_BYTES = 2**29

#: A tensor under its name in transformers; for a matrix, that is `module.weight`.
Item = tuple[str, Tensor | Weight | Reordered]


def write_checkpoint(
    folder: Path,
    config: Mapping[str, Any],
    items: Iterable[Item],
    shard_bytes: int = SHARD_BYTES,
) -> dict[str, int]:
    """Fill an empty folder with weights and config.json. Returns the bytes in each format."""
    shards = _Shards(folder, shard_bytes)
    modules: dict[str, list[str]] = {}
    scattered: dict[str, int] = {}
    sizes: Counter[str] = Counter()
    has_cache_scales = False
    for name, item in items:
        module, tensors = name.removesuffix(".weight"), {}
        has_cache_scales |= name.endswith(CACHE_SCALES)
        if isinstance(item, Reordered):
            scattered[module], tensors[f"{module}.{COLUMN_ORDER}"] = item.group_size, item.order
            item = item.weight
        if isinstance(item, Tensor):
            tensors[name] = item
        elif item.format.name in DENSE_DTYPES:
            tensors[name] = item.parts["values"]
        else:
            modules.setdefault(item.format.name, []).append(module)
            tensors |= {f"{module}.{key}": part for key, part in item.parts.items()}
        kind = item.format.name if isinstance(item, Weight) else "other"
        sizes[kind] += sum(tensor.nbytes for tensor in tensors.values())
        shards.add(tensors)
    shards.finish()
    section = {
        "quant_method": OWN_METHOD,
        "format_version": FORMAT_VERSION,
        "low_bit": max(modules, key=lambda format: len(modules[format]), default=None),
        "modules": modules,
        **({"scattered_groups": scattered} if scattered else {}),
        **({"kv_cache_scheme": STATIC_CACHE} if has_cache_scales else {}),
    }
    kept = {key: value for key, value in config.items() if key != "compression_config"}
    _write_json(folder / "config.json", {**kept, CONFIG_KEY: section})
    return dict(sizes)


def checksum(tensor: Tensor) -> str:
    return f"{zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data):08x}"


class _Shards:
    """Files named as transformers names them, with an index where there are several."""

    def __init__(self, folder: Path, shard_bytes: int) -> None:
        self._folder, self._shard_bytes = folder, shard_bytes
        self._waiting: dict[str, Tensor] = {}
        self._waiting_bytes = 0
        self._written: list[list[str]] = []

    def add(self, tensors: Mapping[str, Tensor]) -> None:
        size = sum(tensor.nbytes for tensor in tensors.values())
        if self._waiting and self._waiting_bytes + size > self._shard_bytes:
            self._flush()
        self._waiting |= {name: each.detach().cpu().contiguous() for name, each in tensors.items()}
        self._waiting_bytes += size

    def finish(self) -> None:
        self._flush()
        count = len(self._written)
        if count == 1:
            self._path(0).rename(self._folder / "model.safetensors")
            return
        weight_map: dict[str, str] = {}
        for index, names in enumerate(self._written):
            filename = f"model-{index + 1:05}-of-{count:05}.safetensors"
            self._path(index).rename(self._folder / filename)
            weight_map |= dict.fromkeys(names, filename)
        _write_json(self._folder / "model.safetensors.index.json", {"weight_map": weight_map})

    def _flush(self) -> None:
        sums = {CHECKSUM_PREFIX + name: checksum(each) for name, each in self._waiting.items()}
        path = self._path(len(self._written))
        # safetensors writes through a private temporary file, whose mode it would keep.
        path.touch()
        usual_mode = path.stat().st_mode
        save_file(self._waiting, path, {"format": "pt", **sums})
        path.chmod(usual_mode)
        self._written.append(list(self._waiting))
        self._waiting, self._waiting_bytes = {}, 0

    def _path(self, index: int) -> Path:
        return self._folder / f"{index}.part"


def _write_json(path: Path, data: Mapping[str, Any]) -> None:
    path.write_text(json.dumps(data, indent=2) + "\n", encoding="utf-8")
