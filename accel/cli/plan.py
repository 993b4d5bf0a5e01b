"""`accel plan`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from accel.cli.flags import JsonFlag
from accel.cli.options import ChatlessSettings, ModelArgument, with_options
from accel.cli.output import console, print_findings, print_json, printable
from accel.options import checked
from accel.planning.hardware import described_devices
from accel.planning.launch import HOST_EXPERTS, kernel_names
from accel.planning.preview import Preview, preview
from accel.registry.kernels import KernelPicker, reason_text
from accel.spi import ExpertsProblem, Finding, InputError, LaunchError
from accel.spi.text import size_text
from accel.values import ByteCount

if TYPE_CHECKING:
    from rich.text import Text

_BAR_WIDTH = 24
#: Each part of a bar: its mark, the mark where only ASCII can be shown, and its colour.
_PARTS = {
    "weights": ("█", "#", "blue"),
    "buffers": ("▓", "+", "magenta"),
    "KV cache": ("▒", "=", "green"),
    "headroom": ("·", ".", "dim"),
}
_ROW = "{:>5}  {:<7} {:>10} {:>10} {:>10}  "
_SIZES = ("weight_bytes", "buffer_bytes", "kv_bytes", "headroom_bytes")


@with_options
def command(
    *,
    model_name: ModelArgument = None,
    settings: ChatlessSettings,
    devices: Annotated[
        str | None,
        typer.Option(metavar="COUNTxSIZE", help="Plan for these devices, such as 32x44.53GiB."),
    ] = None,
    host_memory: Annotated[
        str | None,
        typer.Option(metavar="SIZE", help="The memory beside --devices, for --n-cpu-moe."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show the layer split, the memory and the kernels of a launch, without loading weights.

    Example: accel plan deepseek-ai/DeepSeek-V3 --devices 32x44.53GiB
    """
    if host_memory is not None and devices is None:
        message = "--host-memory describes the machine that --devices are in."
        fix = "Add --devices, or drop --host-memory to plan for this machine."
        raise InputError(Finding.error("setting-invalid", message, fix))
    described = () if devices is None else described_devices(devices)
    host_bytes = None if host_memory is None else checked("--host-memory", ByteCount, host_memory)
    try:
        planned = preview(settings, described, host_memory=host_bytes)
    except LaunchError as error:
        print_findings(error.findings)
        if as_json:
            print_json({"fits": False, "stages": []}, error.findings)
        raise typer.Exit(error.exit_status) from None
    result = _result(planned)
    if as_json:
        print_json(result, planned.findings)
    else:
        print_findings(planned.findings)
        out = console()
        for line in _lines(result, plain=out.options.ascii_only):
            out.print(line, soft_wrap=True)
    if not result["fits"]:
        raise typer.Exit(LaunchError.exit_status)


def _result(planned: Preview) -> dict[str, Any]:
    settings, precision, memory = planned.settings, planned.layout.precision, planned.memory
    stages, kernels = list(_stages(planned)), planned.kernels
    hosts = {host.identity: host.free_memory for host in planned.hosts}
    refused = _refused(kernels) if kernels else {}
    if planned.host_kernels and (passed_over := _refused(planned.host_kernels)):
        refused[HOST_EXPERTS] = passed_over[ExpertsProblem.op]
    return {
        "fits": bool(memory),
        "model": settings.model,
        "format": precision.body.name,
        "cache_dtype": precision.cache,
        "tensor_parallel_size": settings.tensor_parallel_size,
        "pipeline_parallel_size": settings.pipeline_parallel_size,
        "max_model_len": memory[0].max_model_len if memory else None,
        "kv_cache_tokens": memory[0].cache_tokens if memory else 0,
        "shares_host_memory": planned.split.footprints[0].device.shares_host_memory,
        "lazy_memory": planned.split.footprints[0].device.lazy_memory,
        "weight_bytes": sum(stage["weight_bytes"] for stage in stages),
        "n_cpu_moe": settings.n_cpu_moe,
        "host_bytes": sum(stage["host_bytes"] for stage in stages),
        "host_free_bytes": sum(hosts.values()) if hosts else None,
        "draft_bytes": planned.layout.draft_bytes,
        "layer_partition": ",".join(str(len(layers)) for layers in planned.split.stages),
        "stages": stages,
        "kernels": kernel_names(kernels, planned.host_kernels) if kernels else {},
        "refused_kernels": refused,
    }


