"""A model's architecture as plain data. The defaults are Llama's."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from accel.checkpoints.naming import USUAL_STACKS, Naming, Stack

if TYPE_CHECKING:
    from accel.models.layers.builder import Builder
    from accel.models.parts import View
    from accel.spi import Format


@dataclass(frozen=True, kw_only=True)
class Rope:
    """A RoPE table. Each kind of scaling reads only its own fields."""

    theta: float
    scaling: str = "default"
    factor: float = 1.0
    #: The context that the model had before it was stretched.
    original_positions: int = 0
    #: llama3 and yarn scale the frequencies with fewer periods than the first of these in the
    #: original context, keep those with more than the second, and blend the rest.
    periods: tuple[float, float] = (0.0, 0.0)
    #: yarn: the blend starts and ends at whole dimensions.
    truncate: bool = True
    #: longrope: each frequency's factor within the original context, and beyond it.
    short_factors: tuple[float, ...] = ()
    long_factors: tuple[float, ...] = ()
    #: proportional: this share of the frequencies turns, and the lowest are 0.
    turning: float = 1.0
    #: Multiplies the cosines and sines.
    magnitude: float = 1.0


@dataclass(frozen=True)
class QueryGain:
    """A query is multiplied by `1 + slope * log(1 + position // period)`."""

    slope: float
    period: int


@dataclass(frozen=True, kw_only=True)
class Block(ABC):
    """A layer's mixer or its feed-forward network. Each kind has a module in `layers`."""

    #: Its name in the checkpoint, within the layer.
    module: str
    #: It leaves the sum over all ranks in `out`, and not this rank's part.
    sums_ranks: ClassVar[bool] = False

    @abstractmethod
    def lay_out(self, build: Builder, layer: int, module: str, x: View, out: View) -> None:
        """Append its ops, which leave this rank's partial sum in `out`."""

    @abstractmethod
    def split_obstacle(self, ranks: int, format: Format) -> str | None:
        """Why this many tensor-parallel ranks cannot share it, if they cannot."""

    @property
    def uneven_sizes(self) -> tuple[int, ...]:
        """The sizes that it splits with `Shard.share`, of which ranks may get unequal parts."""
        return ()

    @property
    def reads_layer(self) -> int | None:
        """An earlier layer that leaves something in a buffer for it, and so shares its stage."""
        return None

    @property
    def ropes(self) -> tuple[Rope, ...]:
        return ()


@dataclass(frozen=True)
class LayerSpec:
    """A mixer and then a feed-forward network, each behind a norm. Either may be absent."""

    mixer: Block | None
    feed_forward: Block | None
    #: The norms' names in the checkpoint, within the layer.
    mixer_norm: str = "input_layernorm"
    #: None where the two blocks share a norm.
    feed_forward_norm: str | None = "post_attention_layernorm"
    #: Norms of each block's output, where there are any.
    output_norms: tuple[str, str] | None = None
    #: Both blocks read the layer's input.
    parallel: bool = False
    #: The tensor of one number by which the layer's result, residual and all, is multiplied.
    output_scale: str | None = None

    @property
    def blocks(self) -> tuple[Block, ...]:
        return tuple(block for block in (self.mixer, self.feed_forward) if block)


@dataclass(frozen=True, kw_only=True)
class Names:
    """The checkpoint's outermost modules."""

    embedding: str = "model.embed_tokens"
    layers: str = "model.layers"
    #: The number that the first layer has there.
    first_layer: int = 0
    final_norm: str = "model.norm"
    head: str = "lm_head"
    #: Beginnings of tensors that are not part of the text model.
    unused: tuple[str, ...] = ()
    #: Other beginnings that a checkpoint may give its tensors, each with the one that is used here.
    spellings: tuple[tuple[str, str], ...] = tuple(
        # Embedding models are saved without their head, and so without this prefix.
        (start, f"model.{start}")
        for start in ("embed_tokens.", "layers.", "norm.")
    )
    #: Where a checkpoint may hold all of a layer's experts in one tensor.
    stacks: tuple[Stack, ...] = USUAL_STACKS
    #: Patterns for the names that transformers has in memory, each with the one that is used here.
    renames: tuple[tuple[str, str], ...] = ()

    @property
    def layer_embedding(self) -> str:
        """The table of per-layer inputs, in a model that has one."""
        return f"{self.embedding}_per_layer"

    @property
    def naming(self) -> Naming:
        return Naming(self.spellings, self.stacks, self.renames)


class MtpInput(NamedTuple):
    """The modules with which a prediction head joins a token to the hidden state before it."""

    embedding_norm: str
    hidden_norm: str
    projection: str


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """All that the decoder and the planner need to know about a model."""

    family: str
    stored_dtype: str
    vocab_size: int
    hidden_size: int
    layers: tuple[LayerSpec, ...]
    max_positions: int
    tied_embeddings: bool
    names: Names = Names()
    mtp_input: MtpInput | None = None

    norm_eps: float
    #: Layer norm with a shift, in place of RMS norm.
    centered_norms: bool = False
    #: Added to each norm's stored scale.
    norm_offset: float = 0.0
    embedding_scale: float = 1.0
    #: Multiplies each block's output. The residual is kept divided by it, which costs no op.
    update_scale: float = 1.0
    #: Multiplies the logits, by way of the final norm's scale.
    logit_scale: float = 1.0
    logit_cap: float | None = None
    #: Not 0 where each token brings a vector of this width to every layer.
    layer_input_width: int = 0

    @property
    def residual_norm_eps(self) -> float:
        """With this, a norm gives the same for the residual as it is kept."""
        return self.norm_eps / self.update_scale**2

    @cached_property
    def blocks(self) -> tuple[Block, ...]:
        """Each distinct one."""
        return tuple(dict.fromkeys(block for layer in self.layers for block in layer.blocks))

    @property
    def long_rope_from(self) -> int | None:
        """The length past which a sequence reads the RoPE table from this row on."""
        ropes = (rope for block in self.blocks for rope in block.ropes)
        return next((rope.original_positions for rope in ropes if rope.scaling == "longrope"), None)
