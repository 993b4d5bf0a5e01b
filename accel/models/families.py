"""Each model family, as a short description over the shared decoder."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from accel.models.spec import Config, ModelSpec, invalid_config
from accel.spi import Finding, InputError


def _llama(config: Config) -> ModelSpec:
    config.require("hidden_act", "silu", "swish")
    hidden_size, heads = config.size("hidden_size"), config.size("num_attention_heads")
    return ModelSpec(
        family="llama",
        vocab_size=config.size("vocab_size"),
        hidden_size=hidden_size,
        intermediate_size=config.size("intermediate_size"),
        layers=config.size("num_hidden_layers"),
        heads=heads,
        kv_heads=config.size("num_key_value_heads", heads),
        head_dim=config.size("head_dim", hidden_size // heads),
        max_positions=config.size("max_position_embeddings", 2048),
        norm_eps=config.number("rms_norm_eps", 1e-6),
        rope=config.rope(default_theta=10_000.0),
        tied_embeddings=config.switch("tie_word_embeddings", False),
        attention_bias=config.switch("attention_bias", False),
        mlp_bias=config.switch("mlp_bias", False),
        stored_dtype=config.stored_dtype(),
    )


#: Each description under its `model_type`, with the `architectures` entry that it runs.
FAMILIES: Mapping[str, tuple[str, Callable[[Config], ModelSpec]]] = {
    "llama": ("LlamaForCausalLM", _llama),
}


def describe(values: Mapping[str, Any]) -> ModelSpec:
    """The architecture that a config.json describes."""
    spec = _family(values)(Config(values))
    if values.get("quantization_config"):
        raise InputError(
            Finding.error(
                "checkpoint-format-unsupported",
                "This checkpoint is already quantized, in a format that Accel does not read.",
                "Use the 16-bit checkpoint with --low-bit.",
            )
        )
    if spec.heads % spec.kv_heads:
        raise invalid_config(f"{spec.heads} heads cannot share {spec.kv_heads} KV heads evenly.")
    if spec.head_dim % 2 or not spec.head_dim:
        raise invalid_config(f"Rotary embedding needs an even head size, not {spec.head_dim}.")
    return spec


def _family(values: Mapping[str, Any]) -> Callable[[Config], ModelSpec]:
    model_type = values.get("model_type")
    listed = values.get("architectures") or []
    architectures = listed if isinstance(listed, list) else [listed]
    for family, (architecture, description) in FAMILIES.items():
        named = architecture in architectures
        if (model_type == family and (named or not architectures)) or (named and not model_type):
            return description
    found = f"{', '.join(map(str, architectures)) or 'unnamed'} (model_type {model_type})"
    known = ", ".join(f"{name} ({family})" for family, (name, _) in FAMILIES.items())
    raise InputError(
        Finding.error(
            "architecture-unknown",
            f"Accel cannot run this model's architecture: {found}.",
            f"Use a model with one of: {known}.",
        )
    )
