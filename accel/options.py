"""Declares an option once, for Python callers, flags, `ACCEL_*` variables and config files.

A group of options is a frozen dataclass whose fields have the types of `accel.values`.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar, get_type_hints

from accel.spi import Finding, InputError
from accel.spi.text import choices_text
from accel.values import Switch, parse

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Option:
    #: The field's annotation.
    kind: Any
    default: Any
    help: str
    metavar: str
    #: Other names for it, written like field names.
    aliases: tuple[str, ...]
    #: The flag may be given several times.
    repeats: bool

    @property
    def is_switch(self) -> bool:
        """Its flag takes no value, and has a `--no-` form."""
        return self.kind in (Switch, Switch | None)

    def read(self, value: Any, source: str) -> Any:
        """The parsed value. `source` says where it came from, for the error."""
        try:
            return parse(self.kind, value)
        except ValueError as error:
            message = f"{source} cannot be {value!r}."
            fix = f"It has to be {error}."
            raise InputError(Finding.error("setting-invalid", message, fix)) from None


def checked(name: str, kind: Any, value: Any) -> Any:
    """A function's argument, parsed as an option of this type would be."""
    return Option(kind, None, "", "", (), False).read(value, name)


def option(
    default: _Value,
    help: str,
    metavar: str = "N",
    aliases: tuple[str, ...] = (),
    repeats: bool = False,
) -> _Value:
    """A dataclass field that is an option. Where the default is None, None means "not set"."""
    described = {"help": help, "metavar": metavar, "aliases": aliases, "repeats": repeats}
    return dataclasses.field(default=default, metadata=described)


@functools.cache
def options_of(group: Any) -> Mapping[str, Option]:
    kinds = get_type_hints(group, include_extras=True)
    return {
        field.name: Option(kinds[field.name], field.default, **field.metadata)
        for field in dataclasses.fields(group)
        if field.metadata
    }


class OptionGroup:
    """Base of the dataclasses that hold options: it parses every value that it is given."""

    def __post_init__(self) -> None:
        group: Any = type(self)
        for name, declared in options_of(group).items():
            if (value := getattr(self, name)) is not declared.default:
                object.__setattr__(self, name, declared.read(value, name))


def build(group: type[_Value], values: Mapping[str, Any]) -> _Value:
    """A group from keyword arguments, which may use aliases. An unknown one gets a suggestion."""
    names = spellings(group)
    for key in values:
        if key not in names:
            fix = choices_text(key, dict.fromkeys(names.values()))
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
