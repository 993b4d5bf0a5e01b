"""One decoder layer."""

from __future__ import annotations

from accel.models.layers.attention import attention
from accel.models.layers.builder import Builder
from accel.models.layers.mla import latent_attention
from accel.models.layers.mlp import mlp, routed_mlp
from accel.models.parts import Glue, View

RESIDUAL = "residual"
#: A block's output. The norm that comes next adds it to the residual, which saves a pass.
UPDATE = "update"
NORMED = "normed"


def decoder_layer(build: Builder, layer: int, pending: View | None) -> None:
    """`pending` is still to be added to the residual, as `UPDATE` is when the layer ends."""
    spec, names = build.spec, build.spec.names
    prefix = f"{names.layers}.{layer}"
    residual, update, normed = map(build.hidden, (RESIDUAL, UPDATE, NORMED))

    def finish(block: int) -> None:
        build.all_reduce(update)
        if names.output_norms:
            build.norm(f"{prefix}.{names.output_norms[block]}", update, update)

    build.norm(f"{prefix}.{names.attention_norm}", residual, normed, pending)
    module = f"{prefix}.{names.attention}"
    if spec.latent:
        latent_attention(build, spec.latent, layer, module, normed, update)
    else:
        attention(build, layer, module, normed, update)
    if not spec.parallel_blocks:
        finish(0)

    if names.mlp_norm:
        addend = None if spec.parallel_blocks else update
        build.norm(f"{prefix}.{names.mlp_norm}", residual, normed, addend)
    module = f"{prefix}.{names.mlp}"
    out = build.hidden("beside") if spec.parallel_blocks else update
    if spec.experts and layer in spec.experts.layers:
        routed_mlp(build, spec.experts, module, normed, out)
    else:
        mlp(build, module, spec.intermediate_size, normed, out)
    if spec.parallel_blocks:
        build.add(Glue.ADD, update, out)
    finish(1)
