"""The native kernels as the tests use them."""

from accel.kernels.check import check_case
from accel.kernels.ops import make_case
from accel.spi import Device
from accel_cpu.kernels import KERNELS

KERNEL = {kernel.op: kernel for kernel in KERNELS}


def device(threads=2):
    return Device(
        backend="cpu",
        name="test",
        torch_device="cpu",
        total_memory=0,
        free_memory=0,
        threads=threads,
    )


def bind(problem, *constants, threads=2):
    return KERNEL[problem.op].bind(problem, device(threads), *constants)


def faults(problem, query_lens, seed=0, threads=2, past_lens=None):
    kernel = KERNEL[problem.op]
    assert kernel.refusals(problem, device()) == []
    case = make_case(problem, query_lens, seed, past_lens=past_lens)
    return check_case(kernel, problem, device(threads), case)
