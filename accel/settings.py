"""The settings of a launch. They mean the same in every command and in `accel.LLM`."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from pydantic import AfterValidator

from accel.options import OptionGroup, option
from accel.speculative_config import SpeculativeOption
from accel.spi import DTYPE_BYTES
from accel.values import (
    WITH_SUFFIX,
    Count,
    JsonObject,
    Name,
    PathText,
    PositiveCount,
    Several,
    Share,
    Switch,
    Text,
    expected,
    one_of,
    whole,
)

AUTO = "auto"
DUMMY = "dummy"
#: The launchers, under the names that vLLM's users know.
OWN_WORKERS, RAY, TORCHRUN = "mp", "ray", "torchrun"
JOIN_SECONDS = 120
DTYPE_SYNONYMS = {
    "half": "float16",
    "fp16": "float16",
    "bf16": "bfloat16",
    "float": "float32",
    "fp32": "float32",
}


def _forced_kernel(text: str) -> str:
    op, _, kernel = (part.strip() for part in text.partition("="))
    if not op or not kernel:
        raise ValueError
    return f"{op.lower()}={kernel}"


_ForcedKernel = Annotated[
    Text, AfterValidator(_forced_kernel), expected("OP=NAME, such as attention=reference")
]
_Dtype = Annotated[str, one_of(AUTO, *DTYPE_BYTES, synonyms=DTYPE_SYNONYMS)]
_CacheDtype = Annotated[str, one_of(AUTO, "fp8", synonyms={"fp8_e4m3": "fp8"})]
_LayerCount = Annotated[
    Count | Annotated[str, one_of(AUTO)], expected("auto or a whole number, 0 or more")
]
PoolingChoice = Annotated[str, one_of(AUTO, "last", "mean")]
_Launcher = Annotated[
    str, one_of(AUTO, OWN_WORKERS, RAY, TORCHRUN, synonyms={"external_launcher": TORCHRUN})
]


@dataclass(frozen=True)
class Settings(OptionGroup):
    """What to load, where, and within which limits."""

    model: PathText | None = option(None, "A hub name, a folder or a GGUF file.", "MODEL")
    _: KW_ONLY
    revision: Text | None = option(None, "A hub model's branch, tag or commit.", "REVISION")
    device: Name = option(AUTO, "auto, cpu, cuda, xpu or a plugin's backend.", "NAME[:N]")
    low_bit: Name | None = option(
        None,
        "Convert weights while loading, to sym_int4, sym_int8 or another format.",
        "FORMAT",
        aliases=("load_in_low_bit",),
    )
    dtype: _Dtype = option(AUTO, "auto (as stored), float32, float16 or bfloat16.", "DTYPE")
    max_model_len: Annotated[int, whole(2), WITH_SUFFIX] | None = option(
        None, "Tokens in a prompt and its answer. Default: the model's own limit."
    )
    tensor_parallel_size: PositiveCount = option(1, "Devices that split each matrix.")
    pipeline_parallel_size: PositiveCount = option(1, "Stages that split the layers.")
    n_cpu_moe: _LayerCount = option(
        0, "Layers whose experts stay in host memory and run on the CPU, or auto.", "N|auto"
    )
    distributed_executor_backend: _Launcher = option(
        AUTO, "What starts the ranks: auto, mp (on this machine), ray or torchrun.", "NAME"
    )
    join_timeout: PositiveCount = option(
        JOIN_SECONDS, "Wait this long for every rank to arrive.", "SECONDS"
    )
    stall_timeout: Annotated[int, whole(2)] = option(
        20, "Give up on a rank this long silent.", "SECONDS"
    )
    show_worker_output: Switch = option(False, "Pass on what the ranks' libraries print.")
    max_num_seqs: PositiveCount = option(128, "Sequences in one step.")
    max_num_batched_tokens: Annotated[int, whole(1), WITH_SUFFIX] | None = option(
        None, "Tokens in one step. Default: 512 on a CPU, 2048 on a GPU."
    )
    gpu_memory_utilization: Share = option(
        0.9, "The share of the device's memory that may be used.", "SHARE"
    )
    kv_cache_dtype: _CacheDtype = option(
        AUTO, "auto (16 bits, or as --dtype), or fp8 for half the size.", "DTYPE"
    )
    kv_cache_tokens: Annotated[int, whole(2), WITH_SUFFIX] | None = option(
        None, "Hold no more than this many tokens in the KV cache."
    )
    enable_prefix_caching: Switch = option(True, "Reuse prompts' prefixes. Default: on.")
    prefix_cache_tokens: Annotated[int, whole(0), WITH_SUFFIX] | None = option(
        None, "Grow by this many tokens to keep prefixes. Default: 8192 on a CPU."
    )
    speculative_config: SpeculativeOption | None = option(
        None, 'Where drafts come from, such as {"method": "mtp"}. Default: ngram on a CPU.', "JSON"
    )
    load_format: Annotated[str, one_of(AUTO, "safetensors", DUMMY)] = option(
        AUTO, "auto, safetensors, or dummy for random weights.", "FORMAT"
    )
    chat_template: PathText | None = option(
        None, "A Jinja file, or the template itself, in place of the model's.", "FILE"
    )
    default_chat_template_kwargs: JsonObject | None = option(
        None, "Variables for the chat template, unless a request sets them.", "JSON"
    )
    tool_call_parser: Name = option(AUTO, "The format of tool calls. Default: found.", "NAME")
    reasoning_parser: Name = option(AUTO, "That of reasoning, or none. Default: found.", "NAME")
    threads: PositiveCount | None = option(None, "CPU threads. Default: the usable cores.")
    strict: Switch = option(False, "Fail rather than fall back to a reference kernel.")
    enforce_eager: Switch | None = option(
        None, "Do not record and replay steps. Default: off, except on several Intel GPUs."
    )
    skip_checks: Switch = option(False, "Launch even if a check of the machine fails.")
    kernel: Several[_ForcedKernel] = option(
        (), "Use this kernel for an op, or fail.", "OP=NAME", repeats=True
    )
    disable_plugin: Several[Text] = option((), "Do not load this plugin.", "NAME", repeats=True)

    @property
    def world_size(self) -> int:
        return self.tensor_parallel_size * self.pipeline_parallel_size

    @property
    def forced_kernels(self) -> dict[str, str]:
        return dict(choice.split("=", 1) for choice in self.kernel)
