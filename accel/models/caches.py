"""The state that ops keep between steps. Ops name their caches, and all else follows from that."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import IntEnum

from accel.spi import DTYPE_BYTES, FP8_CACHE

VALUE_BYTES = {**DTYPE_BYTES, "int32": 4, FP8_CACHE: 1}


class CacheKind(IntEnum):
    #: A block for every few tokens of a sequence.
    PAGED = 0
    #: The same, but blocks behind the window are freed.
    WINDOWED = 1
    #: One block, a slot, holds the state after all of a sequence's tokens.
    RECURRENT = 2


@dataclass(frozen=True, order=True)
class CacheGroup:
    """Caches that share one block table for each sequence. Their shapes may differ."""

    kind: CacheKind
    #: Prefixes are shared in multiples of this many tokens, in a recurrent group too.
    block_size: int
    #: The tokens that a query sees, its own included.
    window: int = 0

    @classmethod
    def of_attention(cls, block_size: int, window: int | None = None) -> CacheGroup:
        return cls(CacheKind.WINDOWED if window else CacheKind.PAGED, block_size, window or 0)

    @property
    def null_blocks(self) -> int:
        """A windowed group's last block holds zeros, and stands in tables for the freed ones."""
        return 1 if self.window else 0

    def blocks_for(self, tokens: int) -> int:
        return -(-tokens // self.block_size)


@dataclass(frozen=True)
class Cache:
    """One `[blocks, *block_shape]` tensor. Ops of several layers may name the same one."""

    #: The layer that writes it, and what it is to that layer.
    layer: int
    name: str
    group: CacheGroup
    block_shape: tuple[int, ...]
    dtype: str

    @property
    def block_bytes(self) -> int:
        return math.prod(self.block_shape) * VALUE_BYTES[self.dtype]
