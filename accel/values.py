"""The types of the values that users write, in flags, variables, files and requests.

pydantic checks them. A type also reads its own text, such as "3" or "yes", and carries the words
that complete "it has to be ...".
"""

from __future__ import annotations

import functools
import json
import os
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, GetPydanticSchema, TypeAdapter, ValidationError
from pydantic_core import CoreSchema, core_schema

#: The type of a pydantic error whose message completes "it has to be ...".
EXPECTED = "expected"

_Item = TypeVar("_Item")
_SCALES = {"k": 10**3, "K": 2**10, "m": 10**6, "M": 2**20}
_SHORT_COUNT = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?([kKmM])")
_SIZE = re.compile(r"(\d+(?:\.\d*)?)\s*(?:([kmgt])(i?))?b?", re.IGNORECASE)


def parse(kind: Any, value: Any) -> Any:
    """`value` as a `kind`. Raises ValueError with the words that complete "it has to be ..."."""
    try:
        return adapter(kind).validate_python(value)
    except ValidationError as error:
        raise ValueError(error.errors()[0]["msg"]) from None


@functools.cache
def adapter(kind: Any) -> TypeAdapter[Any]:
    """Built at first use, so that a command pays only for the types that it reads."""
    return TypeAdapter(kind)


def expected(words: str) -> GetPydanticSchema:
    """Whatever is wrong with a value of the type so far, its error is these words."""
    return GetPydanticSchema(lambda kind, handler: _with_words(handler(kind), words))


def _with_words(schema: CoreSchema, words: str) -> CoreSchema:
    return core_schema.custom_error_schema(schema, EXPECTED, custom_error_message=words)


def _scalar(prepare: Callable[[Any], Any], schema: CoreSchema, words: str) -> GetPydanticSchema:
    prepared = core_schema.no_info_before_validator_function(prepare, schema)
    return GetPydanticSchema(lambda kind, handler: _with_words(prepared, words))


def _no_bool(value: Any) -> Any:
    if isinstance(value, bool):  # pydantic would take it for 0 or 1
        raise ValueError
    return value


def _limits_text(least: float | None, most: float | None) -> str:
    if least is None:
        return ""
    return f", {least} or more" if most is None else f" from {least} to {most}"


def whole(least: int | None = None, most: int | None = None) -> GetPydanticSchema:
    schema = core_schema.int_schema(ge=least, le=most)
    return _scalar(_no_bool, schema, "a whole number" + _limits_text(least, most))


def real(least: float, most: float | None = None) -> GetPydanticSchema:
    schema = core_schema.float_schema(ge=least, le=most, allow_inf_nan=False)
    return _scalar(_no_bool, schema, "a number" + _limits_text(least, most))


def above_zero(most: float | None = None) -> GetPydanticSchema:
    schema = core_schema.float_schema(gt=0, le=most, allow_inf_nan=False)
    return _scalar(_no_bool, schema, "a number above 0" + (f" and at most {most}" if most else ""))


def one_of(*choices: str, synonyms: Mapping[str, str] | None = None) -> GetPydanticSchema:
    def spelled(value: Any) -> str:
        word = _word(value).removeprefix("torch.")
        return (synonyms or {}).get(word, word)

    return _scalar(spelled, core_schema.literal_schema([*choices]), f"one of {', '.join(choices)}")


def _word(value: Any) -> str:
    return str(value).strip().lower()


def _expand_count(value: Any) -> Any:
    short = _SHORT_COUNT.fullmatch(str(value).strip())
    return int(Decimal(short[1]) * _SCALES[short[2]]) if short else value


def _expand_size(value: Any) -> int:
    # pydantic's ByteSize ignores what follows the number that it finds: "3,5GB" would be 3 bytes.
    match = _SIZE.fullmatch(str(value).strip())
    if match is None:
        raise ValueError
    power = "kmgt".index(match[2].lower()) + 1 if match[2] else 0
    return int(Decimal(match[1]) * (1024 if match[3] else 1000) ** power)


def _not_blank(value: Any) -> Any:
    if isinstance(value, str) and not value.strip():
        raise ValueError
    return value


def _path_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _object_text(value: Any) -> str:
    try:
        if hasattr(value, "model_json_schema"):
            value = value.model_json_schema()
            # The class would drop other keys, and a model can go on inventing them.
            for part in (value, *value.get("$defs", {}).values()):
                if "properties" in part:
                    part.setdefault("additionalProperties", False)
        found = json.loads(value) if isinstance(value, str) else value
        if isinstance(found, dict):
            return json.dumps(found, ensure_ascii=False, allow_nan=False)
    except (TypeError, RecursionError):
        pass
    raise ValueError


def _lower_case(value: Any) -> Any:
    return _word(value) if isinstance(value, str) else value


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple | set | frozenset) else [value]


#: As in vLLM, 32k is 32,000 and 32K is 32,768.
WITH_SUFFIX = BeforeValidator(_expand_count)

Whole = Annotated[int, whole()]
Count = Annotated[int, whole(0)]
PositiveCount = Annotated[int, whole(1)]
PositiveNumber = Annotated[float, above_zero()]
Share = Annotated[float, above_zero(most=1)]
ByteCount = Annotated[
    int, _scalar(_expand_size, core_schema.int_schema(gt=0), "a size, such as 270MB or 3.5GiB")
]
Switch = Annotated[bool, _scalar(_word, core_schema.bool_schema(), "true or false")]
Text = Annotated[str, _scalar(_not_blank, core_schema.str_schema(strict=True), "some text")]
PathText = Annotated[Text, BeforeValidator(_path_text)]
#: Kept as its text, which is immutable. A dict is taken too, and a pydantic model for its schema.
JsonObject = Annotated[Any, _scalar(_object_text, core_schema.str_schema(), "a JSON object")]
#: A name that is looked up later, in which case and surrounding space do not count.
Name = Annotated[Text, BeforeValidator(_lower_case)]
#: One value stands for a list of one.
Several = Annotated[tuple[_Item, ...], BeforeValidator(_listed)]
