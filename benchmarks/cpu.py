"""Reruns every figure of docs/performance.md: python benchmarks/cpu.py PATH/TO/llama-bench

llama-quantize, llama-perplexity and llama-batched-bench have to lie beside llama-bench. Models,
rounds and the chart are kept in the folder. A stopped run goes on from its last whole round, so
remove cpu-speed.json there to measure anew.
"""

from __future__ import annotations

import argparse
import os
import shlex
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from pydoc_data.topics import topics

from cpu_speed import TOKENS
from gguf_files import gguf_file
from random_gguf import MODELS, random_file

HERE = Path(__file__).parent
SMALL, LARGE = "360M-Q4_0", "1.7B-Q4_K_M"
FILES = (SMALL, "360M-BF16", LARGE, *MODELS)
PARTS = (
    *("speed", "avx2", "batches", "quality", "start", "memory", "growth"),
    *("formats", "speculation", "hybrids"),
)


def script(name: str, *arguments: object, **variables: str) -> None:
    print(f"\n{name}", flush=True)
    command = [sys.executable, HERE / name, *map(str, arguments)]
    if status := subprocess.call(command, env=os.environ | variables):
        sys.exit(status)


def llama_cpp(bench: Path) -> tuple[str, ...]:
    # cpu_speed.py warms a peer up with a short prompt, where llama.cpp would read the long one.
    return "--peer", "llama.cpp", shlex.join([str(bench), "--no-warmup"])


@dataclass
class Suite:
    """Has a method for each of PARTS."""

    llama_bench: Path
    avx2_bench: Path | None
    ik_bench: Path | None
    folder: Path
    files: list[str]
    rounds: int
    tokens: list[int]

    def _file(self, name: str) -> Path:
        if name in MODELS:
            return random_file(name, self.folder)
        size, kind = name.split("-")
        quantize = self.llama_bench.with_name("llama-quantize") if "_K" in kind else None
        return gguf_file(size, kind, self.folder, quantize)

    def _compare(self, names: Iterable[str], *arguments: object, **variables: str) -> None:
        results, chart = self.folder / "cpu-speed.json", self.folder / "cpu-speed.svg"
        if files := [self._file(name) for name in names if name in self.files]:
            saved = ("--results", results, "--chart", chart, "--rounds", self.rounds)
            script(
                "cpu_speed.py", *files, *arguments, "--tokens", *self.tokens, *saved, **variables
            )

    def speed(self) -> None:
        peers = llama_cpp(self.llama_bench)
        if self.ik_bench:
            peers += "--peer", "ik_llama.cpp", shlex.join([str(self.ik_bench), "-rtr", "1"])
        self._compare(FILES, *peers)

    def avx2(self) -> None:
        if self.avx2_bench is None:
            print("\nThe AVX2 rows need --avx2-bench.")
            return
        peer = llama_cpp(self.avx2_bench)
        self._compare((SMALL, LARGE), *peer, "--suffix", " on AVX2", ACCEL_CPU_ISA="avx2")

    def batches(self) -> None:
        self._compare([SMALL], *llama_cpp(self.llama_bench), "--workloads", "batch", "long")

    def quality(self) -> None:
        files = self._file("1.7B-BF16"), self._file(LARGE)
        text = self.folder / "python-reference.txt"
        text.write_text("".join(topics.values()))
        script("cpu_quality.py", self.llama_bench.with_name("llama-perplexity"), text, *files)
        script("cpu_bfloat16.py", text)

    def start(self) -> None:
        script("cpu_start.py", "--gguf", self._file("Qwen3-4B-Q4_K_M"), "--rounds", self.rounds)

    def memory(self) -> None:
        script("cpu_memory.py")

    def growth(self) -> None:
        script("cpu_growth.py")

    def formats(self) -> None:
        script("low_bit.py", "speed", "--turns", self.rounds)

    def speculation(self) -> None:
        for kind in ("ngram", "draft"):
            script("speculation.py", kind, self.rounds)

    def hybrids(self) -> None:
        script("hybrids.py")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("llama_bench", type=Path)
    parser.add_argument("--avx2-bench", type=Path, help="A llama-bench built for AVX2 alone.")
    parser.add_argument("--ik-bench", type=Path, help="ik_llama.cpp's llama-bench.")
    parser.add_argument("--folder", type=Path, default=HERE.parent / "build")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--files", nargs="+", choices=FILES, default=FILES, help="For the table.")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tokens", nargs=2, type=int, default=TOKENS, metavar=("PROMPT", "OUTPUT"))
    options = vars(parser.parse_args())
    parts, suite = options.pop("parts"), Suite(**options)
    for program in (suite.llama_bench, suite.avx2_bench, suite.ik_bench):
        if program and not program.is_file():
            parser.error(f"{program} does not exist. Build it for this CPU.")
    for part in parts:
        getattr(suite, part)()


if __name__ == "__main__":
    main()
