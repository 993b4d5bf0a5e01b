"""The sizes in published configs, and the keys that change their arithmetic."""

MISTRAL_7B = {
    "model_type": "mistral",
    "dtype": "bfloat16",
    "vocab_size": 32_000,
    "hidden_size": 4096,
    "intermediate_size": 14_336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 32_768,
}
LLAMA_2_13B = {
    "model_type": "llama",
    "dtype": "float16",
    "vocab_size": 32_000,
    "hidden_size": 5120,
    "intermediate_size": 13_824,
    "num_hidden_layers": 40,
    "num_attention_heads": 40,
    "max_position_embeddings": 4096,
}
FALCON_40B = {
    "model_type": "falcon",
    "dtype": "bfloat16",
    "vocab_size": 65_024,
    "hidden_size": 8192,
    "num_hidden_layers": 60,
    "num_attention_heads": 128,
    "num_kv_heads": 8,
    "new_decoder_architecture": True,
}
DEEPSEEK_V3 = {
    "model_type": "deepseek_v3",
    "dtype": "bfloat16",
    "vocab_size": 129_280,
    "hidden_size": 7168,
    "intermediate_size": 18_432,
    "moe_intermediate_size": 2048,
    "num_hidden_layers": 61,
    "num_attention_heads": 128,
    "n_routed_experts": 256,
    "num_experts_per_tok": 8,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
    "max_position_embeddings": 163_840,
}


def _sizes(model_type, vocab, hidden, inner, layers, heads, kv_heads, positions, **more):
    return {
        "model_type": model_type,
        "torch_dtype": "bfloat16",
        "vocab_size": vocab,
        "hidden_size": hidden,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "max_position_embeddings": positions,
        **more,
    }


def _gemma4(*sizes, **more):
    usual = {"attention_k_eq_v": True, "hidden_size_per_layer_input": 0}
    text = _sizes("gemma4_text", 2**18, *sizes, 2**17, **{**usual, **more})
    return {"model_type": "gemma4", "dtype": "bfloat16", "text_config": text}


def _longrope(spelling):
    """The factors are made up; only their number is the models' own."""
    short, long = ([1 + wave * step for wave in range(48)] for step in (0.03, 1.3))
    return {"type": spelling, "short_factor": short, "long_factor": long}


_ORIGINAL = "original_max_position_embeddings"
_TIED = {"tie_word_embeddings": True}
_UNWINDOWED = {"rope_theta": 1e6, "sliding_window": None}
_QWEN = {"rope_theta": 1e6, "use_sliding_window": False, "max_window_layers": 21}
_PHI3 = _sizes(
    "phi3", 32_064, 3072, 8192, 32, 32, 32, 2**17, sliding_window=2**18, **{_ORIGINAL: 4096}
)

