"""Accel and llama.cpp on the CPU, in turns, as medians of paired runs.

Both read a prompt and then decode after it, with the same threads. Give it a llama-bench that was
built for this CPU, and a GGUF file of the same model in the matching format (Q4_0 for sym_int4,
Q8_0 for sym_int8). Batches use the llama-batched-bench beside it.
"""

from __future__ import annotations

import argparse
import json
import statistics
import sys
from pathlib import Path
from typing import NamedTuple

from harness import accel, run_json


class Speed(NamedTuple):
    """Tokens a second."""

    prefill: float
    decode: float


def accel_speed(options: argparse.Namespace) -> Speed:
    result = accel(
        *("bench", options.model, "--low-bit", options.low_bit, "--threads", options.threads),
        *("--prompt-tokens", options.prompt_tokens, "--output-tokens", options.output_tokens),
        *("--batch-size", options.batch_size, "--runs", 1),
    )
    return Speed(result["prefill_tokens_per_s"], result["decode_tokens_per_s"])


def peer_speed(options: argparse.Namespace) -> Speed:
    prompt, output, size = options.prompt_tokens, options.output_tokens, options.batch_size
    common = ("-m", options.gguf, "-t", options.threads, "-ngl", 0)
    if size > 1:
        result = run_json(
            options.llama_bench.with_name("llama-batched-bench"),
            *(*common, "-tb", options.threads, "-c", size * (prompt + output)),
            *("-npp", prompt, "-ntg", output, "-npl", size, "--output-format", "jsonl"),
        )
        return Speed(result["speed_pp"], result["speed_tg"])
    bench = (options.llama_bench, *common, "-r", 1, "-o", "json")
    (prefill,) = run_json(*bench, "-p", prompt, "-n", 0)
    (decode,) = run_json(*bench, "-p", 0, "-n", output, "-d", prompt)
    return Speed(prefill["avg_ts"], decode["avg_ts"])


def summarize(pairs: list[tuple[Speed, Speed]]) -> dict[str, dict[str, float]]:
    """The ratio is the median of each pair's own, since a machine's speed drifts between pairs."""
    summary = {}
    for index, phase in enumerate(Speed._fields):
        ratios = [ours[index] / peer[index] for ours, peer in pairs]
        summary[phase] = {
            "accel": statistics.median(ours[index] for ours, _ in pairs),
            "llama.cpp": statistics.median(peer[index] for _, peer in pairs),
            "ratio": statistics.median(ratios),
            "lowest": min(ratios),
            "highest": max(ratios),
        }
    return summary


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_bench", type=Path)
    parser.add_argument("gguf", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--low-bit", default="sym_int4")
    parser.add_argument("--threads", type=positive, default=2)
    parser.add_argument("--prompt-tokens", type=positive, default=512)
    parser.add_argument("--output-tokens", type=positive, default=128)
    parser.add_argument("--batch-size", type=positive, default=1)
    parser.add_argument("--pairs", type=positive, default=5)
    parser.add_argument("--json", action="store_true")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    pairs = []
    for index in range(options.pairs):
        order = (accel_speed, peer_speed) if index % 2 else (peer_speed, accel_speed)
        speeds = {measure: measure(options) for measure in order}
        pairs.append((speeds[accel_speed], speeds[peer_speed]))
        print(f"pair {index + 1}: Accel {pairs[-1][0]}, llama.cpp {pairs[-1][1]}", file=sys.stderr)
    summary = summarize(pairs)
    if options.json:
        print(json.dumps(summary))
        return
    for phase, row in summary.items():
        print(
            f"{phase:8} Accel {row['accel']:7.1f}  llama.cpp {row['llama.cpp']:7.1f} tokens/s  "
            f"{row['ratio']:.2f}x ({row['lowest']:.2f} to {row['highest']:.2f})"
        )


if __name__ == "__main__":
    main()
