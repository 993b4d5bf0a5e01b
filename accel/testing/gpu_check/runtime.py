"""What only a device's own runtime can show: collectives in a graph, threads, stray accesses."""

from __future__ import annotations

import shutil
import socket
import subprocess
import sys
from functools import partial

import torch

from accel.distributed.collectives import init_collectives
from accel.distributed.place import LOOPBACK, Place
from accel.kernels.check import self_test
from accel.kernels.ops import OPS, definition_of
from accel.settings import Settings
from accel.spi import Call, run_calls
from accel.testing.conformance.subject import Subject, find_subject
from accel.testing.gpu_check.kernels import able_kernels
from accel.testing.supervisor import Outcome, Status, verdict

#: By backend: a tool that runs a program, and fails if one of its kernels makes a stray access.
_SANITIZERS = {"cuda": ("compute-sanitizer", "--tool", "memcheck", "--error-exitcode", "1")}
_SANITIZER_LINES = 12


def check_collective(subject: Subject) -> Outcome:
    """A world of one rank still starts the transport, and has it take part in a capture."""
    if subject.backend.collective_plan is None:
        return Outcome(Status.SKIPPED, "the backend has no collective plan")
    with socket.create_server((LOOPBACK, 0)) as probe:
        port = probe.getsockname()[1]
    place = Place(rank=0, world_size=1, local_rank=0, local_world_size=1, port=port)
    device, replay = subject.device, subject.replay
    with init_collectives(device.label, place=place) as joined, subject.context():
        values = torch.zeros(1024, device=device.torch_device)
        calls = [Call(values.add_, (1,)), Call(joined.links.all_reduce, (values,))]
        run = replay.record(calls, device) if replay else partial(run_calls, calls)
        values.fill_(2)
        run()
        found = values.unique().tolist()
        del run  # a transport's teardown waits for the graphs that hold its calls
    faults = [] if found == [3] else [f"the sum is {found}, not 3"]
    return verdict(faults, "replayed" if replay else "eager")


def check_sanitized(subject: Subject, dtype: str) -> Outcome:
    """The self-tests of the kernels that a model takes first, under the vendor's checker."""
    tool = _SANITIZERS.get(subject.device.backend)
    if tool is None or not shutil.which(tool[0]):
        return Outcome(Status.SKIPPED, f"{tool[0] if tool else 'a sanitizer'} is not on the PATH")
    command = [*tool, sys.executable, "-m", __name__, subject.device.label, dtype]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    lines = (done.stdout + done.stderr).splitlines() or [f"status {done.returncode}"]
    return verdict(lines[:_SANITIZER_LINES] if done.returncode else [], lines[-1])


def _self_tests(device: str, dtype: str) -> list[str]:
    subject, faults = find_subject(Settings(device=device)), []
    with subject.context():
        for op in OPS:
            for problem in list(definition_of(op).model_sized(dtype))[:2]:
                for kernel, posed in able_kernels(problem, subject)[:1]:
                    faults += self_test(kernel, posed, subject.device, subject.registry.formats)
    return faults


if __name__ == "__main__":
    sys.exit("\n".join(_self_tests(*sys.argv[1:])) or 0)
