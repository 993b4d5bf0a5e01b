"""The reference is every kernel's oracle. Whole models check it too; this covers the rest."""

from dataclasses import replace

import pytest
import torch
from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from accel.kernels.check import check_case
from accel.kernels.ops import make_case
from accel.kernels.ops.rotary import bind_rotary
from accel.kernels.ops.sample import bind_sample
from accel.spi import Kernel, RotaryProblem, SampleProblem, Sampling
from tests.plugins import toy_device

DRAWS = 4000


@pytest.mark.parametrize(
    "temperature, top_p, top_k", [(1.0, 1.0, 50), (0.5, 1.0, 5), (1.5, 0.8, 50), (0.8, 0.7, 6)]
)
def test_sampling_has_the_distribution_of_transformers(temperature, top_p, top_k):
    logits = torch.randn(1, 50, generator=torch.Generator().manual_seed(0)) * 2
    expected = TemperatureLogitsWarper(temperature)(None, logits)
    expected = TopPLogitsWarper(top_p)(None, TopKLogitsWarper(top_k)(None, expected)).softmax(-1)[0]

    sampling = Sampling(
        temperature=torch.full((DRAWS,), temperature),
        top_p=torch.full((DRAWS,), top_p),
        top_k=torch.full((DRAWS,), top_k, dtype=torch.int32),
        uniform=torch.arange(DRAWS) / DRAWS,
        all_greedy=False,
        any_truncated=top_p < 1 or top_k < 50,
    )
    out = torch.empty(DRAWS, dtype=torch.int32)
    sample = bind_sample(SampleProblem(dtype="float32", vocab_size=50), toy_device())
    sample(logits.expand(DRAWS, -1), sampling, out)
    shares = out.bincount(minlength=50) / DRAWS
    torch.testing.assert_close(shares, expected, atol=1.01 / DRAWS, rtol=0)
    assert not shares[expected == 0].any()


@pytest.mark.parametrize("query_lens, written", [((0, 0), 0), ((0, 3, 0), 3)])
def test_padding_tokens_write_nothing_to_the_cache(query_lens, written):
    problem = RotaryProblem(
        dtype="float32", heads=2, kv_heads=1, head_dim=8, block_size=4, cache_dtype="float32"
    )
    case = make_case(problem, query_lens)
    cache = case.arguments["value_cache"].zero_()
    bind_rotary(problem, toy_device(), *case.constants)(*case.arguments.values())
    assert cache.any(-1).sum() == written


PAGED = {"dtype": "float32", "heads": 2, "kv_heads": 1, "head_dim": 8, "block_size": 4}


def test_rotating_and_then_writing_is_the_whole_rotary_op():
    whole = RotaryProblem(**PAGED, cache_dtype="float32")
    case, halves = make_case(whole, [3, 0, 1]), make_case(whole, [3, 0, 1]).arguments
    bind_rotary(whole, toy_device(), *case.constants)(*case.arguments.values())
    rotate = bind_rotary(replace(whole, writes=False), toy_device(), *case.constants)
    for name in ("query", "key"):
        rotate(halves[name], None, None, None, None, halves["batch"])
    bind_rotary(replace(whole, rotates=False), toy_device())(*(halves | {"query": None}).values())
    for name in case.outputs:
        torch.testing.assert_close(halves[name], case.arguments[name], equal_nan=True)


def test_a_kernel_may_saturate_a_float16_cache():
    def bind(*given):
        def saturating(query, key, value, *rest):
            bind_rotary(*given)(query, key, value.clamp(-65504, 65504), *rest)

        return saturating

    problem = RotaryProblem(**PAGED, cache_dtype="float16")
    case = make_case(problem, [3])
    case.arguments["value"] *= 1e6
    kernel = Kernel(name="saturating", op="rotary", backend="toy", bind=bind)
    assert check_case(kernel, problem, toy_device(), case) == []
