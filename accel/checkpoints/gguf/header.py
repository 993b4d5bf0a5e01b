"""Parses a GGUF file's header.

The gguf package's reader makes an array for each token, which takes seconds for one vocabulary.
"""

from __future__ import annotations

import math
import mmap
import re
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from gguf.constants import GGML_QUANT_SIZES, GGUF_DEFAULT_ALIGNMENT

from accel.checkpoints.base import damaged, unsupported
from accel.spi import Finding, InputError

_MAGIC = b"GGUF"
_VERSIONS = (2, 3)
#: struct's letter for each type of value; the other two are text and arrays.
_LETTERS = dict(enumerate("BbHhIif?")) | {10: "Q", 11: "q", 12: "d"}
_TEXT, _ARRAY = 8, 9
#: By its number, each type of tensor with the columns and the bytes of a block.
_TYPES = {int(type): (type.name, *sizes) for type, sizes in GGML_QUANT_SIZES.items()}
_TYPES[43] = "F8_E4M3", 1, 1  # the gguf package's releases lack it
_LENGTH = struct.Struct("<Q")
_SPLIT_NAME = re.compile(r"(.*)-\d{5}-of-(\d{5})\.gguf")
#: A header's length is not stored. A large vocabulary takes about 10 MiB.
_FETCHED_BYTES = (2**22, 2**24, 2**26, 2**28)
#: Reads so many bytes from an offset.
Fetch = Callable[[int, int], bytes]


class TensorInfo(NamedTuple):
    path: Path
    offset: int
    #: With the columns last, as torch has it.
    shape: tuple[int, ...]
    type: str
    row_bytes: int
    #: Set where the file is not on this machine.
    fetch: Fetch | None = None

    @property
    def rows(self) -> int:
        return math.prod(self.shape[:-1])

    def part(self, start: int, stop: int) -> TensorInfo:
        """A range of its first dimension."""
        size, shape = self.rows * self.row_bytes // self.shape[0], (stop - start, *self.shape[1:])
        row_bytes = self.row_bytes if len(shape) > 1 else size * shape[0]
        return self._replace(offset=self.offset + start * size, shape=shape, row_bytes=row_bytes)

    def floats(self) -> list[float]:
        """The values of a float32 vector."""
        if self.fetch:
            return [*memoryview(self.fetch(self.offset, self.row_bytes)).cast("f")]
        return list(self.read().view("float32")[0].tolist())

    def read(self) -> Any:
        """A numpy array of `[rows, row_bytes]` bytes, backed by the file."""
        import numpy

        # numpy.memmap takes several times as long, for each of tens of thousands of experts.
        before, size = self.offset % mmap.ALLOCATIONGRANULARITY, self.rows * self.row_bytes
        with self.path.open("rb", buffering=0) as file:
            mapped = mmap.mmap(
                file.fileno(), before + size, access=mmap.ACCESS_COPY, offset=self.offset - before
            )
        return numpy.ndarray((self.rows, self.row_bytes), "uint8", mapped, before)


@dataclass(frozen=True)
class Header:
    path: Path
    values: dict[str, Any]
    tensors: dict[str, TensorInfo]


def part_names(filename: str) -> list[str]:
    """The files of a model that may be split into several."""
    split = _SPLIT_NAME.fullmatch(filename)
    if split is None:
        return [filename]
    return [f"{split[1]}-{part + 1:05}-of-{split[2]}.gguf" for part in range(int(split[2]))]


def read_header(paths: list[Path]) -> Header:
    return joined([read_part(path) for path in paths])


def joined(parts: list[Header]) -> Header:
    for number, part in enumerate(parts):
        # A file that was merged from parts counts none.
        own = part.values.get("split.no", 0), part.values.get("split.count") or 1
        if own != (number, len(parts)):
            message = f"{part.path} is not named as the part that it is: {own[0] + 1} of {own[1]}."
            fix = "Give the parts their original names, such as NAME-00001-of-00002.gguf."
            raise InputError(Finding.error("weights-missing", message, fix))
    tensors = {name: info for part in parts for name, info in part.tensors.items()}
    return Header(parts[0].path, parts[0].values, tensors)


