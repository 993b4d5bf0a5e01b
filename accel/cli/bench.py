"""`accel bench`."""

from __future__ import annotations

from dataclasses import asdict

from accel.bench.speed import Workload, measure_speed
from accel.cli.flags import JsonFlag
from accel.cli.loading import launch_json, launch_text, load_model
from accel.cli.options import ChatlessSettings, ModelArgument, with_options
from accel.cli.output import print_json, printable

_GIGA = 1e9


@with_options
def command(
    *,
    model_name: ModelArgument = None,
    settings: ChatlessSettings,
    workload: Workload,
    as_json: JsonFlag = False,
) -> None:
    """Measure prefill and decode speed, and how near decoding is to the memory's limit.

    Example: accel bench HuggingFaceTB/SmolLM2-360M-Instruct --low-bit sym_int4 --batch-size 16
    """
    llm = load_model(settings)
    speed = measure_speed(llm.engine, workload)
    # Taken now, so that the peak memory is the model's and not the bandwidth probe's.
    launch, summary = launch_json(llm), launch_text(llm)

    from accel.bench.roofline import read_bandwidth, step_bytes

    size = workload.batch_size
    bandwidth = read_bandwidth(llm.plan, llm.engine.executor, size, speed.context_tokens)
    read = (
        step_bytes(llm.plan.layout, size, speed.context_tokens) * speed.decode_tokens_per_s / size
    )
    if as_json:
        roofline = {"bandwidth_bytes_per_s": bandwidth, "roofline_share": read / bandwidth}
        print_json({**asdict(speed), **roofline, **asdict(workload), **launch}, llm.findings)
        return
    print(printable(summary))
    print(
        f"prefill  {speed.prefill_tokens_per_s:8.1f} tokens/s  ({size} x {workload.prompt_tokens})"
    )
    print(
        f"decode   {speed.decode_tokens_per_s:8.1f} tokens/s  ({size} x {workload.output_tokens})"
    )
    print(
        f"roofline {read / bandwidth:8.0%} of the memory's bandwidth  "
        f"({read / _GIGA:.1f} of {bandwidth / _GIGA:.1f} GB/s)"
    )
