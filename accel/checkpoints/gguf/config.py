"""The config.json that a GGUF file's metadata stands for."""

from __future__ import annotations

import math
from typing import Any

from accel.checkpoints.base import damaged, unsupported
from accel.checkpoints.gguf.architectures import ARCHITECTURES, ConfigValues, File
from accel.checkpoints.gguf.header import Header
from accel.spi import Finding, InputError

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
    "attention.layer_norm_epsilon": "layer_norm_epsilon",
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
#: The others may need bfloat16's range, and get it unless the whole file is float16. A few F16
#: tensors among quantized ones only show how the file was made.
_FLOAT16_IS_ENOUGH = ("llama", "phi3", "qwen2", "qwen3", "qwen3moe")
#: The architectures of files that are published beside a model.
_COMPANIONS: dict[Any, str] = {
    "clip": "vision or audio encoder (mmproj)",
    "gemma4-assistant": "draft head",
}


def read_config(header: Header) -> ConfigValues:
    architecture = header.values.get("general.architecture")
    if architecture in _COMPANIONS:
        message = f"{header.path} is not a model but its {_COMPANIONS[architecture]}."
        fix = "Name the model's own GGUF file, which is usually beside this one."
        raise InputError(Finding.error("model-not-found", message, fix))
    if "prism.hadamard.version" in header.values:  # each product's input would have to be rotated
        raise unsupported("GGUF with weights in a Hadamard rotation")
    if architecture not in ARCHITECTURES:
        message = f"Accel cannot run the architecture of {header.path}: {architecture}."
        fix = f"From GGUF it knows: {', '.join(ARCHITECTURES)}. Try the model's safetensors."
        raise InputError(Finding.error("architecture-unknown", message, fix))
    own = {
        key.removeprefix(f"{architecture}."): value
        for key, value in header.values.items()
        if key.startswith(f"{architecture}.")
    }
    types = {info.type for info in header.tensors.values()}
    wide = "BF16" in types or not (architecture in _FLOAT16_IS_ENOUGH or types <= {"F16", "F32"})
    config = {
        "dtype": "float32" if types == {"F32"} else "bfloat16" if wide else "float16",
        "vocab_size": header.tensors["token_embd.weight"].rows,
        "tie_word_embeddings": "output.weight" not in header.tensors,
        "sliding_window": own.get("attention.sliding_window") or None,
        "bos_token_id": header.values.get("tokenizer.ggml.bos_token_id"),
        "eos_token_id": header.values.get("tokenizer.ggml.eos_token_id"),
        "pad_token_id": header.values.get("tokenizer.ggml.padding_token_id"),
        **{name: _one(own[key]) for key, name in _KEYS.items() if key in own},
    }
    config["num_hidden_layers"] -= own.get("nextn_predict_layers", 0)
    if not 0 < config["num_hidden_layers"] <= len(header.tensors):
        raise damaged(header.path, f"it claims {config['num_hidden_layers']} layers")
    config.setdefault("num_key_value_heads", config["num_attention_heads"])
    config.setdefault("head_dim", config["hidden_size"] // config["num_attention_heads"])
    config.setdefault("intermediate_size", config.get("moe_intermediate_size"))
    if (rotated := own.get("rope.dimension_count")) not in (None, config["head_dim"]):
        config["partial_rotary_factor"] = rotated / config["head_dim"]
    if architecture != "gemma4":  # whose kinds of layers each have their own
        config["rope_scaling"] = _rope_scaling(header, own, config)
    if architecture == "falcon":  # transformers derives it, and refuses a config that has it
        del config["head_dim"]
    return config | ARCHITECTURES[architecture](File(header, own, config))


def _one(value: Any) -> Any:
    """A hybrid gives a size for each layer, which is 0 in those that lack the part."""
    return max(value) if isinstance(value, list) else value


def _rope_scaling(header: Header, own: ConfigValues, config: ConfigValues) -> ConfigValues | None:
    llama3, short, long = (
        header.tensors[name].floats() if name in header.tensors else None for name in ROPE_TENSORS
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
    unread = ["attn_factor", "yarn_attn_factor", "yarn_ext_factor"]
    if not header.values["general.architecture"].startswith(("deepseek", "mistral3")):
        unread.append("yarn_log_multiplier")
    for key in unread:
        if f"rope.scaling.{key}" in own:
            raise unsupported(f"GGUF with rope.scaling.{key}")
    given |= {key: own.get(f"rope.scaling.yarn_{key}") for key in ("beta_fast", "beta_slow")}
    settings = {"rope_type": kind, "factor": factor, **{k: v for k, v in given.items() if v}}
    if "rope.scaling.yarn_truncate" in own:
        settings["truncate"] = own["rope.scaling.yarn_truncate"]
    return settings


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
