"""A row's bits do not depend on the batch, the chunking or the threads; and extreme values."""

from dataclasses import replace

import pytest
import torch

from accel.kernels.check import check_case, row_error
from accel.kernels.ops import make_case
from accel.kernels.ops.base import Case
from accel.kernels.ops.experts import bind_experts
from accel.lowbit.convert import quantize
from accel.lowbit.formats import FORMATS
from accel.spi import (
    FP8_CACHE,
    ActivationProblem,
    AttentionProblem,
    Batch,
    ExpertsProblem,
    LinearProblem,
    NormProblem,
    RotaryProblem,
    RouteProblem,
    SampleProblem,
    Sampling,
    Weight,
)
from accel_cpu import library
from tests.cpu.native import KERNEL, bind, device

pytestmark = pytest.mark.usefixtures("instruction_set")
F32 = {"dtype": "float32"}


def int32(values):
    return torch.tensor(values, dtype=torch.int32)


def every_value(dtype):
    bits = 8 * dtype.itemsize
    return torch.arange(2**bits).to(getattr(torch, f"int{bits}")).view(dtype).float()


def same_bits(a, b):
    return not a.isnan().any() and torch.equal(a.view(torch.int32), b.view(torch.int32))


@pytest.mark.parametrize(
    "problem",
    [
        *(
            LinearProblem(**F32, format=format, in_features=1280, out_features=75, bias=True)
            for format in library.FORMATS
        ),
        LinearProblem(**F32, format="bf16", in_features=1410, out_features=75, may_round_x=True),
        NormProblem(**F32, width=333, eps=1e-5, centered=True, groups=2),
        ActivationProblem(**F32, width=333),
        RouteProblem(**F32, experts=21, top_k=4, normalize=True),
        ExpertsProblem(**F32, format="sym_int4", experts=5, top_k=3, width=96, inner=64),
    ],
    ids=lambda problem: f"{problem.op}-{getattr(problem, 'format', '')}",
)
def test_rows_do_not_depend_on_their_batch(problem):
    case = make_case(problem, [280])

    def in_chunks(size, threads):
        op = bind(problem, *case.constants, threads=threads)
        tensors = [tensor.clone() for tensor in case.arguments.values()]
        for chunk in zip(*(tensor.split(size) for tensor in tensors), strict=True):
            op(*chunk)
        return tensors[-1]

    alone = in_chunks(1, threads=1)
    for size, threads in [(1, 3), (2, 2), (3, 1), (5, 2), (7, 1), (17, 5), (280, 1), (280, 3)]:
        assert same_bits(in_chunks(size, threads), alone), (size, threads)


@pytest.mark.parametrize(
    "shape",
    [
        {"cache_dtype": "float16", "heads": 6, "head_dim": 64},
        {"cache_dtype": "float16", "heads": 8, "head_dim": 112, "window": 70},
        {"cache_dtype": "bfloat16", "heads": 2, "head_dim": 42, "window": 150, "soft_cap": 3.0},
        {"cache_dtype": "float32", "heads": 8, "head_dim": 9, "window": 5},
        {"cache_dtype": FP8_CACHE, "heads": 4, "head_dim": 24, "latent_dim": 19},
    ],
    ids=lambda shape: f"{shape['cache_dtype']}-{shape['head_dim']}",
)
def test_attention_does_not_depend_on_chunks_batch_or_threads(shape):
    problem = AttentionProblem(**F32, **shape, kv_heads=2, block_size=16, scale=0.4)
    length = 400
    case = make_case(problem, [length, 1, 9], past_lens=[0, 200, 30])
    query, keys, values, batch, together = case.arguments.values()
    bind(problem)(query, keys, values, batch, together)

    for size, threads in [(1, 1), (1, 2), (2, 3), (37, 1), (129, 2), (length, 5)]:
        op, out = bind(problem, threads=threads), torch.full_like(together[:length], torch.nan)
        for first in range(0, length, size):
            end = min(first + size, length)
            chunk = replace(
                batch,
                query_starts=int32([0, end - first]),
                context_lens=int32([end]),
                block_tables=batch.block_tables[:1],
            )
            op(query[first:end], keys, values, chunk, out[first:end])
        assert same_bits(out, together[:length]), (size, threads)


