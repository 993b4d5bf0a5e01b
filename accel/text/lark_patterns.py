"""Writes a Lark grammar as one regex, which a JSON schema can take as a string's `pattern`.

llguidance can hold the inside of a JSON string to a regex, but not to a grammar.
"""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Iterator

from accel.text.grammar import MOST_GRAMMAR_BYTES

_STRING = r'"(?:[^"\\\n]|\\.)*"'
_TOKENS = re.compile(
    rf"""(?P<skipped>\n\s*+(?=\|)|[ \t\r]+|(?://|\#).*|->[ \t]*\w+)
    |(?P<end>\n\s*)
    |(?P<range>{_STRING}\.\.{_STRING})
    |(?P<string>{_STRING}i?)
    |(?P<regex>/(?:[^/\\\n]|\\.)+/[imsux]*)
    |(?P<count>~[ ]*\d+(?:\.\.\d+)?|\{{\d*,?\d*\}})
    |(?P<name>%?[A-Za-z_][\w.-]*)
    |(?P<mark>(?s:.))""",
    re.VERBOSE,
)
_OPERATORS = {"(": "(?:", "[": "(?:", ")": ")", "]": ")?", "|": "|"}
_REPEATS = ("?", "*", "+")
_DECIMAL = r"(?:[0-9]+\.[0-9]*|\.[0-9]+)"
_FLOAT = rf"(?:[0-9]+[eE][+-]?[0-9]+|{_DECIMAL}(?:[eE][+-]?[0-9]+)?)"
#: What `%import common.NAME` brings.
_COMMON = {
    "DIGIT": "[0-9]",
    "HEXDIGIT": "[0-9a-fA-F]",
    "INT": "[0-9]+",
    "SIGNED_INT": "[+-]?[0-9]+",
    "DECIMAL": _DECIMAL,
    "FLOAT": _FLOAT,
    "SIGNED_FLOAT": f"[+-]?{_FLOAT}",
    "NUMBER": f"{_FLOAT}|[0-9]+",
    "SIGNED_NUMBER": f"[+-]?(?:{_FLOAT}|[0-9]+)",
    "ESCAPED_STRING": r'"(?:[^"\\]|\\.)*"',
    "LCASE_LETTER": "[a-z]",
    "UCASE_LETTER": "[A-Z]",
    "LETTER": "[A-Za-z]",
    "WORD": "[A-Za-z]+",
    "CNAME": "[A-Za-z_][A-Za-z0-9_]*",
    "WS_INLINE": r"[ \t]+",
    "WS": r"[ \t\f\r\n]+",
    "CR": r"\r",
    "LF": r"\n",
    "NEWLINE": r"(?:\r?\n)+",
}
#: Each token's kind, and its text.
_Tokens = list[tuple[str, str]]


def lark_pattern(source: str) -> str:
    """Raises ValueError for a grammar that is invalid, too large or recursive."""
    _require_small(source)
    try:
        return _Grammar(source).pattern("start")
    except RecursionError:
        raise ValueError("its rules are nested too deeply") from None


class _Grammar:
    def __init__(self, source: str) -> None:
        self._rules: dict[str, _Tokens] = {}
        #: What `%ignore` allows after each terminal, as alternatives.
        self._ignored: _Tokens = []
        #: The rules that are being expanded.
        self._open: set[str] = set()
        self.pattern = functools.cache(self._pattern)
        for statement in _statements(source):
            self._read(statement)

    def _read(self, statement: _Tokens) -> None:
        match [text for _, text in statement]:
            case ["%import", path]:
                self._import(path)
            case ["%import", "common", "(", *names, ")"]:
                for name in set(names) - {","}:
                    self._import(name)
            case ["%ignore", _, *_]:
                self._ignored += [("mark", "|")] * bool(self._ignored) + statement[1:]
            case ["?" | "!", name, ":", *body] | [name, ":", *body] if name not in self._rules:
                self._rules[name] = statement[len(statement) - len(body) :]
            case words:
                raise ValueError(f"`{' '.join(words[:3])}` does not begin a new rule or an import")

    def _import(self, path: str) -> None:
        if (name := path.removeprefix("common.")) not in _COMMON:
            raise ValueError(f"{path} cannot be imported; write it out")
        self._rules[name] = [("regex", f"/{_COMMON[name]}/")]

    def _pattern(self, name: str) -> str:
        if name not in self._rules:
            raise ValueError(f"it does not define {name}")
        if name in self._open:
            raise ValueError(f"the rule {name} is recursive; write it with * or +")
        self._open.add(name)
        pattern = self._expansion(self._rules[name], is_terminal=name.isupper())
        self._open.remove(name)
        return pattern

    @functools.cached_property
    def _gap(self) -> str:
        return self._expansion(self._ignored, is_terminal=True) + "*" if self._ignored else ""

    def _expansion(self, tokens: _Tokens, is_terminal: bool) -> str:
        gap = "" if is_terminal else self._gap
        pattern, depth = "", 0
        for kind, text in tokens:
            depth += (text in ("(", "[")) - (text in (")", "]"))
            if depth < 0:
                break
            if kind == "count":
                pattern += "{" + re.sub("^,", "0,", text.strip("~ {}").replace("..", ",")) + "}"
            elif text in _OPERATORS or text in _REPEATS:
                pattern += _OPERATORS.get(text, text)
            elif kind == "name" and not text.isupper():
                pattern += self.pattern(text)
            else:
                pattern += f"(?:{self.pattern(text) if kind == 'name' else _atom(kind, text)}{gap})"
            _require_small(pattern)
        if depth:
            raise ValueError("its brackets do not match")
        return f"(?:{pattern})"


def _statements(source: str) -> Iterator[_Tokens]:
    statement: _Tokens = []
    for found in _TOKENS.finditer(source + "\n"):
        if found[0] in ('"', "/"):  # at once: each further one would search its line for an end
            raise ValueError(f"a {found[0]} is not closed on its line")
        if found.lastgroup == "end" and statement:
            yield statement
            statement = []
        elif found.lastgroup not in ("end", "skipped"):
            statement.append((str(found.lastgroup), found[0]))


def _atom(kind: str, text: str) -> str:
    if kind == "regex":
        body, _, flags = text[1:].rpartition("/")
        return f"(?{flags}:{body})"
    if kind == "range":
        return f"[{'-'.join(map(_literal, re.findall(_STRING, text)))}]"
    if kind == "string":
        return f"(?i:{_literal(text[:-1])})" if text.endswith("i") else _literal(text)
    raise ValueError(f"it has a stray {text}")


def _literal(quoted: str) -> str:
    text = json.loads(re.sub(r"\\(?:x|(.))", lambda e: e[0] if e[1] else r"\u00", quoted))
    return re.sub(r"[^\w\x80-\U0010ffff]", lambda sign: rf"\x{ord(sign[0]):02x}", text)


def _require_small(text: str) -> None:
    if len(text) > MOST_GRAMMAR_BYTES:
        raise ValueError(f"it is over {MOST_GRAMMAR_BYTES} characters with its rules written out")
