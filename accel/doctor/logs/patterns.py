"""The patterns of signatures: a message as its library prints it, with holes for what varies.

Case, blanks, line breaks, quotes and backslashes count for nothing, so that a pattern still fits a
message that was wrapped, run together or escaped. Every hole has a bounded length.
"""

from __future__ import annotations

import functools
import itertools
import re
import string
from collections.abc import Callable

Value = str | int

#: The bytes that matching ignores.
NOISE = b" \t\n\r\v\f'\"`\\"
#: The most that `...` can stand for.
GAP_BYTES = 300
#: Shorter runs of text are too common to be worth searching for.
SHORTEST_ANCHOR = 6

_SKIP = "[" + re.escape(NOISE.decode()) + "]*+"
_UNITS = "bkmgt"
_NUMBER = r"(?<!\d)\d{1,18}+"
#: A terminal may have wrapped the line anywhere in a size.
_WRAPPED = r"\d(?:\n?\d){0,17}+"
_UNIT = r"(?:b\n?y\n?t\n?e\n?s|[kmgt]\n?i?\n?b)"
_PART = re.compile(r"(\{\w*(?::\w+)?\}|\.\.\.|^\^|\$$)")
_CHOICE = re.compile(r"<([^<>]*\|[^<>]*)>")


def _size(text: str) -> int:
    """Logs write GB for GiB more often than not, so every unit is read as binary."""
    text = "".join(text.lower().split())
    number = text.rstrip(string.ascii_lowercase)
    return int(float(number) * 1024 ** _UNITS.index(text[len(number)]))


#: Each type of hole: what it matches, and how that is read.
_HOLES: dict[str, tuple[str, Callable[[str], Value]]] = {
    "word": (r"[^\s'\"`\\,;:()\[\]]{1,200}", str),
    "int": (_NUMBER, int),
    "version": (_NUMBER + r"(?:\.\d{1,9}){0,3}", str),
    "size": (rf"(?<!\d){_WRAPPED}(?:\n?\.\n?{_WRAPPED})?\s{{0,2}}{_UNIT}", _size),
}
_MARKS = {"...": f".{{0,{GAP_BYTES}}}?", "^": r"(?<![^\n\r].)", "$": r"[ \t]*+(?![^\n\r])"}


def squeezed(text: bytes) -> bytes:
    return text.lower().translate(None, NOISE)


class Pattern:
    """`spellings` gives one object for each text, so patterns are compared by identity."""

    def __init__(self, text: str) -> None:
        self.text = text
        #: Plain text at the even places, and holes and marks at the odd ones.
        self._parts = _PART.split(text)
        self._holes = [_hole(part) for part in self._parts[1::2] if part not in _MARKS]
        self.names = [name for name, _ in self._holes if name]
        runs = [squeezed(part.encode()) for part in self._parts[::2]]
        #: Text that is all there, once squeezed, wherever the pattern matches; longest first.
        self.anchors = [run for run in runs if len(run) >= SHORTEST_ANCHOR]
        self.anchors.sort(key=len, reverse=True)
        if not self.anchors:
            raise ValueError(f"{text!r} needs {SHORTEST_ANCHOR} plain characters in a row")
        if text.startswith("^") and not text[1].isalnum():
            raise ValueError(f"{text!r}: a letter or a digit has to follow ^")
        for name, kind in self._holes:
            if kind not in _HOLES:
                raise ValueError(f"{text!r}: a hole is one of {', '.join(_HOLES)}, not {kind}")
            if name and not name.isidentifier():
                raise ValueError(f"{text!r}: {name} is not a name")

    @functools.cached_property
    def regex(self) -> re.Pattern[bytes]:
        """For lower-case text. It is compiled only once a log has shown the anchors."""
        pieces: list[str] = []
        for place, part in enumerate(self._parts):
            if place % 2 == 0:
                pieces += map(re.escape, squeezed(part.encode()).decode())
            else:
                pieces.append(_MARKS.get(part) or f"({_HOLES[_hole(part)[1]][0]})")
        if pieces[0] == _MARKS["^"]:
            # `re` skips quickly to a plain first character, so the check comes after that one.
            pieces[:2] = pieces[1::-1]
        source = pieces[0]
        for before, piece in itertools.pairwise(pieces):
            touches_mark = before in _MARKS.values() or piece in _MARKS.values()
            source += piece if touches_mark else _SKIP + piece
        if re.search(r"\b\d+$", self.text):  # signal 4 is not signal 40
            source += r"(?!\d)"
        return re.compile(source.encode(), re.DOTALL)

    def values(self, match: re.Match[bytes], original: bytes) -> dict[str, Value]:
        """What the named holes stand for, in the case that the log has."""
        return {
            name: _HOLES[kind][1](original[slice(*match.span(group))].decode(errors="replace"))
            for group, (name, kind) in enumerate(self._holes, start=1)
            if name
        }


def _hole(part: str) -> tuple[str, str]:
    name, _, kind = part[1:-1].partition(":")
    return name, kind or "word"


@functools.cache
def spellings(text: str) -> tuple[Pattern, ...]:
    """One pattern for each way to choose among the `<this|that>` in the text."""
    parts = _CHOICE.split(text)
    choices = [part.split("|") if place % 2 else [part] for place, part in enumerate(parts)]
    return tuple([Pattern("".join(chosen)) for chosen in itertools.product(*choices)])
