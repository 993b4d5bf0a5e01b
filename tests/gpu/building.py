"""Compiles what a kernel would launch on a card. It needs a Triton that does not interpret."""

import re
import subprocess
import tempfile
from dataclasses import dataclass

import pytest
import triton
from triton.backends.compiler import GPUTarget

from accel.kernels.ops import make_case
from tests.gpu.cards import card, cuda_kernel


@dataclass(frozen=True)
class Build:
    name: str
    shared_bytes: int
    registers: int
    spilled_bytes: int
    tensor_cores: bool
    float64: bool


class _Driver:
    """All that Triton asks of a driver before it compiles."""

    def __init__(self, architecture):
        self.architecture = architecture

    def get_current_target(self):
        return GPUTarget("cuda", self.architecture, 32)

    def get_current_device(self):
        # Triton keeps one cache, and one target, for each device.
        return self.architecture

    def get_current_stream(self, device):
        return 0


def binaries(architecture, name, problem, steps):
    """The binary of each launch that the real host code makes in these steps."""
    launches = []
    run = triton.runtime.JITFunction.run

    def compile_only(self, *args, grid, warmup, **kwargs):
        launches.append(run(self, *args, grid=grid, warmup=True, **kwargs))

    triton.runtime.driver.set_active(_Driver(architecture))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(triton.runtime.JITFunction, "run", compile_only)
        for query_lens in steps:
            case = make_case(problem, query_lens, past_lens=[300] * len(query_lens))
            op = cuda_kernel(problem.op, name).bind(
                problem, card(architecture, "cpu"), *case.constants
            )
            op(*case.arguments.values())
    return launches


def builds(architecture, name, problem, steps):
    """Each distinct binary of those launches."""
    distinct = {binary.hash: binary for binary in binaries(architecture, name, problem, steps)}
    return [_describe(binary) for binary in distinct.values()]


def _describe(binary):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(binary.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    registers, stack = re.search(r"REG:(\d+) STACK:(\d+)", usage).groups()
    ptx = binary.asm["ptx"]
    return Build(
        name=binary.name,
        shared_bytes=binary.metadata.shared,
        registers=int(registers),
        spilled_bytes=int(stack),
        tensor_cores=bool(re.search(r"\b(mma\.sync|wgmma\.mma_async|tcgen05\.mma)", ptx)),
        float64=".f64" in ptx,
    )
