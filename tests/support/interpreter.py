"""Triton's interpreter as the compiler of a `StrictDevice`."""

from functools import partial

from triton.runtime.interpreter import InterpretedFunction


def interpret_on(gpu, monkeypatch):
    """Send Triton's launches to `gpu`. Returns a list that gains each one's name and grid."""
    launches = []
    run = InterpretedFunction.run

    def launch(self, *args, grid, warmup, **kwargs):
        launches.append((self.fn.__name__, grid))
        gpu.launch(partial(run, self, grid=grid, warmup=warmup), *args, **kwargs)

    monkeypatch.setattr(InterpretedFunction, "run", launch)
    return launches
