"""Triton's interpreter as the compiler of a `StrictDevice`."""

from dataclasses import replace
from functools import partial

from triton.runtime import interpreter
from triton.runtime.interpreter import GridExecutor


def interpret_on(gpu, monkeypatch):
    """Send Triton's launches to `gpu`. Returns a list that gains each one's name and grid."""
    launches, patched_modules = [], set()
    run, patch_language = GridExecutor.__call__, interpreter._patch_lang

    def launch(self, *args, **kwargs):
        launches.append((self.fn.__name__, self.grid))
        gpu.launch(partial(execute, self), *args, **kwargs)

    def execute(self, *args, **kwargs):
        patched_modules.clear()
        run(self, *args, **kwargs)

    def patch_once(function):
        """Triton would patch `tl` again at each call of a helper, for 40% of a kernel's time."""
        if function.__module__ in patched_modules:
            return None
        patched_modules.add(function.__module__)
        return patch_language(function)

    monkeypatch.setattr(GridExecutor, "__call__", launch)
    monkeypatch.setattr(interpreter, "_patch_lang", patch_once)
    # It would compute each integer sum twice, for an assertion that it then leaves out.
    builder = interpreter.interpreter_builder
    monkeypatch.setattr(builder, "options", replace(builder.options, sanitize_overflow=False))
    return launches
