"""The engine's records as the JSON that passes between the leader and its workers."""

from __future__ import annotations

import base64
import resource
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from accel.distributed.wire import findings_from_json
from accel.engine.step import Chunk, Sampled, SamplingMetadata
from accel.models.shard import Shard
from accel.planning.memory import MemoryPlan
from accel.planning.stages import RankPlan
from accel.spi import Device

_KIB = 1024


class Usage(NamedTuple):
    """What one rank's process has used so far."""

    pid: int
    peak_host_bytes: int
    #: Inside collectives, waiting included. A GPU's return at once, so there it says little.
    collective_seconds: float


def peak_host_bytes() -> int:
    """Of this process."""
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # Linux's getrusage starts from the peak of the process that started this one.
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * _KIB


def device_from_json(data: Mapping[str, Any]) -> Device:
    restored = {"dtypes": tuple(data["dtypes"]), "features": frozenset(data["features"])}
    return Device(**{**data, **restored})


def memory_from_json(data: Mapping[str, Any]) -> MemoryPlan:
    return MemoryPlan(**{**data, "findings": tuple(findings_from_json(data))})


def rank_to_json(plan: RankPlan) -> dict[str, Any]:
    shard = [plan.layers.start, plan.layers.stop, plan.shard.rank, plan.shard.size]
    return {"shard": shard, "device": vars(plan.device), "memory": vars(plan.memory)}


def rank_from_json(data: Mapping[str, Any]) -> RankPlan:
    first, stop, rank, size = data["shard"]
    shard = Shard(range(first, stop), rank, size)
    return RankPlan(shard, device_from_json(data["device"]), memory_from_json(data["memory"]))


def chunks_from_json(data: Sequence[Sequence[Any]]) -> list[Chunk]:
    chunks = (Chunk(*values) for values in data)
    return [
        chunk._replace(draw=SamplingMetadata(*chunk.draw)) if chunk.draw else chunk
        for chunk in chunks
    ]


def results_to_json(results: Sequence[Sampled]) -> list[tuple[Any, ...]]:
    return [(result.token_id, _text(result.logits), *result[2:]) for result in results]


def results_from_json(data: Sequence[Sequence[Any]]) -> list[Sampled]:
    return [Sampled(token, logits and _tensor(logits), *rest) for token, logits, *rest in data]


def _text(logits: Any) -> str | None:
    return None if logits is None else base64.b64encode(logits.numpy().tobytes()).decode()


def _tensor(text: str) -> Any:
    import torch  # the leader needs it for nothing else

    return torch.frombuffer(bytearray(base64.b64decode(text)), dtype=torch.float32)
