"""Each native kernel against the reference, on seeded odd shapes, with guard cells."""

import random

import pytest

from accel.lowbit.formats import FILE_FORMATS, FORMATS
from accel.spi import (
    ActivationProblem,
    AttentionProblem,
    EmbeddingProblem,
    ExpertsProblem,
    GatherProblem,
    LinearProblem,
    NormProblem,
    RotaryProblem,
    RouteProblem,
    SampleProblem,
)
from accel_cpu import library
from tests.cpu.native import faults

pytestmark = pytest.mark.usefixtures("instruction_set")
F32 = {"dtype": "float32"}
#: For what multiplies as linear does.
MOSTLY_FULL = [
    pytest.param(name, marks=pytest.mark.full)
    if name in FILE_FORMATS.keys() - {"q4_k", "mxfp4"}
    else name
    for name in library.FORMATS
]


def draws(count):
    """For each seed: its generator, and how to run the case."""
    for seed in range(count):
        draw = random.Random(seed)
        yield draw, {"seed": seed, "threads": draw.choice([1, 2, 3])}


def width_for(format, draw):
    block = FORMATS[format].block_size
    return block * draw.randint(1, -(-draw.choice([130, 300, 1400]) // block))


def paged(draw, cache_dtype, head_dims):
    kv_heads, head_dim = draw.choice([1, 2, 3]), draw.choice(head_dims)
    return {
        "heads": kv_heads * draw.choice([1, 2, 3, 4, 7]),
        "kv_heads": kv_heads,
        "head_dim": head_dim,
        "latent_dim": draw.choice([0, 0, 0, draw.randint(1, head_dim)]),
        "block_size": draw.choice([1, 5, 16, 32, 200]),
        "cache_dtype": cache_dtype,
    }


def step(draw):
    return [draw.choice([0, 1, 1, 2, 5, 53]) for _ in range(draw.randint(1, 4))]


@pytest.mark.parametrize("format", library.FORMATS)
def test_linear(format):
    for draw, how in draws(6 if format in FILE_FORMATS else 20):
        groups = draw.choice([1, 1, 1, 3])
        problem = LinearProblem(
            **F32,
            format=format,
            in_features=width_for(format, draw),
            out_features=draw.choice([3, 7, 16, 33, 64, 100, 259]),
            bias=groups == 1 and draw.random() < 0.5,
            groups=groups,
            may_round_x=format == "bf16" and how["seed"] % 2 == 1,
        )
        tokens = draw.choice([1, 1, 1, 2, 3, 4, 5, 6, 7, 8, 13, 16, 31, 70, 300])
        assert faults(problem, [tokens], **how) == [], (problem, tokens)


@pytest.mark.parametrize("format", library.FORMATS)
def test_embedding(format):
    for draw, how in draws(2 if format in FILE_FORMATS else 8):
        width, vocab_size = width_for(format, draw), draw.randint(1, 200)
        problem = EmbeddingProblem(
            **F32, format=format, vocab_size=vocab_size, width=width, scale=draw.choice([1.0, 7.5])
        )
        assert faults(problem, step(draw), **how) == [], problem


def test_norm():
    for draw, how in draws(30):
        width = draw.randint(1, draw.choice([20, 3000]))
        problem = NormProblem(
            **F32,
            width=width,
            eps=draw.choice([1e-6, 1e-5, 0.1]),
            centered=draw.random() < 0.5,
            groups=draw.choice([1, 1, 5]),
        )
        assert faults(problem, step(draw), **how) == [], problem


@pytest.mark.parametrize("function", sorted(set(library.FUNCTIONS) - {"sigmoid"}))  # the gate's
def test_activation(function):
    for draw, how in draws(10):
        problem = ActivationProblem(
            **F32,
            width=draw.randint(1, draw.choice([20, 9000])),
            function=function,
            cap=draw.choice([0.5, 30.0]) if function == "soft-cap" else 0.0,
            gated=draw.random() < 0.5,
        )
        assert faults(problem, step(draw), **how) == [], problem


def test_gather():
    for draw, how in draws(10):
        inputs, outputs = draw.randint(1, 400), draw.randint(1, 400)
        problem = GatherProblem(**F32, in_features=inputs, out_features=outputs)
        assert faults(problem, step(draw), **how) == [], problem


def test_route():
    for draw, how in draws(40):
        groups, size = draw.choice([1, 1, 3, 8]), draw.choice([1, 2, 5, 32])
        top_groups = draw.randint(1, groups)
        problem = RouteProblem(
            **F32,
            experts=groups * size,
            top_k=draw.randint(1, min(8, top_groups * size)),
            normalize=draw.random() < 0.5,
            scale=draw.choice([1.0, 2.5]),
            sigmoid=draw.random() < 0.5,
            groups=groups,
            top_groups=top_groups,
        )
        assert faults(problem, step(draw), **how) == [], problem


@pytest.mark.parametrize("format", MOSTLY_FULL)
def test_experts(format):
    block = FORMATS[format].block_size
    for draw, how in draws(4):
        width, inner = (block * -(-draw.randint(40, 150) // block) for _ in range(2))
        experts = draw.choice([1, 3, 6])
        problem = ExpertsProblem(
            **F32,
            format=format,
            experts=experts,
            top_k=draw.randint(1, experts),
            width=width,
            inner=inner,
        )
        assert faults(problem, [(1, 2, 7, 60)[how["seed"]]], **how) == [], problem


def test_experts_on_a_batch_that_is_taken_in_parts():
    problem = ExpertsProblem(**F32, format="fp16", experts=3, top_k=2, width=17, inner=8192)
    assert faults(problem, [530]) == []


@pytest.mark.parametrize("cache_dtype", library.CACHE_DTYPES)
def test_rotary(cache_dtype):
    for draw, how in draws(15):
        shape = paged(draw, cache_dtype, [2, 6, 30, 64, 80, 256, 576])
        unrotated = draw.choice([0, draw.randrange(0, shape["head_dim"], 2)])
        problem = RotaryProblem(**F32, **shape, unrotated=unrotated)
        assert faults(problem, step(draw), **how) == [], problem


@pytest.mark.parametrize("cache_dtype", library.CACHE_DTYPES)
def test_attention(cache_dtype):
    for draw, how in draws(20):
        shape = paged(draw, cache_dtype, [1, 7, 24, 64, 64, 80, 100, 256, 576])
        problem = AttentionProblem(
            **F32,
            **shape,
            scale=shape["head_dim"] ** -0.5,
            window=draw.choice([None, None, 1, 7, 128, 200]),
            soft_cap=draw.choice([None, None, 2.0, 50.0]),
        )
        query_lens = step(draw)
        past_lens = [draw.choice([0, 3, 100, 127, 128, 255, 400]) for _ in query_lens]
        assert faults(problem, query_lens, past_lens=past_lens, **how) == [], problem


def test_attention_with_more_heads_in_a_group_than_a_piece_holds():
    shape = {"heads": 71, "kv_heads": 1, "head_dim": 16, "block_size": 16}
    problem = AttentionProblem(**F32, **shape, cache_dtype="float16", scale=2.0)
    assert faults(problem, [1, 3], past_lens=[300, 126]) == []


def test_sample():
    for draw, how in draws(40):
        problem = SampleProblem(**F32, vocab_size=draw.choice([1, 3, 50, 256, 257, 1000, 5003]))
        assert faults(problem, [draw.randint(1, 12)], **how) == [], problem


@pytest.mark.parametrize(
    "problem",
    [
        EmbeddingProblem(**F32, format="sym_int8", vocab_size=5, width=32),
        LinearProblem(**F32, format="sym_int4", in_features=32, out_features=5),
        NormProblem(**F32, width=5, eps=1e-5),
        ActivationProblem(**F32, width=5),
        RotaryProblem(**F32, **paged(random.Random(0), "float16", [8])),
        AttentionProblem(**F32, **paged(random.Random(0), "float16", [8]), scale=1.0),
        SampleProblem(**F32, vocab_size=5),
        GatherProblem(**F32, in_features=3, out_features=5),
        RouteProblem(**F32, experts=4, top_k=2, normalize=True),
        ExpertsProblem(**F32, format="fp16", experts=2, top_k=1, width=5, inner=3),
    ],
    ids=lambda problem: problem.op,
)
def test_no_rows(problem):
    assert faults(problem, []) == []
