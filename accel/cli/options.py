"""Gives commands their shared flags. A flag beats `ACCEL_*`, which beats the config file."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, get_args, get_type_hints

import typer

from accel.bench.speed import Workload
from accel.cli.config_file import read_config
from accel.cli.output import print_findings
from accel.conversion.options import Comparison, Conversion
from accel.engine.scheduling.sampling_params import SamplingParams
from accel.options import Option, OptionGroup, option, options_of, spellings
from accel.serve.options import ServerOptions
from accel.settings import Settings
from accel.spi import Finding
from accel.values import Switch, Text


@dataclasses.dataclass(frozen=True)
class PromptOptions(OptionGroup):
    """How `run` turns what the user typed into a prompt."""

    raw: Switch = option(False, "Continue the text as it is, without the chat template.")
    system: Text | None = option(None, "The system message.", "TEXT")


#: One config file serves every command, so a key of any of these groups is never unknown.
#: Each has its heading in `--help`.
SHARED_GROUPS: dict[type[OptionGroup], str] = {
    Settings: "Launch",
    SamplingParams: "Sampling",
    PromptOptions: "Prompt",
    Workload: "Workload",
    ServerOptions: "Server",
    Conversion: "Conversion",
    Comparison: "Comparison",
}
#: As in vLLM.
_SHORT_NAMES = {"tp": "tensor_parallel_size", "pp": "pipeline_parallel_size"}


@dataclasses.dataclass(frozen=True)
class Flags:
    """Annotates an option group, for a command that does not use all of it as `run` does."""

    without: tuple[str, ...] = ()
    #: Left out of `--help`, and accepted with a notice, so that a launch line can be reused.
    ignored: tuple[str, ...] = ()
    #: For options that serve one step of the command, their heading in `--help`.
    headings: Mapping[str, str] = dataclasses.field(default_factory=dict, hash=False)


_CHAT = ("chat_template", "default_chat_template_kwargs", "tool_call_parser", "reasoning_parser")
#: Conversion and verification hold one layer at a time, and need no engine.
_CACHE = ("max_model_len", "kv_cache_tokens", "enable_prefix_caching", "prefix_cache_tokens")
_ENGINE = (
    *("tensor_parallel_size", "pipeline_parallel_size", "distributed_executor_backend"),
    *("join_timeout", "stall_timeout", "show_worker_output"),
    *("max_num_seqs", "max_num_batched_tokens", "gpu_memory_utilization", "enforce_eager"),
)
_KERNELS = ("device", "threads", "kernel", "strict", "skip_checks")
_CONVERT_HEADINGS = {
    **dict.fromkeys(_KERNELS, "Running the model, for --calibration and --max-size"),
    **dict.fromkeys(
        (*_ENGINE, "n_cpu_moe"), "Generating sample text, for --calibration auto and --max-size"
    ),
}
RunSettings = Annotated[Settings, Flags(without=("tool_call_parser",))]
ChatlessSettings = Annotated[Settings, Flags(without=_CHAT)]
ConvertSettings = Annotated[
    Settings,
    Flags(
        without=(*_CHAT, "speculative_config"),
        ignored=(*_CACHE, "kv_cache_dtype", "load_format"),
        headings=_CONVERT_HEADINGS,
    ),
]
VerifySettings = Annotated[
    Settings,
    Flags(
        without=(*_CHAT, "speculative_config", "n_cpu_moe"),
        ignored=(*_CACHE, *_ENGINE, "load_format"),
    ),
]

#: A command's parameter of this type, named `model_name`, fills `Settings.model`.
ModelArgument = Annotated[
    str | None,
    typer.Argument(
        metavar="MODEL", help="A hub name, a folder or a GGUF file.", show_default=False
    ),
]
_ConfigFlag = Annotated[
    Path | None,
    typer.Option(
        "--config",
        metavar="FILE",
        envvar="ACCEL_CONFIG",
        show_envvar=False,
        help="Read flags from YAML. A flag beats ACCEL_FLAG_NAME, which beats the file.",
    ),
]
VARIABLE_PREFIX = "ACCEL_"


def with_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace each parameter whose type is an option group by that group's flags.

    Those of a parameter whose name begins with an underscore are left out of `--help`.
    """
    hints = get_type_hints(command, include_extras=True)
    groups: dict[str, Any] = {
        name: kind
        for name, kind in get_type_hints(command).items()
        if isinstance(kind, type) and issubclass(kind, OptionGroup)
    }
    uses: Flags = next((mark for name in groups for mark in get_args(hints[name])[1:]), Flags())
    own = [
        parameter.replace(annotation=hints[name], kind=inspect.Parameter.KEYWORD_ONLY)
        for name, parameter in inspect.signature(command).parameters.items()
        if name not in groups
    ]
    flags = [
        _flag(
            options_of(group)[name],
            name,
            heading=uses.headings.get(name, SHARED_GROUPS.get(group)),
            hidden=parameter.startswith("_") or name in uses.ignored,
        )
        for parameter, group in groups.items()
        for name in options_of(group)
        if name not in uses.without
    ]
    # A command's own group comes before the launch flags, which all of them have.
    flags.sort(key=lambda flag: flag.name in options_of(Settings))
    parameters = [*own, _keyword("config", _ConfigFlag), *flags]

    @functools.wraps(command)
    def run(**given: Any) -> None:
        path = given["config"]
        keys = spellings(*SHARED_GROUPS, *groups.values()) | _SHORT_NAMES
        in_file = read_config(path, keys) if path else {}
        arguments = {parameter.name: given[parameter.name] for parameter in own}
        if "model_name" in given:
            if given["model"] is None:
                given["model"] = given["model_name"]
            elif given["model_name"] is not None:
                _shift_prompt(arguments)
        for name, group in groups.items():
            arguments[name] = _resolve(group, given, in_file)
        if ignored := [_flag_name(name) for name in uses.ignored if given[name] is not None]:
            message = f"This command has no use for these flags: {', '.join(ignored)}."
            print_findings([Finding.info("flags-passed-over", message, "They can be left out.")])
        command(**arguments)

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _shift_prompt(arguments: dict[str, Any]) -> None:
    """With `--model`, the first argument is the one that otherwise follows MODEL."""
    following = "out" if "out" in arguments else "prompt"
    if arguments.get(following, "") is not None:
        raise typer.BadParameter("give the model once, as MODEL or with --model.")
    arguments[following] = arguments["model_name"]


