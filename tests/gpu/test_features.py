"""What model families and checkpoints need beyond Llama, in Triton's interpreter and in torch."""

from dataclasses import replace

import pytest
import torch

from accel.kernels.check import check_case
from accel.kernels.ops import make_case
from accel.spi import (
    FP8_CACHE,
    ActivationProblem,
    AttentionProblem,
    ExpertsProblem,
    GatherProblem,
    NormProblem,
    RotaryProblem,
    RouteProblem,
)
from accel.testing.conformance.far_cache import with_far_cache
from tests.gpu.cards import card, cuda_kernel, faults
from tests.gpu.problems import ATTENTION, BOTH, linear, paged
from tests.support.strict_device import TORCH_DEVICE

pytestmark = pytest.mark.usefixtures("launches")

F32 = {"dtype": "float32"}
LATENT = {"heads": 18, "kv_heads": 1, "head_dim": 48, "latent_dim": 40}
DEEPSEEK_ROUTE = RouteProblem(
    **F32, experts=256, top_k=8, normalize=True, scale=2.5, sigmoid=True, groups=8, top_groups=4
)


def label(value):
    return "-".join([value.op, *sorted(value.features)]) if hasattr(value, "op") else str(value)


def experts(format="fp32", dtype="float32", count=5, width=32, inner=32):
    return ExpertsProblem(
        dtype=dtype, format=format, experts=count, top_k=2, width=width, inner=inner
    )


@pytest.mark.parametrize("name", BOTH)
@pytest.mark.parametrize(
    "problem",
    [
        NormProblem(**F32, width=20, eps=1e-5, centered=True),
        NormProblem(dtype="bfloat16", width=20, eps=1e-5, groups=3),
        ActivationProblem(**F32, width=70, function="gelu", gated=False),
        ActivationProblem(**F32, width=70, function="gelu-tanh"),
        ActivationProblem(**F32, width=70, function="soft-cap", cap=30.0, gated=False),
        GatherProblem(dtype="bfloat16", in_features=1030, out_features=1056),
        paged(RotaryProblem, unrotated=12),
        paged(RotaryProblem, **LATENT, unrotated=40, cache=FP8_CACHE),
        paged(RotaryProblem, cache=FP8_CACHE),
        RouteProblem(dtype="bfloat16", experts=60, top_k=3, normalize=False),
        RouteProblem(**F32, experts=15, top_k=3, normalize=True, groups=5, top_groups=2),
        RouteProblem(**F32, experts=3, top_k=2, normalize=True, groups=3, top_groups=2),
        DEEPSEEK_ROUTE,
    ],
    ids=label,
)
def test_small_ops(gpu, name, problem):
    for query_lens in ([1], [2, 0]):
        assert faults(gpu, name, problem, query_lens) == []


@pytest.mark.parametrize("name", BOTH)
@pytest.mark.parametrize(
    "problem",
    [
        NormProblem(**F32, width=20, eps=1e-5, groups=2),
        ActivationProblem(**F32, width=70, function="soft-cap", cap=30.0, gated=False),
    ],
    ids=label,
)
def test_out_may_be_the_input(gpu, name, problem):
    case = make_case(problem, [1])
    with gpu.context():
        op = cuda_kernel(problem.op, name).bind(problem, card(), *case.constants)
        x = next(iter(case.arguments.values())).to(TORCH_DEVICE)
        apart, addend = torch.empty_like(x), [None] * (problem.op == "norm")
        op(x, *addend, apart)
        op(x, *addend, x)
        assert torch.equal(x.cpu(), apart.cpu())


def test_the_8_bit_cache_rounds_as_torch_does(gpu):
    levels = torch.arange(127, dtype=torch.uint8).view(torch.float8_e4m3fn).float()
    ties = (levels[1:] + levels[:-1]) / 2
    near = [ties.nextafter(ties * factor) for factor in (0, 1, 2)]
    sizes = torch.cat([levels, *near, torch.tensor([1e-30, 449, 464, 500, 1e30, torch.inf, 0])])
    problem = paged(RotaryProblem, "float32", FP8_CACHE, heads=2, head_dim=len(sizes))
    case = make_case(problem, [1])
    case.arguments["value"][0] = torch.stack((sizes, -sizes))
    case = replace(case, outputs={**case.outputs, "value_cache": 0.0})
    with gpu.context():
        assert check_case(cuda_kernel("rotary", "triton"), problem, card(), case) == []


@pytest.mark.parametrize("name", ["triton", "torch-dense"])
@pytest.mark.parametrize("tokens", [1, 3])
def test_grouped_products(gpu, name, tokens):
    problem = linear("fp16", columns=528, rows=9, bias=False, groups=3)
    assert faults(gpu, name, problem, [tokens]) == []


