"""Cuts a shell script into words and operators. Words keep their quotes, for `words` to expand.

`shlex` forgets which parts were quoted, and knows nothing of `$(...)` or here-documents.
"""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

NEWLINE = "\n"

_BLANKS = re.compile(r"(?:[ \t]|\\\n)+|#[^\n]*")
_OPERATOR = re.compile(r";;&?|;&|&&|\|[|&]?|[;&()\n]")
_REDIRECTION = re.compile(r"(?:\d*(?:<<<|<<-?|>>|[<>]&|>\||<>|[<>](?!\())|&>>?)[ \t]*")
_WORD_ENDS = frozenset(" \t\n;&|()<>")
_ARRAY_START = re.compile(r"\w+\+?=")
_TEST_END = re.compile(r"\s\]\]")
_LINE = re.compile(r"\t*(.*)\n?")
_CLOSERS = {"(": ")", "{": "}"}


class ShellSyntaxError(Exception):
    """The shell would stop here too."""

    def __init__(self, reason: str, line: int = 0) -> None:
        super().__init__(reason)
        self.line = line


@dataclass(frozen=True)
class ShellToken:
    text: str
    line: int
    is_word: bool


def tokenize(text: str, line: int = 1) -> Iterator[ShellToken]:
    """The tokens in order, without comments, redirections and here-documents."""
    at = 0
    documents: deque[str] = deque()
    test_end = 0
    last_test_end = max((end.end() for end in _TEST_END.finditer(text)), default=0)
    while at < len(text):
        start = at
        try:
            if at < test_end and text[at] in "#;&|()<>\n":
                # Between [[ and ]], operators are only words of the test.
                at += 1
                yield ShellToken(text[start:at], line, is_word=True)
            elif blank := _BLANKS.match(text, at):
                at = blank.end()
            elif redirection := _REDIRECTION.match(text, at):
                at = _word_end(text, redirection.end())
                if redirection[0].strip("0123456789- \t") == "<<":
                    documents.append(re.sub(r"""['"\\]""", "", text[redirection.end() : at]))
            elif not text.startswith("((", at) and (operator := _OPERATOR.match(text, at)):
                at = operator.end()
                yield ShellToken(operator[0], line, is_word=False)
                while documents and operator[0] == NEWLINE:
                    at = _document_end(text, at, documents.popleft())
            else:
                at = _word_end(text, at)
                if text[start:at] == "[[" and test_end < at < last_test_end:
                    end = _TEST_END.search(text, at)
                    test_end = end.end() if end else 0
                yield ShellToken(text[start:at], line, is_word=True)
        except ShellSyntaxError as error:
            raise ShellSyntaxError(str(error), line) from None
        line += text.count(NEWLINE, start, at)


def unit_end(text: str, at: int, quoted: bool = False) -> int:
    """Where the character, escape, quotation or substitution that starts at `at` ends."""
    char, following = text[at], text[at + 1 : at + 2]
    if char == "\\":
        return min(at + 2, len(text))
    if char == "`":
        return _escaped_end(text, at + 1, "`")
    if char == "$" and following in _CLOSERS:
        return _bracket_end(text, at + 1, quoted and following == "{")
    if char == '"':
        at += 1
        while at < len(text) and text[at] != '"':
            at = unit_end(text, at, quoted=True)
        return _past(text, at, '"')
    if char == "$" and following == "'" and not quoted:
        return _escaped_end(text, at + 2, "'")
    if char == "'" and not quoted:
        return _past(text, text.find("'", at + 1), "'")
    return at + 1


def _word_end(text: str, start: int) -> int:
    if text.startswith("((", start):
        return _bracket_end(text, start)
    at = _bracket_end(text, start + 1) if text.startswith(("<(", ">("), start) else start
    while at < len(text):
        if text[at] == "(" and _ARRAY_START.fullmatch(text, start, at):
            return _bracket_end(text, at)
        if text[at] in _WORD_ENDS:
            break
        at = unit_end(text, at)
    return at


def _bracket_end(text: str, at: int, quoted: bool = False) -> int:
    opener = text[at]
    closer = _CLOSERS[opener]
    at += 1
    while at < len(text) and text[at] != closer:
        if opener == "(" and text[at] == "(":
            at = _bracket_end(text, at)
        elif opener == "(" and text[at] == "#" and text[at - 1].isspace():
            at = _past(text, text.find(NEWLINE, at), closer)
        else:
            at = unit_end(text, at, quoted)
    return _past(text, at, closer)


def _escaped_end(text: str, at: int, closer: str) -> int:
    while at < len(text) and text[at] != closer:
        at += 2 if text[at] == "\\" else 1
    return _past(text, at, closer)


def _past(text: str, at: int, closer: str) -> int:
    if not 0 <= at < len(text):
        raise ShellSyntaxError(f"a closing {closer} is missing")
    return at + 1


def _document_end(text: str, at: int, delimiter: str) -> int:
    for line in _LINE.finditer(text, at):
        if line[1] == delimiter:
            return line.end()
    return len(text)
