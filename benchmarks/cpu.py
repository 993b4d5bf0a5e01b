"""Reruns every figure of docs/performance.md: python benchmarks/cpu.py PATH/TO/llama-bench

llama-batched-bench and llama-perplexity have to lie beside llama-bench. Further arguments go to
cpu_speed.py, such as another `--peer`. Models and results are kept in build/; a stopped run goes on
from there, so remove build/cpu-speed.json to measure anew.
"""

from __future__ import annotations

import argparse
import shlex
import subprocess
import sys
from pathlib import Path
from pydoc_data.topics import topics

from gguf_files import gguf_file

HERE = Path(__file__).parent
BUILD = HERE.parent / "build"
KINDS = ("Q4_0", "Q8_0")


def script(name: str, *arguments: object) -> None:
    print(f"\n{name}", flush=True)
    if status := subprocess.call([sys.executable, HERE / name, *map(str, arguments)]):
        sys.exit(status)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("llama_bench", type=Path)
    options, more = parser.parse_known_args()
    perplexity = options.llama_bench.with_name("llama-perplexity")
    for program in (options.llama_bench, perplexity.with_name("llama-batched-bench"), perplexity):
        if not program.is_file():
            parser.error(f"{program} does not exist. Build it in llama.cpp, for this CPU.")

    small, large = ([gguf_file(size, kind, BUILD) for kind in KINDS] for size in ("360M", "1.7B"))
    peers = ("--peer", "llama.cpp", shlex.quote(str(options.llama_bench)), *more)
    outputs = ("--results", BUILD / "cpu-speed.json", "--chart", BUILD / "cpu-speed.svg")
    script("cpu_speed.py", *small, *peers, *outputs)
    script("cpu_speed.py", *large, "--workloads", "decode", "prefill", *peers, *outputs)
    text = BUILD / "python-reference.txt"
    text.write_text("".join(topics.values()))
    script("cpu_quality.py", perplexity, text, gguf_file("360M", "F16", BUILD), *small)
    for name in ("cpu_memory.py", "cpu_start.py", "cpu_growth.py"):
        script(name)


if __name__ == "__main__":
    main()
