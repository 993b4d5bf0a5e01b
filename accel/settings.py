"""The settings of a launch. They mean the same in every command and in `accel.LLM`."""

from __future__ import annotations

import os
from dataclasses import KW_ONLY, dataclass
from typing import Any

from accel.options import (
    OptionGroup,
    fraction,
    name,
    one_of,
    option,
    several,
    switch,
    text,
    tokens,
    whole,
)
from accel.spi import DTYPE_BYTES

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


def _model_name(value: Any) -> str:
    return text(os.fspath(value) if isinstance(value, os.PathLike) else value)


def _forced_kernel(value: Any) -> str:
    op, _, kernel = (part.strip() for part in text(value).partition("="))
    if not op or not kernel:
        raise ValueError("OP=NAME, such as attention=reference")
    return f"{op.lower()}={kernel}"


@dataclass(frozen=True)
class Settings(OptionGroup):
    """What to load, where, and within which limits."""

    model: str | None = option(None, _model_name, "A hub name, a folder or a GGUF file.", "MODEL")
    _: KW_ONLY
    device: str = option(AUTO, name, "auto, cpu, cuda, xpu or a plugin's backend.", "NAME[:N]")
    low_bit: str | None = option(
        None,
        name,
        "Convert weights while loading, to sym_int4, sym_int8 or another format.",
        "FORMAT",
        aliases=("load_in_low_bit",),
    )
    dtype: str = option(
        AUTO,
        one_of(AUTO, *DTYPE_BYTES, synonyms=DTYPE_SYNONYMS),
        "auto (as stored), float32, float16 or bfloat16.",
        "DTYPE",
    )
    max_model_len: int | None = option(
        None, tokens(2), "Tokens in a prompt and its answer. Default: the model's own limit."
    )
    tensor_parallel_size: int = option(1, whole(1), "Devices that split each matrix.")
    pipeline_parallel_size: int = option(1, whole(1), "Stages that split the layers.")
    distributed_executor_backend: str = option(
        AUTO,
        one_of(AUTO, OWN_WORKERS, RAY, TORCHRUN, synonyms={"external_launcher": TORCHRUN}),
        "What starts the ranks: auto, mp (on this machine), ray or torchrun.",
        "NAME",
    )
    join_timeout: int = option(
        JOIN_SECONDS, whole(1), "Wait this long for every rank to arrive.", "SECONDS"
    )
    stall_timeout: int = option(20, whole(2), "Give up on a rank this long silent.", "SECONDS")
    show_worker_output: bool = option(False, switch, "Pass on what the ranks' libraries print.")
    max_num_seqs: int = option(128, whole(1), "Sequences in one step.")
    max_num_batched_tokens: int | None = option(
        None, tokens(1), "Tokens in one step. Default: 512 on a CPU, 2048 on a GPU."
    )
    gpu_memory_utilization: float = option(
        0.9, fraction, "The share of the device's memory that may be used.", "SHARE"
    )
    kv_cache_dtype: str = option(
        AUTO,
        one_of(AUTO, "fp8", synonyms={"fp8_e4m3": "fp8"}),
        "auto (16 bits, or as --dtype), or fp8 for half the size.",
        "DTYPE",
    )
    kv_cache_tokens: int | None = option(
        None, tokens(2), "Hold no more than this many tokens in the KV cache."
    )
    enable_prefix_caching: bool = option(True, switch, "Reuse prompts' prefixes. Default: on.")
    prefix_cache_tokens: int | None = option(
        None, tokens(0), "Grow by this many tokens to keep prefixes. Default: 8192 on a CPU."
    )
    load_format: str = option(
        AUTO,
        one_of(AUTO, "safetensors", DUMMY),
        "auto, safetensors, or dummy for random weights.",
        "FORMAT",
    )
    threads: int | None = option(None, whole(1), "CPU threads. Default: the usable cores.")
    strict: bool = option(False, switch, "Fail rather than fall back to a reference kernel.")
    enforce_eager: bool = option(False, switch, "Do not record and replay steps.")
    skip_checks: bool = option(False, switch, "Launch even if a check of the machine fails.")
    kernel: tuple[str, ...] = option(
        (), several(_forced_kernel), "Use this kernel for an op, or fail.", "OP=NAME", repeats=True
    )
    disable_plugin: tuple[str, ...] = option(
        (), several(text), "Do not load this plugin.", "NAME", repeats=True
    )

    @property
    def world_size(self) -> int:
        return self.tensor_parallel_size * self.pipeline_parallel_size

    @property
    def forced_kernels(self) -> dict[str, str]:
        return dict(choice.split("=", 1) for choice in self.kernel)
