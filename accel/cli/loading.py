"""Loads a model for a command, with findings and progress on stderr, and describes the result."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from accel.cli.output import console, print_findings
from accel.engine.executors.parallel import ParallelExecutor
from accel.engine.executors.usage import peak_host_bytes
from accel.settings import Settings
from accel.spi.text import size_text

if TYPE_CHECKING:
    from accel.api.llm import LLM


def load_model(settings: Settings) -> LLM:
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

    from accel.api.llm import LLM

    stderr = console(stderr=True)
    bar = Progress(
        "Converting weights" if settings.low_bit else "Loading weights",
        BarColumn(),
        DownloadColumn(binary_units=True),
        TimeRemainingColumn(),
        console=stderr,
        transient=True,
    )
    task = bar.add_task("", total=None)

    def on_progress(done: int, total: int) -> None:
        bar.update(task, completed=done, total=total)
        # Started late, so that it never fights with the hub's download bars.
        if stderr.is_terminal:
            (bar.start if done < total else bar.live.stop)()

    try:
        return LLM(settings, on_finding=lambda f: print_findings([f]), on_progress=on_progress)
    finally:
        bar.live.stop()


def launch_json(llm: LLM) -> dict[str, Any]:
    """The keys that say what ran, and where."""
    precision, ranks = llm.precision, _ranks(llm)
    return {
        "model": llm.settings.model,
        "device": llm.device.backend,
        "device_index": llm.device.index,
        "device_name": llm.device.name,
        "threads": llm.device.threads,
        "format": precision.body.name,
        "activation_dtype": precision.activations,
        "cache_dtype": precision.cache,
        "kernels": dict(llm.kernels),
        "replay": llm.replays,
        "max_model_len": llm.memory.max_model_len,
        "weight_bytes": llm.memory.weight_bytes,
        "n_cpu_moe": llm.settings.n_cpu_moe,
        "host_bytes": llm.memory.host_bytes,
        "kv_bytes": llm.memory.kv_bytes,
        "peak_host_bytes": _peak_host_bytes(ranks),
        "ranks": ranks,
    }


def launch_text(llm: LLM) -> str:
    """The device, the kernels and the memory, for one line."""
    kernels = ", ".join(sorted({n for names in llm.kernels.values() for n in names.split("+")}))
    memory = f"{size_text(llm.memory.weight_bytes)} of {llm.precision.body.name} weights"
    if llm.device.is_cpu:
        memory += f", {size_text(_peak_host_bytes(_ranks(llm)))} peak"
    elif llm.memory.kv_bytes:
        memory += f", {size_text(llm.memory.kv_bytes)} of KV cache"
    if llm.memory.host_bytes:
        memory += f", {size_text(llm.memory.host_bytes)} of experts in host memory"
    where, settings = llm.device.label, llm.settings
    if settings.world_size > 1:
        stages = f"{settings.pipeline_parallel_size} x {settings.tensor_parallel_size}"
        where = f"{llm.device.backend}, {settings.world_size} ranks ({stages}: pipeline x tensor)"
    return f"{where} | kernels: {kernels} | {memory}"


def _ranks(llm: LLM) -> list[dict[str, Any]]:
    """What each worker holds and has used. A model in this process has none."""
    if llm.settings.world_size == 1:
        return []
    workers = llm.engine.executor
    assert isinstance(workers, ParallelExecutor)
    return [
        {
            "host": workers.hosts[number],
            "device": rank.device.label,
            "layers": [rank.layers[0], rank.layers[-1]],
            "weight_bytes": rank.memory.weight_bytes,
            **usage._asdict(),
        }
        for number, (rank, usage) in enumerate(zip(llm.plan.ranks, workers.usage(), strict=True))
    ]


def _peak_host_bytes(ranks: list[dict[str, Any]]) -> int:
    return peak_host_bytes() + sum(int(rank["peak_host_bytes"]) for rank in ranks)