PUBLISHED = {
    "mistral-7b-v0.1": {**MISTRAL_7B, "sliding_window": 4096},
    "mistral-7b-v0.3": {**MISTRAL_7B, **_UNWINDOWED, "vocab_size": 2**15},
    "mistral-nemo": _sizes(
        "mistral", 2**17, 5120, 14_336, 40, 32, 8, 2**17, head_dim=128, **_UNWINDOWED
    ),
    "mixtral-8x7b": {**MISTRAL_7B, **_UNWINDOWED, "model_type": "mixtral", "num_local_experts": 8},
    "llama-2-13b": {**LLAMA_2_13B, "rope_scaling": None, "pretraining_tp": 1},
    "llama-3.2-1b": {
        **_sizes("llama", 128_256, 2048, 8192, 16, 32, 8, 2**17, rope_theta=5e5, **_TIED),
        "rope_scaling": {
            "rope_type": "llama3",
            "factor": 32.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            _ORIGINAL: 8192,
        },
    },
    "falcon-7b": {
        "model_type": "falcon",
        "vocab_size": 65_024,
        "hidden_size": 4544,
        "num_hidden_layers": 32,
        "num_attention_heads": 71,
        "num_kv_heads": 71,
        "multi_query": True,
    },
    "falcon-40b": {**FALCON_40B, "multi_query": True, "alibi": False},
    "qwen2.5-7b-yarn": {
        **_sizes("qwen2", 152_064, 3584, 18_944, 28, 28, 4, 2**15, sliding_window=2**17, **_QWEN),
        "rope_scaling": {"type": "yarn", "factor": 4.0, _ORIGINAL: 2**15},
    },
    "qwen3-0.6b": _sizes("qwen3", 151_936, 1024, 3072, 28, 16, 8, 40_960, **_QWEN, **_TIED),
    "qwen3-30b-a3b": {
        **_sizes("qwen3_moe", 151_936, 2048, 6144, 48, 32, 4, 40_960, head_dim=128, **_QWEN),
        "num_experts": 128,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 768,
        "mlp_only_layers": [],
    },
    "gemma-2-27b": {
        **_sizes("gemma2", 256_000, 4608, 36_864, 46, 32, 16, 8192, head_dim=128),
        "query_pre_attn_scalar": 144,
        "hidden_act": "gelu_pytorch_tanh",
    },
    "gemma-3-1b": {
        **_sizes("gemma3_text", 2**18, 1152, 6912, 26, 4, 1, 2**15, sliding_window=512),
        "attn_logit_softcapping": None,
        "rope_local_base_freq": 10_000,
        "rope_scaling": None,
    },
    "gemma-3-4b": {
        "model_type": "gemma3",
        "torch_dtype": "bfloat16",
        "text_config": {
            "hidden_size": 2560,
            "intermediate_size": 10_240,
            "num_hidden_layers": 34,
            "rope_scaling": {"rope_type": "linear", "factor": 8.0},
            "sliding_window": 1024,
            # As a fine-tuned copy has it.
            "dtype": None,
        },
    },
    "qwen2.5-vl-7b": {
        **_sizes("qwen2_5_vl", 152_064, 3584, 18_944, 28, 28, 4, 128_000, **_QWEN),
        "rope_scaling": {"type": "mrope", "mrope_section": [16, 24, 24]},
    },
    "qwen3-vl-8b": {
        "model_type": "qwen3_vl",
        "dtype": "bfloat16",
        "text_config": _sizes("qwen3_vl_text", 151_936, 4096, 12_288, 36, 32, 8, 2**18),
    },
    "glm-4.7-flash": {
        **_sizes("glm4_moe_lite", 154_880, 2048, 10_240, 47, 20, 20, 202_752, rope_theta=1e6),
        "n_routed_experts": 64,
        "num_experts_per_tok": 4,
        "moe_intermediate_size": 1536,
        "kv_lora_rank": 512,
        "qk_nope_head_dim": 192,
        "qk_rope_head_dim": 64,
        "v_head_dim": 256,
    },
    "gpt-oss-20b": {
        **_sizes("gpt_oss", 201_088, 2880, 2880, 24, 64, 8, 2**17, num_local_experts=32),
        "rope_scaling": {"rope_type": "yarn", "factor": 32.0, "truncate": False, _ORIGINAL: 4096},
    },
    "gemma-4-31b": _gemma4(5376, 21_504, 60, 32, 16, num_global_key_value_heads=4),
    "gemma-4-26b-a4b": _gemma4(
        *(2816, 2112, 30, 16, 8),
        num_global_key_value_heads=2,
        enable_moe_block=True,
        num_experts=128,
        top_k_experts=8,
        moe_intermediate_size=704,
    ),
    "gemma-4-e4b": _gemma4(
        *(2560, 10_240, 42, 8, 2),
        attention_k_eq_v=False,
        hidden_size_per_layer_input=256,
        num_kv_shared_layers=18,
    ),
    "phi-3-mini-4k": {**_PHI3, "max_position_embeddings": 4096, "sliding_window": 2047},
    "phi-3-mini-128k": {**_PHI3, "rope_scaling": _longrope("su")},
    "phi-4-mini": {
        **_PHI3,
        **_TIED,
        "vocab_size": 200_064,
        "num_attention_heads": 24,
        "num_key_value_heads": 8,
        "partial_rotary_factor": 0.75,
        "rope_scaling": _longrope("longrope"),
    },
    "granite-4.1-3b": {
        **_sizes("granite", 100_352, 2560, 8192, 40, 40, 8, 2**17, **_TIED),
        "attention_multiplier": 2**-6,
    },
    "smollm3-3b": _sizes("smollm3", 128_256, 2048, 11_008, 36, 16, 4, 2**15),
    "glm-4.7": {
        **_sizes("glm4_moe", 151_552, 5120, 12_288, 92, 96, 8, 202_752, head_dim=128),
        "n_routed_experts": 160,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 1536,
        "first_k_dense_replace": 3,
    },
    "minimax-m2": {
        **_sizes("minimax_m2", 200_064, 3072, 1536, 62, 48, 8, 204_800, rotary_dim=64),
        "head_dim": 128,
        "num_local_experts": 256,
        "num_experts_per_tok": 8,
    },
    "devstral-small-2": {
        **_sizes("ministral3", 2**17, 5120, 2**15, 40, 32, 8, 393_216),
        "rope_parameters": {
            "rope_type": "yarn",
            "rope_theta": 1e8,
            "factor": 48.0,
            "mscale": 1.0,
            "mscale_all_dim": 1.0,
            "llama_4_scaling_beta": 0.1,
            _ORIGINAL: 8192,
        },
    },
    "deepseek-v3.2": {**DEEPSEEK_V3, "model_type": "deepseek_v32"},
    "glm-5.3": {
        **DEEPSEEK_V3,
        **_sizes("glm_moe_dsa", 154_880, 6144, 12_288, 78, 64, 64, 2**20, head_dim=192),
        "qk_nope_head_dim": 192,
        "v_head_dim": 256,
        "index_topk_freq": 4,
        "index_skip_topk_offset": 3,
        "rope_parameters": {"rope_type": "default", "rope_theta": 8e6},
    },
    "deepseek-v3": {
        **DEEPSEEK_V3,
        "scoring_func": "sigmoid",
        "topk_method": "noaux_tc",
        "rope_scaling": {
            "type": "yarn",
            "factor": 40,
            "mscale": 1.0,
            "mscale_all_dim": 1.0,
            _ORIGINAL: 4096,
        },
    },
}
