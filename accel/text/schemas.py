"""Looks into a tool's JSON schema, to hold each of its arguments apart."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote

from accel.text.grammar import can_enforce
from accel.text.messages import Tool

Schema = Mapping[str, Any]
_COMBINING = ("$ref", "allOf", "anyOf", "oneOf")
#: Keywords that allow and forbid nothing.
_NOTES = frozenset({"description", "title", "default", "examples", "$comment", "$schema"})
_PLAIN = _NOTES | {"type", "properties", "required", "additionalProperties", "$defs", "definitions"}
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
        root = {"type": "object", **(tool.enforced or tool.parameters or {"properties": {}})}
        if root["type"] != "object":
            raise ValueError(f"the parameters of {tool.name} are not of type object")
        if "properties" in root and not root.keys() & _COMBINING:
            # Left open, a small model goes on inventing arguments.
            root.setdefault("additionalProperties", False)
        self.root: Schema = root if tool.strict else _enforceable(root)
        self._steps = 0

    @property
    def is_plain(self) -> bool:
        """Whether it says no more than which arguments there are, and what each one is."""
        root, properties = self.root, self.root.get("properties")
        return (
            isinstance(properties, Mapping)
            and bool(properties)
            and all(isinstance(each, Mapping) for each in properties.values())
            and root.keys() <= _PLAIN
            and root["additionalProperties"] is False
            and properties.keys() >= set(root.get("required", ()))
            and not re.search(r'"\$(id|anchor)"', json.dumps(root))
        )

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
        references: list[str] = []

        def relink(node: dict[str, Any]) -> None:
            if isinstance(reference := node.get("$ref"), str):
                if reference not in references:
                    references.append(reference)
                node["$ref"] = f"#/$defs/{references.index(reference)}"

        copy = _edited(part, relink)
        found = map(self._target, references)  # which grows while it is read
        targets = {str(at): _edited(target, relink) for at, target in enumerate(found)}
        return {**copy, "$defs": targets} if targets else part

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


def without_notes(schema: Schema) -> Schema:
    return {key: value for key, value in schema.items() if key not in _NOTES}


def _enforceable(schema: Schema) -> Any:
    def edit(node: dict[str, Any]) -> None:
        if isinstance(pattern := node.get("pattern"), str) and not can_enforce(pattern):
            del node["pattern"]

    return _edited(schema, edit)


def _edited(value: Any, edit: Callable[[dict[str, Any]], None]) -> Any:
    """A copy, of which `edit` may change each object."""
    if isinstance(value, list):
        return [_edited(item, edit) for item in value]
    if not isinstance(value, Mapping):
        return value
    copy = {key: _edited(item, edit) for key, item in value.items()}
    edit(copy)
    return copy
