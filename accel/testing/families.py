"""A small model of each family, with every option that changes its arithmetic switched on."""

from __future__ import annotations

import copy
from typing import Any

#: Every byte, and two special tokens.
VOCAB_SIZE = 258
WINDOW = 20
YARN = {
    "rope_type": "yarn",
    "rope_theta": 1e4,
    "factor": 8.0,
    "original_max_position_embeddings": 32,
}
LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "partial_rotary_factor": 0.75,
    "short_factor": [1 + index / 10 for index in range(12)],
    "long_factor": [2.0 + index for index in range(12)],
}
FALCON = {"intermediate_size": ..., "num_key_value_heads": ..., "ffn_hidden_size": 192}
GEMMA = {
    "head_dim": 48,
    "sliding_window": WINDOW,
    "query_pre_attn_scalar": 24,
    "layer_types": ["sliding_attention", "full_attention"],
}
GEMMA3_ROPES = {
    "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6},
    "sliding_attention": {"rope_type": "default", "rope_theta": 100.0},
}
DEEPSEEK = {
    "num_key_value_heads": 4,
    "q_lora_rank": 64,
    "kv_lora_rank": 32,
    "qk_nope_head_dim": 24,
    "qk_rope_head_dim": 16,
    "v_head_dim": 48,
    "first_k_dense_replace": 1,
    "moe_intermediate_size": 64,
    "n_routed_experts": 12,
    "n_group": 3,
    "topk_group": 2,
    "num_experts_per_tok": 3,
    "rope_parameters": {**YARN, "mscale": 1.0, "mscale_all_dim": 0.7},
}
GLM_FLASH = {
    **DEEPSEEK,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 192,
    "qk_rope_head_dim": 64,
    "v_head_dim": 256,
    "n_group": 1,
    "topk_group": 1,
    "rope_parameters": ...,
    "initializer_range": 0.06,
}
MROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [16, 24, 24]}
#: No matrix of these experts is square, which would hide a transposition.
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 96}
DELTA_NET = {
    "layer_types": ["linear_attention", "full_attention"],
    "head_dim": 256,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
QWEN_EXPERTS = {
    "num_experts": 6,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 64,
    "shared_expert_intermediate_size": 96,
}
NEMOTRON = {
    "num_hidden_layers": ...,
    "hybrid_override_pattern": "ME*-",
    "mamba_num_heads": 4,
    "n_groups": 2,
    "n_routed_experts": 6,
    "moe_intermediate_size": 64,
    "moe_shared_expert_intermediate_size": 96,
    "routed_scaling_factor": 2.5,
    "rescale_prenorm_residual": False,
    "initializer_range": 0.07,
}
LFM = {"layer_types": ["conv", "full_attention"], "num_attention_heads": 2, "conv_bias": True}
GEMMA4: dict[str, Any] = {
    "head_dim": 256,
    "sliding_window": WINDOW,
    "layer_types": ["sliding_attention", "full_attention"],
    "final_logit_softcapping": 5.0,
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
    "hidden_size_per_layer_input": 0,
    "pad_token_id": 0,
}

_TOWER = {"hidden_size": 16, "intermediate_size": 16}
QWEN_TOWER = {**_TOWER, "depth": 1, "num_heads": 2, "patch_size": 2, "out_hidden_size": 128}
LLAVA_TOWER = {**_TOWER, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 28}
#: The rest of each multimodal wrapper's config. What `FAMILIES` has for it is its `text_config`.
WRAPPERS: dict[str, dict[str, Any]] = {
    "gemma3": {"vision_config": {**LLAVA_TOWER, "patch_size": 14}, "mm_tokens_per_image": 4},
    "mistral3": {"vision_config": {**LLAVA_TOWER, "head_dim": 8}, "tie_word_embeddings": False},
    "qwen3_5": {"vision_config": QWEN_TOWER},
    "qwen3_5_moe": {"vision_config": QWEN_TOWER},
    "gemma4": {
        "vision_config": {
            **LLAVA_TOWER,
            "num_key_value_heads": 2,
            "head_dim": 8,
            "position_embedding_size": 4,
        }
    },
    "gemma4_unified": {"vision_config": None, "audio_config": None},
    "qwen2_5_vl": {"vision_config": QWEN_TOWER},
    "qwen3_vl": {"vision_config": {**QWEN_TOWER, "deepstack_visual_indexes": [0]}},
    "qwen3_vl_moe": {"vision_config": {**QWEN_TOWER, "deepstack_visual_indexes": [0]}},
}

#: The heads are many, since a score is exactly 0 where all are negative, and ties have no rule.
INDEXER = {"index_n_heads": 32, "index_head_dim": 128, "index_topk": WINDOW, "qk_rope_head_dim": 64}

#: Each model's `model_type`, and how its config differs from the tiny Llama's.
FAMILIES: dict[str, tuple[str, dict[str, Any]]] = {
    "mistral": ("mistral", {"sliding_window": WINDOW}),
    "mixtral": ("mixtral", {"num_local_experts": 4, "intermediate_size": 64}),
    "phi3": (
        "phi3",
        {
            "sliding_window": WINDOW,
            "original_max_position_embeddings": 32,
            "rope_parameters": LONGROPE,
        },
    ),
    "qwen2": (
        "qwen2",
        {"use_sliding_window": True, "sliding_window": WINDOW, "max_window_layers": 1},
    ),
    "qwen3": ("qwen3", {"head_dim": 48, "rope_parameters": YARN}),
    "qwen3-moe": (
        "qwen3_moe",
        {
            "num_experts": 6,
            "num_experts_per_tok": 2,
            "moe_intermediate_size": 64,
            "mlp_only_layers": [0],
        },
    ),
    "gemma2": ("gemma2", {**GEMMA, "attn_logit_softcapping": 3.0, "final_logit_softcapping": 5.0}),
    "gemma3": ("gemma3_text", {**GEMMA, "head_dim": 256, "rope_parameters": GEMMA3_ROPES}),
    "granite": (
        "granite",
        {
            "hidden_size": 256,
            "attention_multiplier": 0.05,
            "embedding_multiplier": 1.5,
            "residual_multiplier": 0.22,
            "logits_scaling": 2.5,
            "rms_norm_eps": 1e-3,
        },
    ),
    "smollm3": (
        "smollm3",
        {
            "head_dim": 128,
            "no_rope_layer_interval": 2,
            "use_sliding_window": True,
            "sliding_window": WINDOW,
        },
    ),
    "glm-4.7": (
        "glm4_moe",
        {
            "head_dim": 128,
            "attention_bias": True,
            "use_qk_norm": True,
            "moe_intermediate_size": 64,
            "n_routed_experts": 6,
            "num_experts_per_tok": 2,
            "routed_scaling_factor": 2.5,
        },
    ),
    "minimax-m2": (
        "minimax_m2",
        {
            "head_dim": 128,
            "rotary_dim": 64,
            "partial_rotary_factor": 0.5,  # the same, for a transformers that ignores rotary_dim
            "intermediate_size": 64,
            "num_local_experts": 6,
            "num_experts_per_tok": 2,
        },
    ),
    "ministral3": (
        "ministral3",
        {
            "rope_parameters": {
                **YARN,
                "mscale": 1,
                "mscale_all_dim": 1,
                "llama_4_scaling_beta": 0.3,
            }
        },
    ),
    "falcon-7b": ("falcon", {**FALCON, "seed": 1}),
    "falcon-40b": (
        "falcon",
        {**FALCON, "new_decoder_architecture": True, "num_kv_heads": 2, "bias": True},
    ),
    "deepseek-v3": ("deepseek_v3", DEEPSEEK),
    "deepseek-v3.2": ("deepseek_v32", {**DEEPSEEK, **INDEXER}),
    "glm-5": (
        "glm_moe_dsa",
        {
            **DEEPSEEK,
            **INDEXER,
            "num_hidden_layers": 3,
            "indexer_types": ["full", "shared", "full"],
            "rope_parameters": {"rope_type": "default", "rope_theta": 8e6},
        },
    ),
    "glm-4.7-flash": ("glm4_moe_lite", GLM_FLASH),
    "qwen3.5": ("qwen3_5", {**DELTA_NET, "tie_word_embeddings": True}),
    "qwen3.5-moe": ("qwen3_5_moe", {**DELTA_NET, **QWEN_EXPERTS, "intermediate_size": ...}),
    "qwen3-next": ("qwen3_next", {**DELTA_NET, **QWEN_EXPERTS, "mlp_only_layers": [1]}),
    "nemotron-3": ("nemotron_h", NEMOTRON),
    "granite-4.0-h": (
        "granitemoehybrid",
        {
            "layer_types": ["linear_attention", "full_attention"],
            "mamba_n_heads": 4,
            "mamba_d_state": 128,
            "intermediate_size": 64,
            "shared_intermediate_size": 96,
            "num_local_experts": 6,
            "position_embedding_type": "nope",
            "attention_multiplier": 0.1,
            "embedding_multiplier": 1.5,
            "residual_multiplier": 0.22,
            "logits_scaling": 2.5,
        },
    ),
    "lfm2.5": ("lfm2", {**LFM, "block_multiple_of": 96}),
    "lfm2.5-moe": (
        "lfm2_moe",
        {**LFM, "num_dense_layers": 1, "num_experts": 6, "moe_intermediate_size": 64},
    ),
    "gemma3-vision": ("gemma3", {**GEMMA, "head_dim": 128, "rope_parameters": GEMMA3_ROPES}),
    "mistral-small-3": ("mistral3", {"model_type": "mistral", "head_dim": 128}),
    "qwen2.5-vl": (
        "qwen2_5_vl",
        {"hidden_size": 256, "num_attention_heads": 2, "rope_parameters": MROPE},
    ),
    "qwen3-vl": ("qwen3_vl", {"head_dim": 128, "rope_parameters": MROPE}),
    "qwen3-vl-moe": ("qwen3_vl_moe", {**EXPERTS, "head_dim": 128, "rope_parameters": MROPE}),
    "qwen2-moe": ("qwen2_moe", {**QWEN_EXPERTS, "shared_expert_intermediate_size": 96}),
    "gemma4-12b": ("gemma4_unified", GEMMA4),
    "gemma4-26b-a4b": (
        "gemma4",
        {**GEMMA4, **EXPERTS, "enable_moe_block": True, "top_k_experts": 2},
    ),
    "gemma4-e2b": (
        "gemma4",
        {
            **GEMMA4,
            "num_hidden_layers": 5,
            "num_attention_heads": 2,
            "num_key_value_heads": 1,
            "layer_types": ["sliding_attention", *GEMMA4["layer_types"] * 2],
            "num_kv_shared_layers": 2,
            "use_double_wide_mlp": True,
            "attention_k_eq_v": False,
            "hidden_size_per_layer_input": 32,
            "vocab_size_per_layer_input": VOCAB_SIZE,
        },
    ),
    "gpt-oss": (
        "gpt_oss",
        {
            "head_dim": 64,
            "intermediate_size": 96,
            "num_local_experts": 6,
            "num_experts_per_tok": 2,
            "sliding_window": WINDOW,
            "swiglu_limit": 1.5,
            "rope_parameters": {**YARN, "truncate": False},
        },
    ),
}


def seeded_model(model_type: str, /, seed: int = 0, **overrides: Any) -> Any:
    """A transformers model. `overrides` are its config's arguments; `...` drops one."""
    import torch
    import transformers

    config = {
        "vocab_size": VOCAB_SIZE,
        "hidden_size": 128,
        "intermediate_size": 192,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 256,
        "pad_token_id": None,
        "bos_token_id": VOCAB_SIZE - 2,
        "eos_token_id": VOCAB_SIZE - 1,
        # Larger than the default, at which attention is nearly uniform and hides mistakes.
        "initializer_range": 0.1,
        **overrides,
    }
    torch.manual_seed(seed)
    config = {key: copy.deepcopy(value) for key, value in config.items() if value is not ...}
    if model_type == "gpt_oss" and not hasattr(transformers.GptOssConfig, "swiglu_limit"):
        config.pop("swiglu_limit", None)  # transformers 5.17 would save it and compute with 7
    if model_type in WRAPPERS:
        tied = {key: config[key] for key in ("tie_word_embeddings",) if key in config}
        config = {**copy.deepcopy(WRAPPERS[model_type]), **tied, "text_config": config}
    # Eager attention, because transformers' faster kinds leave out soft-capping.
    model = auto_class(model_type).from_config(
        transformers.AutoConfig.for_model(model_type, **config), attn_implementation="eager"
    )
    for name, tensor in model.state_dict().items():
        if name.endswith(".A_log"):  # at the usual start, a state is forgotten within a token
            tensor.copy_(torch.linspace(-5, 0, tensor.shape[-1]))
        elif name.endswith(".dt_bias"):
            tensor.fill_(-1)
        # Norms start as ones and biases as zeros.
        if tensor.dim() == 1 or name.endswith("_proj_bias"):
            tensor += 0.2 * torch.randn_like(tensor)
        if name.endswith("q_norm.weight") and model_type.startswith("gemma4"):
            # Its scores have no scale but this, and with ones a softmax would be all or nothing.
            tensor *= 2 * len(tensor) ** -0.5
    if model.get_input_embeddings().weight is model.get_output_embeddings().weight:
        # A tied head would repeat its input. A final scale that is 0 on average prevents that.
        for scale in model.get_decoder().children():
            if hasattr(scale, "weight") and scale.weight.dim() == 1:
                scale.weight.data += torch.randn_like(scale.weight) - 1
    return model.eval()


def auto_class(model_type: str) -> Any:
    """The class through which transformers makes or loads the whole model."""
    import transformers

    if model_type in WRAPPERS:
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM
