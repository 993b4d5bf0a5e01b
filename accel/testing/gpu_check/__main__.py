"""Lists the checks, runs them and prints the table. Only child processes import torch."""

from __future__ import annotations

import argparse
import contextlib
import itertools
import os
import platform
import re
import sys
import textwrap
import time
from collections.abc import Iterator, Sequence
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any
from unittest import mock

from accel.kernels.ops import OPS
from accel.settings import Settings
from accel.spi import AccelError, Device, Finding, LaunchError, version_tuple
from accel.spi.text import size_text
from accel.testing.conformance.subject import Subject, find_subject
from accel.testing.families import FAMILIES
from accel.testing.gpu_check.shapes import LLAMA_8B, QWEN_35B_A3B
from accel.testing.supervisor import Check, Outcome, Status, supervise
from accel.validation.privacy import redactor

#: The module that holds each section's checks.
_MODULES = {
    "kernels": "gpu_check.kernels",
    "models": "conformance.models",
    "replay": "conformance.models",
    "runtime": "gpu_check.runtime",
    "speed": "gpu_check.speed",
}
SECTIONS = tuple(_MODULES)
#: Each section has its own time, so that none can crowd out another.
_SECTION_S = 450
#: A check that hangs leaves most of the time to the others.
_CHECK_SHARE = 1 / 3
#: Most of a check's time goes to Triton's compiler, so several run at once; timings run alone.
_MOST_WORKERS = 8
_CPUS_A_WORKER = 2
#: The driver's context, the weights that autotuning times, and a check's own tensors.
_BYTES_A_WORKER = 2 * 2**30
#: These compile binaries for every format, which is too much for one check's time.
_PARTS = {"linear": 4, "embedding": 2}
_LOW_BITS = {"16 bits": None, "sym_int4": "sym_int4"}
_THREADS = "OMP_NUM_THREADS"
_DETAIL_WIDTH = 160
#: All of a path but its last name. A folder's name may have blanks where the path is quoted.
_FOLDERS = re.compile(r"""(?<=["'])/[^"'\n]*/|(?<![\w/])/(?:[^/\s]+/)+""")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="gpu-check", description="Check Accel's kernels, models, graphs and speed on a GPU."
    )
    parser.add_argument("--device", default="auto", help="NAME[:N]; default: the best GPU")
    parser.add_argument("--only", action="append", choices=SECTIONS, help="run this section")
    parser.add_argument(
        "--seconds", type=float, default=_SECTION_S, help="the limit of each section"
    )
    parser.add_argument("--model", help="a folder to time, in place of Llama-3.1-8B's shapes")
    parser.add_argument("--report", help="a folder for the timings of autotuning")
    parser.add_argument("--output", type=Path, help="a file for a report that can be posted")
    options = parser.parse_args(arguments)
    try:
        subject = _choose(options.device)
    except AccelError as error:
        _say(*error.findings)
        _write(options.output, [_versions(), *map(str, error.findings)])
        return error.exit_status

    offered = _checks(subject, options.model, options.report)
    checks = [check for check in offered if check.section in (options.only or SECTIONS)]
    outcomes, start = [], time.monotonic()
    results = _outcomes(checks, options.seconds, subject.device)
    for check, outcome in zip(checks, results, strict=True):
        when = f"[{time.monotonic() - start:3.0f} s]"
        _say(f"{when} {check.section}, {check.name}: {outcome.status}: {outcome.detail}")
        sys.stderr.write(outcome.traceback)
        outcomes.append(outcome)
    heading, table = (
        f"{subject.device.label}: {subject.device.name}; {_versions()}",
        _table(checks, outcomes),
    )
    print(heading, table, sep="\n")
    failures = (
        f"{c.name}: {o.detail}\n{o.traceback}"
        for c, o in zip(checks, outcomes, strict=True)
        if o.status is Status.FAILED
    )
    parts = [heading, _description(subject.device), *map(str, subject.findings), table, *failures]
    _write(options.output, parts, subject.device.identity, options.model, options.report)
    return int(any(outcome.status in (Status.FAILED, Status.NOT_RUN) for outcome in outcomes))


