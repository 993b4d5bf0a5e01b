"""A GGUF file's tensors, under the names and in the arrangement that transformers has."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from accel.checkpoints import base
from accel.checkpoints.base import Reordered, Shapes, Stored
from accel.checkpoints.gguf.arrangement import Arrangement, arrangement
from accel.checkpoints.gguf.config import ROPE_TENSORS
from accel.checkpoints.gguf.ggml_types import stored_as
from accel.checkpoints.gguf.header import Header
from accel.checkpoints.gguf.names import Place, Places, last_experts
from accel.checkpoints.naming import first_expert
from accel.lowbit.formats import FORMATS, SYM_INT8
from accel.spi import Weight, lazy

if TYPE_CHECKING:
    from torch import Tensor

_BLOCK = re.compile(r"blk\.(\d+)\.(.+)")
#: A layer that reads an earlier one's cache may still have these.
_OWN_CACHE = ("attn_k.", "attn_v.", "attn_k_norm.")
#: Scales for 8-bit or 4-bit activations, which keep 16 bits here, and for an fp8 cache.
_OPTIONAL = (".input_scale", *base.CACHE_SCALES)
_ones = lazy("torch:ones")
_restore = lazy("accel.checkpoints.gguf.restore:restore")


class GgufCheckpoint:
    label = "GGUF"

    def __init__(self, header: Header, config: Mapping[str, Any]) -> None:
        self._header, self._config, self._places = header, config, Places(header, config)
        sizes: Counter[str] = Counter()
        for name, info in header.tensors.items():
            if name.startswith("blk.") and stored_as(info.type):
                sizes[info.type] += info.rows * info.row_bytes
        self.usual = stored_as(sizes.most_common(1)[0][0]) if sizes else None
        self.has_cache_scales = any(name.endswith(base.CACHE_SCALES) for name in header.tensors)
        self._stored: dict[str, Stored | None] = {}

    def stored(self, module: str) -> Stored | None:
        if module not in self._stored:
            self._stored[module] = self._find_stored(f"{module}.weight")
        return self._stored[module]

    def planned(self, module: str) -> Stored | None:
        return self.stored(first_expert(module))

    def _find_stored(self, name: str) -> Stored | None:
        places = self._places.find(name)
        if not places or places[0].role == "attn_k_b.weight":  # it has to be transposed
            return None
        types = sorted({place.info.type for place in places})
        if len(types) > 1:
            return Stored(SYM_INT8.name, foreign=" and ".join(types))
        stored, how = stored_as(types[0]), self._arrangement(name, places)
        if stored and how.stretches and not stored.foreign:
            block_size = FORMATS[stored.format].block_size
            if how.shape[1] // len(how.stretches) % block_size:
                return replace(stored, scattered_groups=block_size)
        return stored

    def tie(self, embedding: str, head: str) -> None:
        """Nothing to do: a file's config ties them only where it has no head."""

    def require(self, shapes: Shapes) -> None:
        needed = (name for name in last_experts(shapes) if not name.endswith(_OPTIONAL))
        found = {name: self._places.find(name) for name in needed}
        base.require_present([self._places.usual_name(name) for name in found if not found[name]])
        for name, places in found.items():
            shape = self._arrangement(name, places).shape
            base.require_shape(places[0].name, places[0].info.path, shape, shapes[name])

    def refuse_unused(self, used: Shapes, is_leftover: Callable[[str], bool]) -> None:
        places = (place for name in last_experts(used) for place in self._places.find(name))
        known = {*ROPE_TENSORS, *(name for place in places for name in place.tensors)}
        for name in self._header.tensors:
            if name in known or name.endswith(_OPTIONAL):
                continue
            if not (self._is_spare(name) or is_leftover(name)):
                raise base.unsupported(f"GGUF with the tensor {name}")

    def _is_spare(self, name: str) -> bool:
        """It belongs to a prediction head, or to a cache that its layer does not have."""
        if not (block := _BLOCK.fullmatch(name)):
            return False
        past_end = int(block[1]) - self._config["num_hidden_layers"]
        if past_end >= 0:
            prefix = self._header.values["general.architecture"]
            return bool(past_end < self._header.values.get(f"{prefix}.nextn_predict_layers", 0))
        shares_a_cache: bool = -past_end <= self._config.get("num_kv_shared_layers", 0)
        return shares_a_cache and block[2].startswith(_OWN_CACHE)

    def tensor(self, name: str) -> Tensor:
        if name.endswith(base.CACHE_SCALES):  # a layer that has none is not scaled
            scale = self._read(name, None) if self._places.find(name) else _ones(1)
            return base.cache_scale(scale, self._places.usual_name(name))
        values: Tensor = self._read(name, None)
        return values

    def matrix(self, module: str, rows: int, columns: int) -> Tensor | Weight | Reordered:
        matrix: Tensor | Weight | Reordered = self._read(f"{module}.weight", self.stored(module))
        return matrix

    def _read(self, name: str, stored: Stored | None) -> Any:
        places = self._places.find(name)
        base.require_present([] if places else [self._places.usual_name(name)])
        return _restore(places, self._arrangement(name, places), stored)

    def _arrangement(self, name: str, places: list[Place]) -> Arrangement:
        try:
            return arrangement(
                name, places, self._header.values["general.architecture"], self._config
            )
        except (IndexError, ValueError, ZeroDivisionError):
            raise base.damaged(
                places[0].info.path, f"{places[0].name} has the wrong shape"
            ) from None
