"""Adds a kernel and a rule to a backend that another distribution provides."""

from pathlib import Path

from accel.spi import Checks, Kernel, hookimpl

ACCEL_API_VERSION = 1


def bind_norm(problem, device, scale):
    from torch.nn.functional import rms_norm  # here, so that diagnosis needs no torch

    def norm(x, addend, out):
        if addend is not None:
            x += addend
        out.copy_(rms_norm(x, (problem.width,), scale, problem.eps))

    return norm


@hookimpl
def accel_kernels():
    # Below the native kernel, so it runs where that one refuses, or with --kernel norm=torch-rms.
    # It declares no features, so it is never offered a layer norm or a grouped one.
    yield Kernel(name="torch-rms", op="norm", backend="cpu", bind=bind_norm, priority=-1)


@hookimpl
def accel_checks():
    rules = Path(__file__).with_name("rules.yaml")
    yield Checks(backend="cpu", variables=("OMP_NUM_THREADS",), rule_files=(rules,))
