"""The list of checks for a device."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from accel.kernels.ops import OPS, definition_of, variants
from accel.kernels.reference import NAME as REFERENCE
from accel.lowbit.formats import SYM_INT4
from accel.spi import DTYPE_BYTES, Finding, InputError, Kernel, PagedProblem, Problem
from accel.testing.conformance.subject import Subject
from accel.testing.supervisor import Check

#: Between them and Llama these use every op that a model without a quantized checkpoint can.
_FAMILIES = ("gemma2", "deepseek-v3.2", "qwen3.5")
#: The sections that have a check for each cell of the support matrix, with their functions.
_CELL_SECTIONS = {"kernels": "kernels:check_variant", "sizes": "kernels:check_sizes"}


@dataclass(frozen=True)
class Cell:
    """One place in the support matrix."""

    op: str
    kernel: str
    dtype: str
    variant: str


def path_of(check: Check) -> str:
    """The name by which a check is reported and selected."""
    return f"{check.section}/{check.name}"


def cell_of(check: Check) -> Cell | None:
    return Cell(*check.arguments[1:-1]) if check.section in _CELL_SECTIONS else None


def inputs_file(check: Check) -> Path | None:
    """Where a check leaves the tensors of the trial that fails, if it has been asked to."""
    path: Path | None = check.arguments[-1] if cell_of(check) else None
    return path


def list_checks(
    subject: Subject, only: Iterable[str] = (), save_inputs: Path | None = None
) -> list[Check]:
    """Every check, or those whose path has all the parts of one of `only`, such as `linear/nf4`."""
    checks, wanted = list(_checks(subject, save_inputs)), {text: _parts(text) for text in only}
    paths = [_parts(path_of(check)) for check in checks]
    for text, parts in wanted.items():
        if not any(parts <= path for path in paths):
            sections = ", ".join(dict.fromkeys(check.section for check in checks))
            message = f"No check of {subject.device.label} matches {text!r}."
            fix = f"Give a section ({sections}), or whole parts of a name, such as linear/nf4."
            raise InputError(Finding.error("usage", message, fix))
    return [
        check
        for check, path in zip(checks, paths, strict=True)
        if not wanted or any(parts <= path for parts in wanted.values())
    ]


def _parts(path: str) -> set[str]:
    return {part.strip().lower() for part in path.strip("/").split("/")}


def _checks(subject: Subject, save_inputs: Path | None) -> Iterator[Check]:
    def check(section: str, name: str, target: str, *more: Any) -> Check:
        return Check(section, name, f"{__package__}.{target}", (subject, *more))

    # A dtype that does not exist is discovery's failure, and no other check's.
    dtypes = [dtype for dtype in subject.device.dtypes if dtype in DTYPE_BYTES]
    for name in ("devices", "without-torch", "memory", "rules"):
        yield check("discovery", name, f"declarations:check_{name.replace('-', '_')}")
    yield check("refusals", "reasons", "declarations:check_refusals")
    for op in (op for op in OPS if definition_of(op).has_weights):
        for kernel in subject.kernels(op):
            name = f"{op}/{kernel.name}/unknown-format"
            yield check("refusals", name, "kernels:check_unknown_format", op, kernel.name)
    cells = dict(_cells(subject, dtypes))
    for section, target in _CELL_SECTIONS.items():
        for cell, accepted in cells.items():
            if accepted or section == "kernels":
                place = tuple(vars(cell).values())
                stem = ".".join(quote(part, safe="") for part in (section, *place))
                file = save_inputs and save_inputs / f"{stem}.safetensors"
                yield check(section, "/".join(place), target, *place, file)
    for dtype in dtypes:
        yield check("model", f"llama/{dtype}", "models:check_model", dtype, None)
    for dtype in dtypes[:1]:
        low_bit = SYM_INT4.name
        yield check("model", f"llama/{low_bit}", "models:check_model", dtype, low_bit)
        yield check("replay", f"llama/{dtype}", "models:check_replay", dtype)
    # In 16 bits, a near tie between two experts may fall the other way and change everything.
    for family in _FAMILIES if "float32" in dtypes else ():
        yield check("model", f"{family}/float32", "models:check_model", "float32", None, family)
    yield check("collectives", "plan", "collectives:check_plans")
    yield check("collectives", "two-ranks", "collectives:check_two_ranks")


def _cells(subject: Subject, dtypes: list[str]) -> Iterator[tuple[Cell, bool]]:
    """Each with whether a plugin's kernel accepts any of its problems."""
    for op in OPS:
        kernels = subject.kernels(op)
        for dtype in dtypes:
            for variant, problems in variants(op, dtype, subject.registry.formats).items():
                accepts = {kernel.name: _accepts(kernel, problems, subject) for kernel in kernels}
                if not any(accepts.values()) and variant not in definition_of(op).optional_variants:
                    accepts[REFERENCE] = False
                yield from (
                    (Cell(op, name, dtype, variant), does) for name, does in accepts.items()
                )


def in_its_blocks(problem: Problem, kernel: Kernel) -> Problem:
    if kernel.cache and isinstance(problem, PagedProblem):
        return replace(problem, block_size=kernel.cache.block_size)
    return problem


def _accepts(kernel: Kernel, problems: list[Problem], subject: Subject) -> bool:
    try:
        return any(
            not kernel.refusals(in_its_blocks(problem, kernel), subject.device)
            for problem in problems
        )
    except Exception:  # the kernel's own checks report it
        return False