@pytest.mark.parametrize("format", ["sym_int4", "sym_int8"])
@pytest.mark.parametrize("pattern", [[1.0] * 4, [-1.0] * 4, [1.0, 1.0, -1.0, -1.0]])
def test_integer_sums_do_not_overflow_at_the_extreme_codes(format, pattern):
    signs = torch.tensor(pattern).repeat(16)
    matrix = torch.stack([signs, -signs, signs.abs(), signs.clamp(min=-0.875)])
    weight = quantize(matrix * 127, FORMATS[format])
    problem = LinearProblem(**F32, format=format, in_features=64, out_features=4)
    for tokens in (1, 30):
        x, out = signs.repeat(tokens, 1) * 127, torch.empty(tokens, 4)
        bind(problem, weight, None)(x, out)
        assert torch.equal(out, x @ weight.dequantize().T)


@pytest.mark.parametrize("format", library.FORMATS)
def test_a_value_that_is_not_finite_spoils_its_own_row_and_no_other(format):
    problem = LinearProblem(**F32, format=format, in_features=256, out_features=20)
    case = make_case(problem, [5])
    x, out = case.arguments.values()
    x[0, 3], x[1, 40], x[2], x[3] = torch.nan, torch.inf, 0.0, 1e-42
    bind(problem, *case.constants)(x, out)
    assert not out[:2].isfinite().any()
    assert out[2:4].abs().max() < 1e-30
    assert out[4].isfinite().all()


@pytest.mark.parametrize("cache_dtype", ["float16", "bfloat16", FP8_CACHE])
def test_the_cache_rounds_as_torch_does_and_only_float16_overflows_to_nan(cache_dtype):
    dtype = getattr(torch, cache_dtype)
    every = every_value(dtype)
    ties = (every[:-1] / 2 + every[1:] / 2).nan_to_num(1e38)
    value = torch.cat((every, ties, torch.tensor([7e4]))).view(1, 1, -1)
    width = value.shape[-1]
    problem = RotaryProblem(
        **F32, heads=1, kv_heads=1, head_dim=width, block_size=1, cache_dtype=cache_dtype
    )
    keys, values = torch.zeros(2, 1, 1, 1, width, dtype=dtype)
    batch = Batch(**dict.fromkeys(Batch.__annotations__, int32([0])))
    zeros = torch.zeros_like(value)
    bind(problem, zeros[0])(zeros.clone(), zeros, value, keys, values, batch)
    limit = torch.finfo(dtype).max
    expected = value.clamp(-limit, limit).to(dtype).float()
    if cache_dtype == "float16":
        expected[value.abs() > limit] = torch.nan
    torch.testing.assert_close(values[0].float(), expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("format", "dtype"),
    [("fp16", torch.float16), ("fp8_e4m3", torch.float8_e4m3fn), ("fp8_e5m2", torch.float8_e5m2)],
)
def test_every_finite_narrow_weight_is_read_exactly(format, dtype):
    every = every_value(dtype)
    column = every[every.isfinite()].unsqueeze(1)
    size, narrow = len(column), column.to(dtype)
    fp8_parts = {"codes": narrow.view(torch.uint8), "scales": torch.ones(size)}
    weight = Weight(FORMATS[format], size, 1, {"values": narrow} if format == "fp16" else fp8_parts)
    problem = LinearProblem(**F32, format=format, in_features=1, out_features=size)
    out = torch.empty(1, size)
    bind(problem, weight, None)(torch.ones(1, 1), out)
    assert torch.equal(out, column.T)


@pytest.mark.parametrize("format", library.FORMATS)
def test_a_product_is_close_to_exact_where_x_needs_no_rounding(format):
    problem = LinearProblem(**F32, format=format, in_features=256, out_features=40)
    case = make_case(problem, [3])
    x, out = case.arguments.values()
    x.mul_(30).round_().clamp_(-127, 127)[:, ::32] = 127
    bind(problem, *case.constants)(x, out)
    assert row_error(out, x @ case.constants[0].dequantize().T) < 5e-5


