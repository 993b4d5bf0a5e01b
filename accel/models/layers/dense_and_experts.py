"""A dense MLP and routed experts side by side, each with norms of its own."""

from __future__ import annotations

from dataclasses import dataclass

from accel.models.layers.builder import Builder
from accel.models.layers.layer import RESIDUAL
from accel.models.layers.mlp import MlpSpec
from accel.models.layers.moe import MoeSpec
from accel.models.parts import Vector, VectorSlice, View
from accel.models.spec import Block
from accel.spi import Format, NormProblem


@dataclass(frozen=True, kw_only=True)
class DenseAndExperts(Block):
    """`module` is the dense MLP's. The other modules stand directly in the layer."""

    module: str = "mlp"
    sums_ranks = True

    dense: MlpSpec
    experts: MoeSpec

    @property
    def uneven_sizes(self) -> tuple[int, ...]:
        return (*self.dense.uneven_sizes, *self.experts.uneven_sizes)

    def split_obstacle(self, ranks: int, format: Format) -> str | None:
        obstacles = (part.split_obstacle(ranks, format) for part in (self.dense, self.experts))
        return next(filter(None, obstacles), None)

    def lay_out(self, build: Builder, layer: int, module: str, x: View, out: View) -> None:
        prefix = module.removesuffix(f".{self.module}")
        residual, normed, routed = map(build.hidden, (RESIDUAL, "experts_input", "routed"))
        scale = VectorSlice.whole(f"{prefix}.router.scale", x.width)
        norm = NormProblem(dtype=build.dtype, width=x.width, eps=build.spec.norm_eps)
        constants = [Vector((scale,), neutral=1.0, factor=x.width**-0.5)]
        build.add(norm, residual, None, normed, constants=constants)
        routing = self.experts.route(build, prefix, normed)
        build.norm(f"{prefix}.pre_feedforward_layernorm_2", residual, normed)
        self.experts.run_experts(build, prefix, normed, routing, routed)
        # It comes second, so that a device has work while the host runs the experts.
        self.dense.lay_out(build, layer, module, x, out)

        for number, part in enumerate((out, routed), start=1):
            build.all_reduce(part)
            build.norm(f"{prefix}.post_feedforward_layernorm_{number}", part, part)
        build.gate(out, addend=routed)
