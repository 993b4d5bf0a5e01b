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
from harness import run


class Workload(NamedTuple):
    label: str
    prompt: int
    #: Decode steps, whose speed is measured. With none, the prompt's is.
    output: int = 0
    sequences: int = 1


def workloads(prompt: int, output: int) -> dict[str, Workload]:
    return {
        "decode": Workload(f"decode {output}", 0, output),
        "prefill": Workload(f"prefill {prompt}", prompt),
        "batch": Workload("16 sequences", 16, 32, 16),
        "long": Workload("decode after 2,048", 2048, 32),
    }


#: The tokens of the prefill row and of the decode row.
TOKENS = (512, 64)
WARM_UP_TOKENS = 16
BENCH_RESULT = re.compile(r'"n_prompt": (\d+),\s*"n_gen": (\d+),.*?"avg_ts": ([0-9.]+)', re.DOTALL)
BATCHED_BENCH = "llama-batched-bench"
#: A row of llama-batched-bench's table, up to the speed of decoding.
BATCHED_ROW = re.compile(r"^(?:\| *[0-9.]+ ){7}\| *([0-9.]+) ", re.MULTILINE)


#: For each workload, an engine's figures.
Figures = dict[Workload, dict[str, float]]


def measure_accel(gguf: Path, works: list[Workload], threads: int) -> Figures:
    sizes = json.dumps([work[1:] for work in works])
    output = run(sys.executable, Path(__file__).with_name("cpu_engine.py"), gguf, threads, sizes)
    return {
        work: {ACCEL: speed} | ({BANDWIDTH_SHARE: share} if share else {})
        for work, (speed, share) in zip(works, json.loads(output.stdout), strict=True)
    }


def measure_peer(peer: list[str], gguf: Path, works: list[Workload], threads: int) -> Figures:
    name, bench = peer[0], shlex.split(peer[1])
    batched = shlex.split(peer[2]) if peer[2:] else [Path(bench[0]).with_name(BATCHED_BENCH)]
    common = ("-m", gguf, "-t", threads, "-ngl", 0)
    figures: Figures = {}
    plain = {work[1:3]: work for work in works if not (work.prompt and work.output)}
    if plain:
        prompt, steps = map(max, zip(*plain, strict=True))
        sizes = ("-p", f"{WARM_UP_TOKENS},{prompt}", "-n", steps, "-r", 1)
        _, *results = BENCH_RESULT.findall(run(*bench, *common, *sizes, "-o", "json").stdout)
        for prompt, steps, speed in results:
            figures[plain[int(prompt), int(steps)]] = {name: float(speed)}
    for work in (work for work in works if work.prompt and work.output):
        done = run(
            *batched,
            *(*common, "-tb", threads, "-c", work.sequences * (work.prompt + work.output) + 256),
            *("-npp", work.prompt, "-ntg", work.output, "-npl", work.sequences),
        )
        row = BATCHED_ROW.search(done.stdout + done.stderr)
        if row is None:
            sys.exit(f"{name}'s llama-batched-bench printed no result:\n{done.stderr}")
        figures[work] = {name: float(row[1])}
    return figures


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
    kinds = list(workloads(*TOKENS))
    parser.add_argument("--workloads", nargs="+", choices=kinds, default=["decode", "prefill"])
    parser.add_argument("--tokens", nargs=2, type=int, default=TOKENS, metavar=("PROMPT", "OUTPUT"))
    parser.add_argument("--suffix", default="", help="Added to each file's name in the table.")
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
    engines: list[Callable[[Path, list[Workload], int], Figures]] = [
        measure_accel,
        *(partial(measure_peer, peer) for peer in options.peer),
    ]
    for gguf in options.ggufs:
        works = map(workloads(*options.tokens).__getitem__, options.workloads)
        rows = {work: f"{gguf.stem}{options.suffix}, {work.label}" for work in works}
        rounds = {work: results.setdefault(row, []) for work, row in rows.items()}
        while short := [work for work in rows if len(rounds[work]) < options.rounds]:
            # Each round starts with another engine, in case going first matters.
            first = len(rounds[short[0]]) % len(engines)
            turns = [
                turn(gguf, short, options.threads) for turn in engines[first:] + engines[:first]
            ]
            for work in short:
                rounds[work].append(
                    {key: each for turn in turns for key, each in turn[work].items()}
                )
                print(f"{rows[work]}: {rounds[work][-1]}", file=sys.stderr)
            saved.write_text(json.dumps(results, indent=1))
    names = (name for rounds in results.values() for each in rounds for name in each)
    peers = sorted(set(names) - {ACCEL, BANDWIDTH_SHARE}, reverse=True)
    results = {row: rounds for row, rounds in results.items() if rounds}
    print(table(results, peers))
    if options.chart:
        options.chart.write_text(chart(results, peers))


if __name__ == "__main__":
    main()
