"""A model's tensors and problems at one precision. The planner and the loader both read it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from accel.models.precision import Precision
from accel.models.spec import ModelSpec
from accel.spi import (
    DTYPE_BYTES,
    ActivationProblem,
    AttentionProblem,
    EmbeddingProblem,
    Finding,
    Format,
    LinearProblem,
    NormProblem,
    Problem,
    RotaryProblem,
    SampleProblem,
)

#: Tokens in one block of the KV cache.
BLOCK_SIZE = 32
#: Endings of tensors that checkpoints may hold in vain: saved buffers, and a tied head's copy.
LEFTOVER_TENSORS = ("inv_freq", "cos_cached", "sin_cached", "lm_head.weight")
_FLOAT32_BYTES = DTYPE_BYTES["float32"]


@dataclass(frozen=True)
class Matrix:
    """One weight of the decoder: checkpoint matrices, one below the other."""

    #: Each checkpoint module's name and rows.
    modules: Mapping[str, int]
    columns: int
    format: Format
    bias: bool = False

    @property
    def rows(self) -> int:
        return sum(self.modules.values())

    @property
    def bytes(self) -> int:
        bias_bytes = self.rows * _FLOAT32_BYTES if self.bias else 0
        return self.format.bytes_for(self.rows, self.columns) + bias_bytes

    def shapes(self) -> Iterator[tuple[str, tuple[int, ...]]]:
        for module, rows in self.modules.items():
            yield f"{module}.weight", (rows, self.columns)
            if self.bias:
                yield f"{module}.bias", (rows,)


@dataclass(frozen=True)
class LayerLayout:
    """One decoder layer. A norm is the name of its scale in the checkpoint."""

    attention_norm: str
    qkv: Matrix
    attention_out: Matrix
    mlp_norm: str
    gate_up: Matrix
    down: Matrix

    @property
    def matrices(self) -> tuple[Matrix, ...]:
        return self.qkv, self.attention_out, self.gate_up, self.down

    @property
    def norms(self) -> tuple[str, ...]:
        return self.attention_norm, self.mlp_norm


class ModelLayout:
    """What the decoder is made of, known before any weight is read."""

    def __init__(self, spec: ModelSpec, precision: Precision) -> None:
        self.spec, self.precision = spec, precision
        self.query_width = spec.heads * spec.head_dim
        self.kv_width = spec.kv_heads * spec.head_dim
        self.embedding = self._vocabulary("model.embed_tokens")
        self.layers = [self._layer(f"model.layers.{index}") for index in range(spec.layers)]
        self.final_norm = "model.norm.weight"
        self.head = self.embedding if spec.tied_embeddings else self._vocabulary("lm_head")

        dtype = precision.activations
        self.lookup = EmbeddingProblem(
            dtype=dtype,
            format=self.embedding.format.name,
            vocab_size=spec.vocab_size,
            width=spec.hidden_size,
        )
        self.norm = NormProblem(dtype=dtype, width=spec.hidden_size, eps=spec.norm_eps)
        self.rotary = RotaryProblem(
            dtype=dtype,
            heads=spec.heads,
            kv_heads=spec.kv_heads,
            head_dim=spec.head_dim,
            block_size=BLOCK_SIZE,
            cache_dtype=precision.cache,
        )
        self.attention = AttentionProblem(**vars(self.rotary), scale=spec.head_dim**-0.5)
        self.activation = ActivationProblem(dtype=dtype, width=spec.intermediate_size)
        self.sample = SampleProblem(dtype=dtype, vocab_size=spec.vocab_size)

    def linear(self, matrix: Matrix) -> LinearProblem:
        return LinearProblem(
            dtype=self.precision.activations,
            format=matrix.format.name,
            in_features=matrix.columns,
            out_features=matrix.rows,
            bias=matrix.bias,
        )

    def problems(self) -> list[Problem]:
        """Every distinct problem that a step poses."""
        linears = [self.linear(matrix) for matrix in (*self._layer_matrices(), self.head)]
        others = (self.norm, self.rotary, self.attention, self.activation, self.sample)
        return list(dict.fromkeys((self.lookup, *linears, *others)))

    def matrices(self) -> list[Matrix]:
        """Every matrix in memory; a tied head is the embedding."""
        head = [] if self.spec.tied_embeddings else [self.head]
        return [self.embedding, *head, *self._layer_matrices()]

    def norms(self) -> list[str]:
        return [*(norm for layer in self.layers for norm in layer.norms), self.final_norm]

    def tensor_shapes(self) -> dict[str, tuple[int, ...]]:
        """The tensors that the checkpoint has to hold."""
        shapes = dict(shape for matrix in self.matrices() for shape in matrix.shapes())
        return shapes | dict.fromkeys(self.norms(), (self.spec.hidden_size,))

    @property
    def weight_bytes(self) -> int:
        norm_bytes = len(self.norms()) * self.spec.hidden_size * _FLOAT32_BYTES
        return sum(matrix.bytes for matrix in self.matrices()) + norm_bytes

    @property
    def block_shape(self) -> tuple[int, int, int]:
        """One block of one layer's keys, or of its values."""
        return self.spec.kv_heads, BLOCK_SIZE, self.spec.head_dim

    @property
    def block_bytes(self) -> int:
        return math.prod(self.block_shape) * DTYPE_BYTES[self.precision.cache]

    @property
    def buffer_widths(self) -> dict[str, int]:
        """The activations that a step keeps for each token."""
        spec = self.spec
        return {
            "residual": spec.hidden_size,
            "normed": spec.hidden_size,
            "update": spec.hidden_size,
            "qkv": self.query_width + 2 * self.kv_width,
            "attended": self.query_width,
            "gate_up": 2 * spec.intermediate_size,
            "activated": spec.intermediate_size,
        }

    def findings(self) -> list[Finding]:
        """What the user should know about the precision."""
        body, head = self.precision.body, self.precision.head
        kept = [matrix for matrix in self.matrices() if matrix.format not in (body, head)]
        if not kept:
            return list(self.precision.findings)
        widths = ", ".join(map(str, sorted({matrix.columns for matrix in kept})))
        unsuited = Finding.warning(
            "width-unsuited-to-format",
            f"{len(kept)} matrices stay in {self.precision.dense.name}: {body.name} needs a "
            f"multiple of {body.block_size} columns, and they have {widths}.",
            first=next(iter(kept[0].modules)),
        )
        return [*self.precision.findings, unsuited]

    def _layer_matrices(self) -> list[Matrix]:
        return [matrix for layer in self.layers for matrix in layer.matrices]

    def _suited(self, format: Format, columns: int) -> Format:
        return self.precision.dense if columns % format.block_size else format

    def _vocabulary(self, module: str) -> Matrix:
        width = self.spec.hidden_size
        return Matrix(
            {module: self.spec.vocab_size}, width, self._suited(self.precision.head, width)
        )

    def _layer(self, prefix: str) -> LayerLayout:
        spec = self.spec
        hidden, inner = spec.hidden_size, spec.intermediate_size

        def matrix(block: str, columns: int, **rows: int) -> Matrix:
            modules = {f"{prefix}.{block}.{name}": count for name, count in rows.items()}
            bias = spec.mlp_bias if block == "mlp" else spec.attention_bias
            return Matrix(modules, columns, self._suited(self.precision.body, columns), bias)

        query, kv = self.query_width, self.kv_width
        return LayerLayout(
            attention_norm=f"{prefix}.input_layernorm.weight",
            qkv=matrix("self_attn", hidden, q_proj=query, k_proj=kv, v_proj=kv),
            attention_out=matrix("self_attn", query, o_proj=hidden),
            mlp_norm=f"{prefix}.post_attention_layernorm.weight",
            gate_up=matrix("mlp", hidden, gate_proj=inner, up_proj=inner),
            down=matrix("mlp", inner, down_proj=hidden),
        )
