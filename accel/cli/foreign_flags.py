"""Lets vLLM's and ipex-llm's launch lines start `accel serve`."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator, Mapping, Sequence

from accel.options import options_of, spellings
from accel.serve.options import ServerOptions
from accel.settings import Settings
from accel.spi import Finding, InputError
from accel.values import Switch

#: The hidden flag that tells the command which flags were taken out.
PASSED_OVER = "--passed-over"
_OWN_SWITCHES = ("--json", "--help", "-h")
_OWN_VALUES = ("--config", "-tp", "-pp")
#: They tune speed or memory, log, or turn on what is always on here.
_TUNING_SWITCHES = """
    async-scheduling disable-async-output-proc disable-cascade-attn disable-custom-all-reduce
    disable-fastapi-docs disable-frontend-multiprocessing disable-hybrid-kv-cache-manager
    disable-log-requests disable-log-stats disable-sliding-window enable-auto-tool-choice
    enable-chunked-prefill enable-expert-parallel enable-log-requests enable-prompt-tokens-details
    enable-reasoning enable-request-id-headers enable-server-load-tracking language-model-only
    ray-workers-use-nsight use-tqdm-on-load use-v2-block-manager
""".split()  # noqa: SIM905
_TUNING_VALUES = """
    attention-backend block-size compilation-config config-format cuda-graph-sizes
    cudagraph-capture-sizes guided-decoding-backend limit-mm-per-prompt
    long-prefill-token-threshold mamba-cache-mode max-cudagraph-capture-size max-log-len
    max-parallel-loading-workers max-seq-len-to-capture mm-encoder-tp-mode mm-processor-cache-gb
    mm-processor-cache-type num-scheduler-steps preemption-mode prefix-caching-hash-algo
    safetensors-load-strategy seed swap-space tokenizer-mode tokenizer-pool-size uvicorn-log-level
""".split()  # noqa: SIM905
#: With these values a flag asks for what Accel does without it.
_NEUTRAL = {
    "--convert": "auto|none",
    "--cpu-offload-gb": r"0(\.0)?",
    "--data-parallel-size": "1",
    "--generation-config": "auto",
    "--load-format": "mistral|hf|fastsafetensors",
    "--max-model-len": "auto|-1",
    "--model-impl": "auto|vllm",
    # A checkpoint's own method, which is read from its config.
    "--quantization": r"(awq|gptq|modelopt|compressed.tensors|auto.round|gguf|mxfp4|moe_wna16)\w*",
    "--runner": "auto|generate|pooling",
    "--scheduling-policy": "fcfs",
    "--task": "auto|generate|embed|embedding",
}
_RENAMED = {"-q": "--quantization", "-dp": "--data-parallel-size"}
#: Whole flags, though others begin with them.
_UNIMPLEMENTED = ("--tokenizer",)
_SWITCHES_RENAMED = {"--disable-uvicorn-access-log": "--no-access-log"}
#: vLLM gives these several values in a row.
_LISTS = ("--served-model-name",)
_FLAG = re.compile(r"--?[A-Za-z]")
_LEAST_LIKENESS = 0.85


def translated(arguments: Sequence[str], more: Mapping[str, bool] | None = None) -> list[str]:
    """The arguments of `serve` in Accel's own flags. Raises InputError with all unknown ones.

    `more` has the flags of a command that stands in for `serve`, with whether each takes a value.
    """
    end = arguments.index("--") if "--" in arguments else len(arguments)
    own = {**_own_flags(), **(more or {})}
    takes_value = dict(own)
    takes_value |= {f"--{name}": True for name in _TUNING_VALUES} | dict.fromkeys(_NEUTRAL, True)
    tuning = {f"--{no}{name}" for name in _TUNING_SWITCHES for no in ("", "no-")}
    takes_value |= dict.fromkeys([*tuning, *_SWITCHES_RENAMED], False)
    tuning |= {f"--{name}" for name in _TUNING_VALUES}
    tuning -= set(more or ())
    kept, unknown = list[str](), list[str]()
    groups = list(_groups(arguments[:end], takes_value))
    has_model = any(flag in ("", "--model") for flag, _ in groups)
    for flag, values in groups:
        if flag in tuning or (flag in _NEUTRAL and re.fullmatch(_NEUTRAL[flag], "".join(values))):
            kept.append(f"{PASSED_OVER}={flag}")
        elif flag == "--quantization" and values:  # any other is made while loading
            kept += ["--low-bit", *values]
        elif flag in _LISTS and len(values) > 1:
            names, model = (values, []) if has_model else (values[:-1], values[-1:])
            kept += [*(f"{flag}={name}" for name in names), *model]
        elif flag in own or flag in _SWITCHES_RENAMED:
            kept += [_SWITCHES_RENAMED.get(flag, flag), *values]
        elif flag:
            unknown.append(" ".join([flag, *values]) if flag in _NEUTRAL else flag)
        else:
            kept += values
    if unknown:
        raise _unknown(list(dict.fromkeys(unknown)), list(own))
    return [*kept, *arguments[end:]]


def passed_over_notice(flags: Sequence[str]) -> Finding:
    named = ", ".join(dict.fromkeys(flags))
    message = f"These flags only tune or log, or ask for what Accel does anyway: {named}."
    return Finding.info("flags-passed-over", message, "They have no effect, and can be left out.")


def _own_flags() -> dict[str, bool]:
    """Each with whether it takes a value."""
    flags = dict.fromkeys(_OWN_SWITCHES, False) | dict.fromkeys(_OWN_VALUES, True)
    for group in (Settings, ServerOptions):
        for spelling, name in spellings(group).items():
            is_switch, flag = options_of(group)[name].kind is Switch, spelling.replace("_", "-")
            flags[f"--{flag}"] = not is_switch
            if is_switch:
                flags[f"--no-{flag}"] = False
    return flags


def _groups(
    arguments: Sequence[str], takes_value: dict[str, bool]
) -> Iterator[tuple[str, list[str]]]:
    """Each flag, spelled in full, with its values. An argument that stands alone has no flag."""
    rest = list(arguments)
    while rest:
        if not _FLAG.match(word := rest.pop(0)):
            yield "", [word]
            continue
        flag, equals, value = word.partition("=")
        flag = flag.replace("_", "-")
        flag = _RENAMED.get(flag, flag)
        longer = [each for each in takes_value if each.startswith(flag)]
        if (
            flag not in (*takes_value, *_UNIMPLEMENTED)
            and len(longer) == 1
            and flag.startswith("--")
        ):
            flag = longer[0]  # as argparse, which vLLM uses, takes any unambiguous start
        values = [value] if equals else []
        if not equals and takes_value.get(flag) and rest:
            values.append(rest.pop(0))
        if flag in _LISTS or flag not in takes_value or flag.endswith("-sizes"):
            while rest and not equals and not _FLAG.match(rest[0]):
                values.append(rest.pop(0))
        yield flag, values


def _unknown(flags: Sequence[str], own: Sequence[str]) -> InputError:
    def with_hint(flag: str) -> str:
        near = difflib.get_close_matches(flag, own, 1, _LEAST_LIKENESS)
        return f"{flag} (did you mean {near[0]}?)" if near else flag

    message = f"No such option{'s' if flags[1:] else ''}: {', '.join(map(with_hint, flags))}."
    fix = (
        "Accel does not implement what they ask for, and it may change the answers. Leave them "
        "out if you can do without; see `accel serve --help`."
    )
    return InputError(Finding.error("usage", message, fix))
