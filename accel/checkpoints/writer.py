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
from accel.checkpoints.filenames import CONFIG, SINGLE_WEIGHTS, WEIGHTS_INDEX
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
    shards, contents = _Shards(folder, shard_bytes), Contents()
    for name, item in items:
        shards.add(contents.add(name, item))
    shards.finish()
    kept = {key: value for key, value in config.items() if key != "compression_config"}
    _write_json(folder / CONFIG, {**_with_dtype(kept), CONFIG_KEY: contents.section()})
    return dict(contents.sizes)


def _with_dtype(config: dict[str, Any]) -> dict[str, Any]:
    """Where a config names no dtype, transformers takes the first tensor's, which may be a scale.

    For a multimodal model's text class it reads `text_config` alone.
    """
    if "model_type" not in config:
        return config
    text = config.get("text_config") or {}
    named = (each.get(key) for each in (config, text) for key in ("dtype", "torch_dtype"))
    dtype = {"dtype": next(filter(None, named), "float32")}
    return config | dtype | ({"text_config": text | dtype} if text else {})


class Contents:
    """Turns items into the tensors that are stored, and keeps what the config says of them."""

    def __init__(self) -> None:
        self.sizes: Counter[str] = Counter()
        self._modules: dict[str, list[str]] = {}
        self._scattered: dict[str, int] = {}
        self._has_cache_scales = False

    def add(self, name: str, item: Tensor | Weight | Reordered) -> dict[str, Tensor]:
        module, tensors = name.removesuffix(".weight"), {}
        self._has_cache_scales |= name.endswith(CACHE_SCALES)
        if isinstance(item, Reordered):
            self._scattered[module] = item.group_size
            tensors[f"{module}.{COLUMN_ORDER}"], item = item.order, item.weight
        if isinstance(item, Tensor):
            tensors[name] = item
        elif item.format.name in DENSE_DTYPES:
            tensors[name] = item.parts["values"]
        else:
            self._modules.setdefault(item.format.name, []).append(module)
            tensors |= {f"{module}.{key}": part for key, part in item.parts.items()}
        kind = item.format.name if isinstance(item, Weight) else "other"
        self.sizes[kind] += sum(tensor.nbytes for tensor in tensors.values())
        # Without Accel, transformers makes a missing weight random, but refuses a wrong shape.
        tensors.setdefault(name, torch.zeros(1, dtype=torch.uint8))
        return {key: tensor.detach().cpu().contiguous() for key, tensor in tensors.items()}

    def section(self) -> dict[str, Any]:
        modules = self._modules
        return {
            "quant_method": OWN_METHOD,
            "format_version": FORMAT_VERSION,
            "low_bit": max(modules, key=lambda format: len(modules[format]), default=None),
            "modules": modules,
            **({"scattered_groups": self._scattered} if self._scattered else {}),
            **({"kv_cache_scheme": STATIC_CACHE} if self._has_cache_scales else {}),
        }


def checksums(tensors: Mapping[str, Tensor]) -> dict[str, str]:
    """As a file's metadata holds them."""
    return {CHECKSUM_PREFIX + name: checksum(tensor) for name, tensor in tensors.items()}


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
        self._waiting |= tensors
        self._waiting_bytes += size

    def finish(self) -> None:
        self._flush()
        count = len(self._written)
        if count == 1:
            self._path(0).rename(self._folder / SINGLE_WEIGHTS)
            return
        weight_map: dict[str, str] = {}
        for index, names in enumerate(self._written):
            filename = f"model-{index + 1:05}-of-{count:05}.safetensors"
            self._path(index).rename(self._folder / filename)
            weight_map |= dict.fromkeys(names, filename)
        _write_json(self._folder / WEIGHTS_INDEX, {"weight_map": weight_map})

    def _flush(self) -> None:
        path = self._path(len(self._written))
        # safetensors writes through a private temporary file, whose mode it would keep.
        path.touch()
        usual_mode = path.stat().st_mode
        save_file(self._waiting, path, {"format": "pt", **checksums(self._waiting)})
        path.chmod(usual_mode)
        self._written.append(list(self._waiting))
        self._waiting, self._waiting_bytes = {}, 0

    def _path(self, index: int) -> Path:
        return self._folder / f"{index}.part"


def _write_json(path: Path, data: Mapping[str, Any]) -> None:
    path.write_text(json.dumps(data, indent=2) + "\n", encoding="utf-8")
