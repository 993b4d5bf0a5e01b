"""Every Triton kernel, as compiled for a card, against the reference.

The ops, features and formats come from the tables that the conformance kit uses.
"""

import pytest

from accel.kernels.ops import definition_of, variants
from accel.lowbit.formats import DENSE_FORMATS, FORMATS
from accel.spi import LinearProblem
from accel_cuda.kernels import kernels, tunings
from tests.gpu.cards import card, cuda_kernel
from tests.ptx.running import ARCHITECTURES, half_of, kernel_faults

pytestmark = [pytest.mark.ptx, pytest.mark.parametrize("architecture", ARCHITECTURES)]

TRITON = [(kernel.op, kernel.name) for kernel in kernels() if kernel.name.startswith("triton")]
VARIANTS = [(op, name, each) for op, name in TRITON for each in variants(op, "float16", FORMATS)]
#: One token, and a step with a prompt, a padding sequence and contexts of several blocks.
STEPS = [((1,), (70,)), ((1, 19, 0, 2), (32, 0, 0, 147))]
#: They share linear's readers, so `make test-ptx` tries them on a few formats only.
SAME_READERS = [("experts", "triton"), ("linear", "triton-tiles"), ("embedding", "triton")]
FEW_FORMATS = ("bf16", "sym_int4", "q4_k", "mxfp4")


def marked(op, name, variant):
    repeats = (op, name) in SAME_READERS and variant in FORMATS.keys() - FEW_FORMATS
    return pytest.param(op, name, variant, marks=[pytest.mark.full] * repeats)


def accepted(architecture, name, problems):
    device = card(architecture)
    able = [each for each in problems if not cuda_kernel(each.op, name).refusals(each, device)]
    return able or pytest.skip("the kernel refuses it")


@pytest.mark.parametrize(("op", "name", "variant"), [marked(*each) for each in VARIANTS])
def test_each_feature_and_format(compiled, architecture, op, name, variant):
    problems = variants(op, half_of(architecture), FORMATS)[variant]
    problem = accepted(architecture, name, problems)[0]
    assert compiled(kernel_faults, architecture, name, problem, STEPS) == []


@pytest.mark.full
@pytest.mark.parametrize(("op", "name", "variant"), VARIANTS)
def test_other_shapes_and_hostile_steps(compiled, architecture, op, name, variant):
    problems = variants(op, half_of(architecture), FORMATS)[variant]
    problem = accepted(architecture, name, problems)[-1]
    assert compiled(kernel_faults, architecture, name, problem, STEPS, True) == []


@pytest.mark.parametrize("format", ["dense", "sym_int4", "q4_k"])
def test_every_tile_of_a_matmul(compiled, architecture, format):
    """At a model's alignment, and deep enough for the loads to be pipelined and the sum split."""
    dtype = half_of(architecture)
    format = DENSE_FORMATS[dtype].name if format == "dense" else format
    problem = LinearProblem(dtype=dtype, format=format, in_features=2048, out_features=144)
    sizes = [1, 3, *(tile.tokens - 1 for tile in tunings(card(architecture)).matmul), 260]
    steps = [((size,), None) for size in sizes]
    assert compiled(kernel_faults, architecture, "triton", problem, steps) == []


@pytest.mark.parametrize("op", [op for op, name in TRITON if name == "triton" and op != "linear"])
def test_at_the_size_of_a_model(compiled, architecture, op):
    definition = definition_of(op)
    problems = definition.model_sized(half_of(architecture))
    problem = definition.smaller(accepted(architecture, "triton", problems)[0])
    steps = [((1, 0, 1), (1200, 0, 33)), ((1, 70, 7), (700, 0, 400))]
    assert compiled(kernel_faults, architecture, "triton", problem, steps) == []
