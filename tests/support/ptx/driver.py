"""A Triton driver whose card is the PTX executor. It needs a Triton that does not interpret."""

import itertools
import struct
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import CUDABackend

from tests.support.compiling import launch_parameters
from tests.support.ptx.program import Fault, Program

_WARP_THREADS = 32
_MOST_THREADS = 1024
_MOST_GRID = (2**31 - 1, 65535, 65535)
#: Triton passes two scratch pointers after a kernel's own parameters.
_SCRATCH = [0, 0]
#: Before the kernel's arguments: the stream, the function, two of metadata and two hooks.
_LAUNCH_DETAILS = 6


class PtxDriver:
    """Launches go to `gpu`, a `StrictDevice`; without one, they take host tensors.

    With `executes` off, kernels are only counted, and where Triton allows, not even compiled.
    """

    def __init__(self, architecture, shared_bytes, gpu=None, executes=True):
        self.architecture, self.shared_bytes = architecture, shared_bytes
        self.gpu, self.executes = gpu, executes
        self.ignores_barriers = False
        #: The name, the binary's hash and the grid of each launch, those of replays included.
        self.launches = []
        self.utils, self.launcher_cls = self, _Launcher
        self._seeds = itertools.count()

    @contextmanager
    def active(self):
        # ptxas takes much of the time, and its output is not what runs. The PTX stands in for
        # that output, in a cache of its own.
        uncompiled = mock.patch.object(triton.JITFunction, "_do_compile", _uncompiled)
        compiles = self.executes or not hasattr(triton.JITFunction, "_do_compile")  # Triton 3.4
        with (
            mock.patch.object(CUDABackend, "make_cubin", lambda self, ptx, *rest: ptx.encode()),
            nullcontext() if compiles else uncompiled,
            triton.knobs.cache.scope(),
        ):
            triton.knobs.cache.dir = str(Path(triton.knobs.cache.dir, "ptx-only"))
            triton.runtime.driver.set_active(self)
            yield self

    def get_current_target(self):
        return GPUTarget("cuda", self.architecture, _WARP_THREADS)

    def get_current_device(self):
        # Triton keeps one cache, and one target, for each device.
        return self.architecture if self.executes else -self.architecture

    def get_current_stream(self, device):
        return 0

    def get_device_properties(self, device):
        return {"max_shared_mem": self.shared_bytes}

    def load_binary(self, name, binary, shared_bytes, device):
        """A module, a function, its registers and spills, and the most threads."""
        return name, binary, 0, 0, _MOST_THREADS

    def unload_module(self, module):
        pass

    def run(self, launcher, ptx, grid, *arguments):
        metadata = launcher.metadata
        self.launches.append((metadata.name, metadata.hash, grid))
        if any(size > most for size, most in zip(grid, _MOST_GRID, strict=True)):
            raise Fault(f"{metadata.name}: a grid of {grid} is too large")
        if not self.executes:
            return
        if launcher.program is None:
            launcher.program = Program(ptx.decode(), metadata.num_warps, metadata.shared)
        given = list(launch_parameters(tuple(launcher.signature.values()), arguments))
        spans = [_span(value) for _, value in given if isinstance(value, torch.Tensor)]
        parameters = [_bits(kind, value) for kind, value in given] + _SCRATCH
        try:
            seed = next(self._seeds)
            launcher.program.launch(grid, parameters, spans, seed, self.ignores_barriers)
        except Fault as fault:
            raise Fault(f"{metadata.name}: {fault}") from None


class _Launcher:
    """Triton keeps one for each binary, for longer than a driver lasts."""

    def __init__(self, source, metadata):
        self.signature, self.metadata, self.program = source.signature, metadata, None

    def __call__(self, x, y, z, *rest):
        driver = triton.runtime.driver.active
        run = partial(driver.run, self, rest[1], (x, y, z))
        arguments = rest[_LAUNCH_DETAILS:]
        driver.gpu.launch(run, *arguments) if driver.gpu else run(*arguments)


def _uncompiled(function, key, signature, device, *rest):
    """Stands for a binary. Triton's key for one tells it from the others."""
    metadata = SimpleNamespace(name=function.__name__, hash=(function, key))
    binary = function.device_caches[device][0][key] = SimpleNamespace(
        run=_Launcher(SimpleNamespace(signature=signature), metadata),
        launch_metadata=lambda *arguments: None,
        function=None,
        packed_metadata=None,
    )
    return binary


def _bits(kind, value):
    if isinstance(value, torch.Tensor):
        return value.data_ptr()
    if kind == "fp32":
        return int.from_bytes(struct.pack("<f", value), "little")
    return value % 2**64


def _span(tensor):
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.itemsize * bool(
        tensor.numel()
    )
