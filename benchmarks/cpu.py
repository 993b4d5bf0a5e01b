"""Reruns every figure of docs/performance.md: python benchmarks/cpu.py PATH/TO/llama-bench

llama-quantize and llama-perplexity have to lie beside llama-bench. Further arguments go to
cpu_speed.py, such as another `--peer`. Models and results are kept in build/; a stopped run goes on
from there, so remove build/cpu-speed.json to measure anew.
"""

from __future__ import annotations

import argparse
import os
import shlex
import subprocess
import sys
from pathlib import Path
from pydoc_data.topics import topics

from gguf_files import gguf_file
from random_gguf import MODELS, random_file

HERE = Path(__file__).parent
BUILD = HERE.parent / "build"


def script(name: str, *arguments: object, **variables: str) -> None:
    print(f"\n{name}", flush=True)
    command = [sys.executable, HERE / name, *map(str, arguments)]
    if status := subprocess.call(command, env=os.environ | variables):
        sys.exit(status)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("llama_bench", type=Path)
    parser.add_argument("--avx2", type=Path, help="A llama-bench that was built for AVX2 alone.")
    options, more = parser.parse_known_args()
    perplexity = options.llama_bench.with_name("llama-perplexity")
    quantize = options.llama_bench.with_name("llama-quantize")
    for program in (options.llama_bench, quantize, perplexity):
        if not program.is_file():
            parser.error(f"{program} does not exist. Build it in llama.cpp, for this CPU.")

    small = [gguf_file("360M", "BF16", BUILD), gguf_file("360M", "Q4_0", BUILD, quantize)]
    large = gguf_file("1.7B", "Q4_K_M", BUILD, quantize)
    seeded = [random_file(name, BUILD) for name in MODELS]
    peers = ("--peer", "llama.cpp", shlex.quote(str(options.llama_bench)), *more)
    outputs = ("--results", BUILD / "cpu-speed.json", "--chart", BUILD / "cpu-speed.svg")
    if options.avx2:
        peer = ("--peer", "llama.cpp", shlex.quote(str(options.avx2)), "--suffix", " on AVX2")
        script("cpu_speed.py", small[1], large, *peer, *outputs, ACCEL_CPU_ISA="avx2")
    script("cpu_speed.py", *small, large, *seeded, *peers, *outputs)
    text = BUILD / "python-reference.txt"
    text.write_text("".join(topics.values()))
    script("cpu_quality.py", perplexity, text, gguf_file("1.7B", "BF16", BUILD), large)
    script("cpu_start.py", "--gguf", seeded[0])
    for name in ("cpu_memory.py", "cpu_growth.py"):
        script(name)


if __name__ == "__main__":
    main()
