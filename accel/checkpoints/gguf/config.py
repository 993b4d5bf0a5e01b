"""The config.json that a GGUF file's metadata stands for."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

from accel.checkpoints.base import damaged, unsupported
from accel.checkpoints.gguf.header import Header
from accel.spi import Finding, InputError

ConfigValues = dict[str, Any]

#: Tensors that are settings of the rotary angles, not weights.
ROPE_TENSORS = ("rope_freqs.weight", "rope_factors_short.weight", "rope_factors_long.weight")

_KEYS = {
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "block_count": "num_hidden_layers",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "attention.causal": "is_causal",
    "rope.freq_base": "rope_theta",
    "expert_count": "num_local_experts",
    "expert_used_count": "num_experts_per_tok",
    "expert_feed_forward_length": "moe_intermediate_size",
    "attn_logit_softcapping": "attn_logit_softcapping",
    "final_logit_softcapping": "final_logit_softcapping",
}
#: The file gives Llama 3's rope scaling only as each wave's factor. These are the published ones.
_LLAMA3_TURNS = 1.0, 4.0
_LLAMA3_POSITIONS = 8192
#: Gemma 27B scales its attention otherwise, and llama.cpp too knows it only by its depth.
_GEMMA_27B_LAYERS = {"gemma2": 46, "gemma3": 62}
#: The first files of Gemma 2 leave it out.
_GEMMA2_WINDOW = 4096


def read_config(header: Header) -> ConfigValues:
    architecture = header.values.get("general.architecture")
    if architecture not in _ARCHITECTURES:
        message = f"Accel cannot run the architecture of {header.path}: {architecture}."
        fix = f"From GGUF it knows: {', '.join(_ARCHITECTURES)}. Try the model's safetensors."
        raise InputError(Finding.error("architecture-unknown", message, fix))
    own = {
        key.removeprefix(f"{architecture}."): value
        for key, value in header.values.items()
        if key.startswith(f"{architecture}.")
    }
    types = {info.type for info in header.tensors.values()}
    # Gemma's activations overflow float16.
    wide = "BF16" in types or (architecture in _GEMMA_27B_LAYERS and "F16" not in types)
    try:
        config = {
            "dtype": "float32" if types == {"F32"} else "bfloat16" if wide else "float16",
            "vocab_size": header.tensors["token_embd.weight"].rows,
            "tie_word_embeddings": "output.weight" not in header.tensors,
            "sliding_window": own.get("attention.sliding_window") or None,
            "bos_token_id": header.values.get("tokenizer.ggml.bos_token_id"),
            "eos_token_id": header.values.get("tokenizer.ggml.eos_token_id"),
            **{name: own[key] for key, name in _KEYS.items() if key in own},
        }
        config.setdefault("num_key_value_heads", config["num_attention_heads"])
        config.setdefault("head_dim", config["hidden_size"] // config["num_attention_heads"])
        if (rotated := own.get("rope.dimension_count")) not in (None, config["head_dim"]):
            config["partial_rotary_factor"] = rotated / config["head_dim"]
        config["rope_scaling"] = _rope_scaling(header, own, config)
        return config | _ARCHITECTURES[architecture](header, own, config)
    except (KeyError, TypeError, ZeroDivisionError) as error:
        raise damaged(header.path, f"its metadata is incomplete ({error!r})") from None


def _rope_scaling(header: Header, own: ConfigValues, config: ConfigValues) -> ConfigValues | None:
    llama3, short, long = (
        header.tensors[name].read().view("float32")[0].tolist() if name in header.tensors else None
        for name in ROPE_TENSORS
    )
    if llama3:
        return _llama3_scaling(llama3, config["rope_theta"])
    given = {"original_max_position_embeddings": own.get("rope.scaling.original_context_length")}
    if short or long:
        factors = {"short_factor": short, "long_factor": long}
        magnitude = own.get("rope.scaling.attn_factor")
        return {"rope_type": "longrope", **factors, "attention_factor": magnitude, **given}
    factor = own.get("rope.scaling.factor") or own.get("rope.scale_linear")
    kind = own.get("rope.scaling.type", "linear")
    if not factor or kind == "none":
        return None
    for key in ("attn_factor", "yarn_attn_factor", "yarn_log_multiplier", "yarn_ext_factor"):
        if f"rope.scaling.{key}" in own:
            raise unsupported(f"GGUF with rope.scaling.{key}")
    given |= {beta: own.get(f"rope.scaling.yarn_{beta}") for beta in ("beta_fast", "beta_slow")}
    return {"rope_type": kind, "factor": factor, **{k: v for k, v in given.items() if v}}


def _llama3_scaling(factors: list[float], theta: float) -> ConfigValues:
    few, many = _LLAMA3_TURNS
    for wave, factor in enumerate(factors):
        turns = _LLAMA3_POSITIONS * theta ** (-wave / len(factors)) / (2 * math.pi)
        kept = min(1.0, max(0.0, (turns - few) / (many - few)))
        if not math.isclose(factor * (kept + (1 - kept) / max(factors)), 1, rel_tol=1e-3):
            raise unsupported("GGUF with rope_freqs other than Llama 3's")
    return {
        "rope_type": "llama3",
        "factor": max(factors),
        "low_freq_factor": few,
        "high_freq_factor": many,
        "original_max_position_embeddings": _LLAMA3_POSITIONS,
    }


def _llama(header: Header, own: ConfigValues, config: ConfigValues) -> ConfigValues:
    return {
        "model_type": "mixtral" if own.get("expert_count") else "llama",
        "attention_bias": "blk.0.attn_output.bias" in header.tensors,
        "mlp_bias": "blk.0.ffn_down.bias" in header.tensors,
    }


def _gemma(header: Header, own: ConfigValues, config: ConfigValues) -> ConfigValues:
    name = header.values["general.architecture"]
    is_27b = config["num_hidden_layers"] == _GEMMA_27B_LAYERS[name]
    by_width = config["hidden_size"] // config["num_attention_heads"]
    more = {
        "model_type": "gemma3_text" if name == "gemma3" else name,
        "query_pre_attn_scalar": by_width if is_27b else config["head_dim"],
        "rope_local_base_freq": own.get("rope.freq_base_swa"),
    }
    if name == "gemma2" and "attention.sliding_window" not in own:
        more["sliding_window"] = _GEMMA2_WINDOW
    pattern = own.get("attention.sliding_window_pattern")
    if isinstance(pattern, list):
        more["layer_types"] = ["sliding_attention" if on else "full_attention" for on in pattern]
    elif pattern:
        more["sliding_window_pattern"] = pattern
    return more


def _plain(
    model_type: str, **more: Any
) -> Callable[[Header, ConfigValues, ConfigValues], ConfigValues]:
    return lambda header, own, config: {"model_type": model_type, **more}


_ARCHITECTURES: Mapping[Any, Callable[[Header, ConfigValues, ConfigValues], ConfigValues]] = {
    "llama": _llama,
    "qwen2": _plain("qwen2"),
    "qwen3": _plain("qwen3"),
    "qwen3moe": _plain("qwen3_moe", norm_topk_prob=True),
    "gemma2": _gemma,
    "gemma3": _gemma,
    "phi3": _plain("phi3"),
}
