"""Lists the checks, runs them and prints the table. Only child processes import torch."""

from __future__ import annotations

import argparse
import contextlib
import itertools
import os
import sys
import textwrap
import time
from collections.abc import Sequence
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from accel.kernels.portable import FEATURES
from accel.registry.plugins import load_registry
from accel.spi import AccelError, Device, Finding, LaunchError
from accel.testing.families import FAMILIES
from accel.testing.gpu_check.supervisor import Check, Outcome, Status, supervise
from accel.validation.launch import Launch
from accel.validation.preflight import check_launch

SECTIONS = ("kernels", "models", "replay", "speed")
#: With the start and the table, under eight minutes.
_TOTAL_S = 450
#: A check that hangs leaves most of the time to the others.
_CHECK_SHARE = 1 / 3
#: Most of a check's time goes to Triton's compiler, so several run at once; timings run alone.
_MOST_WORKERS = 4
_CPUS_A_WORKER = 2
_DETAIL_WIDTH = 160


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="gpu-check", description="Check Accel's kernels, models, graphs and speed on a GPU."
    )
    parser.add_argument("--device", default="auto", help="NAME[:N]; default: the best GPU")
    parser.add_argument("--only", action="append", choices=SECTIONS, help="run this section")
    parser.add_argument("--seconds", type=float, default=_TOTAL_S, help="the limit for it all")
    parser.add_argument("--model", help="a folder to time, in place of Llama-3.1-8B's shapes")
    options = parser.parse_args(arguments)
    try:
        device = _choose(options.device)
    except AccelError as error:
        _say(*error.findings)
        return error.exit_status

    checks = [c for c in _checks(device, options.model) if c.section in (options.only or SECTIONS)]
    outcomes, start = [], time.monotonic()
    limits = start + options.seconds, options.seconds * _CHECK_SHARE
    workers = min(_MOST_WORKERS, max(1, len(os.sched_getaffinity(0)) // _CPUS_A_WORKER))
    results = itertools.chain(
        supervise([check for check in checks if check.section != "speed"], *limits, workers),
        supervise([check for check in checks if check.section == "speed"], *limits),
    )
    for check, outcome in zip(checks, results, strict=True):
        when = f"[{time.monotonic() - start:3.0f} s]"
        _say(f"{when} {check.section}, {check.name}: {outcome.status}: {outcome.detail}")
        outcomes.append(outcome)
    print(f"{device.label}: {device.name}; {_versions()}")
    print(_table(checks, outcomes))
    return int(any(outcome.status in (Status.FAILED, Status.NOT_RUN) for outcome in outcomes))


def _say(*lines: object) -> None:
    print(*lines, sep="\n", file=sys.stderr, flush=True)


def _choose(name: str) -> Device:
    preflight = check_launch(load_registry(), Launch(device=name))
    device = preflight.choice.device
    if name == "auto" and device.torch_device == "cpu":
        fix = "Pass --device with a backend's name to see why it has no device."
        absent = Finding.error("device-absent", "No backend found a GPU.", fix)
        raise LaunchError(absent, *preflight.findings)
    for finding in preflight.findings:
        _say(finding)
    return device


def _checks(device: Device, model: str | None) -> list[Check]:
    def check(section: str, name: str, target: str, *more: Any) -> Check:
        return Check(section, name, f"{__package__}.{target}", (device, *more))

    half = "bfloat16" if "bfloat16" in device.dtypes else device.dtypes[0]
    precisions = dict.fromkeys([("float32", None), (half, None), (half, "sym_int4")])
    named = {f"llama {low_bit or dtype}": (dtype, low_bit) for dtype, low_bit in precisions}
    return [
        *(check("kernels", op, "kernels:check_op", op, half) for op in FEATURES),
        check("kernels", "cache past 2^31 values", "kernels:check_far_cache", half),
        *(check("models", name, "models:check_model", *given) for name, given in named.items()),
        *(check("models", name, "models:check_model", "float32", None, name) for name in FAMILIES),
        check("replay", "against eager", "models:check_replay", half),
        check("speed", "decode attention", "speed:time_attention", half),
        check("speed", half, "speed:time_model", model, half, None),
        check("speed", "sym_int4", "speed:time_model", model, half, "sym_int4"),
    ]


def _table(checks: Sequence[Check], outcomes: Sequence[Outcome]) -> str:
    width = max(len(check.name) for check in checks)
    return "\n".join(
        f"{check.section:8} {check.name:{width}}  {outcome.status:8}  "
        f"{textwrap.shorten(outcome.detail, _DETAIL_WIDTH)}"
        for check, outcome in zip(checks, outcomes, strict=True)
    )


def _versions() -> str:
    found = []
    for package in ("torch", "triton", "transformers"):
        with contextlib.suppress(PackageNotFoundError):
            found.append(f"{package} {version(package)}")
    return ", ".join(found)


if __name__ == "__main__":
    sys.exit(main())
