"""Finds the launch in a command, behind `env`, `nohup`, `bash -c`, `docker run` and their like."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from accel.doctor.shell import containers
from accel.doctor.shell.budget import WorkBudget
from accel.doctor.shell.engines import LAUNCHERS, engine_named, program_name
from accel.doctor.shell.journal import Journal
from accel.doctor.shell.walk import ASSIGNMENT, Invocation, ShellArgument, Walker
from accel.doctor.shell.words import ShellVariable, known_parts, why_unknown

#: Programs that run the command in their arguments.
_WRAPPER = re.compile(
    r"env|exec|nohup|sudo|time|timeout|nice|setsid|stdbuf|numactl|taskset|srun|mpirun|mpiexec.*"
    r"|uv|uvx|poetry|conda|mamba|micromamba|accelerate|ipexrun|nsys|singularity|apptainer"
)
_PYTHON = re.compile(r"python[\d.]*|.*\.py")
_SHELLS = ("bash", "sh", "zsh", "dash")
#: Subcommands that start no model.
_CHORES = ("install", "uninstall", "add", "create", "activate", "pip", "pull", "--version")
#: mpirun takes a name and a value after these.
_ENVIRONMENT_FLAGS = ("-genv", "-env")


@dataclass(frozen=True)
class LaunchCommand:
    engine: str | None
    invocation: Invocation
    container: containers.Container | None = None


class _Inherited(Mapping[str, ShellVariable]):
    """The variables that a child shell gets, and those known to be unset."""

    def __init__(self, parent: Mapping[str, ShellVariable]) -> None:
        self._parent = parent

    def __getitem__(self, name: str) -> ShellVariable:
        variable = self._parent[name]
        if not variable.exported and variable.value is not None:
            raise KeyError(name)
        return variable

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._parent if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


@dataclass
class LaunchFinder:
    read_file: Callable[[str], str | None]
    #: An env-file's variables, or None if it cannot be read.
    read_variables: Callable[[str], dict[str, str] | None]
    budget: WorkBudget
    gaps: list[tuple[int, str]] = field(default_factory=list)

    def launches(self, invocation: Invocation) -> Iterator[LaunchCommand]:
        """The launches in a command. One of an unknown Python program has no engine."""
        arguments = invocation.arguments
        self.budget.spend(len(arguments))
        variables = Journal(invocation.variables)
        current = replace(invocation, variables=variables)
        is_env = bool(arguments) and program_name(arguments[0]) == "env"
        if {argument.text for argument in arguments[1:3]} & set(_CHORES):
            return
        for index, argument in enumerate(arguments):
            name, after = program_name(argument), arguments[index + 1 : index + 3]
            self.budget.line = argument.line
            if assigned := ASSIGNMENT.match(argument.text):
                variables[assigned[1]] = ShellVariable(assigned[3], True, argument.line)
            elif name == "-u" and after and is_env:
                variables[after[0].text] = ShellVariable(None, line=argument.line)
            elif name in _ENVIRONMENT_FLAGS and after[1:] and after[0].text.isidentifier():
                variables[after[0].text] = ShellVariable(after[1].text, True, argument.line)
            elif name in containers.RUNTIMES:
                yield from self._in_container(arguments[index + 1 :], current)
                return
            elif name in _SHELLS:
                yield from self._in_shell(arguments[index + 1 :], current)
                return
            elif engine_named(name) or _PYTHON.fullmatch(name) or _runs_module(name, after):
                yield LaunchCommand(_engine(arguments[index:]), current)
                return
            elif index == 0 and not _WRAPPER.fullmatch(name):
                if reason := why_unknown(name):
                    self.gaps.append((argument.line, f"what it runs is unknown: {reason}"))
                elif name.endswith(".sh"):
                    yield from self._in_shell(arguments, current)
                return

    def _in_shell(
        self, arguments: Sequence[ShellArgument], outer: Invocation
    ) -> Iterator[LaunchCommand]:
        operand = next((a for a in arguments if not a.text.startswith("-")), None)
        if operand is None:
            return
        options = arguments[: arguments.index(operand)]
        if not any(re.fullmatch(r"-[abd-z]*c[a-z]*", option.text) for option in options):
            reason = f"it runs {known_parts(operand.text)}, which is not read"
            self.gaps.append((operand.line, reason))
            return
        variables, sourced = Journal(_Inherited(outer.variables)), Journal(outer.sourced)
        walker = Walker(variables, self.read_file, self.budget, sourced=sourced, gaps=self.gaps)
        walker.walk(_unknown_parts_quoted(operand.text), operand.line)
        for inner in walker.invocations:
            yield from self.launches(
                replace(inner, depends_on=inner.depends_on or outer.depends_on)
            )

    def _in_container(
        self, arguments: Sequence[ShellArgument], outer: Invocation
    ) -> Iterator[LaunchCommand]:
        words = [argument.text for argument in arguments[:2]]
        action = next((word for word in words if word in ("run", "create", "exec")), None)
        if action is None:
            if "compose" in words:
                self.gaps.append(
                    (
                        arguments[0].line,
                        "it starts a compose file, which has to be checked by itself",
                    )
                )
            return
        parsed = containers.split_container_command(arguments[words.index(action) + 1 :])
        if parsed is None:
            return
        for name, value in parsed.options:
            if name == "--shm-size" and containers.size_in_bytes(value.text) is None:
                reason = why_unknown(value.text) or f"{value.text!r} is not a size"
                self.gaps.append((value.line, f"the size of /dev/shm is unknown: {reason}"))
        entrypoint = [value for name, value in parsed.options if name == "--entrypoint"]
        command = (*entrypoint[-1:], *parsed.command)
        inner = Invocation(command, self._container_variables(parsed, outer), {}, outer.depends_on)
        container = None if action == "exec" else parsed.container()
        found = list(self.launches(inner))
        if not found and container:
            # The image's own entry point takes the arguments.
            inner = replace(inner, arguments=(ShellArgument("", parsed.image.line), *command))
            found = [LaunchCommand(engine_named(container.image), inner)]
        for launch in found:
            yield replace(launch, container=container)

    def _container_variables(
        self, parsed: containers.ContainerCommand, outer: Invocation
    ) -> dict[str, ShellVariable]:
        from_files, from_flags = {}, {}
        for option, value in parsed.options:
            if option == "--env-file":
                read = None if why_unknown(value.text) else self.read_variables(value.text)
                if read is None:
                    self.gaps.append((value.line, f"{known_parts(value.text)} cannot be read"))
                for name, text in (read or {}).items():
                    from_files[name] = ShellVariable(text, True, value.line)
            elif option == "--env" and (assigned := ASSIGNMENT.match(value.text)):
                from_flags[assigned[1]] = ShellVariable(assigned[3], True, value.line)
            elif option == "--env" and value.text in outer.variables:
                passed = outer.variables[value.text]
                if passed.exported:
                    from_flags[value.text] = replace(passed, line=value.line)
        return from_files | from_flags


def _runs_module(name: str, rest: Sequence[ShellArgument]) -> bool:
    """Whether this is `$PYTHON -m ...`, with the interpreter's name unknown."""
    return bool(why_unknown(name)) and bool(rest) and rest[0].text == "-m"


def _engine(arguments: Sequence[ShellArgument]) -> str | None:
    """The engine that a program, or the module that it runs, belongs to."""
    modules = (b for a, b in pairwise(arguments) if a.text == "-m")
    names = [
        program_name(arguments[0]),
        *(module.text for module in modules if "/" not in module.text),
    ]
    engines = [engine for engine in map(engine_named, names) if engine]
    return min(engines, key=lambda engine: engine in LAUNCHERS, default=None)


def _unknown_parts_quoted(script: str) -> str:
    """Turn each unknown part into a substitution, which stays one word and stays unknown."""
    return re.sub("\0[^\0]*\0", "$(unknown)", script)
