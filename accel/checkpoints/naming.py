"""How the tensors that a model reads may be named and joined in a file."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor

#: Stands for each expert's number in a module's name.
EXPERT = "{expert}"
_STACK = re.compile(r"\bexperts\.(?:gate_)?(up_proj|down_proj)$")


def first_expert(module: str) -> str:
    """The stored module that stands for all of a layer's experts, or for transformers' stack."""
    return _STACK.sub(r"experts.0.\1", module.replace(EXPERT, "0"))


class Member(NamedTuple):
    """One expert's tensor, within a stack."""

    expert: int
    rows: slice
    transposed: bool

    def of(self, stack: Tensor) -> Tensor:
        own = stack[self.expert]
        return (own.T if self.transposed else own)[self.rows].contiguous()


@dataclass(frozen=True)
class Stack:
    """A tensor whose first dimension runs over experts. It is read as a tensor for each."""

    #: The ending of its name, and the endings of the tensors that share an expert's rows equally.
    ending: str
    members: tuple[str, ...]
    #: The members take turns, row by row. Otherwise one follows the other.
    interleaved: bool = False
    #: An expert's matrix is stored as `[columns, rows]`.
    transposed: bool = False
    #: For a model that is saved both ways: it is not transposed if it has this many columns.
    columns: int = 0

    def split(
        self, name: str, shape: tuple[int, ...]
    ) -> Iterator[tuple[str, tuple[int, ...], Member]]:
        """Each member's name and shape. Nothing for a tensor that is no such stack."""
        if not name.endswith(f".{self.ending}") or len(shape) < 2 or 0 in shape:
            return
        transposed = self.transposed and shape[-1] != self.columns
        rows, *rest = reversed(shape[1:]) if transposed else shape[1:]
        parts = len(self.members)
        if rows % parts:
            return
        start, size = name.removesuffix(self.ending), rows // parts
        for part, ending in enumerate(self.members):
            own = slice(part * size, (part + 1) * size)
            own = slice(part, None, parts) if self.interleaved else own
            for expert in range(shape[0]):
                member = Member(expert, own, transposed)
                yield start + ending.replace(EXPERT, str(expert)), (size, *rest), member


def expert_stack(ending: str, *members: str, **how: int) -> Stack:
    """A stack under `experts`, of tensors such as `up_proj.weight`. `how` are fields of `Stack`."""
    each = tuple(f"experts.{EXPERT}.{member}" for member in members)
    return Stack(f"experts.{ending}", each, **how)  # type: ignore[arg-type]


#: Each stack of a gated expert, followed by the modules in it.
STACKED_MEMBERS = ("gate_up_proj", "gate_proj", "up_proj"), ("down_proj", "down_proj")
#: As transformers holds experts in memory.
USUAL_STACKS = (
    expert_stack("gate_up_proj", "gate_proj.weight", "up_proj.weight"),
    expert_stack("up_proj", "up_proj.weight"),
    expert_stack("down_proj", "down_proj.weight"),
)
#: Mixtral's names for an expert's matrices, which other families share. transformers drops them.
NUMBERED_MEMBERS = {"w1": "gate_proj", "w3": "up_proj", "w2": "down_proj"}
#: From transformers' names in memory to the published ones, as `Naming.renames`.
NUMBERED_EXPERTS = tuple(
    (rf"(\.experts\.\d+)\.{usual}\b", rf"\1.{own}") for own, usual in NUMBERED_MEMBERS.items()
)
MIXTRAL_RENAMES = ((r"\.mlp\.", ".block_sparse_moe."), *NUMBERED_EXPERTS)


@dataclass(frozen=True)
class Naming:
    """The default takes every tensor as it is stored."""

    #: Beginnings of stored names, each with the one that takes its place. The first match counts.
    spellings: tuple[tuple[str, str], ...] = ()
    stacks: tuple[Stack, ...] = ()
    #: Patterns within stored names, each with its replacement. All apply, after `spellings`.
    renames: tuple[tuple[str, str], ...] = ()

    def usual(self, name: str) -> str:
        """The model's name for a stored tensor or module."""
        matches = (new + name[len(old) :] for old, new in self.spellings if name.startswith(old))
        return self.renamed(next(matches, name))

    def renamed(self, name: str) -> str:
        for pattern, replacement in self.renames:
            name = re.sub(pattern, replacement, name)
        return name

    def others(self, name: str) -> list[str]:
        """What a file may call a module of the model."""
        return [old + name[len(new) :] for old, new in self.spellings if name.startswith(new)]


AS_STORED = Naming()
