"""Small pieces of wording that findings share."""

from __future__ import annotations

import difflib
from collections.abc import Iterable

_BINARY_UNITS = (("TiB", 2**40), ("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10))


def size_text(size: float) -> str:
    """A number of bytes as people read it, such as `1.5 GiB`."""
    for unit, scale in _BINARY_UNITS:
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size:.0f} B"


def choices_text(given: str, known: Iterable[str]) -> str:
    """The fix for an unknown name: the nearest known one, if one stands out, then all of them."""
    names = list(known)
    nearest = difflib.get_close_matches(given.lower(), set(names), n=2)
    # `gpu` is as near to `cpu` as to `xpu`, and means neither.
    scores = {difflib.SequenceMatcher(None, name, given.lower()).ratio() for name in nearest}
    suggestion = f"Did you mean {nearest[0]}? " if 0 < len(nearest) == len(scores) else ""
    return f"{suggestion}Choose from: {', '.join(names)}."


def exception_text(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")