def _stages(planned: Preview) -> Iterator[dict[str, Any]]:
    """A stage's bytes are those of all its ranks."""
    ranks = []
    for own, memory in itertools.zip_longest(planned.split.footprints, planned.memory):
        used = own.weight_bytes, own.buffer_bytes, memory.kv_bytes if memory else 0
        sizes = dict(zip(_SIZES, (*used, own.device.free_memory - sum(used)), strict=True))
        ranks.append({"device": own.device.label, **sizes, "host_bytes": own.host_bytes})
    size = planned.settings.tensor_parallel_size
    for number, layers in enumerate(planned.split.stages):
        group = ranks[number * size : (number + 1) * size]
        sums = {key: sum(int(rank[key]) for rank in group) for key in (*_SIZES, "host_bytes")}
        yield {"layers": [layers[0], layers[-1]], **sums, "ranks": group}


def _refused(picker: KernelPicker) -> dict[str, dict[str, list[str]]]:
    """For each op, every reason against each kernel that would have been preferred."""
    refused: dict[str, dict[str, list[str]]] = {}
    for problem, choice in picker.choices.items():
        for name, reasons in choice.refused.items():
            known = refused.setdefault(problem.op, {}).setdefault(name, [])
            known += [text for text in map(reason_text, reasons) if text not in known]
    return refused


def _lines(result: dict[str, Any], plain: bool) -> Iterator[Text | str]:
    from rich.text import Text

    tensor, stages = result["tensor_parallel_size"], result["pipeline_parallel_size"]
    weights = f"{size_text(result['weight_bytes'])} of {result['format']} weights"
    if moved := result["n_cpu_moe"]:
        weights += f", and {size_text(result['host_bytes'])} of experts in host memory"
    yield printable(f"{result['model']}: {weights}")
    if result["draft_bytes"]:
        yield f"The last stage's buffers include {size_text(result['draft_bytes'])} for drafting."
    if tensor > 1:
        yield f"Each stage has {tensor} ranks; a row shows the fullest."
    yield ""
    yield Text(_ROW.format("stage", "layers", "weights", "KV cache", "headroom").rstrip(), "bold")
    for number, stage in enumerate(result["stages"]):
        rank = min(stage["ranks"], key=lambda rank: rank["headroom_bytes"])
        sizes = [rank[key] for key in _SIZES]
        weight_bytes, _, kv_bytes, headroom = sizes
        layers = "-".join(map(str, dict.fromkeys(stage["layers"])))
        left = _signed(headroom)
        row = _ROW.format(number, layers, size_text(weight_bytes), size_text(kv_bytes), left)
        yield Text(row, "red" if headroom < 0 else "") + _bar(sizes, plain)
    if moved:
        yield _host_row(result["host_bytes"], result["host_free_bytes"], plain)
    yield Text("  ").join(Text(f"{part[plain]} {name}", part[2]) for name, part in _PARTS.items())
    yield ""
    for op, name in result["kernels"].items():
        yield printable(f"{op:<10} {name}")
        for other, reasons in result["refused_kernels"].get(op, {}).items():
            yield Text(printable(f"{'':<11}not {other}: {'; '.join(reasons)}"), "dim")
    if result["kernels"]:
        yield ""
    if not result["fits"]:
        yield Text("It does not fit.", "bold")
        return
    context, cache = result["max_model_len"], result["kv_cache_tokens"]
    yield Text(
        f"It fits, with a context of {context:,} and a KV cache of {cache:,} tokens.", "bold"
    )
    if result["lazy_memory"]:
        yield "That cache is a ceiling: it takes the host's memory only as it fills."
    flags = [f"--n-cpu-moe {moved}"] if moved else []
    if tensor * stages > 1:
        flags.insert(0, f"--tensor-parallel-size {tensor} --pipeline-parallel-size {stages}")
    if flags:
        yield f"Flags: {' '.join(flags)}"
    if stages > 1:
        yield f"For vLLM: VLLM_PP_LAYER_PARTITION={result['layer_partition']}"


def _host_row(used: int, free: int | None, plain: bool) -> Text:
    from rich.text import Text

    if free is None:
        return Text(_ROW.format("host", "experts", size_text(used), "", "").rstrip())
    row = _ROW.format("host", "experts", size_text(used), "", _signed(free - used))
    return Text(row, "red" if free < used else "") + _bar([used, 0, 0, free - used], plain)


def _signed(size: int) -> str:
    return ("-" if size < 0 else "") + size_text(abs(size))


def _bar(sizes: list[int], plain: bool) -> Text:
    """Each part's share of the device's memory, or of the need where that is more."""
    from rich.text import Text

    ends = list(itertools.accumulate(max(0, size) for size in sizes))
    edges = [0, *(round(_BAR_WIDTH * end / ends[-1]) for end in ends)]
    widths = (stop - start for start, stop in itertools.pairwise(edges))
    parts = zip(_PARTS.values(), widths, strict=True)
    return Text.assemble(*((part[plain] * width, part[2]) for part, width in parts))
