"""The settings of a launch, as far as rules ask about them."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

OWN_ENGINE = "accel"


@dataclass(frozen=True, kw_only=True)
class Launch:
    """What is about to be started. Rules read it as the `launch` fact."""

    #: The program: accel, vllm, sglang, deepspeed, tgi, torchrun and so on.
    engine: str = OWN_ENGINE
    device: str = "auto"
    dtype: str = "auto"
    low_bit: str | None = None
    tensor_parallel_size: int = 1
    pipeline_parallel_size: int = 1
    #: Ranks on this host, where there are others elsewhere.
    local_world_size: int | None = None
    #: Files that a launch script sources.
    sourced: tuple[str, ...] = ()
    #: Probes may try a real collective.
    rehearse: bool = True

    def to_fact(self) -> dict[str, Any]:
        world_size = self.tensor_parallel_size * self.pipeline_parallel_size
        return {
            **asdict(self),
            "sourced": list(self.sourced),
            **world_fact(world_size, self.local_world_size or world_size),
        }


def world_fact(world_size: int, local_world_size: int) -> dict[str, Any]:
    """The part of the `launch` fact that counts ranks."""
    return {
        "world_size": world_size,
        "local_world_size": local_world_size,
        "spans_hosts": world_size > local_world_size,
    }
