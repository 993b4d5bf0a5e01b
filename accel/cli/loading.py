"""Loads a model for a command, with findings and progress on stderr, and describes the result."""

from __future__ import annotations

import resource
import sys
from typing import TYPE_CHECKING, Any

from accel.cli.output import console, print_findings
from accel.models.source import open_model
from accel.settings import Settings
from accel.spi import InputError
from accel.spi.text import size_text

if TYPE_CHECKING:
    from accel.engine.llm import LLM

#: getrusage counts in bytes on macOS and in KiB elsewhere.
_RUSAGE_UNIT = 1 if sys.platform == "darwin" else 1024


def load_model(settings: Settings) -> LLM:
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

    from accel.engine.llm import LLM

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


def load_any_decoder(settings: Settings) -> LLM:
    """Like `load_model`, but a family that the engine lacks runs through transformers."""
    try:
        return load_model(settings)
    except InputError as error:
        if error.findings[0].code != "architecture-unknown":
            raise
        from accel.integrations.foreign_model import ForeignLLM, is_foreign_decoder

        if not is_foreign_decoder(open_model(settings.model)):
            raise
    return ForeignLLM(settings, on_finding=lambda finding: print_findings([finding]))


def launch_json(llm: LLM) -> dict[str, Any]:
    """The keys that say what ran, and where."""
    precision = llm.precision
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
        "kv_bytes": llm.memory.kv_bytes,
        "peak_host_bytes": _peak_host_bytes(),
    }


def launch_text(llm: LLM) -> str:
    """The device, the kernels and the memory, for one line."""
    kernels = ", ".join(sorted({n for names in llm.kernels.values() for n in names.split("+")}))
    memory = f"{size_text(llm.memory.weight_bytes)} of {llm.precision.body.name} weights"
    if llm.device.shares_host_memory:
        memory += f", {size_text(_peak_host_bytes())} peak"
    elif llm.memory.kv_bytes:
        memory += f", {size_text(llm.memory.kv_bytes)} of KV cache"
    return f"{llm.device.label} | kernels: {kernels} | {memory}"


def _peak_host_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _RUSAGE_UNIT
