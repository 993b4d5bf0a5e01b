"""Whether the layers that vLLM gives each pipeline stage fit its card. Accel splits by bytes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import accumulate, pairwise

from accel.models.layout import ModelLayout
from accel.models.precision import Precision
from accel.models.shard import Shard
from accel.models.spec import ModelSpec
from accel.spi import Device, Finding
from accel.spi.text import size_text
from accel.validation.expressions import in_range
from accel.validation.snapshot import Snapshot

_VARIABLE = "VLLM_PP_LAYER_PARTITION"
#: The releases whose `get_pp_indices` gives the last stage all the layers that are left over.
_LOPSIDED_RELEASES = "<=0.7.3"
_COUNTS = re.compile(r"[1-9][0-9]{0,3}(,[1-9][0-9]{0,3})*")


def stage_imbalance(
    spec: ModelSpec, precision: Precision, snapshot: Snapshot, device: Device
) -> Finding | None:
    """A finding where one stage overflows its card though an even split would fit."""
    launch = snapshot.launch
    stages = launch.pipeline_parallel_size
    if launch.engine != "vllm" or not 1 < stages <= len(spec.layers):
        return None

    def fullest(counts: Sequence[int]) -> tuple[int, int]:
        """The bytes of the stage that holds most, and its number."""
        bounds = pairwise(accumulate(counts, initial=0))
        shards = (Shard(range(*pair), size=launch.tensor_parallel_size) for pair in bounds)
        sizes = [ModelLayout(spec, precision, shard).weight_bytes for shard in shards]
        return max(sizes), sizes.index(max(sizes))

    counts = _vllm_counts(snapshot, len(spec.layers), stages)
    if counts is None:
        return None
    even = _even_counts(len(spec.layers), stages)
    if not {*accumulate(counts), *accumulate(even)} <= set(ModelLayout(spec, precision).cuts):
        return None  # a stage that reads an earlier one's cache has no layout to weigh
    needed, stage = fullest(counts)
    if needed <= device.total_memory or fullest(even)[0] > device.total_memory:
        return None
    return Finding.error(
        "pipeline-stage-imbalance",
        f"vLLM puts {counts[stage]} of the {len(spec.layers)} layers in stage {stage}: they take "
        f"{size_text(needed)} on a card of {size_text(device.total_memory)}.",
        f"Run `export {_VARIABLE}={','.join(map(str, even))}`, with which the fullest stage holds "
        f"{size_text(fullest(even)[0])}.",
        variable=_VARIABLE,
        found=size_text(device.total_memory),
        needed=size_text(needed),
    )


def _vllm_counts(snapshot: Snapshot, layers: int, stages: int) -> list[int] | None:
    """The layers of each stage. None where vLLM spreads them evenly, or refuses the variable."""
    if setting := snapshot.env.get(_VARIABLE):
        counts = list(map(int, setting.split(","))) if _COUNTS.fullmatch(setting) else []
        return counts if (len(counts), sum(counts)) == (stages, layers) else None
    if in_range(snapshot.facts.get("packages", {}).get("vllm"), _LOPSIDED_RELEASES):
        each, left_over = divmod(layers, stages)
        return [each] * (stages - 1) + [each + left_over]
    return None


def _even_counts(layers: int, stages: int) -> list[int]:
    """The last stage also holds the output head, so the extra layers go to the first ones."""
    each, left_over = divmod(layers, stages)
    return [each + (stage < left_over) for stage in range(stages)]
