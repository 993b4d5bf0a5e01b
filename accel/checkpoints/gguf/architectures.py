"""What each of llama.cpp's architectures adds to the config that all of them share."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from gguf.constants import ExpertGatingFuncType

from accel.checkpoints.base import unsupported
from accel.checkpoints.gguf.header import Header

ConfigValues = dict[str, Any]

#: Gemma 27B scales its attention otherwise, and llama.cpp too knows it only by its depth.
_GEMMA_27B_LAYERS = {"gemma2": 46, "gemma3": 62}
#: The first files of Gemma 2 leave it out.
_GEMMA2_WINDOW = 4096
#: The first files of DeepSeek-V3 leave out its groups of experts, and how many of them are used.
_DEEPSEEK_EXPERTS, _DEEPSEEK_GROUPS = 256, (8, 4)
#: DeepSeek's files hold this multiple of `mscale_all_dim`.
_DEEPSEEK_LOG_MULTIPLIER = 0.1
#: GLM-5.2 brought this context, and an indexer in every fourth layer, which its first files omit.
_GLM_SHARING_CONTEXT = 2**20
_GLM_SHARING = {"index_topk_freq": 4, "index_skip_topk_offset": 3}
_ATTENDS, _RECURS, _SLIDES = "full_attention", "linear_attention", "sliding_attention"


class File(NamedTuple):
    header: Header
    #: The architecture's own metadata, without its prefix.
    own: ConfigValues
    #: The keys that every architecture has.
    config: ConfigValues

    @property
    def layers(self) -> range:
        return range(self.config["num_hidden_layers"])

    def has(self, tensor: str, layer: int | None = None) -> bool:
        """Whether that layer, or else any, has a tensor such as `attn_q.bias`."""
        layers = self.layers if layer is None else [layer]
        return any(f"blk.{each}.{tensor}" in self.header.tensors for each in layers)

    def renamed(self, **keys: str) -> ConfigValues:
        """The metadata that it has of these, under the config's names."""
        return {name: self.own[key] for name, key in keys.items() if key in self.own}


Describe = Callable[[File], ConfigValues]


def _plain(model_type: str, **more: Any) -> Describe:
    return lambda file: {"model_type": model_type, **more}


def _biases(file: File) -> ConfigValues:
    return {"attention_bias": file.has("attn_output.bias"), "mlp_bias": file.has("ffn_down.bias")}


def _llama(file: File) -> ConfigValues:
    return {"model_type": "mixtral" if file.own.get("expert_count") else "llama", **_biases(file)}


def _mistral3(file: File) -> ConfigValues:
    rope = dict(file.config["rope_scaling"] or {})
    if whole := file.own.get("rope.scaling.yarn_log_multiplier"):
        rope |= {"mscale": 1.0, "mscale_all_dim": whole}
    if not (gain := file.own.get("attention.temperature_scale")):
        return _llama(file) | {"rope_scaling": rope or None}
    return {"model_type": "ministral3", "rope_scaling": rope | {"llama_4_scaling_beta": gain}}


def _smollm3(file: File) -> ConfigValues:
    rotates = list(map(int, file.own.get("attention.rope_pattern", ())))
    return {"model_type": "smollm3", "no_rope_layers": rotates or None, **_biases(file)}


def _phi3(file: File) -> ConfigValues:
    """In transformers this key's default would win over the one in `rope_scaling`."""
    original = file.renamed(original_max_position_embeddings="rope.scaling.original_context_length")
    return {"model_type": "phi3", **original}


def _falcon(file: File) -> ConfigValues:
    kv_heads, two_norms = file.config["num_key_value_heads"], file.has("attn_norm_2.weight")
    return {
        "model_type": "falcon",
        "new_decoder_architecture": two_norms or kv_heads > 1,
        "num_ln_in_parallel_attn": 1 + two_norms,
        "num_kv_heads": kv_heads,
        "bias": file.has("attn_output.bias"),
    }


def _windows(file: File) -> ConfigValues:
    pattern = file.own.get("attention.sliding_window_pattern")
    if isinstance(pattern, list):
        return {"layer_types": [_SLIDES if slides else _ATTENDS for slides in pattern]}
    return {"sliding_window_pattern": pattern} if pattern else {}


