"""The feed-forward block: one MLP, or routed experts."""

from __future__ import annotations

from accel.lowbit.formats import SYM_INT8
from accel.models.layers.builder import Builder, span
from accel.models.parts import EXPERT, Glue, Matrix, Vector, VectorSlice, View, WeightSlice
from accel.models.spec import MoeSpec
from accel.spi import ActivationProblem, ExpertsProblem, RouteProblem


def mlp(build: Builder, module: str, inner: int, x: View, out: View) -> None:
    """Leaves this rank's partial sum in `out`."""
    spec = build.spec
    gate_up, down = _pieces(build, module, inner)
    widened = build.linear(x, gate_up, "gate_up", spec.mlp_bias)
    activated = View("activated", len(down.columns))
    problem = ActivationProblem(
        dtype=build.dtype, width=activated.width, function=spec.activation, gated=spec.gated
    )
    build.add(problem, widened, activated)
    build.partial_sum(activated, down, out, spec.mlp_bias)


def routed_mlp(build: Builder, experts: MoeSpec, module: str, x: View, out: View) -> None:
    """Every rank has a slice of every expert, and leaves its partial sum in `out`."""
    choice = _route(build, experts, f"{module}.gate", x)
    gate_up, down = _pieces(build, f"{module}.experts.{EXPERT}", experts.inner)
    formats = {build.format_of(piece) for piece in (*gate_up, down)}
    # One op has one format. Where they differ, it is one that is finer than each.
    dense = build.precision.dense
    format = formats.pop() if len(formats) == 1 else dense if dense in formats else SYM_INT8
    problem = ExpertsProblem(
        dtype=build.dtype,
        format=format.name,
        experts=experts.count,
        top_k=experts.top_k,
        width=x.width,
        inner=len(down.columns),
    )
    matrices = [build.matrix(pieces, format, experts.count) for pieces in (gate_up, [down])]
    build.add(problem, x, *choice, out, constants=matrices)
    if experts.shared_inner:
        shared = build.hidden("shared")
        mlp(build, f"{module}.shared_experts", experts.shared_inner, x, shared)
        build.add(Glue.ADD, out, shared)


def _route(build: Builder, experts: MoeSpec, module: str, x: View) -> tuple[View, View]:
    # The router is small, and a rounding there swaps a whole expert, so it stays dense.
    router = Matrix((WeightSlice.whole(module, experts.count, x.width),), build.precision.dense)
    logits = View("router_logits", experts.count)
    build.product(x, router, logits)
    problem = RouteProblem(
        dtype=build.dtype,
        experts=experts.count,
        top_k=experts.top_k,
        normalize=experts.normalize,
        scale=experts.scale,
        sigmoid=experts.sigmoid,
        groups=experts.groups,
        top_groups=experts.top_groups,
    )
    bias = Vector((VectorSlice.whole(f"{module}.e_score_correction_bias", experts.count),))
    ids = View("expert_ids", experts.top_k, dtype="int32")
    weights = View("expert_weights", experts.top_k, dtype="float32")
    build.add(problem, logits, ids, weights, constants=[bias if experts.sigmoid else None])
    return ids, weights


def _pieces(build: Builder, module: str, inner: int) -> tuple[list[WeightSlice], WeightSlice]:
    spec, names = build.spec, build.spec.names
    down = WeightSlice.whole(f"{module}.{names.down}", spec.hidden_size, inner)
    share = build.shard.share(inner, build.format_of(down).block_size)
    parts_in_module = (2 if spec.gated else 1) // len(names.gate_up)
    rows = [span(share, 1, offset=part * inner) for part in range(parts_in_module)]
    gate_up = [
        WeightSlice.whole(f"{module}.{name}", parts_in_module * inner, spec.hidden_size).with_rows(
            *rows
        )
        for name in names.gate_up
    ]
    return gate_up, down.with_columns(share)
