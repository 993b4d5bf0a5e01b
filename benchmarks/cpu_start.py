"""From the command to the first token, against a bare `import torch`, with the files cached."""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import time

from harness import resident_bytes


def first_output(*arguments: object) -> tuple[float, int]:
    """The seconds until a Python command prints something, and its peak memory."""
    command = [sys.executable, *map(str, arguments)]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        first = process.stdout.read(1)
        seconds = time.perf_counter() - start
        process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status or not first:
        sys.exit(f"`{' '.join(command)}` failed.")
    return seconds, resident_bytes(usage)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--gguf", help="A file to start as well.")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()

    run = ("-m", "accel", "run", "--device", "cpu", "--strict", "--raw", "--max-tokens", 1)
    commands = {
        "import torch": ("-uc", "import torch; print()"),
        f"{options.model}, rounded on load": (
            *run,
            options.model,
            "Hello",
            "--low-bit",
            "sym_int4",
        ),
        **({options.gguf: (*run, options.gguf, "Hello")} if options.gguf else {}),
    }
    for name, command in commands.items():
        first_output(*command)  # fills the page cache
        seconds, peaks = zip(*(first_output(*command) for _ in range(options.rounds)), strict=True)
        print(f"{name}: {statistics.median(seconds):.2f} s, peak {max(peaks) / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