@pytest.mark.parametrize("groups", [1, 3])
@pytest.mark.parametrize("format", library.FORMATS)
def test_a_repack_can_be_undone(format, groups):
    problem = LinearProblem(**F32, format=format, in_features=256, out_features=45, groups=groups)
    weight, bias = make_case(problem, [1]).constants
    restored = bind(problem, weight, bias).portable()
    assert (restored.format, restored.shape) == (weight.format, weight.shape)
    torch.testing.assert_close(restored.parts, weight.parts, rtol=0, atol=0)


@pytest.mark.parametrize(
    "problem",
    [
        NormProblem(**F32, width=21, eps=1e-5, centered=True, groups=3),
        ActivationProblem(**F32, width=21, function="gelu", gated=False),
    ],
    ids=lambda problem: problem.op,
)
def test_in_place(problem):
    case = make_case(problem, [1])
    op, (*inputs, out) = bind(problem, *case.constants), case.arguments.values()
    op(*inputs, out)
    op(*inputs, inputs[0])
    assert same_bits(inputs[0], out)


def test_routing_ties_go_to_the_lower_index():
    problem = RouteProblem(**F32, experts=12, top_k=4, normalize=True, groups=4, top_groups=2)
    ids, weights = int32([[0] * 4]), torch.empty(1, 4)
    bind(problem, None)(torch.zeros(1, 12), ids, weights)
    assert (ids.tolist(), weights.tolist()) == ([[0, 1, 2, 3]], [[0.25] * 4])


def test_activation_of_huge_gates():
    gates = torch.tensor([-1e30, -200.0, -88.5, -20.0, 0.0, 20.0, 88.5, 200.0, 1e30])
    out = torch.empty(1, len(gates))
    gate_up = torch.cat((gates, torch.ones_like(gates))).unsqueeze(0)
    bind(ActivationProblem(**F32, width=len(gates)))(gate_up, out)
    torch.testing.assert_close(out[0], torch.nn.functional.silu(gates), rtol=1e-6, atol=1e-30)


@pytest.mark.parametrize("temperature", [0.0, 1e-30, 0.8, 1e30])
def test_sampling_with_ties_and_forbidden_tokens(temperature):
    generator = torch.Generator().manual_seed(0)
    rows, size = 48, 700
    logits = torch.randint(-3, 3, (rows, size), generator=generator).float()
    logits[torch.rand(rows, size, generator=generator) < 0.5] = -torch.inf
    sampling = Sampling(
        temperature=torch.full((rows,), temperature),
        top_p=torch.tensor([1.0, 0.77, 1e-9]).repeat(rows // 3),
        top_k=int32([1, 70, 600, size]).repeat(rows // 4),
        uniform=torch.rand(rows, generator=generator).index_fill(0, torch.tensor([0, 3]), 0.0),
        all_greedy=not temperature,
        any_truncated=True,
    )
    arguments = {"logits": logits, "sampling": sampling, "out": int32([-1] * rows)}
    problem = SampleProblem(**F32, vocab_size=size)
    assert check_case(KERNEL["sample"], problem, device(), Case((), arguments, {"out": 0})) == []


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_sampling_from_broken_logits_stays_in_the_vocabulary(value):
    problem = SampleProblem(**F32, vocab_size=600)
    logits, sampling, out = make_case(problem, [40]).arguments.values()
    logits[:20], logits[20:, ::7] = value, value
    bind(problem)(logits, sampling, out)
    assert ((out >= 0) & (out < 600)).all()


def test_separate_up_experts_are_close_to_exact_where_x_needs_no_rounding():
    sizes = {"experts": 3, "top_k": 2, "width": 96, "inner": 19}
    problem = ExpertsProblem(**F32, **sizes, format="fp32", up_format="sym_int4")
    case = make_case(problem, [2100])
    x, expert_ids, weights, out = case.arguments.values()
    x.mul_(30).round_().clamp_(-127, 127)[:, ::32] = 127
    x /= 64
    expected = torch.empty_like(out)
    bind_experts(problem, device(), *case.constants)(x, expert_ids, weights, expected)
    bind(problem, *case.constants)(x, expert_ids, weights, out)
    assert row_error(out, expected) < 5e-5
