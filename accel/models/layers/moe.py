"""A mixture of experts. Every rank has a slice of every expert."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import NamedTuple

from accel.checkpoints.naming import EXPERT
from accel.models.config import invalid_config
from accel.models.layers.builder import Builder
from accel.models.layers.mlp import MlpSpec
from accel.models.parts import Glue, Matrix, Vector, VectorSlice, View, WeightSlice
from accel.models.spec import Block
from accel.spi import ExpertsProblem, Format, RouteProblem

#: The `module` of the routed experts in most checkpoints.
EACH_EXPERT = f"experts.{EXPERT}"


class Routing(NamedTuple):
    ids: View
    weights: View
    shared_gate: View | None


@dataclass(frozen=True, kw_only=True)
class MoeSpec(Block):
    """Its routing is in the terms of `accel.spi.RouteProblem`."""

    module: str = "mlp"
    router: str = "gate"
    #: The bias of sigmoid routing, where it is not inside the router.
    choice_bias: str | None = None
    #: The router's product has a bias.
    router_bias: bool = False
    #: The vector with a factor for each expert's weight, if there is one.
    expert_scales: str | None = None
    #: The module whose one output, through a sigmoid, weighs the shared MLP.
    shared_gate: str | None = None

    expert: MlpSpec
    #: The MLP that every token also goes through.
    shared: MlpSpec | None = None
    count: int
    top_k: int
    normalize: bool = True
    scale: float = 1.0
    sigmoid: bool = False
    groups: int = 1
    top_groups: int = 1

    def __post_init__(self) -> None:
        reachable = self.count // self.groups * self.top_groups
        if self.count % self.groups or not self.top_k <= reachable <= self.count:
            raise invalid_config(
                f"Cannot choose {self.top_k} of {self.count} experts from "
                f"{self.top_groups} of {self.groups} groups."
            )

    @property
    def uneven_sizes(self) -> tuple[int, ...]:
        return tuple(mlp.inner for mlp in (self.expert, self.shared) if mlp)

    def split_obstacle(self, ranks: int, format: Format) -> str | None:
        shared = self.shared.split_obstacle(ranks, format) if self.shared else None
        return self.expert.split_obstacle(ranks, format) or shared

    def lay_out(self, build: Builder, layer: int, module: str, x: View, out: View) -> None:
        routing = self.route(build, module, x)
        if self.shared and routing.shared_gate:
            routed = build.hidden("routed")
            self.run_experts(build, module, x, routing, routed)
            self.shared.lay_out(build, layer, f"{module}.{self.shared.module}", x, out)
            build.gate(out, routing.shared_gate, routed)
            return
        self.run_experts(build, module, x, routing, out)
        if self.shared:
            shared = build.hidden("shared")
            self.shared.lay_out(build, layer, f"{module}.{self.shared.module}", x, shared)
            build.add(Glue.ADD, out, shared)

    def run_experts(
        self, build: Builder, module: str, x: View, routing: Routing, out: View
    ) -> None:
        gate_up, down = self.expert.slices(build, f"{module}.{self.expert.module}", x.width)
        *widening, last = (
            build.matrix(list(alike), format, self.count)
            for pieces in (gate_up, [down])
            for format, alike in itertools.groupby(pieces, build.format_of)
        )
        first, *up = widening
        problem = ExpertsProblem(
            dtype=build.dtype,
            format=first.format.name,
            up_format=up[0].format.name if up else None,
            down_format=None if last.format == first.format else last.format.name,
            experts=self.count,
            top_k=self.top_k,
            width=x.width,
            inner=len(down.columns),
            bias=self.expert.bias,
            **self.expert.function,
        )
        constants: list[Matrix | Vector] = [*widening, last]
        if problem.bias:
            # The ranks' results add up, so one has the bias of the last product.
            constants += [*map(_bias, widening), _bias(last, build.shard.rank == 0)]
        build.add(problem, x, routing.ids, routing.weights, out, constants=constants)

    def route(self, build: Builder, module: str, x: View) -> Routing:
        # The router is small, and a rounding there swaps a whole expert, so it stays dense.
        pieces = [WeightSlice.whole(f"{module}.{self.router}", self.count, x.width)]
        if self.shared_gate:
            pieces.append(WeightSlice.whole(f"{module}.{self.shared_gate}", 1, x.width))
        router = Matrix(tuple(pieces), build.precision.dense)
        scores = View("router_logits", router.rows)
        build.matmul(x, router, scores, _bias(router) if self.router_bias else None)
        problem = RouteProblem(
            dtype=build.dtype,
            experts=self.count,
            top_k=self.top_k,
            normalize=self.normalize,
            scale=self.scale,
            sigmoid=self.sigmoid,
            groups=self.groups,
            top_groups=self.top_groups,
            scaled=self.expert_scales is not None,
        )
        bias_name = self.choice_bias or f"{self.router}.e_score_correction_bias"
        bias = Vector((VectorSlice.whole(f"{module}.{bias_name}", self.count),))
        ids = View("expert_ids", self.top_k, dtype="int32")
        weights = View("expert_weights", self.top_k, dtype="float32")
        constants = [bias if self.sigmoid else None]
        if self.expert_scales:
            scales = VectorSlice.whole(f"{module}.{self.expert_scales}", self.count)
            constants.append(Vector((scales,), neutral=1.0))
        build.add(problem, scores.columns(0, self.count), ids, weights, constants=constants)
        return Routing(ids, weights, scores.columns(self.count, 1) if self.shared_gate else None)


def _bias(matrix: Matrix, counts: bool = True) -> Vector:
    pieces = (piece for each in matrix.each() for piece in each.pieces)
    slices = (VectorSlice(f"{p.module}.bias", p.shape[0], p.rows) for p in pieces)
    return Vector(tuple(slices), factor=float(counts))
