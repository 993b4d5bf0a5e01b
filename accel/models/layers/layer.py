"""One decoder layer."""

from __future__ import annotations

from accel.models.layers import layer_inputs
from accel.models.layers.builder import Builder
from accel.models.parts import Glue, Vector, VectorSlice, View, WeightSlice
from accel.models.spec import Block, MtpInput

RESIDUAL = "residual"
#: A block's output. The norm that comes next adds it to the residual, which saves a pass.
UPDATE = "update"
NORMED = "normed"


def decoder_layer(build: Builder, layer: int, pending: View | None) -> None:
    """`pending` is still to be added to the residual, as `UPDATE` is when the layer ends."""
    spec = build.spec.layers[layer]
    prefix = f"{build.spec.names.layers}.{build.spec.names.first_layer + layer}"
    residual, update, normed = map(build.hidden, (RESIDUAL, UPDATE, NORMED))
    eps = build.spec.residual_norm_eps

    def finish(index: int, block: Block) -> None:
        if not block.sums_ranks:
            build.all_reduce(update)
        if spec.output_norms:
            build.norm(f"{prefix}.{spec.output_norms[index]}", update, update)

    if mixer := spec.mixer:
        build.norm(f"{prefix}.{spec.mixer_norm}", residual, normed, pending, eps)
        mixer.lay_out(build, layer, f"{prefix}.{mixer.module}", normed, update)
        pending = None if spec.parallel else update
        if not spec.parallel:
            finish(0, mixer)

    if feed_forward := spec.feed_forward:
        if spec.feed_forward_norm:
            build.norm(f"{prefix}.{spec.feed_forward_norm}", residual, normed, pending, eps)
        out = build.hidden("beside") if spec.parallel else update
        feed_forward.lay_out(build, layer, f"{prefix}.{feed_forward.module}", normed, out)
        if spec.parallel:
            build.add(Glue.ADD, update, out)
        finish(1, feed_forward)

    if build.spec.layer_input_width:
        build.gate(residual, addend=update)
        layer_inputs.lay_out(build, layer, residual, update)
    if spec.output_scale:
        scale = Vector((VectorSlice.whole(f"{prefix}.{spec.output_scale}", 1),), neutral=1.0)
        build.gate(residual, scale=scale)
        build.gate(update, scale=scale)


def mtp_input(build: Builder, modules: MtpInput) -> None:
    """From the embedding in `RESIDUAL` and the hidden state in `NORMED`, into `RESIDUAL`."""
    residual = build.hidden(RESIDUAL)
    joined = View("joined", 2 * residual.width)
    first, second = joined.split(residual.width, residual.width)
    build.norm(modules.embedding_norm, residual, first)
    build.norm(modules.hidden_norm, build.hidden(NORMED), second)
    whole = WeightSlice.whole(modules.projection, residual.width, joined.width)
    build.linear(joined, [whole], residual)
