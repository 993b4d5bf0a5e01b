"""A mixture of experts. Every rank has a slice of every expert."""

from __future__ import annotations

from dataclasses import dataclass

from accel.lowbit.formats import SYM_INT8
from accel.models.config import invalid_config
from accel.models.layers.builder import Builder
from accel.models.layers.mlp import MlpSpec
from accel.models.parts import EXPERT, Glue, Matrix, Vector, VectorSlice, View, WeightSlice
from accel.models.spec import Block
from accel.spi import ExpertsProblem, Format, RouteProblem

#: The `module` of the routed experts in most checkpoints.
EACH_EXPERT = f"experts.{EXPERT}"


@dataclass(frozen=True, kw_only=True)
class MoeSpec(Block):
    """Its routing is in the terms of `accel.spi.RouteProblem`."""

    module: str = "mlp"
    router: str = "gate"
    #: The bias of sigmoid routing, where it is not inside the router.
    choice_bias: str | None = None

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
        choice = self._route(build, module, x)
        gate_up, down = self.expert.slices(build, f"{module}.{self.expert.module}")
        formats = {build.format_of(each) for each in (*gate_up, down)}
        # One op has one format. Where they differ, it is one that is finer than each.
        dense = build.precision.dense
        format = formats.pop() if len(formats) == 1 else dense if dense in formats else SYM_INT8
        problem = ExpertsProblem(
            dtype=build.dtype,
            format=format.name,
            experts=self.count,
            top_k=self.top_k,
            width=x.width,
            inner=len(down.columns),
        )
        matrices = [build.matrix(slices, format, self.count) for slices in (gate_up, [down])]
        build.add(problem, x, *choice, out, constants=matrices)
        if self.shared:
            shared = build.hidden("shared")
            self.shared.lay_out(build, layer, f"{module}.{self.shared.module}", x, shared)
            build.add(Glue.ADD, out, shared)

    def _route(self, build: Builder, module: str, x: View) -> tuple[View, View]:
        # The router is small, and a rounding there swaps a whole expert, so it stays dense.
        whole = WeightSlice.whole(f"{module}.{self.router}", self.count, x.width)
        router = Matrix((whole,), build.precision.dense)
        logits = View("router_logits", self.count)
        build.matmul(x, router, logits)
        problem = RouteProblem(
            dtype=build.dtype,
            experts=self.count,
            top_k=self.top_k,
            normalize=self.normalize,
            scale=self.scale,
            sigmoid=self.sigmoid,
            groups=self.groups,
            top_groups=self.top_groups,
        )
        bias_name = self.choice_bias or f"{self.router}.e_score_correction_bias"
        bias = Vector((VectorSlice.whole(f"{module}.{bias_name}", self.count),))
        ids = View("expert_ids", self.top_k, dtype="int32")
        weights = View("expert_weights", self.top_k, dtype="float32")
        build.add(problem, logits, ids, weights, constants=[bias if self.sigmoid else None])
        return ids, weights
