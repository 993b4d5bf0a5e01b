"""What a log tells of its machine and launch, under the names that the doctor's rules read."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from accel.doctor.logs.scanner import Hit, Scan
from accel.doctor.logs.signatures import CONTEXT_NAMES, FactSource, SignatureFile
from accel.spi import Finding


@dataclass
class LogFacts:
    """A tree of values. A fact that the log does not give is absent from it."""

    #: Each name that starts a path, with None where nothing is known under it.
    tree: dict[str, Any] = field(default_factory=dict)
    #: The line that gave each path its value.
    hits: dict[str, Hit] = field(default_factory=dict)

    @property
    def engine(self) -> str | None:
        engine: str | None = (self.tree["launch"] or {}).get("engine")
        return engine

    @property
    def shows_machine(self) -> bool:
        """Whether rules have anything to judge."""
        return any(self.tree[name] for name in self.tree.keys() - {"launch", "system"})

    def lines_of(self, names: Collection[str]) -> tuple[Hit, ...]:
        """The lines behind the facts of these names. Nearly any line shows the engine."""
        return tuple(
            hit
            for path, hit in self.hits.items()
            if path.partition(".")[0] in names and path != "launch.engine"
        )


@dataclass(frozen=True)
class Judgement:
    """A cause that the doctor's rules find."""

    finding: Finding
    #: The lines that gave the facts.
    lines: tuple[Hit, ...] = ()
    #: The facts were the machine's own, and so the finding has its figures and commands.
    of_machine: bool = False


@dataclass(frozen=True)
class Judged:
    found: Mapping[str, Judgement] = field(default_factory=dict)
    #: Codes whose rules were all tried on the machine, and did not fire.
    cleared: frozenset[str] = frozenset()


def hit_scope(hit: Hit) -> dict[str, Any]:
    """What an expression sees of one hit."""
    return hit.values | {name: getattr(hit, name) for name in CONTEXT_NAMES}


def gather_facts(files: Iterable[SignatureFile], scan: Scan) -> LogFacts:
    """A fact's first source that the log bears out gives its value."""
    paths = [pair for file in files for pair in file.facts.items()]
    facts = LogFacts(dict.fromkeys(path.partition(".")[0] for path, _ in paths))
    known: set[str] = set()
    for path, sources in paths:
        readings = (found for source in sources for found in _readings(source, scan, facts.tree))
        if path not in known and (reading := next(readings, None)):
            known.add(path)
            value, hit = reading
            _put(facts.tree, path.split("."), value)
            if hit:
                facts.hits[path] = hit
    return facts


def _readings(
    source: FactSource, scan: Scan, tree: Mapping[str, Any]
) -> Iterator[tuple[Any, Hit | None]]:
    hits: list[Hit | None] = [*scan.of(source.match)] if source.match else [None]
    for hit in hits:
        blanks = dict.fromkeys(name for pattern in source.match for name in pattern.names)
        scope = ChainMap(hit_scope(hit) if hit else {}, blanks, dict(tree))
        if not source.when or source.when(scope):
            yield source.value(scope), hit


def _put(tree: dict[str, Any], steps: list[str], value: Any) -> None:
    """A step `0` stands for the one item of a list."""
    name, *rest = steps
    if not rest:
        tree[name] = value
    elif rest[0] == "0":
        tree[name] = tree.get(name) or [{}]
        _put(tree[name][0], rest[1:], value)
    else:
        tree[name] = tree.get(name) or {}
        _put(tree[name], rest, value)
