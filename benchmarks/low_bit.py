"""Bytes, KL and decode speed of each format, beside llama.cpp's; and what calibrating costs.

    python benchmarks/low_bit.py quality --gguf Q4_0.gguf --gguf Q4_K_M.gguf --folder calibrated
    python benchmarks/low_bit.py speed --gguf Q4_0.gguf --llama-bench PATH/TO/llama-bench
    python benchmarks/low_bit.py calibration

Every KL is `accel verify`'s, so all rows share one text, one reference and one way of rounding
activations. A GGUF's types other than Q4_0, Q4_1 and Q8_0 are expanded to float16 for it, which
spares them that rounding. Its speed is llama.cpp's own.
"""

from __future__ import annotations

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

from harness import accel, run

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
FORMATS = ("sym_int4", "nf4", "asym_int4", "fp8_e5m2", "fp8_e4m3", "sym_int8", "fp16", "bf16")
MEGA = 1e6


def launches(arguments: argparse.Namespace) -> dict[str, list[object]]:
    formats = FORMATS if arguments.format is None else filter(None, arguments.format)
    on_load = {name: [arguments.model, "--low-bit", name] for name in formats}
    return on_load | {path.name: [path] for path in arguments.folder}


def quality(arguments: argparse.Namespace) -> None:
    rows = launches(arguments)
    for path in arguments.gguf:
        exact = not any(kind in path.name for kind in ("_K", "IQ", "Q5"))
        rows[path.name] = [path] if exact else [path, "--low-bit", "fp16"]
    print("| weights | MB | KL | same top token | perplexity |\n|---|---|---|---|---|")
    for name, launch in rows.items():
        result = accel(
            "verify", *launch, "--reference", arguments.model, "--tokens", arguments.tokens
        )
        size = _file_bytes(launch[0]) if isinstance(launch[0], Path) else result["weight_bytes"]
        print(
            f"| {name} | {size / MEGA:.1f} | {result['kl']:.3g} "
            f"| {result['top_token_agreement']:.1%} "
            f"| {result['perplexity']:.2f} of {result['reference_perplexity']:.2f} |",
            flush=True,
        )


def _file_bytes(path: Path) -> int:
    return sum(each.stat().st_size for each in (path.iterdir() if path.is_dir() else [path]))


def speed(arguments: argparse.Namespace) -> None:
    """In turns, so that a change in the machine's mood reaches every row."""
    tokens, rates = arguments.output_tokens, dict[str, list[float]]()
    for _ in range(arguments.turns):
        for name, launch in launches(arguments).items():
            result = accel("bench", *launch, "--prompt-tokens", 8, "--output-tokens", tokens)
            rates.setdefault(name, []).append(result["decode_tokens_per_s"])
        for path in arguments.gguf:
            flags = "-p", 0, "-n", tokens, "-r", 1, "-o", "json"
            (result,) = json.loads(run(arguments.llama_bench, "-m", path, *flags).stdout)
            rates.setdefault(f"llama.cpp {path.name}", []).append(result["avg_ts"])
    for name, each in rates.items():
        print(f"| {name} | {statistics.median(each):.0f} tokens/s |")


def calibration(arguments: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        start = time.perf_counter()
        accel("convert", arguments.model, Path(scratch, "out"), "--calibration", "auto")
        print(f"{arguments.model} calibrated: {time.perf_counter() - start:.0f} s")


def main() -> None:
    parts = {part.__name__: part for part in (quality, speed, calibration)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--format", action="append", help="only these; '' for none")
    parser.add_argument("--folder", action="append", default=[], type=Path, help="converted")
    parser.add_argument("--gguf", action="append", default=[], type=Path)
    parser.add_argument("--llama-bench", default="llama-bench")
    parser.add_argument("--tokens", default=2048, type=int)
    parser.add_argument("--output-tokens", default=64, type=int)
    parser.add_argument("--turns", default=3, type=int)
    arguments = parser.parse_args()
    parts[arguments.part](arguments)


if __name__ == "__main__":
    main()
