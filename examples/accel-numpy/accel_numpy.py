"""A whole backend: one device on host memory, and a 4-bit matrix product in NumPy."""

import os

from accel.spi import Backend, Device, Discovery, Kernel, hookimpl

ACCEL_API_VERSION = 1
BLOCK, OFFSET = 32, 8  # in sym_int4, 32 columns share a scale, and a value is (code - 8) * scale


def discover(facts):
    size = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    memory = {"total_memory": size, "free_memory": size, "shares_host_memory": True}
    return Discovery((Device(backend="numpy", name="NumPy", torch_device="cpu", **memory),))


def objections(problem, device):
    if problem.format != "sym_int4":
        yield f"reads sym_int4, and these weights are {problem.format}"


def bind_linear(problem, device, weight, bias):
    import numpy as np  # here, so that loading the plugin costs nothing

    # The repack: block by block, so that each block is one small matrix product.
    codes = weight.parts["codes"].numpy().reshape(weight.rows, -1, BLOCK // 2)
    codes = np.ascontiguousarray(codes.transpose(1, 2, 0))
    scales = np.ascontiguousarray(weight.parts["scales"].numpy().T)

    def linear(x, out):
        blocks = x.numpy().reshape(len(x), len(codes), BLOCK).transpose(1, 0, 2)
        total = np.zeros(out.shape, np.float32)
        for block, pairs, scale in zip(blocks, codes, scales, strict=True):
            sums = block[:, ::2] @ (pairs & 15) + block[:, 1::2] @ (pairs >> 4)
            total += (sums - OFFSET * block.sum(1, keepdims=True)) * scale
        out.numpy()[:] = total

    return linear


@hookimpl
def accel_backends():
    yield Backend(name="numpy", discover=discover, priority=-200)  # `auto` prefers the CPU's -100


@hookimpl
def accel_kernels():
    yield Kernel(name="int4", op="linear", backend="numpy", bind=bind_linear, objections=objections)
