"""Recognises engines on a command line, and gives their flags Accel's names."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated

from accel.doctor.shell.walk import ShellArgument
from accel.doctor.shell.words import ShellVariable
from accel.settings import DTYPE_SYNONYMS
from accel.values import WITH_SUFFIX, PositiveCount, Share, parse

FlagValue = str | int | float

#: Matched against a program's name, a Python module or an image. The first match counts.
_ENGINES = {
    "ipex-llm": r"ipex_llm\..*|.*/ipex-llm-serving.*",
    "accel": r"accel|accel\.cli.*",
    "vllm": r"vllm|vllm\..*|.*/(llm-scaler-)?vllm(-[\w-]+)?([:@].*)?",
    "sglang": r"sglang|sglang(_router)?\..*|.*/sglang([:@].*)?",
    "tgi": r"text-generation-launcher|.*/text-generation-inference([:@].*)?",
    "llama.cpp": r"llama-(server|cli|bench)|llama_cpp\..*|.*/llama\.cpp([:@].*)?",
    "ollama": r"ollama|.*/ollama([:@].*)?",
    "mii": r"mii|mii\..*",
    "deepspeed": r"deepspeed",
    "torchrun": r"torchrun|torch\.distributed\.(run|launch)",
}
#: No program, module or image has a longer name, and the patterns would be slow on one.
_LONGEST_NAME = 1024
#: These start another program, which may be an engine itself.
LAUNCHERS = ("deepspeed", "torchrun")
#: The subcommands after which the model's name stands alone.
_MODEL_COMMANDS = ("serve", "run", "bench", "plan", "verify", "convert", "doctor")
#: Values that leave the choice to the engine.
_AUTOMATIC = ("auto", "-1", "gpu")
_count = partial(parse, PositiveCount)
_share = partial(parse, Share)
_tokens = partial(parse, Annotated[PositiveCount, WITH_SUFFIX])


@dataclass(frozen=True)
class _Setting:
    convert: Callable[[str], FlagValue] = str
    #: Spellings beside the setting's own name.
    flags: tuple[str, ...] = ()
    #: The variable that text-generation-inference reads in the flag's place.
    tgi_variable: str = ""


_SETTINGS = {
    "model": _Setting(str, ("--model-path", "--model-id", "--model-name-or-path"), "MODEL_ID"),
    "revision": _Setting(str, (), "REVISION"),
    "device": _Setting(),
    "dtype": _Setting(lambda text: DTYPE_SYNONYMS.get(text, text), ("--torch-dtype",), "DTYPE"),
    "low_bit": _Setting(str, ("--load-in-low-bit",)),
    "quantization": _Setting(str, ("--quantize",), "QUANTIZE"),
    "kv_cache_dtype": _Setting(),
    "load_format": _Setting(),
    "max_model_len": _Setting(
        _tokens, ("--context-length", "--max-total-tokens", "--ctx-size"), "MAX_TOTAL_TOKENS"
    ),
    "tensor_parallel_size": _Setting(
        _count, ("-tp", "--tp", "--tp-size", "--num-shard", "--tensor-parallel"), "NUM_SHARD"
    ),
    "pipeline_parallel_size": _Setting(_count, ("-pp", "--pp", "--pp-size")),
    "data_parallel_size": _Setting(_count, ("-dp", "--dp", "--dp-size")),
    "data_parallel_size_local": _Setting(int, ("-dpl",)),
    "distributed_executor_backend": _Setting(),
    "gpu_memory_utilization": _Setting(
        _share, ("--mem-fraction-static", "--cuda-memory-fraction"), "CUDA_MEMORY_FRACTION"
    ),
    "threads": _Setting(_count),
    # torchrun takes a range, MIN:MAX.
    "nodes": _Setting(lambda text: _count(text.split(":")[0]), ("--nnodes", "--num-nodes")),
    "processes": _Setting(_count, ("--nproc-per-node", "--num-gpus", "--num-processes")),
    "config": _Setting(),
}
_FLAGS = {
    flag: name
    for name, setting in _SETTINGS.items()
    for flag in ("--" + name.replace("_", "-"), *setting.flags)
}
#: Short flags that mean something else to other programs.
_OWN_FLAGS = {
    "vllm": {"-q": "quantization"},
    "llama.cpp": {"-m": "model", "-c": "max_model_len", "-t": "threads"},
}
_MPI_LAUNCHERS = ("mpirun", "mpiexec", "mpiexec.hydra")
#: Words on a command line after which its ranks may be on any number of hosts.
_CLUSTER_WORDS = re.compile(r"(.*/)?srun|--?(hostfile|machinefile|hosts|worker-use-ray)(=.*)?|-H")
_MPI_FLAGS = {"-n": "processes", "-np": "processes"}


def engine_named(name: str) -> str | None:
    if len(name) > _LONGEST_NAME:
        return None
    return next((engine for engine, form in _ENGINES.items() if re.fullmatch(form, name)), None)


def convert(setting: str, text: str) -> FlagValue | None:
    """The typed value, or None where the engine is left to choose. Raises ValueError."""
    if text in _AUTOMATIC or (setting, text) == ("max_model_len", "0"):
        return None
    return _SETTINGS[setting].convert(text)


def given_settings(
    engine: str | None, arguments: Sequence[ShellArgument], variables: Mapping[str, ShellVariable]
) -> dict[str, ShellArgument]:
    """Each setting's text. A flag beats a variable, and a later flag an earlier one."""
    given = {}
    for name, setting in _SETTINGS.items():
        source = {"tgi": setting.tgi_variable, "accel": f"ACCEL_{name.upper()}"}.get(engine or "")
        variable = variables.get(source or "")
        if variable and variable.exported and variable.value:
            given[name] = ShellArgument(variable.value, variable.line)
    given |= dict(_flags(engine, arguments))
    if any(argument.text == "--enable-dp-attention" for argument in arguments):
        given.pop("data_parallel_size", None)  # SGLang then divides the ranks that it already has
    return given


def uses_cluster(arguments: Sequence[ShellArgument], given: Mapping[str, ShellArgument]) -> bool:
    """Whether Ray, Slurm or a list of hosts decides where the ranks run."""
    executor = given.get("distributed_executor_backend")
    return bool(executor and executor.text == "ray") or any(
        _CLUSTER_WORDS.fullmatch(argument.text) for argument in arguments
    )


def launcher_in(arguments: Sequence[ShellArgument]) -> str | None:
    """The program on the command line that starts the ranks, if there is one."""
    for argument in arguments:
        name = program_name(argument)
        if name in (*_MPI_LAUNCHERS, "srun"):
            return name
        if (engine := engine_named(name)) in LAUNCHERS:
            return engine
    return None


def _flags(
    engine: str | None, arguments: Sequence[ShellArgument]
) -> Iterator[tuple[str, ShellArgument]]:
    flags = _FLAGS | _OWN_FLAGS.get(engine or "", {})
    if any(argument.text.rpartition("/")[2] in _MPI_LAUNCHERS for argument in arguments):
        flags |= _MPI_FLAGS
    for index, argument in enumerate(arguments):
        flag, equals, value = argument.text.partition("=")
        following = arguments[index + 1] if index + 1 < len(arguments) else None
        has_operand = following and not re.match(r"-\D", following.text)
        name = flags.get(flag.replace("_", "-"))
        if flag in _MODEL_COMMANDS and index and engine_named(program_name(arguments[index - 1])):
            name = "model"
        if name and equals:
            yield name, ShellArgument(value, argument.line)
        elif name and following and has_operand:
            yield name, following


def program_name(argument: ShellArgument) -> str:
    return argument.text.rpartition("/")[2]
