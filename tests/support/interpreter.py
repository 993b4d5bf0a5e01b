"""Triton's interpreter as the compiler of a `StrictDevice`."""

from functools import partial

from triton.runtime.interpreter import GridExecutor


def interpret_on(gpu, monkeypatch):
    """Send Triton's launches to `gpu`. Returns a list that gains each one's name and grid."""
    launches = []
    run = GridExecutor.__call__

    def launch(self, *args, **kwargs):
        launches.append((self.fn.__name__, self.grid))
        gpu.launch(partial(run, self), *args, **kwargs)

    monkeypatch.setattr(GridExecutor, "__call__", launch)
    return launches
