"""Reads safetensors files one tensor at a time."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from safetensors import SafetensorError, safe_open

from accel.checkpoints import base
from accel.checkpoints.base import Reordered, Shapes, Stored
from accel.checkpoints.naming import EXPERT, Member, first_expert
from accel.checkpoints.schemes import CONFIG_KEY, Scheme
from accel.lowbit.formats import FORMATS, SYM_INT8
from accel.spi import Format, Weight, lazy

if TYPE_CHECKING:
    from torch import Tensor

#: In a file's metadata, this and a tensor's name is the key of its checksum.
CHECKSUM_PREFIX = "crc32:"
_FLOAT_TYPES = ("F32", "F16", "BF16")
#: Scales for 8-bit activations and caches. Activations keep 16 bits here, which is closer.
_ACTIVATION_SCALES = tuple(
    f".{what}_{part}"
    for what in ("input", "output", "activation", "q", "k", "v", "kv", "prob")
    for part in ("scale", "global_scale", "zero_point")
)
#: Only a quantized module has a tensor with one of these endings.
_PACKED = (".qweight", ".weight_packed")
_BYTES_AN_OPENING = 16 * 2**20
_ones = lazy("torch:ones")
_checksum = lazy("accel.checkpoints.writer:checksum")


class _Entry(NamedTuple):
    path: Path
    #: Its name in the file.
    key: str
    shape: tuple[int, ...]
    dtype: str
    checksum: str | None
    #: Where the file's tensor is a stack, of which this is a part.
    member: Member | None = None


class SafetensorsCheckpoint:
    """Making it reads every header, and so finds a cut file."""

    def __init__(
        self, files: Iterable[Path], scheme: Scheme, formats: Mapping[str, Format] = FORMATS
    ) -> None:
        self._scheme, self._formats = scheme, formats
        self.label, self.usual = scheme.label, scheme.usual
        self.has_cache_scales = scheme.has_cache_scales
        self.entries: dict[str, _Entry] = {}
        self._reader = _Reader()
        for path in files:
            with _reading(path), safe_open(path, framework="numpy") as file:
                metadata = file.metadata() or {}
                for name in file.keys():  # noqa: SIM118 - the file is no dict
                    entry, checksum = file.get_slice(name), metadata.get(CHECKSUM_PREFIX + name)
                    shape = tuple(entry.get_shape())
                    self.entries[name] = _Entry(path, name, shape, entry.get_dtype(), checksum)
        self._checked_stacks: set[str] = set()
        for name in list(self.entries):
            self._rename(name)
        self._share_scales()
        self._planned: dict[str, Stored | None] = {}

    def _rename(self, name: str) -> None:
        naming, entry = self._scheme.naming, self.entries[name]
        usual = naming.usual(name)
        members = {
            naming.renamed(own): entry._replace(shape=shape, member=member)
            for stack in naming.stacks
            for own, shape, member in stack.split(usual, entry.shape)
        }
        renamed = members or {usual: entry}
        # A tensor that is there twice keeps its other name, which has no place in the model.
        if self.entries.keys().isdisjoint(renamed):
            del self.entries[name]
            self.entries |= renamed

    def _share_scales(self) -> None:
        """A stack's tensor of one value, such as `down_proj_weight_scale_2`, is each member's."""
        singles = {e.key: name for name, e in self.entries.items() if math.prod(e.shape) == 1}
        endings = (*self._scheme.markers, *self._scheme.parts, "input_scale")
        shared = {
            f"{name.removesuffix('.weight')}.{ending}": singles[f"{entry.key}_{ending}"]
            for name, entry in self.entries.items()
            if entry.member and name.endswith(".weight")
            for ending in endings
            if f"{entry.key}_{ending}" in singles
        }
        self.entries |= {name: self.entries[single] for name, single in shared.items()}
        for single in set(shared.values()):
            del self.entries[single]

    def planned(self, module: str) -> Stored | None:
        if module not in self._planned:
            first = self.stored(first_expert(module))
            # Where the first expert is floating point, all are held so, which loses nothing.
            each = self._each_expert(module) if first and EXPERT in module else ()
            kinds = sorted({own.foreign or own.format if own else "floating point" for own in each})
            mixed = Stored(SYM_INT8.name, foreign=" and ".join(kinds))
            self._planned[module] = mixed if len(kinds) > 1 else first
        return self._planned[module]

    def _each_expert(self, module: str) -> Iterator[Stored | None]:
        for expert in itertools.count():
            own = module.replace(EXPERT, str(expert))
            if not (stored := self.stored(own)) and f"{own}.weight" not in self.entries:
                return
            yield stored

    def stored(self, module: str) -> Stored | None:
        if self._scheme.listed is not None:
            return self._scheme.stored(module)
        marked = any(f"{module}.{marker}" in self.entries for marker in self._scheme.markers)
        return self._scheme.quantized(module) if marked else None

    def is_floating_point(self) -> bool:
        """Whether no tensor can hold quantized codes. Counters and masks are I64 or BOOL."""
        return all(each.dtype in (*_FLOAT_TYPES, "I64", "BOOL") for each in self.entries.values())

    def tie(self, embedding: str, head: str) -> None:
        if f"{head}.weight" not in self.entries or self.stored(head) or self.stored(embedding):
            return
        names = f"{embedding}.weight", f"{head}.weight"
        if names[0] not in self.entries:
            self.entries[names[0]] = self.entries[names[1]]
            return
        base.require_tied((head, embedding), map(self.tensor, names))

    def require(self, shapes: Shapes) -> None:
        packed = (name for name in self.entries if name.endswith(_PACKED))
        if not self._scheme.decode and (first := next(packed, None)):
            raise base.unsupported(f"packed codes ({first}) with no {CONFIG_KEY} in config.json")
        plain = {
            name: shape
            for name, shape in shapes.items()
            if not (self._is_quantized(name) or name.endswith(base.CACHE_SCALES))
        }
        base.require_present([name for name in plain if name not in self.entries])
        for name, wanted in plain.items():
            entry = self.entries[name]
            if entry.dtype not in _FLOAT_TYPES:
                raise base.unsupported(f"{entry.dtype} ({name} in {entry.path})")
            base.require_shape(name, entry.path, entry.shape, wanted)

    def refuse_unused(self, used: Shapes, is_leftover: Callable[[str], bool]) -> None:
        for name, entry in self.entries.items():
            if name in used or is_leftover(name) or name.endswith(_ACTIVATION_SCALES):
                continue
            cuts = ((name[:dot], name[dot + 1 :]) for dot, char in enumerate(name) if char == ".")
            if not any(
                f"{module}.weight" in used and self._is_part(module, ending)
                for module, ending in cuts
            ):
                raise base.mismatch(f"{entry.path} holds {name}, which has no place in the model.")

    def tensor(self, name: str) -> Tensor:
        return self._cache_scale(name) if name.endswith(base.CACHE_SCALES) else self._tensor(name)

    def _cache_scale(self, name: str) -> Tensor:
        """Libraries keep it in one of three places, and some leave out a scale of 1."""
        module, _, own = name.rpartition(".")
        places = name, f"{module}.{own[0]}_proj.{own}", f"{module}.kv_scale"
        found = next((place for place in places if place in self.entries), None)
        return base.cache_scale(self._tensor(found) if found else _ones(1), found or name)

    def _tensor(self, name: str) -> Tensor:
        base.require_present([] if name in self.entries else [name])
        entry = self.entries[name]
        tensor = self._reader.read(entry.path, entry.key)
        unchecked = entry.checksum is not None and entry.key not in self._checked_stacks
        if unchecked and _checksum(tensor) != entry.checksum:
            raise base.damaged(entry.path, f"{name} does not match its checksum")
        if entry.member is None:
            return tensor
        self._checked_stacks.add(entry.key)
        return entry.member.of(tensor)

    def matrix(self, module: str, rows: int, columns: int) -> Tensor | Weight | Reordered:
        stored = self.stored(module)
        if stored is None or self._scheme.decode is None:
            return self.tensor(f"{module}.weight")
        tensors = ModuleTensors(self, module, self._formats)
        matrix: Tensor | Weight | Reordered = self._scheme.decode(tensors, stored, rows, columns)
        return matrix

    def _is_part(self, module: str, ending: str) -> bool:
        """Whether this tensor is one in which the scheme holds a quantized matrix."""
        if self.stored(module) is None:
            return False
        if ending == "bias":  # AutoGPTQ gave every module one, of zeros where the model has none
            return not self.tensor(f"{module}.bias").any()
        return (
            self._scheme.listed is not None or ending in self._scheme.markers + self._scheme.parts
        )

    def _is_quantized(self, name: str) -> bool:
        return name.endswith(".weight") and self.stored(name.removesuffix(".weight")) is not None


class ModuleTensors(NamedTuple):
    """The tensors of one module, under the endings of their names."""

    checkpoint: SafetensorsCheckpoint
    module: str
    formats: Mapping[str, Format]

    def has(self, ending: str) -> bool:
        return f"{self.module}.{ending}" in self.checkpoint.entries

    def stored_type(self, ending: str) -> str:
        return self.checkpoint.entries[f"{self.module}.{ending}"].dtype

    def read(self, ending: str, *shape: int | None, dtype: object = None) -> Tensor:
        """A tensor of this shape, if one is given. None allows any size."""
        name = f"{self.module}.{ending}"
        tensor = self.checkpoint.tensor(name)
        path, found = self.checkpoint.entries[name].path, tuple(tensor.shape)
        if shape:
            sizes = (*found, *(0,) * len(shape))
            wanted = tuple(sizes[i] if size is None else size for i, size in enumerate(shape))
            base.require_shape(name, path, found, wanted)
        if dtype not in (None, tensor.dtype):
            raise base.mismatch(f"{name} in {path} is {tensor.dtype}, not {dtype}.")
        return tensor


class _Reader:
    """A file that stayed mapped would keep all that was read resident, and opening it for each
    tensor parses its header each time. So one opening serves a few small tensors."""

    def __init__(self) -> None:
        self._path: Path | None = None
        self._file: Any = None
        #: The bytes of each tensor that this opening has served.
        self._served: dict[str, int] = {}

    def read(self, path: Path, key: str) -> Tensor:
        with _reading(path):
            # A tensor is a private view of the file, which its first reader may have written to.
            if path != self._path or key in self._served:
                self._path, self._file, self._served = path, safe_open(path, framework="pt"), {}
            tensor: Tensor = self._file.get_tensor(key)
        self._served[key] = tensor.nbytes
        if sum(self._served.values()) > _BYTES_AN_OPENING:
            self._path = self._file = None
        return tensor


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (SafetensorError, OSError) as error:
        raise base.damaged(path, str(error)) from None
