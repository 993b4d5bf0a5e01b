"""Keeps track of which characters of a rendered chat came from the caller.

A marker is a token that gives a conversation its structure, such as `<|im_end|>`. Before the
template runs, the characters that markers begin with are escaped in the caller's values. Each
becomes one lone surrogate, which no valid text holds. So lengths and offsets stay as they were,
and a marker that the template joins from harmless halves is caught too.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Any

from accel.spi import Finding, InputError

_FIRST_SURROGATE = 0xD800
_PUNCTUATION = re.compile(r"[^\w\s]")
#: Two, so that `|im_end|` is escaped where a template writes `<`, a schema's key and `>`.
_ESCAPED_PER_MARKER = 2
#: Templates often build these from a role, so their source does not show them.
_ROLE_OR_BARS = re.compile(
    r"<[|\uff5c].+[|\uff5c]>|\W+(system|developer|user|assistant|model|tool)\W+", re.IGNORECASE
)
#: A model writes these inside its turn. Unless they are special, they come back in its text.
_ANSWER_TAG = re.compile(r"</?(think|tool_call)>")


def is_marker(name: str, template: str) -> bool:
    """For an added token that is not flagged special. Words and runs of spaces are vocabulary."""
    is_tag = _PUNCTUATION.search(name) and any(map(str.isalnum, name))
    return bool((is_tag and name in template) or _ROLE_OR_BARS.fullmatch(name))


class MarkerEscapes:
    """Escapes the markers with these names, of which decoding drops the `special` ones."""

    def __init__(self, names: Collection[str], special: Collection[str]) -> None:
        marks = {name: _PUNCTUATION.findall(name)[:_ESCAPED_PER_MARKER] for name in names if name}
        words = [name for name, found in marks.items() if not found]
        punctuation = {mark for found in marks.values() for mark in found}
        escaped = sorted(punctuation | {word[0] for word in words})
        escapes = {old: chr(point) for point, old in enumerate(escaped, _FIRST_SURROGATE)}
        self._escapes = {old: escapes[old] for old in punctuation}
        self._escapes |= {word: escapes[word[0]] + word[1:] for word in words}
        self._originals = {new: old for old, new in escapes.items()}
        self._names = re.compile("|".join(map(re.escape, sorted(marks, key=len, reverse=True))))
        self._answer_tags = {
            self.escape_text(name): name
            for name in names
            if name not in special and _ANSWER_TAG.fullmatch(name)
        }

    def escape_message(self, message: Mapping[str, Any]) -> dict[str, Any]:
        """As `escape`, but an earlier answer keeps the tags that the model wrote in it."""
        escaped: dict[str, Any] = self.escape(message)
        if message["role"] == "assistant" and message.get("content"):
            escaped["content"] = _replaced(escaped["content"], self._answer_tags)
        return escaped

    def escape(self, value: Any) -> Any:
        """A copy of a JSON value in which no string, and no key, holds a marker."""
        if isinstance(value, str):
            require_unicode(value)
            return self.escape_text(value)
        if isinstance(value, Mapping):
            return {self.escape(key): self.escape(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.escape(item) for item in value]
        if value is None or isinstance(value, int | float):
            return value
        message = f"A conversation holds only JSON values, not {type(value).__name__}."
        raise InputError(Finding.error("prompt-invalid", message, "Convert it to text."))

    def escape_text(self, text: str) -> str:
        return _replaced(text, self._escapes)

    def unescape(self, text: str) -> str:
        return _replaced(text, self._originals)

    def reconcile(self, plain: str, escaped: str) -> str:
        """The rendering to encode, given those of the caller's values and of their escaped copy."""
        if self.unescape(escaped) == plain:
            return escaped
        # A template that prints a whole list or object spells the escapes out, as repr does.
        respelled = _replaced(escaped, {repr(new)[1:-1]: new for new in self._originals})
        if self.unescape(respelled) == plain:
            return respelled
        # The escapes changed the template's course. Its own is safe if it adds no marker.
        return plain if self._names.findall(plain) == self._names.findall(escaped) else respelled


def require_unicode(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        message = f"The prompt is not valid Unicode at character {error.start}."
        raise InputError(Finding.error("prompt-invalid", message, "Give it as UTF-8.")) from None


def _replaced(text: str, replacements: Mapping[str, str]) -> str:
    # Many times faster than str.translate, for so few characters.
    for old, new in replacements.items():
        text = text.replace(old, new)
    return text
