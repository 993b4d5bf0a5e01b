"""Accel and its peers on the CPU, in turns, on the same GGUF files, as medians of paired runs.

A peer is a llama-bench that was built for this CPU. Batches and long contexts use the
llama-batched-bench beside it. Each round is saved as it ends, so a run can be stopped and taken up
again. The table goes to stdout. docs/performance.md has a whole command.
"""

from __future__ import annotations

import argparse
import json
import re
import shlex
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from cpu_report import ACCEL, BANDWIDTH_SHARE, Results, chart, table
from harness import accel, run


class Workload(NamedTuple):
    label: str
    prompt: int
    #: Decode steps, whose speed is measured. With none, the prompt's is.
    output: int = 0
    sequences: int = 1


WORKLOADS = {
    "decode": Workload("decode 128", 0, 128),
    "prefill": Workload("prefill 512", 512),
    "batch": Workload("16 sequences", 16, 32, 16),
    "long": Workload("decode after 4,096", 4096, 32),
}
BATCHED_BENCH = "llama-batched-bench"
#: A row of llama-batched-bench's table, up to the speed of decoding.
BATCHED_ROW = re.compile(r"^(?:\| *[0-9.]+ ){7}\| *([0-9.]+) ", re.MULTILINE)


def measure_accel(gguf: Path, work: Workload, threads: int) -> dict[str, float]:
    result = accel(
        *("bench", gguf, "--threads", threads, "--batch-size", work.sequences, "--runs", 1),
        *("--prompt-tokens", max(1, work.prompt), "--output-tokens", max(1, work.output)),
    )
    if not work.output:
        return {ACCEL: result["prefill_tokens_per_s"]}
    return {ACCEL: result["decode_tokens_per_s"], BANDWIDTH_SHARE: result["roofline_share"]}


def measure_peer(peer: list[str], gguf: Path, work: Workload, threads: int) -> dict[str, float]:
    name, bench = peer[0], shlex.split(peer[1])
    batched = shlex.split(peer[2]) if peer[2:] else [Path(bench[0]).with_name(BATCHED_BENCH)]
    common = ("-m", gguf, "-t", threads, "-ngl", 0)
    if work.prompt and work.output:
        output = run(
            *batched,
            *(*common, "-tb", threads, "-c", work.sequences * (work.prompt + work.output) + 256),
            *("-npp", work.prompt, "-ntg", work.output, "-npl", work.sequences),
        )
        row = BATCHED_ROW.search(output.stdout + output.stderr)
        if row is None:
            sys.exit(f"{name}'s llama-batched-bench printed no result:\n{output.stderr}")
        return {name: float(row[1])}
    sizes = ("-p", work.prompt, "-n", work.output)
    output = run(*bench, *common, *sizes, "-r", 1, "-o", "json")
    return {name: float(re.findall(r'"avg_ts": ([0-9.]+)', output.stdout)[0])}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ggufs", nargs="+", type=Path, metavar="GGUF")
    parser.add_argument(
        "--peer",
        nargs="+",
        action="append",
        required=True,
        help="A name, a llama-bench with its flags, and optionally a llama-batched-bench with its.",
    )
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5, help="Run until each row has this many.")
    parser.add_argument("--results", type=Path, default=Path("build/cpu-speed.json"))
    parser.add_argument("--chart", type=Path, help="Write an SVG chart here.")
    options = parser.parse_args()
    if not all(2 <= len(peer) <= 3 for peer in options.peer):
        parser.error("--peer takes NAME 'LLAMA_BENCH FLAGS' ['LLAMA_BATCHED_BENCH FLAGS']")
    return options


def main() -> None:
    options = parse_options()
    saved: Path = options.results
    results: Results = json.loads(saved.read_text()) if saved.exists() else {}
    saved.parent.mkdir(parents=True, exist_ok=True)
    engines: list[Callable[[Path, Workload, int], dict[str, float]]] = [
        measure_accel,
        *(partial(measure_peer, peer) for peer in options.peer),
    ]
    for gguf in options.ggufs:
        for work in map(WORKLOADS.__getitem__, options.workloads):
            row = f"{gguf.stem}, {work.label}"
            while (done := len(results.get(row, []))) < options.rounds:
                # Each round starts with another engine, in case going first matters.
                first, figures = done % len(engines), {}
                for measure in engines[first:] + engines[:first]:
                    figures |= measure(gguf, work, options.threads)
                print(f"{row}: {figures}", file=sys.stderr)
                results.setdefault(row, []).append(figures)
                saved.write_text(json.dumps(results, indent=1))
    peers = [peer[0] for peer in options.peer]
    print(table(results, peers))
    if options.chart:
        options.chart.write_text(chart(results, peers))


if __name__ == "__main__":
    main()
