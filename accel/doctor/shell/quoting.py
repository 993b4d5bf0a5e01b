"""Where a quotation or a substitution ends inside one word, for `words` to expand it."""

from __future__ import annotations

from accel.doctor.shell.syntax import ShellSyntaxError

_CLOSERS = {"(": ")", "{": "}"}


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


def _bracket_end(text: str, at: int, quoted: bool = False) -> int:
    opener = text[at]
    closer = _CLOSERS[opener]
    at += 1
    while at < len(text) and text[at] != closer:
        if opener == "(" and text[at] == "(":
            at = _bracket_end(text, at)
        elif opener == "(" and text[at] == "#" and text[at - 1].isspace():
            at = _past(text, text.find("\n", at), closer)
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
