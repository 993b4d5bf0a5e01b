"""Declares an option once, for Python callers, flags, `ACCEL_*` variables and config files.

A group of options is a frozen dataclass. Each parser takes text or an already typed value, and
raises ValueError with the words that complete "it has to be ...".
"""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, TypeVar

from accel.spi import Finding, InputError
from accel.spi.text import choices_text

_Value = TypeVar("_Value")
Parser = Callable[[Any], Any]

_TRUE = frozenset({"1", "true", "yes", "on"})
_FALSE = frozenset({"0", "false", "no", "off"})
_SCALES = {"k": 10**3, "K": 2**10, "m": 10**6, "M": 2**20}
_SHORT_COUNT = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?([kKmM])")
_SIZE = re.compile(r"(\d+(?:\.\d*)?)\s*(?:([kmgt])(i?))?b?", re.IGNORECASE)


@dataclass(frozen=True)
class Option:
    parse: Parser
    help: str
    metavar: str
    #: Other names for it, written like field names.
    aliases: tuple[str, ...]
    #: The flag may be given several times.
    repeats: bool

    def read(self, value: Any, source: str) -> Any:
        """The parsed value. `source` says where it came from, for the error."""
        try:
            return self.parse(value)
        except ValueError as error:
            message = f"{source} cannot be {value!r}."
            fix = f"It has to be {error}."
            raise InputError(Finding.error("setting-invalid", message, fix)) from None


def option(
    default: _Value,
    parse: Parser,
    help: str,
    metavar: str = "N",
    aliases: tuple[str, ...] = (),
    repeats: bool = False,
) -> _Value:
    """A dataclass field that is an option. Where the default is None, None means "not set"."""
    declared = Option(parse, help, metavar, aliases, repeats)
    return dataclasses.field(default=default, metadata={"option": declared})


def options_of(group: Any) -> dict[str, Option]:
    fields = dataclasses.fields(group)
    return {field.name: field.metadata["option"] for field in fields if field.metadata}


class OptionGroup:
    """Base of the dataclasses that hold options: it parses every value that it is given."""

    def __post_init__(self) -> None:
        for name, declared in options_of(self).items():
            value = getattr(self, name)
            if value is not None or getattr(type(self), name) is not None:
                object.__setattr__(self, name, declared.read(value, name))


def build(group: type[_Value], values: Mapping[str, Any]) -> _Value:
    """A group from keyword arguments, which may use aliases. An unknown one gets a suggestion."""
    names = spellings(group)
    for key in values:
        if key not in names:
            fix = choices_text(key, options_of(group))
            raise InputError(Finding.error("setting-invalid", f"There is no setting {key!r}.", fix))
    return group(**{names[key]: value for key, value in values.items()})


def spellings(*groups: Any) -> dict[str, str]:
    """Every name and alias in these groups, with the option's own name."""
    return {
        spelling: name
        for group in groups
        for name, declared in options_of(group).items()
        for spelling in (name, *declared.aliases)
    }


def text(value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError("some text")
    return value


def name(value: Any) -> str:
    """A name that is looked up later, in which case and surrounding space do not count."""
    return text(value).strip().lower()


def switch(value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in _TRUE | _FALSE:
        raise ValueError("true or false")
    return word in _TRUE


def whole(least: int | None = None) -> Parser:
    wanted = "a whole number" + ("" if least is None else f", {least} or more")

    def parse(value: Any) -> int:
        try:
            number = int(str(value))
        except ValueError:
            raise ValueError(wanted) from None
        if least is not None and number < least:
            raise ValueError(wanted)
        return number

    return parse


def tokens(least: int) -> Parser:
    """As in vLLM, 32k is 32,000 and 32K is 32,768."""

    def parse(value: Any) -> int:
        short = _SHORT_COUNT.fullmatch(str(value).strip())
        count: int = whole(least)(int(Decimal(short[1]) * _SCALES[short[2]]) if short else value)
        return count

    return parse


def real(wanted: str, accepts: Callable[[float], bool]) -> Parser:
    def parse(value: Any) -> float:
        try:
            number = float(str(value))
        except ValueError:
            raise ValueError(wanted) from None
        if not math.isfinite(number) or not accepts(number):
            raise ValueError(wanted)
        return number

    return parse


fraction = real("a number above 0 and at most 1", lambda number: 0 < number <= 1)


def one_of(*choices: str, synonyms: Mapping[str, str] | None = None) -> Parser:
    def parse(value: Any) -> str:
        word = str(value).strip().lower().removeprefix("torch.")
        word = (synonyms or {}).get(word, word)
        if word not in choices:
            raise ValueError(f"one of {', '.join(choices)}")
        return word

    return parse


def several(parse_one: Parser) -> Parser:
    def parse(value: Any) -> tuple[Any, ...]:
        values = value if isinstance(value, list | tuple | set | frozenset) else [value]
        return tuple(map(parse_one, values))

    return parse


def byte_count(value: Any) -> int:
    match = _SIZE.fullmatch(str(value).strip())
    if match is None or not float(match[1]):
        raise ValueError("a size, such as 270MB or 3.5GiB")
    power = "kmgt".index(match[2].lower()) + 1 if match[2] else 0
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)
