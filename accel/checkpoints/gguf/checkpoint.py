"""A GGUF file's tensors, under the names and in the row order that transformers has."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from accel.checkpoints import base
from accel.checkpoints.base import Shapes, Stored
from accel.checkpoints.gguf.config import ROPE_TENSORS
from accel.checkpoints.gguf.ggml_types import stored_as
from accel.checkpoints.gguf.header import Header, TensorInfo
from accel.spi import Weight, lazy

if TYPE_CHECKING:
    from torch import Tensor

_OUTER = {"model.embed_tokens": "token_embd", "model.norm": "output_norm", "lm_head": "output"}
_IN_LAYER = {
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.qkv_proj": "attn_qkv",
    "self_attn.o_proj": "attn_output",
    "self_attn.q_norm": "attn_q_norm",
    "self_attn.k_norm": "attn_k_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.gate_up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
    "mlp.gate": "ffn_gate_inp",
    "mlp.experts.gate_proj": "ffn_gate_exps",
    "mlp.experts.up_proj": "ffn_up_exps",
    "mlp.experts.down_proj": "ffn_down_exps",
    "block_sparse_moe.gate": "ffn_gate_inp",
    "block_sparse_moe.experts.w1": "ffn_gate_exps",
    "block_sparse_moe.experts.w3": "ffn_up_exps",
    "block_sparse_moe.experts.w2": "ffn_down_exps",
}
_GEMMA_NORMS = {
    "post_attention_layernorm": "post_attention_norm",
    "pre_feedforward_layernorm": "ffn_norm",
    "post_feedforward_layernorm": "post_ffw_norm",
}
_LAYER = re.compile(r"model\.layers\.(\d+)\.(.+)")
_EXPERT = re.compile(r"(?<=experts)\.(\d+)")
_decode = lazy("accel.checkpoints.gguf.tensors:decode")


class GgufCheckpoint:
    label = "GGUF"

    def __init__(self, header: Header, config: Mapping[str, Any]) -> None:
        self._header, self._config = header, config
        self._architecture = header.values["general.architecture"]
        self._is_gemma = self._architecture.startswith("gemma")
        self._in_layer = _IN_LAYER | (_GEMMA_NORMS if self._is_gemma else {})
        matrices = (info for info in header.tensors.values() if len(info.shape) > 1)
        self.usual = stored_as(Counter(info.type for info in matrices).most_common(1)[0][0])

    def stored(self, module: str) -> Stored | None:
        info = self._find(f"{module}.weight")
        return info and stored_as(info.type)

    def tie(self, embedding: str, head: str) -> None:
        """Nothing to do: a file's config ties them only where it has no head."""

    def require(self, shapes: Shapes) -> None:
        base.require_present([self._place(name)[0] for name in shapes if not self._find(name)])
        for name, wanted in shapes.items():
            info = self._info(name)
            base.require_shape(self._place(name)[0], info.path, info.shape, wanted)

    def refuse_unused(self, used: Shapes, is_leftover: Callable[[str], bool]) -> None:
        known = {*ROPE_TENSORS, *(self._place(name)[0] for name in used)}
        for name in self._header.tensors.keys() - known:
            raise base.unsupported(f"GGUF with the tensor {name}")

    def tensor(self, name: str) -> Tensor:
        stored = self._read(name)
        values = stored.dequantize() if isinstance(stored, Weight) else stored
        # The file has Gemma's offset of one added in.
        return values.float() - 1 if self._is_gemma and name.endswith("norm.weight") else values

    def matrix(self, module: str, rows: int, columns: int) -> Tensor | Weight:
        return self._read(f"{module}.weight")

    def _read(self, name: str) -> Tensor | Weight:
        # llama.cpp rotates neighbouring elements of Llama's heads, and reorders their rows so.
        interleaved = self._architecture == "llama" and re.search(r"\.[qk]_proj\.", name)
        head_dim = self._config["head_dim"] if interleaved else 0
        decoded: Tensor | Weight = _decode(self._info(name), head_dim)
        return decoded

    def _info(self, name: str) -> TensorInfo:
        info = self._find(name)
        assert info is not None, name
        return info

    def _find(self, name: str) -> TensorInfo | None:
        own_name, expert = self._place(name)
        info = self._header.tensors.get(own_name)
        if info is None or expert is None:
            return info
        if expert >= info.shape[0]:
            return None
        one = info._replace(shape=info.shape[1:])
        return one._replace(offset=info.offset + expert * one.rows * one.row_bytes)

    def _place(self, name: str) -> tuple[str, int | None]:
        """The file's name for a tensor, and for an expert's, its place in that stack."""
        module, _, kind = name.rpartition(".")
        layer = _LAYER.fullmatch(module)
        if layer is None:
            return f"{_OUTER.get(module, module)}.{kind}", None
        expert, inner = _EXPERT.search(layer[2]), _EXPERT.sub("", layer[2])
        own_name = f"blk.{layer[1]}.{self._in_layer.get(inner, inner)}.{kind}"
        return own_name, int(expert[1]) if expert else None
