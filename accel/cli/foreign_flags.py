"""Lets vLLM's and ipex-llm's launch lines start `accel serve`."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from accel.cli.help import Command
from accel.spi import Finding, InputError

#: The key, in a context's `meta`, of the flags that were taken out.
PASSED_OVER = "accel.passed_over"
#: They tune speed or memory, log, or turn on what is always on here.
_TUNING_SWITCHES = """
    aggregate-engine-logging async-scheduling cudagraph-metrics disable-async-output-proc
    disable-cascade-attn disable-chunked-mm-input disable-custom-all-reduce disable-fastapi-docs
    disable-frontend-multiprocessing disable-hybrid-kv-cache-manager disable-log-requests
    disable-log-stats disable-sliding-window enable-auto-tool-choice enable-chunked-prefill
    enable-dbo enable-eplb enable-expert-parallel enable-flashinfer-autotune enable-log-deltas
    enable-log-outputs enable-log-requests enable-logging-iteration-details enable-mfu-metrics
    enable-prompt-tokens-details enable-reasoning enable-request-id-headers
    enable-server-load-tracking kv-cache-metrics language-model-only log-error-stack numa-bind
    ray-workers-use-nsight skip-mm-profiling use-tqdm-on-load use-v2-block-manager
""".split()  # noqa: SIM905
_TUNING_VALUES = """
    all2all-backend attention-backend attention-config block-size chat-template-content-format
    compilation-config config-format cuda-graph-sizes cudagraph-capture-sizes
    disable-access-log-for-endpoints eplb-config gdn-prefill-backend guided-decoding-backend
    kernel-config limit-mm-per-prompt linear-backend log-config-file long-prefill-token-threshold
    mamba-backend mamba-block-size mamba-cache-mode max-cudagraph-capture-size max-log-len
    max-parallel-loading-workers max-seq-len-to-capture media-io-kwargs mm-encoder-attn-backend
    mm-encoder-tp-mode mm-processor-cache-gb mm-processor-cache-type mm-processor-kwargs
    moe-backend num-scheduler-steps optimization-level performance-mode preemption-mode
    prefix-caching-hash-algo safetensors-load-strategy seed stream-interval swap-space
    tokenizer-mode tokenizer-pool-size uvicorn-log-level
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
_RENAMED = {
    "-q": "--quantization",
    "-dp": "--data-parallel-size",
    "-cc": "--compilation-config",
    "-O": "--optimization-level",
    "--device-memory-utilization": "--gpu-memory-utilization",
}
#: Whole flags, though others begin with them.
_UNIMPLEMENTED = ("--tokenizer",)
_SWITCHES_RENAMED = {"--disable-uvicorn-access-log": "--no-access-log"}
#: vLLM gives these several values in a row.
_LISTS = ("--served-model-name",)
_FLAG = re.compile(r"--?[A-Za-z]")
_LEAST_LIKENESS = 0.85


class VllmCommand(Command):
    """A command that also reads vLLM's flags."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        own = {
            flag: not getattr(parameter, "is_flag", False)
            for parameter in self.get_params(ctx)
            for flag in (*parameter.opts, *parameter.secondary_opts)
            if _FLAG.match(flag)
        }
        args, ctx.meta[PASSED_OVER] = translated(args, own, self.name)
        return super().parse_args(ctx, args)


def translated(
    arguments: Sequence[str], own: Mapping[str, bool], command: str | None
) -> tuple[list[str], list[str]]:
    """The arguments in Accel's own flags, and the flags that were taken out.

    `own` has the command's flags, with whether each takes a value. Raises InputError with all
    unknown ones.
    """
    end = arguments.index("--") if "--" in arguments else len(arguments)
    tuning = {f"--{no}{name}": False for name in _TUNING_SWITCHES for no in ("", "no-")}
    tuning |= {f"--{name}": True for name in _TUNING_VALUES}
    takes_value = tuning | dict.fromkeys(_NEUTRAL, True) | dict.fromkeys(_SWITCHES_RENAMED, False)
    takes_value |= own
    kept, passed_over, unknown = list[str](), list[str](), list[str]()
    groups = list(_groups(arguments[:end], takes_value))
    has_model = any(flag in ("", "--model") for flag, _ in groups)
    for flag, values in groups:
        is_neutral = flag in _NEUTRAL and re.fullmatch(_NEUTRAL[flag], "".join(values))
        if is_neutral or (flag in tuning and flag not in own):
            passed_over.append(flag)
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
        raise _unknown(list(dict.fromkeys(unknown)), list(own), command)
    return [*kept, *arguments[end:]], passed_over


def passed_over_notice(flags: Sequence[str]) -> Finding:
    named = ", ".join(dict.fromkeys(flags))
    message = f"These flags only tune or log, or ask for what Accel does anyway: {named}."
    return Finding.info("flags-passed-over", message, "They have no effect, and can be left out.")


def _groups(
    arguments: Sequence[str], takes_value: dict[str, bool]
) -> Iterator[tuple[str, list[str]]]:
    """Each flag, spelled in full, with its values. An argument that stands alone has no flag."""
    rest = list(arguments)
    while rest:
        if not _FLAG.match(word := rest.pop(0)):
            yield "", [word]
            continue
        flag, equals, value = re.sub(r"^-O(?=\d)", "-O=", word).partition("=")
        flag = flag.replace("_", "-")
        whole = flag.partition(".")[0]  # vLLM sets one key of a JSON value as --flag.key
        whole = _RENAMED.get(whole, whole)
        flag = whole if "." not in flag or whole.removeprefix("--") in _TUNING_VALUES else flag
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


def _unknown(flags: Sequence[str], own: Sequence[str], command: str | None) -> InputError:
    def with_hint(flag: str) -> str:
        near = difflib.get_close_matches(flag, own, 1, _LEAST_LIKENESS)
        return f"{flag} (did you mean {near[0]}?)" if near else flag

    message = f"No such option{'s' if flags[1:] else ''}: {', '.join(map(with_hint, flags))}."
    fix = (
        "Accel does not implement what they ask for, and it may change the answers. Leave them "
        f"out if you can do without; see `accel {command} --help`."
    )
    if command == "doctor":
        fix += " For another engine's flags, save its command in a file and give --script."
    return InputError(Finding.error("usage", message, fix))
