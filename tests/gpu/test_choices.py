"""What the CUDA backend offers each card, which is known without the card or torch."""

import subprocess
import sys

import pytest

from accel.kernels.triton import Tunings
from accel.registry.kernels import reason_text
from accel.spi import AttentionProblem, LinearProblem
from accel_cuda.kernels import kernels, tunings
from tests.gpu.cards import card, cuda_kernel


def linear(dtype, format="sym_int4", rows=4096):
    return LinearProblem(dtype=dtype, format=format, in_features=4096, out_features=rows)


def test_offering_kernels_imports_neither_torch_nor_triton():
    code = (
        "import sys, accel_cuda.runtime, accel_cuda.kernels as cuda, accel.registry.kernels;"
        "cuda.kernels(); print({'torch', 'triton'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("architecture", "problem", "able"),
    [
        (61, linear("float16"), {"torch-tiles"}),
        (70, linear("float16"), {"triton", "triton-tiles", "torch-tiles"}),
        (80, linear("bfloat16"), {"triton", "triton-tiles", "torch-int4", "torch-tiles"}),
        (90, linear("bfloat16", rows=4097), {"triton", "triton-tiles", "torch-tiles"}),
        (90, linear("bfloat16", "bf16"), {"triton", "torch-dense"}),
        (90, linear("bfloat16", "a_plugins_format"), {"torch-tiles"}),
    ],
)
def test_the_kernels_that_can_run_a_product(architecture, problem, able):
    offered = [kernel for kernel in kernels() if kernel.op == "linear"]
    assert {k.name for k in offered if not k.refusals(problem, card(architecture))} == able


@pytest.mark.parametrize("name", ["triton", "torch-int4"])
def test_a_refusal_gives_the_capability_found_and_the_one_needed(name):
    (reason,) = cuda_kernel("linear", name).refusals(linear("bfloat16"), card(75))
    assert "needs compute capability 8.0, and the sm_75 card has 7.5" in reason_text(reason)


def test_a_head_too_large_for_triton_is_left_to_sdpa():
    shape = {"heads": 1, "kv_heads": 1, "head_dim": 640, "block_size": 16, "scale": 1.0}
    problem = AttentionProblem(dtype="float16", cache_dtype="float16", **shape)
    assert "at most 512" in cuda_kernel("attention", "triton").refusals(problem, card())[0]
    assert not cuda_kernel("attention", "torch-sdpa").refusals(problem, card())


def test_an_unknown_architecture_gets_the_tiles_for_the_least_shared_memory():
    assert tunings(card(130)) == tunings(card(120)) != tunings(card(90))
    assert tunings(card(72)).matmul == Tunings().matmul
