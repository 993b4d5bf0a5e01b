"""YAML as nodes, which keep their lines and their text as it was written."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import yaml

from accel.doctor.shell.budget import WorkBudget
from accel.doctor.shell.walk import ShellArgument

_MERGE = "tag:yaml.org,2002:merge"
_NULL = "tag:yaml.org,2002:null"
#: A node takes as long to visit as this many characters of a script.
_UNITS_A_NODE = 10


@dataclass(frozen=True)
class YamlValue:
    """A value that may be absent or of the wrong shape, and is then empty."""

    node: yaml.Node | None
    #: Aliases let a short file stand for a vast one, so every step is counted.
    budget: WorkBudget
    #: Fills in the variables of a scalar, given its text and its line.
    expand: Callable[[str, int], str] = lambda text, line: text

    def __bool__(self) -> bool:
        return self.node is not None and self.node.tag != _NULL

    def __getitem__(self, key: str) -> YamlValue:
        return self.entries.get(key, replace(self, node=None))

    @property
    def line(self) -> int:
        return int(self.node.start_mark.line) + 1 if self.node else 1

    @property
    def is_scalar(self) -> bool:
        return bool(self) and isinstance(self.node, yaml.ScalarNode)

    @property
    def text(self) -> str:
        if not (self.node and self.is_scalar):
            return ""
        self.budget.spend(len(self.node.value))
        # Escapes can spell the two characters that mark unknown parts and arrays.
        return self.expand(self.node.value.translate({0: None, 1: None}), self.line)

    @property
    def is_true(self) -> bool:
        return self.text.lower() in ("true", "yes", "on")

    @property
    def word(self) -> ShellArgument:
        return ShellArgument(self.text, self.line)

    @property
    def items(self) -> list[YamlValue]:
        """A list's items. A lone value is a list of one."""
        if not isinstance(self.node, yaml.SequenceNode):
            return [self] if self else []
        self.budget.spend(len(self.node.value) * _UNITS_A_NODE)
        return [replace(self, node=item) for item in self.node.value]

    @property
    def entries(self) -> dict[str, YamlValue]:
        if not isinstance(self.node, yaml.MappingNode):
            return {}
        self.budget.line = self.line
        self.budget.spend((len(self.node.value) + 1) * _UNITS_A_NODE)
        merged: dict[str, YamlValue] = {}
        own = {}
        for key, node in self.node.value:
            value = replace(self, node=node)
            if key.tag == _MERGE:
                for inherited in value.items:
                    merged = inherited.entries | merged
            elif isinstance(key, yaml.ScalarNode):
                own[key.value] = value
        return merged | own
