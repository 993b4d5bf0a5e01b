"""The Triton kernels, compiled ahead of time with the arguments that their host code gives them."""

import ast
from dataclasses import replace
from pathlib import Path

import pytest

from accel.kernels import triton
from accel.kernels.triton import FORMATS
from accel.spi import (
    FP8_CACHE,
    ActivationProblem,
    AttentionProblem,
    ConvolutionProblem,
    EmbeddingProblem,
    ExpertsProblem,
    GateProblem,
    GatherProblem,
    IndexerProblem,
    LinearProblem,
    NormProblem,
    RotaryProblem,
    RouteProblem,
    ScanProblem,
    SparseAttentionProblem,
)
from accel_cuda.kernels import TURING_MAX_LATENT, tunings
from tests.gpu.building import builds
from tests.gpu.cards import SHARED_KIB, card, cuda_kernel
from tests.support.compiling import compiling_child

WIDTH = 4096
WITH_PRODUCTS = ("_matmul", "_attend", "_tile_products", "_score", "_attend_chosen")
DECODE, PROMPT = (1,), (40, 1)
LATENT = {"heads": 128, "kv_heads": 1, "head_dim": 576, "latent_dim": 512}
ATTENTION_SHAPES = {
    "llama": {},
    "gemma": {"heads": 16, "head_dim": 256, "window": 4096, "soft_cap": 50.0},
    "falcon": {"heads": 71, "kv_heads": 1, "head_dim": 64, "cache_dtype": FP8_CACHE},
    "deepseek": LATENT,
    "gpt-oss": {"heads": 64, "head_dim": 64, "window": 128, "sinks": True},
    "gemma-4": {"kv_heads": 4, "head_dim": 512},
}


@pytest.fixture(scope="module")
def build():
    """Compiles in a child, and holds every binary to its card's limits. Returns their names."""
    with compiling_child() as compiled:

        def build(architecture, problem, steps, name="triton"):
            built = compiled(builds, architecture, name, problem, steps)
            for binary in built:
                assert binary.shared_bytes <= SHARED_KIB[architecture] * 1024, binary
                assert not binary.float64, binary
                if architecture >= 80:
                    assert not binary.spilled_bytes, binary
                    expected = binary.name in WITH_PRODUCTS and problem.dtype != "float32"
                    if binary.name == "_scan":  # only a prompt's chunks are matrix products
                        expected = binary is not built[0] and problem.dtype != "float32"
                    assert binary.tensor_cores == expected, binary
            return [binary.name for binary in built]

        yield build


def dtype_of(architecture):
    return "bfloat16" if architecture >= 80 else "float16"


def linear(dtype, format):
    return LinearProblem(dtype=dtype, format=format, in_features=WIDTH, out_features=128)


def heads(dtype, **fields):
    shape = {"heads": 32, "kv_heads": 8, "head_dim": 128, "block_size": 32}
    return {"dtype": dtype, "cache_dtype": dtype, **shape, **fields}


def attention(dtype, **fields):
    return AttentionProblem(**heads(dtype, **fields), scale=0.1)


def experts(dtype, format):
    return ExpertsProblem(dtype=dtype, format=format, experts=8, top_k=2, width=512, inner=512)


def family_ops(dtype):
    route = {"experts": 256, "top_k": 8, "groups": 8, "top_groups": 4}
    return [
        NormProblem(dtype=dtype, width=4544, eps=1e-5, centered=True),
        ActivationProblem(dtype=dtype, width=WIDTH, function="gelu", gated=False),
        ActivationProblem(dtype=dtype, width=WIDTH, function="clamped-swiglu", cap=7.0, slope=1.7),
        GateProblem(dtype=dtype, width=WIDTH, gates=1, adds=True),
        GatherProblem(dtype=dtype, in_features=WIDTH, out_features=WIDTH),
        RotaryProblem(**heads(dtype, **LATENT, cache_dtype=FP8_CACHE), unrotated=512),
        RouteProblem(dtype=dtype, **route, normalize=True, sigmoid=True, scaled=True),
    ]


def recurrent_ops(dtype):
    scan = ScanProblem(dtype=dtype, heads=2, key_heads=1, key_dim=128, value_dim=64)
    return [
        ConvolutionProblem(dtype=dtype, width=1024, taps=4),
        scan,
        replace(scan, value_dim=128, delta_rule=True),
    ]


def small_ops(dtype):
    return [
        NormProblem(dtype=dtype, width=WIDTH, eps=1e-5),
        ActivationProblem(dtype=dtype, width=14336),
        RotaryProblem(**heads(dtype)),
        RotaryProblem(**heads(dtype), rotates=False),
        RotaryProblem(**heads(dtype), writes=False),
        EmbeddingProblem(dtype=dtype, format="sym_int8", vocab_size=128, width=WIDTH),
    ]


@pytest.mark.parametrize(
    ("architecture", "format", "tokens"),
    [(86, "sym_int8", 200), (90, "sym_int4", 32)],
)
def test_linear(build, architecture, format, tokens):
    built = build(architecture, linear(dtype_of(architecture), format), [(1,), (tokens,)])
    assert built[:2] == ["_matvec", "_matmul"]


def test_attention(build):
    built = build(90, attention("bfloat16"), [DECODE, PROMPT])
    assert built == ["_attend", "_merge", "_attend"]


