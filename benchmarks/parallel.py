"""What splitting a model costs: each rank's peak memory, and the time that collectives add.

Usage: python benchmarks/parallel.py [MODEL]
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import accel
from accel.engine.executors.parallel import ParallelExecutor
from accel.engine.executors.usage import Usage, peak_host_bytes

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
SPLITS = {
    "one process": {},
    "TP=2": {"tensor_parallel_size": 2},
    "PP=2": {"pipeline_parallel_size": 2},
}
#: A rank's peak above the bare runtime's, as a share of one process's.
MOST_PEAK_SHARE = 0.6
TOKENS = 16
MIB = 2**20
#: Loading this takes the runtime and next to nothing else.
BARE_CONFIG = {
    "model_type": "llama",
    "torch_dtype": "bfloat16",
    "vocab_size": 64,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "max_position_embeddings": 256,
}


def measure(settings: dict[str, Any]) -> dict[str, float]:
    with accel.LLM(device="cpu", **settings) as llm:
        workers = llm.engine.executor

        def usage() -> list[Usage]:
            if isinstance(workers, ParallelExecutor):
                return workers.usage()
            return [Usage(pid=0, peak_host_bytes=peak_host_bytes(), collective_seconds=0.0)]

        def generate(tokens: int) -> None:
            llm.generate([[1]], max_tokens=tokens, temperature=0, ignore_eos=True)

        generate(2)
        before, start = usage(), time.perf_counter()
        generate(TOKENS)
        seconds, after = time.perf_counter() - start, usage()
    # The rank that waits least for the others shows the collectives' own cost.
    in_collectives = min(
        now.collective_seconds - then.collective_seconds
        for then, now in zip(before, after, strict=True)
    )
    return {
        "peak": max(rank.peak_host_bytes for rank in after),
        "token_ms": 1e3 * seconds / TOKENS,
        "collectives_ms": 1e3 * in_collectives / TOKENS,
    }


def in_child(**settings: Any) -> dict[str, float]:
    command = [sys.executable, __file__, "--measure", json.dumps(settings)]
    result: dict[str, float] = json.loads(subprocess.check_output(command))
    return result


def main(model: str = MODEL) -> int:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(BARE_CONFIG))
        bare = in_child(model=folder, load_format="dummy")["peak"]
    print(f"{model}; the bare runtime takes {bare / MIB:.0f} MiB")
    print(f"{'':12}{'peak above bare':>18}{'share':>7}{'a token':>12}{'in collectives':>16}")
    peaks = []
    for name, split in SPLITS.items():
        result = in_child(model=model, **split)
        peaks.append(result["peak"] - bare)
        print(
            f"{name:12}{peaks[-1] / MIB:14.0f} MiB{peaks[-1] / peaks[0]:7.0%}"
            f"{result['token_ms']:9.1f} ms{result['collectives_ms']:13.1f} ms",
            flush=True,
        )
    met = max(peaks[1:]) <= MOST_PEAK_SHARE * peaks[0]
    print(f"Target, at most {MOST_PEAK_SHARE:.0%} for a rank: {'met' if met else 'missed'}")
    return 0 if met else 1


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        print(json.dumps(measure(json.loads(sys.argv[2]))))
    else:
        sys.exit(main(*sys.argv[1:]))
