"""A model's architecture as plain data. The defaults are Llama's."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Rope:
    """Rotary angles. Each kind of scaling reads only its own fields."""

    theta: float
    scaling: str = "default"
    factor: float = 1.0
    #: The context that the model had before it was stretched.
    original_positions: int = 0
    #: llama3 and yarn slow the waves that turn less often than the first of these within the
    #: original context, keep those that turn more often than the second, and blend the rest.
    turns: tuple[float, float] = (0.0, 0.0)
    #: yarn: the blend starts and ends at whole waves.
    truncate: bool = True
    #: longrope: each wave's factor within the original context, and beyond it.
    short_factors: tuple[float, ...] = ()
    long_factors: tuple[float, ...] = ()
    #: Multiplies the cosines and sines.
    magnitude: float = 1.0


@dataclass(frozen=True, kw_only=True)
class Mla:
    """Attention over a compressed cache. A head is `plain_dim` elements and then `rotary_dim`."""

    query_rank: int | None
    kv_rank: int
    plain_dim: int
    value_dim: int
    #: The checkpoint pairs neighbouring elements for rotation, and not the two halves.
    interleaved: bool


@dataclass(frozen=True, kw_only=True)
class MoeSpec:
    """Routed experts, in the terms of `accel.spi.RouteProblem`."""

    layers: frozenset[int]
    count: int
    top_k: int
    inner: int
    normalize: bool = True
    scale: float = 1.0
    sigmoid: bool = False
    groups: int = 1
    top_groups: int = 1
    #: The inner size of the MLP that every token also goes through.
    shared_inner: int = 0


@dataclass(frozen=True, kw_only=True)
class Names:
    """The checkpoint's modules. From `attention_norm` on, they are within a layer."""

    embedding: str = "model.embed_tokens"
    layers: str = "model.layers"
    final_norm: str = "model.norm"
    head: str = "lm_head"
    attention_norm: str = "input_layernorm"
    #: None where the MLP shares the attention's norm.
    mlp_norm: str | None = "post_attention_layernorm"
    #: Norms of each block's output, where there are any.
    output_norms: tuple[str, str] | None = None
    attention: str = "self_attn"
    #: Three modules, or one that holds all three as `fused_qkv` says.
    qkv: tuple[str, ...] = ("q_proj", "k_proj", "v_proj")
    fused_qkv: Literal["stacked", "by-kv-head"] = "stacked"
    attention_out: str = "o_proj"
    mlp: str = "mlp"
    #: The gate and the up projection, or one module that holds all that the MLP has of them.
    gate_up: tuple[str, ...] = ("gate_proj", "up_proj")
    down: str = "down_proj"
    #: Beginnings of tensors that are not part of the text model.
    unused: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """All that the decoder and the planner need to know about a model."""

    family: str
    stored_dtype: str
    vocab_size: int
    hidden_size: int
    intermediate_size: int
    layers: int
    max_positions: int
    tied_embeddings: bool
    names: Names = Names()

    heads: int
    kv_heads: int
    head_dim: int
    rotary_dim: int
    rope: Rope
    attention_scale: float
    qkv_bias: bool = False
    attention_out_bias: bool = False
    #: Each head's query and key are normalised before they are rotated.
    qk_norm: bool = False
    soft_cap: float | None = None
    window: int | None = None
    windowed_layers: frozenset[int] = frozenset()
    #: The windowed layers' angles, where they have their own.
    windowed_rope: Rope | None = None
    latent: Mla | None = None

    activation: str = "silu"
    gated: bool = True
    mlp_bias: bool = False
    experts: MoeSpec | None = None
    #: Attention and MLP both read the layer's input.
    parallel_blocks: bool = False

    norm_eps: float
    #: Layer norm with a shift, in place of RMS norm.
    centered_norms: bool = False
    #: Added to each norm's stored scale.
    norm_offset: float = 0.0
    embedding_scale: float = 1.0
    logit_cap: float | None = None
