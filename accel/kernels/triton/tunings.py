"""Tile sizes, which each backend supplies as data. Importing this does not import torch."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class MatvecTile:
    """The part of a weight that one program of the matrix-vector product reads at a time."""

    rows: int
    #: Bytes of each row, so that as much is in flight in every format.
    row_bytes: int
    warps: int = 4
    stages: int = 1


@dataclass(frozen=True, kw_only=True)
class MatmulTile:
    """One program's part of a matrix product."""

    tokens: int
    rows: int
    #: Columns in each turn of the loop. Formats with wide values take fewer.
    depth: int
    warps: int = 4
    stages: int = 2


@dataclass(frozen=True, kw_only=True)
class AttentionTile:
    """One program's part of attention, at a head size of 128. Larger heads take less."""

    #: Pairs of a token and a query head.
    queries: int
    keys: int
    warps: int = 4
    stages: int = 2


@dataclass(frozen=True, kw_only=True)
class ScanTile:
    """One program's part of a scan."""

    #: In each chunk of a prompt. With 0, its tokens go one by one.
    tokens: int
    #: Of a head's state.
    columns: int
    warps: int = 4
    stages: int = 2


@dataclass(frozen=True, kw_only=True)
class Tunings:
    """Tiles are powers of two. The defaults are small enough for any GPU, and serve float32."""

    #: Programs that keep the device busy. Work that would make fewer is split further.
    programs: int = 128
    matvec: MatvecTile = MatvecTile(rows=4, row_bytes=512)
    #: The most tokens, from 1 to 4, that take that product. More than 1 suits a GPU on which
    #: Triton uses no tensor cores.
    matvec_tokens: int = 1
    #: Uniform 4-bit codes take the ways of `nibbles.py`, which need PTX and subnormal float32.
    quick_nibbles: bool = False
    #: The sampler, a prompt's convolution and the expansion of rows take this many times their
    #: usual warps. More than 1 suits a GPU whose threads have few registers.
    warps_factor: int = 1
    #: By rising `tokens`. A step takes the first that holds its tokens, or else the last.
    matmul: tuple[MatmulTile, ...] = (
        MatmulTile(tokens=16, rows=32, depth=32),
        MatmulTile(tokens=32, rows=32, depth=32),
    )
    #: For sequences that decode or check drafts, and for prompts.
    decode: AttentionTile = AttentionTile(queries=16, keys=16, warps=8, stages=1)
    prefill: AttentionTile = AttentionTile(queries=16, keys=16, warps=8, stages=1)
    scan: ScanTile = ScanTile(tokens=16, columns=32, warps=8, stages=1)

    def matmul_for(self, tokens: int) -> MatmulTile:
        return next((tile for tile in self.matmul if tokens <= tile.tokens), self.matmul[-1])

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Tunings:
        """Read a mapping with this record's fields, as YAML gives it. Any may be left out."""
        tiles = {"matvec": MatvecTile, "decode": AttentionTile, "prefill": AttentionTile}
        fields = dict(data)
        fields.update({name: tile(**data[name]) for name, tile in tiles.items() if name in data})
        if "scan" in data:
            fields["scan"] = ScanTile(**data["scan"])
        if "matmul" in data:
            fields["matmul"] = tuple(MatmulTile(**tile) for tile in data["matmul"])
        return cls(**fields)