def test_what_gemma_needs_on_a_card_without_bfloat16(build):
    """It computes in float32, and only stores bfloat16."""
    narrow = {"cache_dtype": "bfloat16"}
    assert build(75, linear("float32", "bf16"), [(1,)]) == ["_matvec"]
    assert build(75, RotaryProblem(**heads("float32", **narrow)), [(2,)]) == ["_rotary"]
    problem = attention("float32", **ATTENTION_SHAPES["gemma"], **narrow)
    assert build(75, problem, [DECODE]) == ["_attend", "_merge"]


def test_what_other_families_need(build):
    for problem in family_ops("bfloat16"):
        assert len(build(80, problem, [(2,)])) == 1
    built = build(90, replace(experts("bfloat16", "bf16"), bias=True), [(1,), (9,)])
    assert {"_pair_products", "_list_pairs", "_tile_products", "_combine"} <= set(built)


def test_no_new_batch_size_waits_for_the_compiler(build):
    """Triton would compile again for a count that is 1, or a multiple of 16."""
    sizes = [(2,), (3,), (16,), (17,), (32,)]
    assert sorted(build(90, linear("bfloat16", "sym_int4"), sizes[3:])) == [
        "_matmul",
        "_sum_splits",
    ]
    prompts = [(17,), (32,), (1, 31), (2,) * 16]
    assert build(90, attention("bfloat16"), prompts) == ["_attend", "_attend", "_merge"]
    assert build(90, attention("bfloat16"), [(1,), (1, 1), (1,) * 16]) == ["_attend", "_merge"]
    for problem in small_ops("bfloat16"):
        assert len(build(90, problem, sizes)) == 1


def test_no_kernel_uses_what_the_oldest_triton_cannot_compile():
    kernels = [
        node
        for file in Path(triton.__file__).parent.glob("*.py")
        for node in ast.parse(file.read_text()).body
        if any("triton.jit" in ast.unparse(each) for each in getattr(node, "decorator_list", ()))
    ]
    assert kernels
    for kernel in kernels:
        called = {ast.unparse(node.func) for node in ast.walk(kernel) if isinstance(node, ast.Call)}
        assert not called & {kernel.name, "min", "max"}, kernel.name


@pytest.mark.full
@pytest.mark.parametrize("architecture", SHARED_KIB)
class TestEveryArchitecture:
    @pytest.mark.parametrize("format", FORMATS)
    def test_every_tile_of_linear(self, build, architecture, format):
        tiles = tunings(card(architecture)).matmul
        steps = [(1,), *((tile.tokens,) for tile in tiles)]
        built = build(architecture, linear(dtype_of(architecture), format), steps)
        assert (built.count("_matvec"), built.count("_matmul")) == (1, len(tiles))

    def test_sparse_attention(self, build, architecture):
        dtype = dtype_of(architecture)
        shared = {"dtype": dtype, "cache_dtype": dtype, "block_size": 32, "top_k": 2048}
        indexer = IndexerProblem(**shared, heads=64, head_dim=128)
        assert build(architecture, indexer, [DECODE, PROMPT]) == ["_score", "_choose"]
        latent = SparseAttentionProblem(
            **shared, heads=128, head_dim=576, latent_dim=512, scale=0.1
        )
        assert build(architecture, latent, [DECODE, PROMPT]) == ["_attend_chosen"] * 2

    @pytest.mark.parametrize("shape", ATTENTION_SHAPES)
    def test_attention(self, build, architecture, shape):
        problem = attention(dtype_of(architecture), **ATTENTION_SHAPES[shape])
        refusals = cuda_kernel("attention", "triton").refusals(problem, card(architecture))
        assert bool(refusals) == (architecture == 75 and shape in ("deepseek", "gemma-4"))
        if refusals:
            problem = replace(
                problem, head_dim=64 + TURING_MAX_LATENT, latent_dim=TURING_MAX_LATENT
            )
        assert build(architecture, problem, [DECODE, PROMPT]) == ["_attend", "_merge", "_attend"]

    def test_experts(self, build, architecture):
        built = build(architecture, experts(dtype_of(architecture), "sym_int4"), [(1,), (200,)])
        assert {"_pair_products", "_list_pairs", "_tile_products", "_combine"} <= set(built)

    def test_recurrent_ops_have_one_binary_for_decoding_and_one_for_prompts(
        self, build, architecture
    ):
        steps = [DECODE, (1,) * 16, PROMPT, (16,)]
        for problem in recurrent_ops(dtype_of(architecture)):
            assert len(build(architecture, problem, steps)) == 2

    def test_small_ops(self, build, architecture):
        dtype = dtype_of(architecture)
        for problem in (*small_ops(dtype), *family_ops(dtype)):
            assert len(build(architecture, problem, [(2,)])) == 1
        assert build(architecture, linear(dtype, "sym_int4"), [(2,)], "triton-tiles") == ["_expand"]


@pytest.mark.full
@pytest.mark.parametrize(
    ("architecture", "dtype"), [(75, "float32"), (90, "float32"), (90, "float16")]
)
def test_other_dtypes(build, architecture, dtype):
    assert "_matmul" in build(architecture, linear(dtype, "sym_int4"), [(1,), (200,)])
    assert "_attend" in build(architecture, attention(dtype), [DECODE, PROMPT])
