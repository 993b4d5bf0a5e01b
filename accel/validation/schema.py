"""Reads YAML records against a schema, and says where one departs from it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from accel.spi.text import choices_text

T = TypeVar("T")
#: Checks a YAML value and returns what it stands for. Raises ValueError.
Reader = Callable[[Any], T]


def of_type(kind: type[T]) -> Reader[T]:
    def read(value: Any) -> T:
        if type(value) is not kind:
            raise ValueError(f"expected {kind.__name__}, found {value!r}")
        return value

    return read


def text_as(build: Callable[[str], T]) -> Reader[T]:
    return lambda value: build(of_type(str)(value))


def list_of(read: Reader[T]) -> Reader[tuple[T, ...]]:
    return lambda value: tuple(
        _at(f"item {number}", read, item) for number, item in enumerate(of_type(list)(value), 1)
    )


def mapping_of(read: Reader[T]) -> Reader[dict[str, T]]:
    return lambda value: {
        of_type(str)(key): _at(key, read, item) for key, item in of_type(dict)(value).items()
    }


def record(
    build: Callable[..., T],
    required: Mapping[str, Reader[Any]],
    optional: Mapping[str, Reader[Any]],
) -> Reader[T]:
    readers = {**required, **optional}

    def read(value: Any) -> T:
        for key in of_type(dict)(value):
            if key not in readers:
                raise ValueError(f"unknown key {key!r}. {choices_text(str(key), readers)}")
        for key in required:
            if key not in value:
                raise ValueError(f"{key} is missing")
        return build(**{key: _at(key, readers[key], item) for key, item in value.items()})

    return read


def _at(place: str, read: Reader[T], value: Any) -> T:
    try:
        return read(value)
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None