def _outcomes(checks: Sequence[Check], seconds: float, device: Device) -> Iterator[Outcome]:
    cpus = len(os.sched_getaffinity(0))
    side_by_side = max(
        1, min(_MOST_WORKERS, cpus // _CPUS_A_WORKER, device.free_memory // _BYTES_A_WORKER)
    )
    threads = os.environ.get(_THREADS)
    for section, some in itertools.groupby(checks, lambda check: check.section):
        workers = 1 if section == "speed" else side_by_side
        # Each child would otherwise start a thread for every core.
        with mock.patch.dict(os.environ, {_THREADS: threads or str(cpus // workers)}):
            yield from supervise(
                list(some), seconds * _CHECK_SHARE, time.monotonic() + seconds, workers
            )


def _description(device: Device) -> str:
    # A kernel's own suffix may be its builder's name.
    kernel = ".".join(map(str, version_tuple(platform.release())))
    system = f"{platform.system()} {kernel}, Python {platform.python_version()}"
    facts = {"memory": size_text(device.total_memory), "features": sorted(device.features)}
    return "\n".join([system, *(f"{k}: {v}" for k, v in (facts | dict(device.details)).items())])


def _write(file: Path | None, parts: Sequence[str], *private: str | None) -> None:
    """Without folders, the card's serial number, or the names and addresses of users and hosts."""
    if file is None:
        return
    text = "\n\n".join(parts)
    for each in sorted(filter(None, private), key=len, reverse=True):
        text = re.sub(rf"(?<![\w.]){re.escape(each)}(?!\w)", "REDACTED", text)
    try:
        file.write_text(redactor()(_FOLDERS.sub("", text)) + "\n", encoding="utf-8")
    except OSError as error:
        _say(f"The report cannot be written to {file}: {error.strerror}. Pass another --output.")
    else:
        _say(f"Wrote {file}, which has no personal detail and can be posted.")


def _say(*lines: object) -> None:
    print(*lines, sep="\n", file=sys.stderr, flush=True)


def _choose(name: str) -> Subject:
    # Strict, because a model that ran on a reference op has not checked the kernel.
    subject = find_subject(Settings(device=name, strict=True))
    if name == "auto" and subject.device.torch_device == "cpu":
        fix = "Pass --device with a backend's name to see why it has no device."
        absent = Finding.error("device-absent", "No backend found a GPU.", fix)
        raise LaunchError(absent, *subject.findings)
    for finding in subject.findings:
        _say(finding)
    return subject


def _checks(subject: Subject, model: str | None, report: str | None) -> list[Check]:
    def check(section: str, name: str, function: str, *more: Any) -> Check:
        return Check(
            section, name, f"accel.testing.{_MODULES[section]}:{function}", (subject, *more)
        )

    def op_checks(op: str, parts: int) -> Iterator[Check]:
        for part in range(parts):
            name = f"{op}, {part + 1} of {parts}" if parts > 1 else op
            yield check("kernels", name, "check_op", op, half, slice(part, None, parts))

    dtypes = subject.device.dtypes
    half = "bfloat16" if "bfloat16" in dtypes else dtypes[0]
    precisions = dict.fromkeys([("float32", None), (half, None), (half, "sym_int4")])
    named = {f"llama {low_bit or dtype}": (dtype, low_bit) for dtype, low_bit in precisions}
    timed = [(name, model or LLAMA_8B, low_bit) for name, low_bit in _LOW_BITS.items()]
    timed += [] if model else [("Qwen3.6-35B-A3B, sym_int4", QWEN_35B_A3B, "sym_int4")]
    return [
        check("kernels", "none is blocked", "check_unblocked", half),
        *(each for op in OPS for each in op_checks(op, _PARTS.get(op, 1))),
        check("kernels", "cache past 2^31 values", "check_far_cache", half),
        *(check("models", name, "check_model", *given) for name, given in named.items()),
        *(check("models", name, "check_model", "float32", None, name) for name in FAMILIES),
        check("replay", "against eager", "check_replay", half),
        check("replay", "from another thread", "check_replay", half, True),
        check("runtime", "a collective in a graph", "check_collective"),
        check("runtime", "stray accesses", "check_sanitized", half),
        check("speed", "decode attention", "time_attention", half),
        *(check("speed", name, "time_model", own, half, bits, report) for name, own, bits in timed),
        check("speed", "transformers", "time_transformers", model, half),
    ]


def _table(checks: Sequence[Check], outcomes: Sequence[Outcome]) -> str:
    width = max(len(check.name) for check in checks)
    rows = []
    for check, outcome in zip(checks, outcomes, strict=True):
        start = f"{check.section:8} {check.name:{width}}  {outcome.status:8}  "
        lines = (textwrap.shorten(line, _DETAIL_WIDTH) for line in outcome.detail.splitlines())
        rows.append(start + f"\n{' ' * len(start)}".join(lines))
    return "\n".join(rows)


def _versions() -> str:
    found = []
    for package in ("accel-backends", "torch", "triton", "triton-xpu", "transformers"):
        with contextlib.suppress(PackageNotFoundError):
            found.append(f"{package} {version(package)}")
    return ", ".join(found)


if __name__ == "__main__":
    sys.exit(main())
