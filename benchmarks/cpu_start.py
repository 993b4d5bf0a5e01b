"""From the command to the first token of a converted model, against a bare `import torch`."""

from __future__ import annotations

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import accel


def seconds_to_output(*arguments: object) -> float:
    command = [sys.executable, *map(str, arguments)]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        first = process.stdout.read(1)
        seconds = time.perf_counter() - start
        process.stdout.read()
    if process.returncode or not first:
        sys.exit(f"`{' '.join(command)}` failed.")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        converted = Path(scratch, "model")
        accel("convert", options.model, converted, "--low-bit", "sym_int4")
        rounds = [
            (
                seconds_to_output("-uc", "import torch; print()"),
                seconds_to_output("-m", "accel", "run", converted, "Hello", "--max-tokens", 1),
            )
            for _ in range(options.rounds)
        ]
    bare, first_token = map(statistics.median, zip(*rounds, strict=True))
    print(f"first token after {first_token:.2f} s; a bare `import torch` takes {bare:.2f} s")


if __name__ == "__main__":
    main()
