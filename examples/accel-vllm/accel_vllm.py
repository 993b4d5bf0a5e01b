"""Accel's low-bit kernels in vLLM: vllm serve MODEL --quantization accel_sym_int4

vLLM loads a 16-bit checkpoint and shards it as usual. Each rank then converts its own weights.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor, nn
from vllm.model_executor.layers.linear import LinearBase, LinearMethodBase, UnquantizedLinearMethod
from vllm.model_executor.layers.quantization import register_quantization_config
from vllm.model_executor.layers.quantization.base_config import QuantizationConfig
from vllm.model_executor.layers.vocab_parallel_embedding import (
    ParallelLMHead,
    UnquantizedEmbeddingMethod,
)

import accel

HEAD_FORMAT = "sym_int8"
#: Routers, where a rounding swaps a whole expert, and what vLLM's MLA reads the values of.
KEPT = "gate", "router", "shared_expert_gate", "kv_b_proj"

accelerator = functools.cache(accel.Accelerator)


class LowBitMethod(LinearMethodBase):
    def __init__(self, low_bit: str, dense: Any) -> None:
        """`dense` is vLLM's method for the same layer, which makes the weight to load into."""
        self._low_bit, self._dense = low_bit, dense

    def create_weights(self, layer: nn.Module, *sizes: Any, **options: Any) -> None:
        self._dense.create_weights(layer, *sizes, **options)

    def process_weights_after_loading(self, layer: nn.Module) -> None:
        weight = layer.weight
        layer.low_bit = accel.LowBitLinear(
            accel.quantize(weight, self._low_bit),
            device=accelerator(str(weight.device)),
            dtype=weight.dtype,
        )
        # This frees the 16-bit values, unless an embedding is tied to them.
        layer.weight = nn.Parameter(weight.new_empty(0), requires_grad=False)

    def apply(self, layer: nn.Module, x: Tensor, bias: Tensor | None = None) -> Tensor:
        out = layer.low_bit(x)
        return out if bias is None else out + bias


class LowBitConfig(QuantizationConfig):
    low_bit: str

    def get_name(self) -> str:
        return f"accel_{self.low_bit}"

    def get_supported_act_dtypes(self) -> list[torch.dtype]:
        return [torch.float32, torch.bfloat16, torch.float16]

    @classmethod
    def get_min_capability(cls) -> int:
        return 0  # Accel checks the device itself

    @staticmethod
    def get_config_filenames() -> list[str]:
        return []

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> LowBitConfig:
        raise ValueError("Accel converts a 16-bit model, and this one is quantized already.")

    def get_quant_method(self, layer: nn.Module, prefix: str) -> LinearMethodBase | None:
        if isinstance(layer, ParallelLMHead):
            return LowBitMethod(HEAD_FORMAT, UnquantizedEmbeddingMethod())
        if not isinstance(layer, LinearBase):
            return None
        dense = UnquantizedLinearMethod()
        return dense if prefix.rpartition(".")[2] in KEPT else LowBitMethod(self.low_bit, dense)


class SymInt4Config(LowBitConfig):
    low_bit = "sym_int4"


class SymInt8Config(LowBitConfig):
    low_bit = "sym_int8"


def register() -> None:
    """vLLM calls this in each of its processes."""
    for config in (SymInt4Config, SymInt8Config):
        register_quantization_config(f"accel_{config.low_bit}")(config)
