"""What every kind of checkpoint offers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from accel.lowbit.formats import SMALL_BLOCKS
from accel.spi import Finding, Format, InputError, Weight

if TYPE_CHECKING:
    from torch import Tensor

Shapes = Mapping[str, tuple[int, ...]]
#: An fp8 cache holds keys and values divided by these.
CACHE_SCALES = "k_scale", "v_scale"


@dataclass(frozen=True)
class Stored:
    """How a module that is already quantized is held."""

    #: The format that takes its values.
    format: str
    #: The stored type, where no format has its values exactly and so they are rounded again.
    foreign: str | None = None
    #: Not 0 where columns share scales in groups of this many that are not neighbours.
    scattered_groups: int = 0
    #: The columns that share a scale in another library's file of integers; 0 for all.
    group_size: int = 0

    def is_held_by(self, format: Format) -> bool:
        """Whether that format takes its codes as they are."""
        return format.name == self.format or format == SMALL_BLOCKS.get(self.format)


@dataclass(frozen=True)
class Reordered:
    """A matrix whose columns are sorted by their groups, as GPTQ's act-order needs."""

    weight: Weight
    #: int32: the input column that each of the weight's columns meets.
    order: Tensor
    group_size: int


class Storage(Protocol):
    """What planning needs to know about a checkpoint."""

    @property
    def label(self) -> str:
        """The kind of checkpoint, for messages."""

    @property
    def usual(self) -> Stored | None:
        """How most of its matrices are held; None where they are floating-point."""

    @property
    def has_cache_scales(self) -> bool:
        """Each attention module has the tensors `CACHE_SCALES`, of one value each."""

    def stored(self, module: str) -> Stored | None: ...

    def planned(self, module: str) -> Stored | None:
        """As `stored`, for a name that may stand for all of a layer's experts."""


class Checkpoint(Storage, Protocol):
    """Tensors by their names in transformers. A matrix is `module.weight`, however it is held."""

    def tie(self, embedding: str, head: str) -> None:
        """Take these two modules as one matrix, which may be stored as either, or as both."""

    def require(self, shapes: Shapes) -> None:
        """Refuse a checkpoint that lacks one of these tensors."""

    def refuse_unused(self, used: Shapes, is_leftover: Callable[[str], bool]) -> None:
        """Refuse tensors that would be left out."""

    def tensor(self, name: str) -> Tensor:
        """Floating-point values, which may be backed by the file until they are dropped."""

    def matrix(self, module: str, rows: int, columns: int) -> Tensor | Weight | Reordered:
        """A module's matrix as it is stored. It too may be backed by the file."""


def unsupported(what: str) -> InputError:
    message = f"This checkpoint is stored as {what}, which Accel does not read."
    fix = "Use the 16-bit checkpoint with --low-bit, or one of the kinds in docs/low-bit.md."
    return InputError(Finding.error("checkpoint-format-unsupported", message, fix))


def damaged(path: Path, why: str) -> InputError:
    message = f"{path} is cut short, damaged or unreadable."
    fix = "Delete it, then download or copy it again. In a git clone, run `git lfs pull`."
    return InputError(Finding.error("model-file-damaged", message, fix, cause=why))


def mismatch(
    message: str, fix: str = "Use the config.json that came with these weights."
) -> InputError:
    return InputError(Finding.error("weights-mismatch-config", message, fix))


def require_present(missing: list[str]) -> None:
    if missing:
        others = f" and {len(missing) - 1} other tensors" if len(missing) > 1 else ""
        message = f"The checkpoint lacks {missing[0]}{others}."
        fix = "Download or copy the model again."
        raise InputError(Finding.error("weights-missing", message, fix))


def require_shape(name: str, path: Path, shape: tuple[int, ...], wanted: tuple[int, ...]) -> None:
    if shape != wanted:
        raise mismatch(f"{name} in {path} is {list(shape)}; the config implies {list(wanted)}.")


def cache_scale(stored: Tensor, name: str) -> Tensor:
    """One of `CACHE_SCALES`, checked."""
    scale = stored.float().flatten()
    if len(scale) != 1 or not scale > 0:
        fix = "Drop --kv-cache-dtype, or download the model again."
        raise mismatch(f"{name} is not one positive number.", fix)
    return scale


def require_tied(names: Sequence[str], tensors: Iterable[Tensor]) -> None:
    """Two tensors that the config ties have to be equal, as far as the coarser dtype can tell."""
    coarse, fine = sorted(tensors, key=lambda tensor: tensor.element_size())
    if not coarse.equal(fine.to(coarse.dtype)):
        raise mismatch(
            f"config.json ties {names[0]} to {names[1]}, and their weights differ.",
            "Set tie_word_embeddings to false there, to use each as it is stored.",
        )
