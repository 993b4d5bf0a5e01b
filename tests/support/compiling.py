"""A child process whose Triton compiles, since that of the tests themselves interprets."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager

import pytest


@contextmanager
def compiling_child():
    """Gives a function that calls another in the child, and returns its result."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
        with pytest.MonkeyPatch.context() as patch:
            patch.delenv("TRITON_INTERPRET")
            patch.setenv("OMP_NUM_THREADS", "1")
            child.submit(int).result()
        yield lambda function, *arguments: child.submit(function, *arguments).result()


def launch_parameters(kinds, values):
    """A compiled kernel's parameters with their types: tuples spread, constants left out."""
    for kind, value in zip(kinds, values, strict=True):
        if isinstance(kind, tuple):
            yield from launch_parameters(kind, value)
        elif kind != "constexpr":
            yield kind, value
