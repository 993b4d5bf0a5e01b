"""Mixtures of experts whose parts are arranged otherwise than usual."""

from __future__ import annotations

from dataclasses import dataclass

from accel.models.layers.builder import Builder
from accel.models.layers.moe import MoeSpec, Routing
from accel.models.parts import Glue, View, WeightSlice


@dataclass(frozen=True, kw_only=True)
class LatentMoe(MoeSpec):
    """The routed experts work in a narrower space, between two projections."""

    latent: int
    latent_bias: bool = False

    def run_experts(
        self, build: Builder, module: str, x: View, routing: Routing, out: View
    ) -> None:
        down = WeightSlice.whole(f"{module}.fc1_latent_proj", self.latent, x.width)
        up = WeightSlice.whole(f"{module}.fc2_latent_proj", out.width, self.latent)
        narrow = build.linear(x, [down], "experts_in", self.latent_bias)
        mixed = View("experts_out", self.latent)
        super().run_experts(build, module, narrow, routing, mixed)
        # Each rank projects its own partial sum.
        build.partial_sum(mixed, up, out, self.latent_bias)


@dataclass(frozen=True, kw_only=True)
class MoeBesideMlp(MoeSpec):
    """Its shared MLP is a module of the layer, and not one within this."""

    def lay_out(self, build: Builder, layer: int, module: str, x: View, out: View) -> None:
        self.run_experts(build, module, x, self.route(build, module, x), out)
        if self.shared:
            shared, prefix = build.hidden("shared"), module.removesuffix(self.module)
            self.shared.lay_out(build, layer, prefix + self.shared.module, x, shared)
            build.add(Glue.ADD, out, shared)