@pytest.mark.parametrize("format", ["fp8_e4m3", "fp8_e5m2"])
def test_torchs_fp8_product_keeps_the_precision_of_its_input(gpu, format):
    problem = linear(format, rows=32)
    case = replace(make_case(problem, [5]), outputs={"out": 2e-3})
    case.arguments["x"][2] = 0
    with gpu.context():
        assert check_case(cuda_kernel("linear", "torch-fp8"), problem, card(), case) == []


@pytest.mark.parametrize("name", ATTENTION)
@pytest.mark.parametrize(
    "problem",
    [
        paged(AttentionProblem, "float32", heads=2, kv_heads=1, window=20),
        paged(AttentionProblem, heads=2, kv_heads=1, window=1),
        paged(AttentionProblem, "float32", heads=2, kv_heads=1, window=33, soft_cap=2.0),
        paged(AttentionProblem, "float32", heads=2, kv_heads=1, soft_cap=50.0),
        paged(AttentionProblem, "bfloat16", FP8_CACHE, heads=2, kv_heads=1),
        paged(AttentionProblem, **LATENT),
    ],
    ids=label,
)
def test_attention(gpu, name, problem):
    assert faults(gpu, name, problem, [1, 0, 1], [70, 0, 3]) == []
    assert faults(gpu, name, problem, [1, 25, 3], [5, 0, 50]) == []


@pytest.mark.parametrize("name", ATTENTION)
@pytest.mark.parametrize("query_len", [1, 3])
def test_blocks_before_the_window_are_not_read(gpu, name, query_len):
    problem = paged(AttentionProblem, heads=2, kv_heads=1, window=20)
    case = make_case(problem, [query_len], past_lens=[100])
    kernel = cuda_kernel("attention", name)

    def bind(problem, device):
        def attend(query, keys, values, batch, out):
            stale = batch.block_tables[0, :5].long()
            caches = (cache.index_fill(0, stale, torch.nan) for cache in (keys, values))
            kernel.bind(problem, device)(query, *caches, batch, out)

        return attend

    with gpu.context():
        assert check_case(replace(kernel, bind=bind), problem, card(), case) == []


@pytest.mark.parametrize("kind", [RotaryProblem, AttentionProblem])
def test_offsets_past_32_bits(monkeypatch, kind):
    # On the host, which commits none of the pages that are skipped.
    monkeypatch.undo()
    problem = paged(kind, cache=FP8_CACHE, heads=2)
    kernel = with_far_cache(cuda_kernel(problem.op, "triton"))
    assert check_case(kernel, problem, card(torch_device="cpu"), make_case(problem, [2, 0])) == []


def test_routing_gives_distinct_experts_even_for_nan(gpu):
    with gpu.context():
        logits = torch.full((1, 256), torch.nan, device=TORCH_DEVICE)
        ids, weights = logits.new_empty(1, 8, dtype=torch.int32), logits.new_empty(1, 8)
        route = cuda_kernel("route", "triton").bind(DEEPSEEK_ROUTE, card(), torch.zeros(256))
        route(logits, ids, weights)
        assert ids.tolist() == [list(range(8))]


@pytest.mark.parametrize("name", BOTH)
@pytest.mark.parametrize(
    ("problem", "tokens"),
    [
        (experts(), 1),
        (experts(count=9, dtype="float16", format="fp16"), 2),
        (experts(), 90),
        (experts("sym_int4", "bfloat16", width=96), 7),
        (experts("fp8_block", "float16", count=3, width=128, inner=128), 3),
        (replace(experts("sym_int4"), up_format="sym_int8", bias=True), 1),
        (replace(experts("sym_int4"), up_format="fp32", bias=True), 3),
    ],
    ids=label,
)
def test_experts(gpu, name, problem, tokens):
    assert faults(gpu, name, problem, [tokens]) == []


@pytest.mark.parametrize(("name", "tokens"), [("triton", 1), ("triton", 3), ("torch", 1)])
def test_experts_that_no_token_chose_are_not_read_and_nothing_waits(gpu, name, tokens):
    problem = experts("fp16", "float16")
    (gate_up, down), arguments, _ = vars(make_case(problem, [tokens])).values()
    arguments["expert_ids"][:] = torch.tensor([3, 1])
    for unchosen in (0, 2, 4):
        gate_up[unchosen].parts["values"].fill_(torch.nan)
    with gpu.context():
        op = cuda_kernel("experts", name).bind(problem, card(), gate_up, down)
        placed = [tensor.to(TORCH_DEVICE) for tensor in arguments.values()]
        gpu.syncs.clear()
        op(*placed)
        assert gpu.syncs == []
        assert placed[-1].cpu().isfinite().all()


def test_experts_beyond_the_largest_allocation_are_left_to_torch(gpu):
    gpu.max_allocation = 2**15
    device = card(max_allocation=2**15)
    assert (
        "the limit is 32.0 KiB" in cuda_kernel("experts", "triton").refusals(experts(), device)[0]
    )
    for tokens in (1, 70):
        assert faults(gpu, "torch", experts(), [tokens], device=device) == []
