"""Finds the rows of a GGUF file that hold a tensor which has its name in transformers."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from gguf.constants import MODEL_ARCH_NAMES
from gguf.tensor_mapping import get_tensor_name_map

from accel.checkpoints.base import unsupported
from accel.checkpoints.gguf.ggml_types import SCALED_PARTS
from accel.checkpoints.gguf.header import Header, TensorInfo

_ARCHITECTURES = {name: number for number, name in MODEL_ARCH_NAMES.items()}
# The gguf package's releases lack it, and its tensors are GLM-5's.
_ARCHITECTURES.setdefault("deepseek32", _ARCHITECTURES["glm-dsa"])
_LAYER = re.compile(r".+?\.(?:layers|h)\.(\d+)\.(.+)")
_EXPERT = re.compile(r"(?<=experts)\.(\d+)")
#: What the converter renames before it looks in the gguf package's map, by the names' endings.
_RENAMED = {
    "e_score_correction_bias": "exp_probs_b.bias",
    "expert_bias": "exp_probs_b.bias",
    "dt_bias": "ssm_dt.bias",
    "k_scale": "attn_k.k_scale",
    "v_scale": "attn_v.v_scale",
    "sinks": "attn_sinks.weight",
    "layer_scalar": "layer_output_scale.weight",
    "router.scale": "ffn_gate_inp.scale",
    "router.per_expert_scale": "ffn_down_exps.scale",
    "in_proj_qkvz.weight": "ssm_in.weight",
    "enorm.weight": "nextn.enorm.weight",
    "hnorm.weight": "nextn.hnorm.weight",
    "eh_proj.weight": "nextn.eh_proj.weight",
    "shared_head.norm.weight": "nextn.shared_head_norm.weight",
    **{
        f"experts.{module}.{kind}": f"ffn_{part}_exps.{kind}"
        for part, other in (("gate", "w1"), ("up", "w3"), ("down", "w2"))
        for module in (f"{part}_proj", other)
        for kind in ("weight", "bias")
    },
}
#: Qwen's prediction head is stored as one more layer, as DeepSeek's is.
_PREDICTION_HEAD = {
    "mtp.layers.0.": "",
    "mtp.fc.": "eh_proj.",
    "mtp.pre_fc_norm_embedding.": "enorm.",
    "mtp.pre_fc_norm_hidden.": "hnorm.",
    "mtp.norm.": "shared_head.norm.",
}
#: Modules that a file may hold in other tensors than the map's: the first that it has count.
_ELSEWHERE = {
    "shared_mlp.input_linear.weight": (("ffn_gate_shexp", "ffn_up_shexp"), ("ffn_gate", "ffn_up")),
    "shared_mlp.output_linear.weight": (("ffn_down_shexp",), ("ffn_down",)),
    "self_attn.kv_b_proj.weight": (("attn_k_b", "attn_v_b"), ("attn_kv_b",)),
    "linear_attn.in_proj_b.weight": (("ssm_beta",), ("ssm_ba",)),
    "linear_attn.in_proj_a.weight": (("ssm_alpha",), ("ssm_ba",)),
}
#: Tensors that a file may join, one below the other.
_JOINED = {
    "ffn_gate_up_exps": ("ffn_gate_exps", "ffn_up_exps"),
    "ssm_beta_alpha": ("ssm_beta", "ssm_alpha"),
    "attn_qkv_gate": ("attn_qkv", "attn_gate"),
    "attn_qkv": ("attn_q", "attn_k", "attn_v"),
}


class Place(NamedTuple):
    #: The file's tensor, and what these rows of it are to llama.cpp, such as `attn_q.weight`.
    name: str
    role: str
    info: TensorInfo
    #: The one float32 by which its values are multiplied, if there is one.
    scale: TensorInfo | None = None

    @property
    def tensors(self) -> tuple[str, ...]:
        """The names of those in the file that it reads."""
        return (self.name, _scale_name(self.name)) if self.scale else (self.name,)

    def factor(self) -> float:
        return self.scale.floats()[0] if self.scale else 1.0


class Places:
    def __init__(self, header: Header, config: Mapping[str, Any]) -> None:
        self._tensors, self._config = header.tensors, config
        architecture = _ARCHITECTURES[header.values["general.architecture"]]
        self._map = get_tensor_name_map(architecture, config["num_hidden_layers"] + 1)
        # Loading asks several times for each of tens of thousands of experts' matrices.
        self._found: dict[str, list[Place]] = {}
        self._candidates = functools.cache(self._work_out_candidates)

    def find(self, name: str) -> list[Place]:
        """Nothing where the file lacks the tensor, and several where it has it in pieces."""
        if name not in self._found:
            self._found[name] = self._find(name)
        return self._found[name]

    def _find(self, name: str) -> list[Place]:
        expert = int(number[1]) if (number := _EXPERT.search(name)) else None
        for names in self._candidates(_EXPERT.sub("", name)):
            found = [self._place(own, expert) for own in names]
            if all(found):
                return [self._with_scale(place, expert) for place in found if place]
        return []

    def usual_name(self, name: str) -> str:
        """What llama.cpp would call it."""
        return self._candidates(_EXPERT.sub("", name))[0][0]

    def _work_out_candidates(self, name: str) -> list[list[str]]:
        for start, own in _PREDICTION_HEAD.items():
            if name.startswith(start):
                layer = self._config["num_hidden_layers"]
                name = f"model.layers.{layer}.{own}{name.removeprefix(start)}"
        if inside := _LAYER.fullmatch(name):
            block, parts = f"blk.{inside[1]}", inside[2].split(".")
            if ways := _ELSEWHERE.get(inside[2]):
                return [[f"{block}.{own}.weight" for own in way] for way in ways]
            for ending in (".".join(parts[first:]) for first in range(len(parts))):
                if ending in _RENAMED:
                    return [[f"{block}.{_RENAMED[ending]}"]]
        return [[self._map.get_name(name, try_suffixes=(".weight", ".bias")) or name]]

    def _place(self, name: str, expert: int | None) -> Place | None:
        role = name.split(".", 2)[2] if name.startswith("blk.") else name
        if info := self._tensors.get(name):
            return _of_expert(Place(name, role, info), expert)
        module, _, kind = role.rpartition(".")
        for joined, members in _JOINED.items():
            whole = name.removesuffix(role) + f"{joined}.{kind}"
            if module in members and whole in self._tensors:
                place = _of_expert(Place(whole, role, self._tensors[whole]), expert)
                return place and place._replace(info=self._member(place, joined, module))
        return None

    def _with_scale(self, place: Place, expert: int | None) -> Place:
        scale = self._tensors.get(_scale_name(place.name))
        # Gemma 4's converter multiplies these into the router's scales, which have the same name.
        is_the_routers = place.role == "ffn_down_exps.weight" and "enable_moe_block" in self._config
        if not scale or place.info.type not in SCALED_PARTS or is_the_routers:
            return place
        count = 1 if expert is None else self._tensors[place.name].shape[0]
        if (scale.type, scale.shape) != ("F32", (count,)):
            raise unsupported(f"GGUF with {scale.type} {list(scale.shape)} scales for {place.name}")
        return place._replace(scale=scale.part(expert or 0, (expert or 0) + 1))

    def _member(self, place: Place, joined: str, member: str) -> TensorInfo:
        """All but the first of the members have a known size."""
        config, members, info = self._config, _JOINED[joined], place.info
        rows, layer = info.shape[0], int(place.name.split(".")[1])
        is_global = "global_head_dim" in config and config["layer_types"][layer] == "full_attention"
        if joined == "attn_qkv" and is_global:
            size = config["num_global_key_value_heads"] * config["global_head_dim"]
        elif joined == "attn_qkv":
            size = config["num_key_value_heads"] * config["head_dim"]
        elif joined == "attn_qkv_gate":
            size = config["linear_num_value_heads"] * config["linear_value_head_dim"]
        else:
            size = rows // len(members)
        end = rows - size * (len(members) - 1 - members.index(member))
        return info.part(max(0, end - size) if member != members[0] else 0, max(0, end))


def last_experts(names: Iterable[str]) -> Iterable[str]:
    """Without a layer's other experts, which lie in the same tensor and have the same shape."""
    return {_EXPERT.sub("", name): name for name in names}.values()


def _scale_name(name: str) -> str:
    return f"{name.removesuffix('.weight')}.scale"


def _of_expert(place: Place, expert: int | None) -> Place | None:
    if expert is None:
        return place
    if len(place.info.shape) < 2 or expert >= place.info.shape[0]:
        return None
    one = place.info.part(expert, expert + 1)
    return place._replace(info=one._replace(shape=one.shape[1:]))
