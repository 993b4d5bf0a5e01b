"""Each model family, as a short description over the shared blocks."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from accel.checkpoints.schemes import recognise
from accel.models.config import Config
from accel.models.families import (
    deepseek,
    falcon,
    gemma,
    gemma4,
    glm,
    gpt_oss,
    granite,
    lfm,
    llama,
    mamba,
    minimax,
    ministral,
    qwen,
    qwen_hybrid,
    smollm,
    sparse,
)
from accel.models.families.wrapper import BESIDE_TOWERS, INSIDE_MODEL, PLAIN, Wrapper
from accel.models.spec import ModelSpec
from accel.spi import Finding, InputError


class Family(NamedTuple):
    #: The entry of `architectures` that it runs.
    architecture: str
    describe: Callable[[Config], ModelSpec]


def _any_text(config: Config) -> ModelSpec:
    """For a wrapper that takes whichever family its `text_config` names."""
    return _family(config.values).describe(config)


_LLAVA_TOWERS = "vision_tower", "multi_modal_projector"
_GEMMA4_TOWERS = "vision_tower", "audio_tower", "vision_embedder", "embed_vision", "embed_audio"

#: Each family under its `model_type`.
FAMILIES: Mapping[str, Family] = {
    "llama": Family("LlamaForCausalLM", llama.llama),
    "mistral": Family("MistralForCausalLM", llama.mistral),
    "mixtral": Family("MixtralForCausalLM", llama.mixtral),
    "phi3": Family("Phi3ForCausalLM", llama.phi3),
    "qwen2": Family("Qwen2ForCausalLM", qwen.qwen2),
    "qwen2_moe": Family("Qwen2MoeForCausalLM", qwen.qwen2_moe),
    "qwen3": Family("Qwen3ForCausalLM", qwen.qwen3),
    "qwen3_moe": Family("Qwen3MoeForCausalLM", qwen.qwen3_moe),
    "gemma2": Family("Gemma2ForCausalLM", gemma.gemma2),
    "gemma3_text": Family("Gemma3ForCausalLM", gemma.gemma3_text),
    "gemma3": Family(
        "Gemma3ForConditionalGeneration", Wrapper(gemma.gemma3_text, BESIDE_TOWERS, _LLAVA_TOWERS)
    ),
    "gemma4_text": Family("Gemma4ForCausalLM", gemma4.gemma4_text),
    "gemma4": Family(
        "Gemma4ForConditionalGeneration", Wrapper(gemma4.gemma4_text, INSIDE_MODEL, _GEMMA4_TOWERS)
    ),
    "gemma4_unified_text": Family("Gemma4UnifiedForCausalLM", gemma4.gemma4_unified_text),
    "gemma4_unified": Family(
        "Gemma4UnifiedForConditionalGeneration",
        Wrapper(gemma4.gemma4_unified_text, INSIDE_MODEL, _GEMMA4_TOWERS),
    ),
    "granite": Family("GraniteForCausalLM", granite.granite),
    "smollm3": Family("SmolLM3ForCausalLM", smollm.smollm3),
    "glm4_moe": Family("Glm4MoeForCausalLM", glm.glm4_moe),
    "minimax_m2": Family("MiniMaxM2ForCausalLM", minimax.minimax_m2),
    "ministral3": Family("Ministral3ForCausalLM", ministral.ministral3),
    "falcon": Family("FalconForCausalLM", falcon.falcon),
    "RefinedWeb": Family("RWForCausalLM", falcon.first_falcon_40b),
    "RefinedWebModel": Family("RWForCausalLM", falcon.falcon),
    "deepseek_v3": Family("DeepseekV3ForCausalLM", deepseek.deepseek_v3),
    "deepseek_v32": Family("DeepseekV32ForCausalLM", sparse.deepseek_v32),
    "glm_moe_dsa": Family("GlmMoeDsaForCausalLM", sparse.glm_moe_dsa),
    "kimi_k2": Family("DeepseekV3ForCausalLM", deepseek.deepseek_v3),
    "glm4_moe_lite": Family("Glm4MoeLiteForCausalLM", deepseek.glm4_moe_lite),
    "qwen2_5_vl": Family(
        "Qwen2_5_VLForConditionalGeneration",
        Wrapper(qwen.qwen2_5_vl_text, PLAIN, ("visual",), either_ties=True),
    ),
    "qwen3_vl": Family(
        "Qwen3VLForConditionalGeneration", Wrapper(qwen.qwen3_vl_text, INSIDE_MODEL, ("visual",))
    ),
    "qwen3_vl_moe": Family(
        "Qwen3VLMoeForConditionalGeneration",
        Wrapper(qwen.qwen3_vl_moe_text, INSIDE_MODEL, ("visual",)),
    ),
    "gpt_oss": Family("GptOssForCausalLM", gpt_oss.gpt_oss),
    "qwen3_next": Family("Qwen3NextForCausalLM", qwen_hybrid.qwen3_next),
    "qwen3_5_text": Family("Qwen3_5ForCausalLM", qwen_hybrid.qwen3_5_text),
    "qwen3_5": Family(
        "Qwen3_5ForConditionalGeneration",
        Wrapper(qwen_hybrid.qwen3_5_text, INSIDE_MODEL, ("visual",)),
    ),
    "qwen3_5_moe_text": Family("Qwen3_5MoeForCausalLM", qwen_hybrid.qwen3_5_moe_text),
    "qwen3_5_moe": Family(
        "Qwen3_5MoeForConditionalGeneration",
        Wrapper(qwen_hybrid.qwen3_5_moe_text, INSIDE_MODEL, ("visual",)),
    ),
    "nemotron_h": Family("NemotronHForCausalLM", mamba.nemotron_h),
    "granitemoehybrid": Family("GraniteMoeHybridForCausalLM", mamba.granite_hybrid),
    "lfm2": Family("Lfm2ForCausalLM", lfm.lfm2),
    "lfm2_moe": Family("Lfm2MoeForCausalLM", lfm.lfm2_moe),
    "mistral3": Family(
        "Mistral3ForConditionalGeneration", Wrapper(_any_text, BESIDE_TOWERS, _LLAVA_TOWERS)
    ),
}


def describe(values: Mapping[str, Any]) -> ModelSpec:
    """The architecture that a config.json describes."""
    spec = _family(values).describe(Config(values))
    recognise(values)  # refuses a quantization that cannot be read
    return spec


def _family(values: Mapping[str, Any]) -> Family:
    model_type = values.get("model_type")
    listed = values.get("architectures") or []
    architectures = listed if isinstance(listed, list) else [listed]
    for name, family in FAMILIES.items():
        # A first Falcon that was saved again keeps its model_type under the new class's name.
        renamed = name.startswith("RefinedWeb") and "FalconForCausalLM" in architectures
        named = family.architecture in architectures or renamed
        if (model_type == name and (named or not architectures)) or (named and not model_type):
            return family
    found = f"{', '.join(map(str, architectures)) or 'unnamed'} (model_type {model_type})"
    known = ", ".join(f"{family.architecture} ({name})" for name, family in FAMILIES.items())
    message = f"Accel cannot run this model's architecture: {found}."
    raise InputError(Finding.error("architecture-unknown", message, f"It knows: {known}."))
