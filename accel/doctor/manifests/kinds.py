"""Tells what kind of launch file a text is, and refuses the kinds that are not read."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from enum import StrEnum
from pathlib import Path

import yaml

from accel.doctor.manifests.compose import compose_launches
from accel.doctor.manifests.dockerfile import dockerfile_launches
from accel.doctor.manifests.kubernetes import pod_launches
from accel.doctor.manifests.nodes import YamlValue
from accel.doctor.shell.budget import WorkBudget
from accel.doctor.shell.files import refusal
from accel.doctor.shell.walk import Invocation
from accel.doctor.shell.words import ShellVariable


class FileKind(StrEnum):
    SHELL = "shell"
    COMPOSE = "compose"
    KUBERNETES = "kubernetes"
    DOCKERFILE = "dockerfile"


_UNREAD_SUFFIXES = {
    (".bat", ".cmd"): "a Windows batch file",
    (".ps1",): "a PowerShell script",
    (".py", ".ipynb"): "Python",
    (".service", ".container"): "a systemd unit",
    (".toml", ".ini"): "a file of settings",
    (".fish", ".csh"): "a script for a shell that is not like bash",
    (".tf", ".hcl", ".nomad"): "HCL",
    (".md",): "Markdown",
}
#: Matched at the first line that is not blank or a comment, and at a `#!` line.
_UNREAD_STARTS = {
    r"#!.*python|import \w|from [\w.]+ import ": "Python",
    r"#!.*(fish|csh)\b": "a script for a shell that is not like bash",
    r"(?i:@echo off)": "a Windows batch file",
    r"#!.*pwsh|\$env:": "a PowerShell script",
    r"\[(Unit|Service|Container)\]": "a systemd unit",
}
_FIRST_LINE = re.compile(r"\A#!.*|^[ \t]*+[^#\s].*", re.MULTILINE)
_YAML_START = re.compile(r"""---|%YAML|["']?[\w.-]+["']?:(\s|$)|\{\s*("|$)|\{\{""")
_TEMPLATE = re.compile(r"\{\{-? ?(\.Values|\.Release|include|if|range)\b")


def file_kind(path: Path, text: str) -> FileKind:
    """Raises InputError, naming the kind, for one that is not read."""
    first = found[0].strip() if (found := _FIRST_LINE.search(text)) else ""
    unread = [kind for ends, kind in _UNREAD_SUFFIXES.items() if path.suffix.lower() in ends]
    unread += [kind for start, kind in _UNREAD_STARTS.items() if re.match(start, first)]
    if unread:
        raise refusal(f"{path} is {unread[0]}, which is not read.", path)
    if re.match(r"(?i:FROM|ARG)\s", first):
        return FileKind.DOCKERFILE
    is_yaml = path.suffix.lower() in (".yml", ".yaml", ".json")
    if not is_yaml and not (path.suffix != ".sh" and _YAML_START.match(first)):
        return FileKind.SHELL
    if _TEMPLATE.search(text):
        raise refusal(f"{path} is a Helm template. Give the output of `helm template`.", path)
    if re.search(r"""\bapiVersion["']?:""", text) and re.search(r"""\bkind["']?:""", text):
        return FileKind.KUBERNETES
    if re.search(r"""\bservices["']?:""", text):
        return FileKind.COMPOSE
    raise refusal(f"{path} is YAML or JSON, and neither a compose file nor a manifest.", path)


def manifest_launches(
    kind: FileKind,
    path: Path,
    text: str,
    variables: Mapping[str, ShellVariable],
    budget: WorkBudget,
    gaps: list[tuple[int, str]],
) -> Iterator[Invocation]:
    """A `docker run` for each container. Raises InputError where the YAML is broken."""
    if kind is FileKind.DOCKERFILE:
        yield from dockerfile_launches(text, budget, gaps)
        return
    try:
        # The loader in C would overflow its stack on deep nesting.
        nodes = list(yaml.compose_all(text, yaml.SafeLoader))
    except yaml.YAMLError as error:
        # The error's own text quotes the line, which may hold a secret.
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None)
        where = f" at line {mark.line + 1}: {problem}" if mark else ""
        raise refusal(f"{path} is not valid YAML{where}.", path) from None
    for document in (YamlValue(node, budget) for node in nodes):
        if kind is FileKind.COMPOSE:
            yield from compose_launches(document, variables, gaps)
        else:
            yield from pod_launches(document, gaps)