def _gemma(file: File) -> ConfigValues:
    name, config = file.header.values["general.architecture"], file.config
    is_27b = config["num_hidden_layers"] == _GEMMA_27B_LAYERS[name]
    by_width = config["hidden_size"] // config["num_attention_heads"]
    more = {
        "model_type": "gemma3_text" if name == "gemma3" else name,
        "query_pre_attn_scalar": by_width if is_27b else config["head_dim"],
        "rope_local_base_freq": file.own.get("rope.freq_base_swa"),
    }
    if name == "gemma2" and "attention.sliding_window" not in file.own:
        more["sliding_window"] = _GEMMA2_WINDOW
    return more | _windows(file)


def _gemma4(file: File) -> ConfigValues:
    own, tensors = file.own, file.header.tensors
    slides = own["attention.sliding_window_pattern"]
    local, whole = (slides.index(kind) if kind in slides else 0 for kind in (True, False))
    kv_heads, inner = (
        value if isinstance(value := own[key], list) else [value] * len(slides)
        for key in ("attention.head_count_kv", "feed_forward_length")
    )
    # A wave that does not turn is given a huge period.
    periods = tensors["rope_freqs.weight"].floats()
    head_dim = own["attention.key_length_swa"]
    per_layer = tensors.get("per_layer_token_embd.weight")
    return {
        "model_type": "gemma4_text",
        "head_dim": head_dim,
        "global_head_dim": own["attention.key_length"],
        "num_key_value_heads": kv_heads[local],
        "num_global_key_value_heads": kv_heads[whole],
        "attention_k_eq_v": file.has("attn_k.weight", whole) > file.has("attn_v.weight", whole),
        "num_kv_shared_layers": own.get("attention.shared_kv_layers", 0),
        "intermediate_size": inner[0],
        "use_double_wide_mlp": inner[-1] > inner[0],
        "hidden_size_per_layer_input": own.get("embedding_length_per_layer_input", 0),
        "vocab_size_per_layer_input": per_layer.rows if per_layer else file.config["vocab_size"],
        "enable_moe_block": file.has("ffn_gate_inp.weight"),
        **file.renamed(num_experts="expert_count", top_k_experts="expert_used_count"),
        "rope_parameters": {
            _ATTENDS: {
                "rope_type": "proportional",
                "rope_theta": own["rope.freq_base"],
                "partial_rotary_factor": periods.count(1.0) / len(periods),
            },
            _SLIDES: {
                "rope_type": "default",
                "rope_theta": own["rope.freq_base_swa"],
                "partial_rotary_factor": own.get("rope.dimension_count_swa", head_dim) / head_dim,
            },
        },
        **_windows(file),
    }


def _gpt_oss(file: File) -> ConfigValues:
    rope = file.config["rope_scaling"] or {"rope_type": "default"}
    return {"model_type": "gpt_oss", "rope_scaling": {"truncate": False, **rope}}


def _sigmoid_routing(file: File, groups: tuple[int, int] = (1, 1)) -> ConfigValues:
    """As DeepSeek-V3's. Not every file names its function, but only this one has a bias."""
    own = file.own
    is_softmax = own.get("expert_gating_func") == ExpertGatingFuncType.SOFTMAX
    if file.has("ffn_gate_inp.weight") and (is_softmax or not file.has("exp_probs_b.bias")):
        raise unsupported(f"GGUF {file.header.values['general.architecture']} with softmax routing")
    return {
        "n_routed_experts": own.get("expert_count"),
        "n_shared_experts": own.get("expert_shared_count", 0),
        "first_k_dense_replace": own.get("leading_dense_block_count", 0),
        "norm_topk_prob": own.get("expert_weights_norm", False),
        "routed_scaling_factor": own.get("expert_weights_scale") or 1.0,
        "n_group": own.get("expert_group_count") or groups[0],
        "topk_group": own.get("expert_group_used_count") or groups[1],
        "num_nextn_predict_layers": own.get("nextn_predict_layers", 0),
    }


