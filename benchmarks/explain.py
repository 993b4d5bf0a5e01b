"""How fast `accel explain` starts and reads, and in how much memory.

Run it as `python benchmarks/explain.py [MEGABYTES]`. It exits with 1 if a target is missed.
"""

from __future__ import annotations

import gzip
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

START_TARGET_S = 0.5
TARGET_S_PER_100_MB = 10.0
MEMORY_TARGET_MB = 200
MB = 10**6

CAUSE = "UserWarning: Error 802: system not yet initialized\n"
CAUSE_CODE = "fabric-manager-802"
HEALTHY = (
    "INFO 03-01 09:00:{n:02} [loggers.py:87] Avg throughput: {n}.4 tokens/s, Running: 3 reqs\n"
    'INFO:     10.0.0.{n}:4410 - "POST /v1/chat/completions HTTP/1.1" 200 OK\n'
    "node:7:7 [{n}] NCCL INFO Channel 00/0 : 0[0] -> 1[1] via P2P/CUMEM, error count: 0\n"
)
FAILING = (
    "\x1b[36m(Worker pid={n})\x1b[0m ERROR Traceback (most recent call last):\n"
    '\x1b[36m(Worker pid={n})\x1b[0m ERROR   File "/env/worker.py", line {n}, in load_model\n'
    "RuntimeError: NCCL error: unhandled cuda error; No CUDA GPUs are available\n"
    "NotImplementedError: Sharded model requires Flash Attention CUDA kernels to be installed\n"
)
#: Every line has part of a known message, and none has the whole.
NEAR_MISSES = (
    "Found nccl from library libnccl.so.2; libGL.so.{n}; cannot open shared object\n"
    "Command [git, log] with main.c, -O2 killed in 0.{n} s; Capture step; nvcc version unknown\n"
)


def blocks(form: str, megabytes: int) -> Iterator[str]:
    """About a megabyte at a time, with the cause at the very end."""
    sample = "".join(form.format(n=n) for n in range(60))
    for _ in range(megabytes):
        yield sample * (MB // len(sample) + 1)
    yield CAUSE


def write(path: Path, texts: Iterator[str], encode: Callable[[str], bytes]) -> None:
    with path.open("wb") as file:
        file.writelines(map(encode, texts))


def measure(path: Path) -> tuple[float, float]:
    """Seconds and peak megabytes of one run, which has to find the cause."""
    command = [str(Path(sys.executable).with_name("accel")), "explain", str(path), "--json"]
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        _, _, usage = os.wait4(subprocess.Popen(command, stdout=output).pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        found = json.load(output)["findings"][0]["code"]
    if found != CAUSE_CODE:
        sys.exit(f"{path.name}: found {found}, not {CAUSE_CODE}")
    return seconds, usage.ru_maxrss * 1024 / MB


def main(megabytes: int = 100) -> int:
    logs: dict[str, tuple[str, Callable[[str], bytes], int]] = {
        "healthy lines": (HEALTHY, str.encode, megabytes),
        "all one line": (HEALTHY.replace("\n", " "), str.encode, megabytes),
        "errors in colour on every line": (FAILING, str.encode, megabytes),
        "near misses on every line": (NEAR_MISSES, str.encode, megabytes),
        "gzip (unpacked size)": (HEALTHY, lambda text: gzip.compress(text.encode(), 1), megabytes),
        "UTF-16": (HEALTHY, lambda text: text.encode("utf-16-le"), megabytes // 2),
    }
    with tempfile.TemporaryDirectory() as folder:
        # An installed package has its bytecode, which a checkout may not.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = str(Path(folder, "bytecode"))
        path = Path(folder, "log")
        path.write_text(CAUSE)
        start = statistics.median(measure(path)[0] for _ in range(7))
        met = [start < START_TARGET_S]
        print(f"{'one line, median of 7':32} {start:6.2f} s")
        for name, (form, encode, size) in logs.items():
            write(path, blocks(form, size), encode)
            seconds, memory = measure(path)
            met.append(
                seconds < TARGET_S_PER_100_MB * megabytes / 100 and memory < MEMORY_TARGET_MB
            )
            print(f"{name:32} {seconds:6.2f} s {memory:5.0f} MB  {'' if met[-1] else 'MISSED'}")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
