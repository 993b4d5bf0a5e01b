"""What the last stage of a Dockerfile starts, and with which variables."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from accel.doctor.manifests.run import DockerRun
from accel.doctor.shell.budget import WorkBudget
from accel.doctor.shell.journal import Journal
from accel.doctor.shell.syntax import ShellSyntaxError
from accel.doctor.shell.walk import Invocation, ShellArgument
from accel.doctor.shell.words import Expander, ShellVariable, unknown

_WORD = re.compile(r"""(?:\\.|"(?:\\.|[^"\\])*+"|'[^']*+'|[^\s"'\\])++""")
_HERE_DOCUMENT = re.compile(r"""(?<!<)<<-?["']?([A-Za-z_]\w*)""")
_SHELL = ("sh", "-c")
#: A Dockerfile does not say how it is run, so nothing is held against the container's options.
_WIDE_OPEN = {
    "--privileged": "true",
    "--ipc": "host",
    "--network": "host",
    "--volume": "/dev/dri/by-path",
}


@dataclass
class _Stage:
    image: ShellArgument
    variables: Journal[ShellVariable] = field(default_factory=lambda: Journal({}))
    entrypoint: tuple[ShellArgument, ...] = ()
    command: tuple[ShellArgument, ...] = ()


def dockerfile_launches(
    text: str, budget: WorkBudget, gaps: list[tuple[int, str]]
) -> Iterator[Invocation]:
    before = stage = _Stage(ShellArgument("", 1))
    named: dict[str, _Stage] = {}
    for line, keyword, rest in _instructions(text):
        budget.line = line
        if keyword == "FROM":
            words = [word for word in rest.split() if not word.startswith("--")] or [""]
            image = _expanded(words[0], before, budget, line)
            base = named.get(image.lower(), _Stage(ShellArgument(image, line)))
            budget.spend(len(base.variables))
            stage = replace(base, variables=Journal(dict(base.variables)))
            named |= {name.lower(): stage for name in words[2:3]}
        elif keyword in ("ARG", "ENV"):
            _assign(stage, before, keyword, rest, budget, line)
        elif keyword == "ENTRYPOINT":
            stage.entrypoint = _command(rest, line)
        elif keyword == "CMD":
            stage.command = _command(rest, line)
    run = DockerRun(stage.image)
    for option, value in _WIDE_OPEN.items():
        run.add(option, value)
    for name, variable in stage.variables.items():
        if variable.exported:
            run.add("--env", ShellArgument(f"{name}={variable.value}", variable.line))
    gaps.append((stage.image.line, "the options that the container is started with are not known"))
    yield run.invocation([*stage.entrypoint, *stage.command])


def _instructions(text: str) -> Iterator[tuple[int, str, str]]:
    """Each instruction's first line, keyword and arguments, without comments and continuations."""
    lines = enumerate(text.split("\n"), start=1)
    parts: list[str] = []
    first = 0
    for number, line in lines:
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        first = first if parts else number
        parts.append(line.rstrip().removesuffix("\\"))
        if not line.rstrip().endswith("\\"):
            keyword, rest, *_ = *"".join(parts).split(maxsplit=1), "", ""
            parts = []
            yield first, keyword.upper(), rest
            for end in _HERE_DOCUMENT.findall(rest):
                next((body for _, body in lines if body.strip() == end), None)


def _assign(
    stage: _Stage, before: _Stage, keyword: str, rest: str, budget: WorkBudget, line: int
) -> None:
    words = _WORD.findall(rest)
    if keyword == "ENV" and words and "=" not in words[0]:  # the older `ENV NAME value`
        words = [f"{words[0]}={rest.removeprefix(words[0]).strip()}"]
    assigned = {}
    for name, equals, raw in (word.partition("=") for word in words):
        if equals:
            value = _expanded(raw, stage, budget, line, optional=name)
            assigned[name] = ShellVariable(value, keyword == "ENV", line)
        elif name in before.variables:
            assigned[name] = before.variables[name]
    stage.variables.update(assigned)


def _expanded(word: str, stage: _Stage, budget: WorkBudget, line: int, optional: str = "") -> str:
    try:
        return Expander(stage.variables, budget, line, frozenset([optional])).text(word)
    except ShellSyntaxError as error:
        return unknown(str(error))


def _command(text: str, line: int) -> tuple[ShellArgument, ...]:
    """A JSON list is run as it stands, and any other text by a shell."""
    words = [*_SHELL, text]
    with contextlib.suppress(ValueError):
        listed = json.loads(text)
        if isinstance(listed, list) and all(isinstance(word, str) for word in listed):
            words = [word.translate({0: None, 1: None}) for word in listed]
    return tuple(ShellArgument(word, line) for word in words)
