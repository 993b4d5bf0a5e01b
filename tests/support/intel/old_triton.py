"""Intel's Triton 3.3, which is the last on PyPI. It compiles here, and the caller launches.

Users have 3.4 or later. `modernize` gives this one the few later parts of the language that the
kernels use. It leaves the passes that make the code as they are.
"""

import ast
import functools
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

_WARP_THREADS = 32


def modernize():
    import triton
    from triton.backends import backends
    from triton.compiler.code_generator import CodeGenerator
    from triton.language import constexpr

    triton.knobs = SimpleNamespace(runtime=SimpleNamespace(interpret=False))
    constexpr.__getitem__ = lambda self, index: constexpr(self.value[index])

    visit_attribute = CodeGenerator.visit_Attribute

    def visit_attribute_of_constant(self, node):
        owner = self.visit(node.value) if isinstance(node.value, ast.Name) else None
        if isinstance(owner, constexpr) and not hasattr(owner, node.attr):
            return constexpr(getattr(owner.value, node.attr))
        return visit_attribute(self, node)

    def visit_many_operands(self, node):
        """`and` and `or`, which stop at a constant that decides them."""
        deciding, tensors = isinstance(node.op, ast.Or), []
        for operand in map(self.visit, node.values):
            if isinstance(operand, triton.language.tensor):
                tensors.append(operand)
            elif bool(operand) == deciding:
                return constexpr(deciding)
        method = "logical_or" if deciding else "logical_and"
        join = functools.partial(self._apply_binary_method, method)
        return functools.reduce(join, tensors) if tensors else constexpr(not deciding)

    CodeGenerator.visit_Attribute = visit_attribute_of_constant
    CodeGenerator.visit_BoolOp = visit_many_operands

    # The backend builds a SYCL module to learn the card's name, and then its abilities from that.
    # Here the abilities come with the target.
    nameless = SimpleNamespace(parse_device_arch=lambda architecture: "")
    backend_globals = backends["intel"].compiler.__init__.__globals__
    backend_globals["compile_module_from_src"] = lambda *arguments: nameless


@contextmanager
def compiling_for(name, abilities, launch):
    """Each launch is compiled for the target, and becomes `launch(binary, grid, *arguments)`."""
    import triton
    from triton.backends.compiler import GPUTarget

    compile_and_run = triton.runtime.JITFunction.run

    def run(kernel, *args, grid, warmup, **kwargs):
        binary = compile_and_run(kernel, *args, grid=grid, warmup=True, **kwargs)
        given = dict(zip(kernel.arg_names, args, strict=False)) | kwargs
        launch(binary, (*grid, 1, 1)[:3], *map(given.get, kernel.arg_names))

    driver = SimpleNamespace(
        get_current_target=lambda: GPUTarget("xpu", abilities, _WARP_THREADS),
        get_current_device=lambda: name,  # Triton keeps one cache, and one target, for each
        get_current_stream=lambda device: 0,
    )
    triton.runtime.driver.set_active(driver)
    with mock.patch.object(triton.runtime.JITFunction, "run", run):
        yield
