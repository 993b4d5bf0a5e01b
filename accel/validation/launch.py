"""The settings of a launch, as far as rules ask about them."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Annotated, Any

from accel.validation.schema import Record
from accel.values import PositiveCount, Switch, one_of

OWN_ENGINE = "accel"
_WITHOUT_TORCH = ("llama.cpp", "ollama")
ENGINES = (
    *(OWN_ENGINE, "vllm", "sglang", "deepspeed", "mii", "tgi", "ipex-llm", "torchrun"),
    *_WITHOUT_TORCH,
)


@dataclass(frozen=True, kw_only=True)
class Launch(Record):
    """What is about to be started. Rules read it as the `launch` fact."""

    engine: Annotated[str, one_of(*ENGINES)] = OWN_ENGINE
    device: str = "auto"
    dtype: str = "auto"
    low_bit: str | None = None
    tensor_parallel_size: PositiveCount = 1
    pipeline_parallel_size: PositiveCount = 1
    data_parallel_size: PositiveCount = 1
    #: Ranks on this host, where there are others elsewhere.
    local_world_size: PositiveCount | None = None
    #: A cluster places the ranks, so this host may get fewer than `local_world_size`.
    hosts_unknown: Switch = False
    #: Files that a launch script sources.
    sourced: tuple[str, ...] = ()
    #: Variables of the launch's that the probes ran without, since they can select code.
    withheld: tuple[str, ...] = ()
    #: The container that a launch script starts: image, gpus, devices, mounts and so on.
    container: dict[str, Any] | None = field(default=None, hash=False)
    #: Probes may try a real collective.
    rehearse: Switch = True
    #: The user overrules the checks, so a backend offers any device that its driver shows.
    skip_checks: Switch = False

    @property
    def world_size(self) -> int:
        return self.tensor_parallel_size * self.pipeline_parallel_size * self.data_parallel_size

    def to_fact(self) -> dict[str, Any]:
        return {
            **asdict(self),
            "sourced": list(self.sourced),
            "withheld": list(self.withheld),
            "uses_torch": self.engine not in _WITHOUT_TORCH,
            **world_fact(self.world_size, self.local_world_size or self.world_size),
        }


def world_fact(world_size: int, local_world_size: int) -> dict[str, Any]:
    """The part of the `launch` fact that counts ranks."""
    return {
        "world_size": world_size,
        "local_world_size": local_world_size,
        "spans_hosts": world_size > local_world_size,
    }