def read_part(path: Path) -> Header:
    with (
        _as_damage(path),
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data,
    ):
        return _Parser(path, data, len(data)).header()


def fetch_part(path: Path, size: int, fetch: Fetch) -> Header:
    """From ever more of the start of a file that is elsewhere."""
    data = b""
    with _as_damage(path):
        for wanted in sorted({min(size, each) for each in _FETCHED_BYTES}):
            data += fetch(len(data), wanted - len(data))
            try:
                header = _Parser(path, data, size).header()
            except struct.error:
                continue
            tensors = {name: info._replace(fetch=fetch) for name, info in header.tensors.items()}
            return Header(path, header.values, tensors)
        raise ValueError(f"its header does not end within {len(data)} bytes")


@contextmanager
def _as_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, struct.error, KeyError, OverflowError, RecursionError, TypeError) as error:
        raise damaged(path, f"its header cannot be read ({error})") from None
    except ValueError as error:
        if type(error) is not ValueError:  # one of ours
            raise
        raise damaged(path, str(error)) from None


class _Parser:
    def __init__(self, path: Path, data: mmap.mmap | bytes, size: int) -> None:
        self._path, self._data, self._size, self._at = path, data, size, 0

    def header(self) -> Header:
        magic, version, tensor_count, value_count = self._take("4sIQQ")
        if magic != _MAGIC:
            raise ValueError("it is not a GGUF file")
        if version not in _VERSIONS:
            raise unsupported(f"GGUF version {version}")
        values = {
            self._texts(1)[0]: self._values(self._take("I")[0], 1)[0] for _ in range(value_count)
        }
        tensors = {self._texts(1)[0]: self._tensor() for _ in range(tensor_count)}
        alignment = values.get("general.alignment") or GGUF_DEFAULT_ALIGNMENT
        start = self._at + -self._at % alignment
        end = 0
        for name, info in sorted(tensors.items(), key=lambda item: item[1].offset):
            # Tensors follow one another, so a damaged place, shape or type shows as a gap.
            if info.offset != end + -end % alignment:
                raise ValueError(f"{name} does not begin where the tensor before it ends")
            tensors[name] = info._replace(offset=start + info.offset)
            end = info.offset + info.rows * info.row_bytes
            if start + end > self._size:
                raise ValueError(f"it ends before {name} does")
        return Header(self._path, values, tensors)

    def _tensor(self) -> TensorInfo:
        (dimensions,) = self._take("I")
        *sizes, number, offset = self._take(f"{dimensions}QIQ")
        if number not in _TYPES:
            raise unsupported(f"GGUF tensor type {number}")
        name, block_size, block_bytes = _TYPES[number]
        if not sizes or not all(sizes) or sizes[0] % block_size:
            raise ValueError(f"a tensor has the shape {sizes}")
        row_bytes = sizes[0] // block_size * block_bytes
        return TensorInfo(self._path, offset, tuple(reversed(sizes)), name, row_bytes)

    def _values(self, kind: int, count: int) -> list[Any]:
        if kind == _TEXT:
            return self._texts(count)
        if kind == _ARRAY:
            return [self._values(*self._take("IQ")) for _ in range(count)]
        return list(self._take(f"{count}{_LETTERS[kind]}"))

    def _texts(self, count: int) -> list[str]:
        texts, data, end = [], self._data, self._at
        for _ in range(count):
            start = end + _LENGTH.size
            end = start + _LENGTH.unpack_from(data, end)[0]
            texts.append(data[start:end].decode(errors="replace"))
        self._at = end
        return texts

    def _take(self, letters: str) -> tuple[Any, ...]:
        layout = struct.Struct(f"<{letters}")
        self._at += layout.size
        return layout.unpack_from(self._data, self._at - layout.size)
