"""Reads YAML and JSON into dataclasses with pydantic, and says where a file departs from them."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import yaml
from pydantic import AfterValidator, GetCoreSchemaHandler, GetPydanticSchema, ValidationError
from pydantic_core import CoreSchema, ErrorDetails, core_schema

from accel.spi.text import choices_text
from accel.validation.expressions import Expression, Template, version_bounds
from accel.values import EXPECTED, adapter

_Read = TypeVar("_Read", bound="Record")
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
#: pydantic's errors speak of Python's types, and a file's author thinks of YAML's.
_TYPE_NAMES = {
    "string_type": "text",
    "tuple_type": "list",
    "dict_type": "mapping",
    "dataclass_type": "mapping",
    "pattern_type": "a regular expression",
    "pattern_regex": "a regular expression",
}


class Record:
    """Base of the dataclasses that files hold. A key that is no field gets a suggestion."""

    @classmethod
    def __get_pydantic_core_schema__(cls, kind: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        check = functools.partial(_known_keys, [field.name for field in dataclasses.fields(kind)])
        return core_schema.no_info_before_validator_function(check, handler(kind))


def _known_keys(known: list[str], value: Any) -> Any:
    for key in value if isinstance(value, dict) else ():
        if key not in known:
            raise ValueError(f"unknown key {key!r}. {choices_text(str(key), known)}")
    return value


def read_as(stored: Any, build: Callable[[Any], Any] = lambda value: value) -> GetPydanticSchema:
    """Marks a field that the file holds as a `stored`. `build` may raise ValueError."""
    after = core_schema.no_info_after_validator_function
    return GetPydanticSchema(lambda _, handler: after(build, handler.generate_schema(stored)))


def _version_range(text: str) -> str:
    version_bounds(text)
    return text


ExpressionField = Annotated[Expression, read_as(str, Expression)]
TemplateField = Annotated[Template, read_as(str, Template)]
VersionRange = Annotated[str, AfterValidator(_version_range)]


def read_record(kind: type[_Read], data: Any) -> _Read:
    """Raises ValueError, naming the place of the first fault."""
    annotation: Any = kind
    try:
        record: _Read = adapter(annotation).validate_python(data)
    except ValidationError as error:
        raise ValueError(_complaint(error.errors()[0])) from None
    return record


def read_yaml_record(kind: type[_Read], path: Path) -> _Read:
    """Raises ValueError, also where the file cannot be read or is not YAML."""
    try:
        return read_record(kind, yaml.load(path.read_bytes(), _LOADER))
    except (OSError, yaml.YAMLError) as error:
        raise ValueError(str(error)) from None


def _complaint(error: ErrorDetails) -> str:
    steps = [step for step in error["loc"] if step != "[key]"]
    place = [f"item {step + 1}" if isinstance(step, int) else step for step in steps]
    kind, found, context = error["type"], error["input"], error.get("ctx", {})
    if kind == "missing":
        fault = f"{place.pop()} is missing"
    elif kind == "enum":
        fault = f"{found!r} is not {context['expected']}"
    elif kind in (EXPECTED, *_TYPE_NAMES):
        fault = f"expected {_TYPE_NAMES.get(kind, error['msg'])}, found {found!r}"
    else:
        fault = str(context.get("error", error["msg"]))
    return ": ".join([*place, fault])
