"""Triton's interpreter as the compiler of a `StrictDevice`."""

from dataclasses import replace
from functools import partial

import torch
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import GridExecutor

_TRITONS_CONVERSION = interpreter._convert_float


def _convert_float(values, source, target, rounding):
    """A card rounds float32 to the nearest even bfloat16, where the interpreter cuts it short."""
    if (source, target, rounding) != (tl.float32, tl.bfloat16, None):
        return _TRITONS_CONVERSION(values, source, target, rounding)
    return torch.tensor(values).bfloat16().view(torch.uint16).numpy()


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
    monkeypatch.setattr(interpreter, "_convert_float", _convert_float)
    # It would compute each integer sum twice, for an assertion that it then leaves out.
    builder = interpreter.interpreter_builder
    monkeypatch.setattr(builder, "options", replace(builder.options, sanitize_overflow=False))
    return launches
