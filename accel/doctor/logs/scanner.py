"""Finds every pattern in one pass over a log.

One Aho-Corasick search of each block says which patterns could be in it, and only those are tried.
"""

from __future__ import annotations

import bisect
import functools
import re
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace

from ahocorasick_rs import BytesAhoCorasick, Implementation

from accel.doctor.logs.patterns import Pattern, Value, squeezed

#: After this many, only a pattern's last hit is looked for, which bounds both time and memory.
MOST_HITS = 500
#: Each block is searched with this much of its neighbours, which is more than a message takes.
_MARGIN = 2048
_BEFORE_BYTES = 160
_AFTER_BYTES = 240
_LINE_BREAK = re.compile(rb"[\n\r]|\\n(?= *[A-Z]|  )")
#: A longer line is a dump of data, or several lines run together.
_LINE_BYTES = 600
_TAIL_LINES = 300
_LEVEL = re.compile(
    r"(?P<harmless>(?i:warn|\bignor)|: note: |\b(INFO|DEBUG)\b|_TRACE|\[W\d* |: [WI] \w+/"
    r"|\b[WI]\d{4} |\.\d{3} [WID] |\[(Info|Debug|info|debug|notice)\])"
    r"|\bERROR\b|Error: |Traceback|, line \d+, in |\^\^\^"
)
#: How far above an exception its last frame may be, with its source and the ranks' prefixes.
_FRAME_BYTES = 800
_FRAME = re.compile(
    r'File "?(?P<path>[^"\n]+?)\\?"?, line \d+, in (?P<function>\S+)(?P<source>.*)', re.DOTALL
)
_EXCEPTION = re.compile(r"\w(Error|Exception): ")
#: Servers log prompts and answers, and users ask about error messages. It ends with its quote.
_USERS_TEXT = re.compile(
    rb"""(?:prompt|Prompt|content|inputs|Generated text|text(?<!\wtext)(?==')|out=\{'text"""
    rb"""|Generated response [^:\n]{1,200}: output)"""
    rb"""\\?["']?[:=] ?(\\?["'])(?:[^\n"'\\]++|(?!(?<!\\)\1(?:[,})\]]| \w+=| [A-Z\[])).)*+"""
)
#: A window starts where its first line does, up to this far back, to see a long prompt's start.
_LINE_REACH = 32 * 1024


@dataclass(frozen=True)
class Hit:
    """One place where a pattern matches."""

    #: In bytes from the start of the text. It orders the hits where the log is all one line.
    offset: int
    line: int
    #: The matching text, with what stands before and after it on its line.
    before: str
    text: str
    after: str
    values: dict[str, Value]
    #: The log from the last "File " before the match, if that is near.
    above: str = ""
    #: The log's last words are taken as errors, whatever their level.
    is_last_word: bool = False

    @property
    def frame(self) -> dict[str, str] | None:
        """The `path`, `function` and `source` of the frame that raised the line's exception."""
        frame = _FRAME.match(self.above)
        if not frame or _EXCEPTION.search(frame["source"].removesuffix(self.before)):
            return None  # the frame is an earlier exception's
        return frame.groupdict() | {"path": re.sub(r"\\+", "/", frame["path"])}

    @property
    def in_warning(self) -> bool:
        """Whether the message is only passed on by a warning or a note.

        The nearest sign decides, since earlier lines may have been run into this one.
        """
        signs = list(_LEVEL.finditer(self.before))
        return bool(signs and signs[-1]["harmless"]) and not self.is_last_word

    @property
    def is_raised(self) -> bool:
        """Whether it is in the last line of a traceback."""
        return not self.in_warning and bool(_EXCEPTION.search(self.before + self.text + " "))

    @property
    def whole(self) -> str:
        return self.before + self.text + self.after

    @property
    def quote(self) -> str:
        return f"{self.line}: {' '.join(self.whole.split())}"


@dataclass
class Scan:
    hits: dict[Pattern, list[Hit]] = field(default_factory=dict)
    lines: int = 0
    #: The last lines that are not blank, each with all its text as `before`.
    tail: list[Hit] = field(default_factory=list)

    def of(self, patterns: Iterable[Pattern]) -> list[Hit]:
        """The hits of any of the patterns, in the log's order."""
        found = (hit for pattern in patterns for hit in self.hits.get(pattern, ()))
        return sorted(found, key=lambda hit: hit.offset)

    def without(self, lines: Collection[int]) -> Scan:
        def kept(hits: list[Hit]) -> list[Hit]:
            return [hit for hit in hits if hit.line not in lines]

        hits = {pattern: kept(found) for pattern, found in self.hits.items()}
        return replace(self, hits=hits, tail=kept(self.tail))

    def with_last_words(self, lines: Collection[int]) -> Scan:
        hits = {
            pattern: [replace(hit, is_last_word=hit.line in lines) for hit in found]
            for pattern, found in self.hits.items()
        }
        return replace(self, hits=hits)