def _deepseek(file: File, model_type: str = "deepseek_v3") -> ConfigValues:
    own, rope = file.own, file.config["rope_scaling"]
    key_dim, value_dim = (
        own.get(f"attention.{key}_length_mla") or own[f"attention.{key}_length"]
        for key in ("key", "value")
    )
    if rope and (multiplier := own.get("rope.scaling.yarn_log_multiplier")):
        rope |= dict.fromkeys(("mscale", "mscale_all_dim"), multiplier / _DEEPSEEK_LOG_MULTIPLIER)
    is_deepseek = own.get("expert_count") == _DEEPSEEK_EXPERTS and model_type != "glm_moe_dsa"
    return {
        "model_type": model_type,
        "num_key_value_heads": file.config["num_attention_heads"],
        "head_dim": own["rope.dimension_count"],
        "partial_rotary_factor": 1,
        "q_lora_rank": own.get("attention.q_lora_rank") or None,
        "kv_lora_rank": own["attention.kv_lora_rank"],
        "qk_rope_head_dim": own["rope.dimension_count"],
        "qk_nope_head_dim": key_dim - own["rope.dimension_count"],
        "v_head_dim": value_dim,
        **_sigmoid_routing(file, _DEEPSEEK_GROUPS if is_deepseek else (1, 1)),
        **file.renamed(
            index_n_heads="attention.indexer.head_count",
            index_head_dim="attention.indexer.key_length",
            index_topk="attention.indexer.top_k",
        ),
    }


def _glm_sparse(file: File) -> ConfigValues:
    values = _deepseek(file, "glm_moe_dsa")
    if has_indexer := file.own.get("attention.indexer.types"):
        return values | {"indexer_types": ["full" if own else "shared" for own in has_indexer]}
    return values | (_GLM_SHARING if file.own["context_length"] >= _GLM_SHARING_CONTEXT else {})


def _glm4_moe(file: File) -> ConfigValues:
    return {
        "model_type": "glm4_moe",
        "partial_rotary_factor": file.config.get("partial_rotary_factor", 1),
        "attention_bias": file.has("attn_q.bias") or file.has("attn_qkv.bias"),
        "use_qk_norm": file.has("attn_q_norm.weight"),
        **_sigmoid_routing(file),
    }


def _qwen_experts(model_type: str, normalize: bool = True) -> Describe:
    return lambda file: {
        "model_type": model_type,
        "norm_topk_prob": normalize,
        **file.renamed(
            num_experts="expert_count",
            shared_expert_intermediate_size="expert_shared_feed_forward_length",
        ),
    }


def _layer_types(file: File, marker: str, recurrent: str = _RECURS) -> list[str]:
    return [recurrent if file.has(marker, layer) else _ATTENDS for layer in file.layers]


def _delta_net(file: File) -> ConfigValues:
    """Later files of Qwen3-Next part its projections, which makes it Qwen3.5."""
    own = file.own
    model_type = "qwen3_5_moe_text" if own.get("expert_count") else "qwen3_5_text"
    return {
        **_qwen_experts("qwen3_next" if file.has("ssm_in.weight") else model_type)(file),
        "layer_types": _layer_types(file, "ssm_out.weight"),
        "partial_rotary_factor": file.config.get("partial_rotary_factor", 1),
        "linear_conv_kernel_dim": own["ssm.conv_kernel"],
        "linear_key_head_dim": own["ssm.state_size"],
        "linear_num_key_heads": own["ssm.group_count"],
        "linear_num_value_heads": own["ssm.time_step_rank"],
        "linear_value_head_dim": own["ssm.inner_size"] // own["ssm.time_step_rank"],
    }


def _granite(file: File) -> ConfigValues:
    own = file.own
    values = _biases(file) | file.renamed(
        embedding_multiplier="embedding_scale",
        residual_multiplier="residual_scale",
        logits_scaling="logit_scale",
    )
    values["attention_multiplier"] = own.get("attention.scale") or file.config["head_dim"] ** -0.5
    # llama.cpp uses this key for whether there is any RoPE.
    rotates, experts = own.get("rope.scaling.finetuned", True), own.get("expert_count", 0)
    if rotates and not experts and not file.has("ssm_in.weight"):
        return {"model_type": "granite", **values}
    if experts and not file.has("ffn_down_shexp.weight"):
        raise unsupported("GGUF granitemoe without a shared expert")
    if file.has("ssm_in.weight"):
        values |= {
            "mamba_n_heads": own["ssm.time_step_rank"],
            "mamba_expand": own["ssm.inner_size"] // file.config["hidden_size"],
            "mamba_n_groups": own["ssm.group_count"],
            "mamba_d_state": own["ssm.state_size"],
            "mamba_d_conv": own["ssm.conv_kernel"],
            "mamba_conv_bias": file.has("ssm_conv1d.bias"),
        }
    inner = own.get("expert_shared_feed_forward_length") or file.config["intermediate_size"]
    return values | {
        "model_type": "granitemoehybrid",
        "layer_types": _layer_types(file, "ssm_in.weight"),
        "position_embedding_type": "rope" if rotates else "nope",
        "num_local_experts": experts,
        "shared_intermediate_size": inner,
    }


