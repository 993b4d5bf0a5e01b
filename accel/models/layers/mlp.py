"""The dense feed-forward network."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from accel.models.layers.builder import Builder, span
from accel.models.parts import View, WeightSlice
from accel.models.spec import Block
from accel.spi import ActivationProblem, Format


@dataclass(frozen=True, kw_only=True)
class MlpSpec(Block):
    module: str = "mlp"
    #: The gate and the up projection, or one module that holds all that the MLP has of them.
    gate_up: tuple[str, ...] = ("gate_proj", "up_proj")
    down: str = "down_proj"

    inner: int
    #: With its parameters, in the terms of `accel.spi.ActivationProblem`.
    activation: str = "silu"
    cap: float = 0.0
    slope: float = 1.0
    gated: bool = True
    bias: bool = False

    @property
    def uneven_sizes(self) -> tuple[int, ...]:
        return (self.inner,)

    def split_obstacle(self, ranks: int, format: Format) -> str | None:
        blocks = self.inner if self.inner % format.block_size else self.inner // format.block_size
        if blocks < ranks:
            return f"an MLP of {self.inner} has fewer blocks of {format.name} than that"
        return None

    def lay_out(self, build: Builder, layer: int, module: str, x: View, out: View) -> None:
        gate_up, down = self.slices(build, module, x.width)
        widened = build.linear(x, gate_up, "gate_up", self.bias)
        activated = View("activated", len(down.columns))
        problem = ActivationProblem(dtype=build.dtype, width=activated.width, **self.function)
        build.add(problem, widened, activated)
        build.partial_sum(activated, down, out, self.bias)

    @property
    def function(self) -> dict[str, Any]:
        """The fields of a problem that name the activation."""
        return {
            "function": self.activation,
            "cap": self.cap,
            "slope": self.slope,
            "gated": self.gated,
        }

    def slices(
        self, build: Builder, module: str, width: int
    ) -> tuple[list[WeightSlice], WeightSlice]:
        """This rank's part of the gate and up projections, and of the down projection."""
        inner = self.inner
        down = WeightSlice.whole(f"{module}.{self.down}", width, inner)
        format = build.precision.in_small_blocks(build.format_of(down))
        share = build.shard.share(inner, format.block_size)
        parts_in_module = (2 if self.gated else 1) // len(self.gate_up)
        rows = [span(share, 1, offset=part * inner) for part in range(parts_in_module)]
        gate_up = [
            WeightSlice.whole(f"{module}.{name}", parts_in_module * inner, width).with_rows(*rows)
            for name in self.gate_up
        ]
        return gate_up, down.with_columns(share)