@dataclass(frozen=True)
class _Window:
    text: bytes
    #: Matches that start in `text[start:end]` belong to this window, and the rest to others.
    start: int
    end: int
    #: Where `text` begins in the log.
    offset: int
    line: int

    @functools.cached_property
    def _lower(self) -> bytes:
        return self.text.lower()

    def hits(self, pattern: Pattern) -> Iterator[Hit]:
        line, counted = self.line, 0
        for match in pattern.regex.finditer(self._lower):
            first, last = match.span()
            if self.start <= first < self.end and not self._in_users_text(first):
                line += self.text.count(b"\n", counted, first)
                counted = first
                before = self.text[max(first - _BEFORE_BYTES, 0) : first]
                after = self.text[last : last + _AFTER_BYTES]
                frame = self.text.rfind(b"File ", max(first - _FRAME_BYTES, 0), first)
                yield Hit(
                    self.offset + first,
                    line,
                    _decoded(_LINE_BREAK.split(before)[-1], _BEFORE_BYTES, "...{}"),
                    self.text[first:last].decode(errors="replace"),
                    _decoded(_LINE_BREAK.split(after)[0], _AFTER_BYTES, "{}..."),
                    pattern.values(match, self.text),
                    self.text[frame:first].decode(errors="replace") if frame >= 0 else "",
                )

    def lines(self) -> Iterator[Hit]:
        """Those that start in this window, without what users sent."""
        at = 0
        for number, line in enumerate(self.text.split(b"\n"), start=self.line):
            if self.start <= at < self.end:
                shown = _USERS_TEXT.split(line.rpartition(b"\r")[2], maxsplit=1)[0]
                if shown.strip() and len(shown) <= _LINE_BYTES:
                    yield Hit(self.offset + at, number, shown.decode(errors="replace"), "", "", {})
            at += len(line) + 1

    @functools.cached_property
    def _users_text_edges(self) -> list[int]:
        return [edge for match in _USERS_TEXT.finditer(self.text) for edge in match.span()]

    def _in_users_text(self, at: int) -> bool:
        return bisect.bisect(self._users_text_edges, at) % 2 == 1


def _decoded(part: bytes, limit: int, form_if_cut: str) -> str:
    text = part.decode(errors="replace")
    return form_if_cut.format(text) if len(part) == limit else text


def _windows(blocks: Iterable[bytes]) -> Iterator[_Window]:
    text, start, offset, line = b"", 0, 0, 1
    for block in blocks:
        text += block
        end = len(text) - _MARGIN
        if end > start + _MARGIN:
            yield _Window(text, start, end, offset, line)
            margin = end - _MARGIN
            line_start = text.rfind(b"\n", max(margin - _LINE_REACH, 0), margin)
            dropped = margin if line_start < 0 else line_start
            line += text.count(b"\n", 0, dropped)
            text, start, offset = text[dropped:], end - dropped, offset + dropped
    yield _Window(text, start, len(text), offset, line)


def scan(blocks: Iterable[bytes], patterns: Iterable[Pattern]) -> Scan:
    by_longest_anchor: dict[bytes, list[Pattern]] = defaultdict(list)
    for pattern in dict.fromkeys(patterns):
        by_longest_anchor[pattern.anchors[0]].append(pattern)
    anchors = tuple(by_longest_anchor)
    # A DFA searches faster, but takes longer to build than most logs take to read.
    search = BytesAhoCorasick(anchors, implementation=Implementation.ContiguousNFA)
    hits: dict[Pattern, list[Hit]] = defaultdict(list)
    latest: dict[Pattern, list[_Window]] = defaultdict(list)
    last: deque[_Window] = deque(maxlen=3)
    for window in _windows(blocks):
        last.append(window)
        text = squeezed(window.text)
        present = {found[0] for found in search.find_matches_as_indexes(text, overlapping=True)}
        for pattern in (p for index in present for p in by_longest_anchor[anchors[index]]):
            if not all(anchor in text for anchor in pattern.anchors):
                continue
            if len(hits[pattern]) < MOST_HITS:
                hits[pattern] += window.hits(pattern)
            else:
                # The last of these may have the message only in its margin, so two are kept.
                latest[pattern] = [*latest[pattern][-1:], window]
    for pattern, windows in latest.items():
        hits[pattern] += [hit for kept in windows for hit in kept.hits(pattern)][-1:]
    has_open_line = bool(window.text) and not window.text.endswith(b"\n")
    lines = window.line - 1 + window.text.count(b"\n") + has_open_line
    return Scan(dict(hits), lines, [hit for kept in last for hit in kept.lines()][-_TAIL_LINES:])
