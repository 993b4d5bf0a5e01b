"""What a launch file would set and start, learnt without running it."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from accel.doctor.manifests.kinds import FileKind, file_kind, manifest_launches
from accel.doctor.shell import engines, files
from accel.doctor.shell.budget import WorkBudget
from accel.doctor.shell.containers import Container
from accel.doctor.shell.journal import Journal
from accel.doctor.shell.launches import LaunchCommand, LaunchFinder
from accel.doctor.shell.walk import Invocation, ShellArgument, Walker
from accel.doctor.shell.words import ShellVariable, why_unknown
from accel.spi import Finding, InputError, Severity
from accel.validation.launch import OWN_ENGINE
from accel.validation.privacy import without_tokens

_OWN_COMMANDS = ("run", "serve")
#: `accel serve` takes their launch lines.
_VLLM_ENGINES = ("vllm", "ipex-llm")
_LONGEST_QUOTE = 200
#: A token that starts inside a quote is looked for this far into the line.
_TOKEN_REACH = 4096
_READS = re.compile(r"\$\{?[#!]?\w+|\(\(.*")
#: Findings get posted, so a line is quoted without the value of a token, key or password.
_SECRET = re.compile(
    r"""(?i)((?:token|key|secret|passw(?:or)?d|bearer)\b["']?[=: ]+)"""
    r"""(?!["']?\$)("[^"]*"|'[^']*'|\S+)"""
)


class Unfollowed(NamedTuple):
    """A line whose effect is not known."""

    line: int
    text: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class Script:
    """A script as its launch finds things or, if it launches nothing, as it leaves them."""

    path: str
    exports: Mapping[str, str]
    unsets: tuple[str, ...]
    #: Exported variables whose values only running the script would tell.
    unknown: tuple[str, ...]
    sourced: tuple[str, ...]
    engine: str | None
    #: The launch flags under Accel's names, such as `tensor_parallel_size`.
    settings: Mapping[str, engines.FlagValue]
    #: The ranks may be spread over more hosts than the script shows.
    hosts_unknown: bool
    #: What starts the ranks, such as torchrun or srun.
    launcher: str | None
    container: Container | None
    #: For `accel run` or `accel serve`, all that follows `accel`, if every word is known.
    #: For vLLM's server, the `serve` that would take its place.
    own_arguments: tuple[str, ...] | None
    #: The line of each variable, setting and sourced file.
    lines: Mapping[str, int]
    unfollowed: tuple[Unfollowed, ...]
    #: One for each unfollowed line, and warnings about the script itself.
    findings: tuple[Finding, ...]

    def environment(self, base: Mapping[str, str]) -> dict[str, str]:
        """What the launch sees if the script starts with `base`. A container inherits nothing."""
        gone = {*self.unsets, *self.unknown}
        inherited = {} if self.container else base
        return {name: inherited[name] for name in inherited if name not in gone} | dict(
            self.exports
        )


def read_script(
    path: str | os.PathLike[str], environ: Mapping[str, str] | None = None, *, is_here: bool = True
) -> Script:
    """Read a launch file of any kind. `environ` holds the variables that it would inherit.

    `is_here` says that it will run on this machine, and so find this machine's files.
    """
    path = Path(path)
    saved = files.read_text(path)
    kind = file_kind(path, saved.text)
    is_shell = kind is FileKind.SHELL
    is_env_file = is_shell and files.is_env_file(path, saved.text)
    budget = WorkBudget()
    budget.earn(saved.text)
    folder = _Folder(path.parent, budget)
    inherited = {
        name: ShellVariable(value, exported=True) for name, value in (environ or {}).items()
    }
    walker = Walker(Journal(inherited), folder.sourced_text, budget)
    with budget.limiting(walker.gaps):
        if is_shell:
            walker.walk(files.env_file_as_script(saved.text) if is_env_file else saved.text)
        else:
            filled = folder.defaults(inherited) if kind is FileKind.COMPOSE else {}
            for started in manifest_launches(kind, path, saved.text, filled, budget, walker.gaps):
                walker.invocations.append(started)
    gaps = walker.gaps
    if is_env_file:
        gaps += [(i.arguments[0].line, "it is not NAME=value") for i in walker.invocations]
    launch = _main_launch(walker, folder)
    variables = {name: v for name, v in launch.invocation.variables.items() if v.line}
    values = {n: v.value for n, v in variables.items() if v.exported and v.value is not None}
    unknown = {name: reason for name in values if (reason := why_unknown(values[name]))}
    gaps += [(variables[n].line, f"the value of {n} is unknown: {unknown[n]}") for n in unknown]
    arguments = launch.invocation.arguments
    given = engines.given_settings(launch.engine, arguments, launch.invocation.variables)
    config = given.pop("config", None)
    own_arguments = _own_arguments(launch)
    # A relative path depends on where the script is run from.
    is_own_and_here = is_here and launch.engine == OWN_ENGINE and not launch.container
    if config and not (own_arguments and is_own_and_here and Path(config.text).is_absolute()):
        gaps.append((config.line, "the settings in the --config file are not read"))
        own_arguments = None
    settings = _settings(given, arguments, gaps)
    setting_lines = {name: given[name].line for name in settings}
    on_cluster = "nodes" in given or engines.uses_cluster(arguments, given)
    unfollowed = _quoted(gaps, saved.text)
    warnings = _warnings(path, saved, launch) if is_shell and not is_env_file else []
    if not (variables or arguments or unfollowed):
        warnings = [*warnings, _nothing_in(path)]
    lines = {name: v.line for name, v in variables.items() if v.exported or v.value is None}
    return Script(
        path=str(path),
        exports=MappingProxyType({n: value for n, value in values.items() if n not in unknown}),
        unsets=tuple(n for n, v in variables.items() if v.value is None and not v.exported),
        unknown=tuple(unknown),
        sourced=tuple(launch.invocation.sourced),
        engine=launch.engine,
        settings=MappingProxyType(settings),
        hosts_unknown=on_cluster and "nodes" not in settings,
        launcher=engines.launcher_in(arguments),
        container=launch.container and replace(launch.container, kind=kind.value),
        own_arguments=own_arguments,
        lines=MappingProxyType({**lines, **launch.invocation.sourced, **setting_lines}),
        unfollowed=unfollowed,
        findings=(*warnings, *(_skipped(path, item) for item in unfollowed)),
    )


@dataclass(frozen=True)
class _Folder:
    """The files that a script names, looked for from the script's own folder."""

    path: Path
    budget: WorkBudget
    #: By device and inode, so that a file is read once however its path is spelt.
    _texts: dict[tuple[int, int], str | None] = field(default_factory=dict)

    def text(self, name: str) -> str | None:
        file = self.path / name
        try:
            status = file.stat()
        except (OSError, ValueError):
            return None
        key = status.st_dev, status.st_ino
        if key not in self._texts:
            self._texts[key] = None
            with contextlib.suppress(InputError):
                self._texts[key] = files.read_text(file).text if file.is_file() else None
            self.budget.earn(self._texts[key] or "")
        return self._texts[key]

    def sourced_text(self, name: str) -> str | None:
        # The user's own files are followed. Toolkits' set-up scripts search the machine.
        is_toolkit = Path(name).is_absolute() or re.search(r"(vars\.sh|activate|conda\.sh)$", name)
        return None if is_toolkit else self.text(name)

    def defaults(self, inherited: Mapping[str, ShellVariable]) -> dict[str, ShellVariable]:
        """The variables that compose fills in: the environment's, or else the .env file's."""
        walker = Walker(Journal(inherited), lambda name: None, self.budget)
        walker.walk(files.env_file_as_script(self.text(".env") or ""))
        return {**walker.variables, **inherited}

    def variables(self, name: str) -> dict[str, str] | None:
        """A `--env-file`, in which Docker takes everything after the = as it stands."""
        text = self.text(name)
        self.budget.spend(len(text or ""))
        return None if text is None else dict(re.findall(r"(?m)^[ \t]*(\w+)=(.*)$", text))


def _main_launch(walker: Walker, folder: _Folder) -> LaunchCommand:
    """The first launch of a known engine, or else the last of any Python program or container."""
    finder = LaunchFinder(folder.sourced_text, folder.variables, walker.budget, walker.gaps)
    launches: list[LaunchCommand] = []
    with walker.budget.limiting(walker.gaps):
        for started in walker.invocations:
            launches += finder.launches(started)
    if not launches:
        return LaunchCommand(None, Invocation((), walker.variables, walker.sourced))
    main, *others = [launch for launch in launches if launch.engine] or launches[-1:]
    line = main.invocation.arguments[0].line
    for other in others:
        reason = f"only the launch at line {line} is checked"
        walker.gaps.append((other.invocation.arguments[0].line, reason))
    if main.invocation.depends_on:
        reason = f"it is not known whether this leads to the launch at line {line}"
        walker.gaps.append((main.invocation.depends_on, reason))
    return main


def _own_arguments(launch: LaunchCommand) -> tuple[str, ...] | None:
    words = [argument.text for argument in launch.invocation.arguments]
    starts = (
        place
        for place, (program, word) in enumerate(pairwise(launch.invocation.arguments), start=1)
        if word.text in _OWN_COMMANDS and engines.program_name(program) == OWN_ENGINE
    )
    if launch.engine in _VLLM_ENGINES:
        words = ["serve" if word.endswith(".api_server") else word for word in words]
        starts = (place for place, word in enumerate(words) if word == "serve")
    if launch.engine not in (OWN_ENGINE, *_VLLM_ENGINES) or (start := next(starts, None)) is None:
        return None
    is_known = not any(why_unknown(word) for word in words[start:])
    return tuple(words[start:]) if is_known else None


def _settings(
    given: Mapping[str, ShellArgument],
    arguments: Sequence[ShellArgument],
    gaps: list[tuple[int, str]],
) -> dict[str, engines.FlagValue]:
    settings = {}
    for name, argument in given.items():
        reason = why_unknown(argument.text)
        try:
            if not reason and (value := engines.convert(name, argument.text)) is not None:
                settings[name] = value
        except ValueError:
            reason = f"{argument.text!r} is not a valid value"
        if reason:
            gaps.append((argument.line, f"{name} is unknown: {reason}"))
    for before, argument in pairwise(arguments):
        reason = why_unknown(argument.text)
        if reason and not re.match("-|.*=", before.text) and argument not in given.values():
            gaps.append((argument.line, f"it may pass more flags: {reason}"))
    return settings


def _quoted(gaps: list[tuple[int, str]], text: str) -> tuple[Unfollowed, ...]:
    lines = dict(enumerate(text.split("\n"), start=1))
    quotes = {n: _quote(lines.get(n, "").strip()) for n in {n for n, _ in gaps}}
    return tuple(Unfollowed(n, quotes[n], reason) for n, reason in sorted(set(gaps)))


def _quote(line: str) -> str:
    return without_tokens(_SECRET.sub(r"\1...", line)[:_TOKEN_REACH])[:_LONGEST_QUOTE]


def _nothing_in(path: Path) -> Finding:
    message = f"{path} sets no variable and starts no engine, so no launch in it was checked."
    fix = "Give the file that starts the engine, or pass the launch's flags."
    return Finding("script-empty", Severity.SKIPPED, message, fix=fix)


def _skipped(path: Path, item: Unfollowed) -> Finding:
    return Finding(
        "script-not-followed",
        Severity.SKIPPED,
        f"Line {item.line} of {path} was not followed: {item.reason}.",
        {"line": item.line, "text": item.text},
        "If it matters, run accel doctor from a shell that is set up as the script sets it, "
        "with the launch's flags.",
    )


def _warnings(path: Path, saved: files.SavedText, launch: LaunchCommand) -> Iterator[Finding]:
    if saved.oddities:
        yield Finding.warning(
            "script-windows-text",
            f"{path} has {' and '.join(saved.oddities)}, which a Linux shell misreads. "
            "It is checked as if it had not.",
            f"Save it as plain UTF-8 with LF line ends: dos2unix -- {shlex.quote(str(path))}",
        )
    # A variable that the script itself never reads can only be meant for the launch.
    read = set(re.findall(r"\w+", " ".join(_READS.findall(saved.text))))
    for name, variable in launch.invocation.variables.items():
        is_lost = variable.line and variable.value and not variable.exported and name not in read
        if is_lost and launch.invocation.arguments and name.isupper() and "_" in name:
            yield Finding.warning(
                "script-variable-not-exported",
                f"Line {variable.line} of {path} sets {name} without exporting it, "
                "so the launch does not see it.",
                f"Write `export {name}=...`.",
                line=variable.line,
                variable=name,
            )
