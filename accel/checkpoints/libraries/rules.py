"""Patterns that say which modules a config's settings are for."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from accel.checkpoints.base import Stored
from accel.checkpoints.schemes import Rule

HEAD = "lm_head"
#: As a last rule, for a config that names all that is quantized.
NO_OTHERS = Rule(re.compile(""), None)


def named(names: Iterable[str], stored: Stored | None = None) -> Iterator[Rule]:
    """For the modules that have one of these names as whole parts of theirs. `*` is any text."""
    if either := "|".join(re.escape(name).replace(r"\*", ".*") for name in names):
        yield Rule(re.compile(rf"(^|\.)({either})($|\.)"), stored)


def each_named(modules: Mapping[str, Stored | None]) -> Iterator[Rule]:
    """One rule for each kind, since a config may list thousands of experts."""
    for kind in dict.fromkeys(modules.values()):
        yield from named((name for name, own in modules.items() if own == kind), kind)


def starting(pattern: str, stored: Stored | None = None) -> Rule:
    return Rule(re.compile(f"^(?:{pattern})"), stored)


def commonest(kinds: Iterable[Stored]) -> Stored:
    return Counter(kinds).most_common(1)[0][0]
