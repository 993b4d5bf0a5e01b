"""Per-layer embeddings: each token brings a short vector of its own to every layer."""

from __future__ import annotations

from dataclasses import replace

from accel.models.layers import vocabulary
from accel.models.layers.builder import Builder
from accel.models.parts import VectorSlice, View, WeightSlice
from accel.models.spec import ModelSpec
from accel.spi import NormProblem

#: The two sources of an input are added, and then weighed by this.
_SHARE = 0.5**0.5


def every_input(spec: ModelSpec) -> View:
    return View("layer_inputs", len(spec.layers) * spec.layer_input_width)


def prepare(build: Builder, embedded: View) -> None:
    """An input comes from a table, and from a projection of the token's embedding."""
    spec, inputs = build.spec, every_input(build.spec)
    root, width = spec.names.layers.rpartition(".")[0], spec.layer_input_width
    vocabulary.look_up(build, spec.names.layer_embedding, inputs, width**0.5 * _SHARE)
    project = WeightSlice.whole(f"{root}.per_layer_model_projection", inputs.width, embedded.width)
    projected = build.linear(embedded, [project], "gate_up")
    # The projection counts as divided by the root of its input's width, which only eps can tell.
    eps, layers = spec.norm_eps * embedded.width, len(spec.layers)
    norm = NormProblem(dtype=build.dtype, width=width, eps=eps, groups=layers)
    scale = VectorSlice.whole(f"{root}.per_layer_projection_norm.weight", width, repeats=layers)
    constants = [replace(build.norm_scale(scale), factor=_SHARE)]
    build.add(norm, projected, None, projected, constants=constants)
    build.gate(inputs, addend=projected)


def lay_out(build: Builder, layer: int, residual: View, out: View) -> None:
    """What a layer's input adds to the residual. Every rank computes all of it."""
    prefix, width = f"{build.spec.names.layers}.{layer}", build.spec.layer_input_width
    narrow = WeightSlice.whole(f"{prefix}.per_layer_input_gate", width, residual.width)
    gate, gated = build.linear(residual, [narrow], "input_gate"), View("gated_input", width)
    own = every_input(build.spec).columns(layer * width, width)
    build.gate(own, gate, function="gelu-tanh", out=gated)
    build.linear(
        gated, [WeightSlice.whole(f"{prefix}.per_layer_projection", out.width, width)], out
    )
    build.norm(f"{prefix}.post_per_layer_input_norm", out, out)