def _resolve(
    group: Any, flags: Mapping[str, Any], in_file: Mapping[str, tuple[Any, str]]
) -> OptionGroup:
    values = {}
    for name, declared in options_of(group).items():
        if name not in flags:
            continue
        variables = [VARIABLE_PREFIX + spelling.upper() for spelling in (name, *declared.aliases)]
        variable = next((variable for variable in variables if os.environ.get(variable)), None)
        if flags[name] not in (None, [], ()):
            values[name] = declared.read(flags[name], _flag_name(name))
        elif variable:
            values[name] = declared.read(os.environ[variable], variable)
        elif name in in_file:
            values[name] = declared.read(*in_file[name])
    resolved: OptionGroup = group(**values)
    return resolved


def _flag(declared: Option, name: str, heading: str | None, hidden: bool) -> inspect.Parameter:
    default = declared.default
    names = [_flag_name(spelling) for spelling in (name, *declared.aliases)]
    names += [f"-{short}" for short, long in _SHORT_NAMES.items() if long == name]
    shown = f" Default: {default}." if type(default) in (int, float) else ""
    common: dict[str, Any] = {
        "help": declared.help + shown,
        "show_default": False,
        "hidden": hidden,
        "rich_help_panel": heading,
    }
    if declared.is_switch:
        both_ways = f"{names[0]}/--no-{names[0].removeprefix('--')}"
        return _keyword(name, Annotated[bool | None, typer.Option(both_ways, **common)])
    # Values stay text here, so that one parser reads flags, variables and files alike.
    flag = typer.Option(*names, metavar=declared.metavar, **common)
    if declared.repeats:
        return _keyword(name, Annotated[list[str] | None, flag])
    return _keyword(name, Annotated[str | None, flag])


def _keyword(name: str, annotation: Any) -> inspect.Parameter:
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def _flag_name(name: str) -> str:
    return "--" + name.replace("_", "-")
