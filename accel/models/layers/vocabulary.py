"""The embedding and the output head. Ranks split both by rows of the vocabulary."""

from __future__ import annotations

from accel.models.layers.builder import Builder
from accel.models.parts import Glue, Input, Matrix, View, WeightSlice
from accel.spi import ActivationProblem, EmbeddingProblem

#: The head's input and output, which have a row only for each token that is sampled from.
LAST_HIDDEN = "last_hidden"
LOGITS = "logits"


def embedding(build: Builder, out: View) -> None:
    spec = build.spec
    look_up(build, spec.names.embedding, out, spec.embedding_scale / spec.update_scale)


def look_up(build: Builder, module: str, out: View, scale: float) -> None:
    spec = build.spec
    table = _own_rows(build, module, out.width)
    problem = EmbeddingProblem(
        dtype=build.dtype,
        format=table.format.name,
        vocab_size=table.rows,
        width=out.width,
        scale=scale,
    )
    if build.shard.size == 1:
        build.add(problem, Input.TOKEN_IDS, out, constants=[table])
        return
    own, own_ids = build.shard.share(spec.vocab_size), View("own_ids", 0, dtype="int32")
    build.add(Glue.OWN_TOKENS, Input.TOKEN_IDS, own_ids, constants=[own])
    build.add(problem, own_ids, out, constants=[table])
    build.add(Glue.CLEAR_OTHERS_TOKENS, Input.TOKEN_IDS, out, constants=[own])
    build.all_reduce(out)


def head(build: Builder) -> None:
    spec = build.spec
    module = spec.names.embedding if spec.tied_embeddings else spec.names.head
    matrix = _own_rows(build, module, spec.hidden_size)
    logits, own = View(LOGITS, spec.vocab_size), build.shard.share(spec.vocab_size)
    own_logits = logits.columns(own.start, len(own))
    if build.shard.size > 1:
        build.add(Glue.CLEAR, logits)
    build.matmul(build.hidden(LAST_HIDDEN), matrix, own_logits)
    if spec.logit_cap:
        cap = ActivationProblem(
            dtype=build.dtype, width=len(own), function="soft-cap", cap=spec.logit_cap, gated=False
        )
        build.add(cap, own_logits, own_logits)
    build.all_reduce(logits)


def _own_rows(build: Builder, module: str, width: int) -> Matrix:
    spec = build.spec
    whole = WeightSlice.whole(module, spec.vocab_size, width)
    piece = whole.with_rows(build.shard.share(spec.vocab_size))
    return build.matrix([piece], build.format_of(piece))
