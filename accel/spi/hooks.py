"""The pluggy hooks. Each runs once, at load, takes nothing and returns frozen records.

A plugin is a module in the `accel` entry-point group. It sets `ACCEL_API_VERSION` to the number
that it was written for, and marks any of these functions with `@hookimpl`.
"""

from collections.abc import Iterable

import pluggy

from accel.spi.backends import Backend
from accel.spi.kernels import Kernel
from accel.spi.validation import Checks
from accel.spi.weights import Format

PROJECT = "accel"
API_VERSION = 1

hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)


@hookspec
def accel_backends() -> Iterable[Backend]:
    """Device discovery and collective init."""
    raise NotImplementedError


@hookspec
def accel_kernels() -> Iterable[Kernel]:
    """Attention, low-bit repack and matmul, and the fused ops."""
    raise NotImplementedError


@hookspec
def accel_formats() -> Iterable[Format]:
    """Low-bit formats beyond the built-in ones."""
    raise NotImplementedError


@hookspec
def accel_checks() -> Iterable[Checks]:
    """Environment validation."""
    raise NotImplementedError
