"""The Triton kernels as each card's machine code, with the arguments that their host code gives."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from accel.kernels import triton
from accel.kernels.triton import FORMATS
from accel.spi import FP8_CACHE, IndexerProblem, SampleProblem, SparseAttentionProblem
from tests.gpu.test_builds import (
    ATTENTION_SHAPES,
    DECODE,
    PROMPT,
    WITH_PRODUCTS,
    attention,
    experts,
    family_ops,
    linear,
    recurrent_ops,
    small_ops,
)
from tests.intel import running
from tests.xpu.machines import GPUS

MOST_SPILLED_BYTES = 1024
#: An A-series work-group has no more, and the other cards are held to the same.
MOST_LOCAL_BYTES = 64 * 1024
#: One of each generation gets the whole matrix. The integrated GPUs run the same tiles.
DISCRETE = ("A770", "B580")
SHAPES = ATTENTION_SHAPES | {
    "qwen3.6": {"heads": 16, "kv_heads": 2, "head_dim": 256},
    "fp8": {"cache_dtype": FP8_CACHE},
}
every_card = pytest.mark.parametrize("card", GPUS)


def dtype_of(card):
    return "bfloat16" if GPUS[card]["bf16"] else "float16"


def is_wide(card):
    return GPUS[card]["sub_group"] == 16


@pytest.fixture
def build(child, record_property):
    """Holds every binary to its card's limits. Returns their names."""

    def build(card, *arguments, how=running.builds):
        built = child(how, card, *arguments)
        record_property("builds", (card, built))
        for binary in built:
            assert binary.spilled_bytes <= MOST_SPILLED_BYTES, binary
            assert binary.local_bytes <= MOST_LOCAL_BYTES, binary
            assert GPUS[card]["fp64"] or not binary.float64, binary
            # So no kernel with a tl.dot is offered where that would miss the XMX units.
            assert binary.xmx == (binary.name in WITH_PRODUCTS), binary
        return [binary.name for binary in built]

    return build


def sparse_ops(dtype):
    shared = {"dtype": dtype, "cache_dtype": dtype, "block_size": 32, "top_k": 2048}
    return [
        IndexerProblem(**shared, heads=64, head_dim=128),
        SparseAttentionProblem(**shared, heads=16, head_dim=96, latent_dim=64, scale=0.1),
    ]


def sampler():
    return SampleProblem(dtype="float32", vocab_size=248320, adjusts=True)


@every_card
def test_small_ops(build, card):
    for problem in (*small_ops(dtype_of(card)), *family_ops(dtype_of(card))):
        assert len(build(card, problem, [(2,)])) == 1


@every_card
def test_sampler(build, card):
    assert build(card, sampler(), [(2,)]) == ["_survey", "_weigh", "_choose"]


@every_card
def test_recurrent_ops_have_one_binary_for_prompts_too(build, card):
    convolution, *scans = recurrent_ops(dtype_of(card))
    assert build(card, convolution, [DECODE, PROMPT])
    for problem in scans:
        assert build(card, problem, [DECODE, PROMPT]) == ["_scan"]


@pytest.mark.parametrize(
    ("card", "shape"),
    [
        (card, shape)
        for card in GPUS
        for shape in SHAPES
        if card in DISCRETE or shape in ("llama", "qwen3.6")
    ],
)
def test_attention(build, card, shape):
    problem = attention(dtype_of(card), **SHAPES[shape])
    on_xmx = is_wide(card) and problem.head_dim <= 128
    expected = ["_attend", "_merge", "_attend"] if on_xmx else ["_attend_token", "_merge_splits"]
    assert build(card, problem, [DECODE, PROMPT]) == expected


@every_card
def test_sparse_ops(build, card):
    built = [
        name for problem in sparse_ops(dtype_of(card)) for name in build(card, problem, [DECODE])
    ]
    assert built == ["_score", "_choose", "_attend_chosen"] * is_wide(card)


@pytest.mark.parametrize(
    ("card", "format"),
    [
        *((card, "sym_int4") for card in GPUS),
        *((card, f) for card in DISCRETE for f in ("q4_k", "mxfp4")),
    ],
)
def test_experts(build, card, format):
    problem = replace(
        experts(dtype_of(card), format), width=2048, experts=4, bias=format == "mxfp4"
    )
    built = build(card, problem, [(1,), (9,), (80,)])
    assert {"_pair_products", "_expand", "_combine"} <= set(built)
    assert built.count("_tile_products") == 4 * is_wide(card)


@every_card
def test_fused_products(build, card):
    for tokens in (1, 4):
        assert build(card, dtype_of(card), "q4_k", 1024, tokens, how=running.fused_builds)


@pytest.mark.parametrize("card", ["B580", "Meteor Lake"])
def test_float32_takes_no_dot(build, card):
    """Gemma computes in it on a GPU without bfloat16."""
    assert "_matvec" in build(card, linear("float32", "sym_int4"), [(1,), (40,)])
    problem = attention("float32", **SHAPES["gemma"], cache_dtype="bfloat16")
    assert build(card, problem, [DECODE]) == ["_attend_token", "_merge_splits"]


@pytest.mark.parametrize("format", FORMATS)
@every_card
def test_every_format(build, card, format):
    """Between them, these steps take each tile. Two tokens need fewer registers than four."""
    tokens = (1, 16, 64) if is_wide(card) else (1, 4)
    steps = [(count,) for count in (tokens if card in DISCRETE else tokens[:1])]
    # A binary does not depend on the rows.
    built = build(card, replace(linear(dtype_of(card), format), out_features=16), steps)
    assert built.count("_matvec") + built.count("_matmul") == len(steps)


def test_these_tests_reach_every_kernel(child):
    sources = "".join(file.read_text() for file in Path(triton.__file__).parent.glob("*.py"))
    dtype = dtype_of("B580")
    posed = [
        *((problem, [(2,)]) for problem in (*small_ops(dtype), *family_ops(dtype), sampler())),
        *((problem, [DECODE]) for problem in (*recurrent_ops(dtype), *sparse_ops(dtype))),
        *((attention(dtype, **SHAPES[shape]), [DECODE]) for shape in ("llama", "qwen3.6")),
        (replace(experts(dtype, "sym_int4"), width=2048, experts=4), [(1,), (9,)]),
        (linear(dtype, "sym_int4"), [(1,), (16,)]),
    ]
    built = {binary.name for each in posed for binary in child(running.builds, "B580", *each)}
    assert built == set(re.findall(r"\bover\(\s*(_\w+)", sources))