def _nemotron(file: File) -> ConfigValues:
    own = file.own
    markers = {"ssm_in": _RECURS, "attn_output": _ATTENDS, "ffn_gate_inp": "moe"}
    kinds = [
        next((kind for name, kind in markers.items() if file.has(f"{name}.weight", layer)), "mlp")
        for layer in file.layers
    ]
    mlp = file.header.tensors[f"blk.{kinds.index('mlp')}.ffn_up.weight"] if "mlp" in kinds else None
    return {
        "model_type": "nemotron_h",
        "intermediate_size": mlp.rows if mlp else file.config["intermediate_size"],
        "layers_block_type": kinds,
        "mamba_num_heads": own["ssm.time_step_rank"],
        "mamba_head_dim": own["ssm.inner_size"] // own["ssm.time_step_rank"],
        "n_groups": own["ssm.group_count"],
        "ssm_state_size": own["ssm.state_size"],
        "conv_kernel": own["ssm.conv_kernel"],
        "use_conv_bias": file.has("ssm_conv1d.bias"),
        "mlp_bias": file.has("ffn_down.bias"),
        **file.renamed(
            layer_norm_epsilon="attention.layer_norm_rms_epsilon",
            moe_shared_expert_intermediate_size="expert_shared_feed_forward_length",
            moe_latent_size="moe_latent_size",
        ),
        **(_sigmoid_routing(file) if "moe" in kinds else {}),
    }


def _lfm(file: File) -> ConfigValues:
    return {
        "model_type": "lfm2_moe" if file.own.get("expert_count") else "lfm2",
        "layer_types": _layer_types(file, "shortconv.conv.weight", "conv"),
        "conv_L_cache": file.own["shortconv.l_cache"],
        "conv_bias": file.has("shortconv.conv.bias"),
        "block_auto_adjust_ff_dim": False,
        "norm_eps": file.config["rms_norm_eps"],
        **file.renamed(
            num_experts="expert_count",
            num_dense_layers="leading_dense_block_count",
            routed_scaling_factor="expert_weights_scale",
        ),
    }


#: By `general.architecture`. A vision model's file holds its text half, where M-RoPE is RoPE.
ARCHITECTURES: Mapping[Any, Describe] = {
    "llama": _llama,
    "mistral3": _mistral3,
    "smollm3": _smollm3,
    "phi3": _phi3,
    "falcon": _falcon,
    **dict.fromkeys(("qwen2", "qwen2vl"), _plain("qwen2")),
    "qwen2moe": _qwen_experts("qwen2_moe", normalize=False),
    **dict.fromkeys(("qwen3", "qwen3vl"), _plain("qwen3")),
    **dict.fromkeys(("qwen3moe", "qwen3vlmoe"), _qwen_experts("qwen3_moe")),
    **dict.fromkeys(("qwen3next", "qwen35", "qwen35moe"), _delta_net),
    **dict.fromkeys(("gemma2", "gemma3"), _gemma),
    "gemma4": _gemma4,
    "gpt-oss": _gpt_oss,
    "deepseek2": _deepseek,
    "deepseek32": lambda file: _deepseek(file, "deepseek_v32"),
    "glm-dsa": _glm_sparse,
    "glm4moe": _glm4_moe,
    "minimax-m2": _plain("minimax_m2"),
    **dict.fromkeys(("granite", "granitemoe", "granitehybrid"), _granite),
    **dict.fromkeys(("nemotron_h", "nemotron_h_moe"), _nemotron),
    **dict.fromkeys(("lfm2", "lfm2moe"), _lfm),
}
