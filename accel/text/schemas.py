"""Looks into a tool's JSON schema, for the formats whose arguments are not JSON."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

from accel.text.messages import Tool

Schema = Mapping[str, Any]
_COMBINING = ("$ref", "allOf", "anyOf", "oneOf")
#: References can double the work at each level.
_MOST_STEPS = 50_000
_TYPE_NAMES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}


class ToolSchema:
    """Its methods raise ValueError for a schema that they cannot follow."""

    def __init__(self, tool: Tool) -> None:
        root = {"type": "object", **(tool.parameters or {"properties": {}})}
        if root["type"] != "object":
            raise ValueError(f"the parameters of {tool.name} are not of type object")
        if "properties" in root and not root.keys() & _COMBINING:
            # Left open, a small model goes on inventing arguments.
            root.setdefault("additionalProperties", False)
        self.root: Schema = root
        self._steps = 0

    def branches(self, schema: Any, within: tuple[str, ...] = ()) -> Iterator[Schema]:
        """Its alternatives, each with a `const`, one `type`, or neither for any value."""
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise ValueError("it has too many alternatives")
        if not isinstance(schema, Mapping) or schema.get("$ref") in within:
            yield {}
        elif key := next((key for key in _COMBINING if key in schema), None):
            rest = {name: value for name, value in schema.items() if name != key}
            if key == "$ref":
                options, within = [self._target(schema[key])], (*within, schema[key])
            else:
                options = [_merged(schema[key])] if key == "allOf" else schema[key]
            for option in options:
                yield from self.branches(_merged([rest, option]), within)
        elif "enum" in schema:
            yield from ({"const": value} for value in schema["enum"])
        elif isinstance(schema.get("type"), list):
            yield from ({**schema, "type": each} for each in schema["type"])
        else:
            yield schema

    def standalone(self, part: Schema) -> Schema:
        """A part of the schema, with all that it may refer to."""
        if '"$ref"' not in json.dumps(part):
            return part
        return {**_moved(part), "$defs": {"root": _moved(self.root)}}

    def _target(self, reference: str) -> Any:
        start, *path = reference.split("/")
        found: Any = self.root if start == "#" else None
        try:
            for step in path:
                step = unquote(step).replace("~1", "/").replace("~0", "~")
                found = found[int(step) if isinstance(found, list) else step]
        except (LookupError, TypeError):
            found = None
        if found is None:
            raise ValueError(f"it has nothing at {reference}")
        return found


def type_of(branch: Schema) -> str | None:
    if "const" in branch:
        return _TYPE_NAMES[type(branch["const"])]
    return branch.get("type") or ("object" if "properties" in branch else None)


def _merged(schemas: list[Any]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for schema in schemas:
        for key, value in schema.items() if isinstance(schema, Mapping) else ():
            if key == "properties":
                value = {**merged.get(key, {}), **value}
            elif key == "required":
                value = [*merged.get(key, ()), *value]
            merged[key] = value
    return merged


def _moved(value: Any) -> Any:
    """With its references pointing below $defs/root."""
    if isinstance(value, list):
        return list(map(_moved, value))
    if not isinstance(value, Mapping):
        return value
    moved = {key: _moved(item) for key, item in value.items()}
    if isinstance(reference := value.get("$ref"), str) and reference.startswith("#"):
        moved["$ref"] = "#/$defs/root" + reference[1:]
    return moved
