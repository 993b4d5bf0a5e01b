"""Times `accel doctor`, and what the checks add to a launch: `python -m benchmarks.doctor`."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.cuda.machines import ARCHITECTURES
from tests.cuda.stand_ins import build_driver, write_torch_build

RUNS = 3
DOCTOR_TARGET_S = 5.0
LAUNCH_TARGET_S = 0.3

_ACCEL = "import sys; from accel.cli.main import main; sys.exit(main())"
#: Each run is a new process, so that imports and the reading of rule files count.
_LAUNCH = """
import sys, time
from accel.registry.plugins import load_registry
registry = load_registry()
start = time.perf_counter()
from accel.validation.preflight import Launch, check_launch
choice = check_launch(registry, Launch()).choice
assert choice.backend.name == sys.argv[1], choice
print(time.perf_counter() - start)
"""


def doctor_seconds(*flags: str) -> float:
    start = time.perf_counter()
    result = subprocess.run([sys.executable, "-c", _ACCEL, "doctor", *flags], capture_output=True)
    if result.returncode not in (0, 3):
        sys.exit(result.stderr.decode())
    return time.perf_counter() - start


def launch_seconds(backend: str, **variables: str) -> float:
    command = [sys.executable, "-c", _LAUNCH, backend]
    return float(subprocess.check_output(command, env=os.environ | variables))


def report(name: str, seconds: list[float], target: float) -> None:
    median = statistics.median(seconds)
    verdict = "met" if median < target else "MISSED"
    print(f"{name:<64}{median:6.2f} s   target {target:g} s, {verdict}", flush=True)


def main() -> None:
    several = ("--tensor-parallel-size", "2", "--no-rehearse")
    for flags in ((), ("--device", "cuda", *several), ("--device", "xpu", *several)):
        seconds = [doctor_seconds(*flags) for _ in range(RUNS)]
        report(" ".join(("doctor", *flags)), seconds, DOCTOR_TARGET_S)

    with tempfile.TemporaryDirectory() as folder:
        build_driver(Path(folder))
        write_torch_build(Path(folder, "torch"), "13.0", ARCHITECTURES["13.0"])
        hidden = [launch_seconds("cpu", CUDA_VISIBLE_DEVICES="") for _ in range(RUNS)]
        report("added to a launch, on the CPU", hidden, LAUNCH_TARGET_S)
        stand_in = {"LD_LIBRARY_PATH": folder, "PYTHONPATH": folder}
        seconds = [launch_seconds("cuda", **stand_in) for _ in range(RUNS)]
        report("added to a launch, on a stand-in CUDA driver", seconds, LAUNCH_TARGET_S)


if __name__ == "__main__":
    main()
