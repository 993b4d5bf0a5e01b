"""Every Triton kernel, in the interpreter, and every torch kernel, against the reference."""

from dataclasses import replace

import pytest
import torch

from accel.kernels.check import check_case
from accel.kernels.ops import make_case
from accel.kernels.triton import FORMATS
from accel.lowbit import formats
from accel.lowbit.convert import quantize
from accel.spi import (
    ActivationProblem,
    AttentionProblem,
    EmbeddingProblem,
    NormProblem,
    RotaryProblem,
    SampleProblem,
)
from accel_cuda.kernels import kernels
from tests.gpu.cards import card, cuda_kernel, faults
from tests.gpu.problems import ATTENTION, BOTH, linear, paged
from tests.support.strict_device import TORCH_DEVICE

pytestmark = pytest.mark.usefixtures("launches")

DTYPES = ("float32", "float16", "bfloat16")


#: Between them these have every kind of part, so the other formats of files can wait.
SOME_OF_FILES = ("q2_k", "q5_k", "nvfp4", "asym_int4_g128")
USUAL_FORMATS = [
    name
    if name in (*formats.CONVERSION_FORMATS, *SOME_OF_FILES)
    else pytest.param(name, marks=pytest.mark.full)
    for name in FORMATS
]


@pytest.mark.parametrize("dtype", [*DTYPES[::2], pytest.param("float16", marks=pytest.mark.full)])
@pytest.mark.parametrize("format", USUAL_FORMATS)
def test_linear(gpu, format, dtype):
    block = formats.FORMATS[format].block_size
    columns = 3 * block if block > 32 else 160
    problem = linear(format, dtype, columns, rows=7, bias=dtype != "bfloat16")
    names = [k.name for k in kernels() if k.op == "linear" and not k.refusals(problem, card())]
    assert "triton" in names and len(names) > 1
    for name in names:
        for tokens in (1, 5):
            assert faults(gpu, name, problem, [tokens]) == [], name


@pytest.mark.parametrize("format", ["sym_int4", "sym_int8"])
@pytest.mark.parametrize("tokens", [1, 3])
def test_low_bit_products_lose_nothing_in_float32(gpu, format, tokens):
    problem = linear(format, "float32", columns=1120, rows=9)
    case = replace(make_case(problem, [tokens]), outputs={"out": 2e-6})
    with gpu.context():
        assert check_case(cuda_kernel("linear", "triton"), problem, card(), case) == []


@pytest.mark.parametrize("format", [name for name in FORMATS if name not in formats.DENSE_DTYPES])
def test_every_code_is_read_exactly_at_any_scale(gpu, format):
    columns = 2304
    weight = quantize(torch.randn(6, columns), formats.FORMATS[format])
    generator = torch.Generator().manual_seed(0)
    for name, part in weight.parts.items():
        if part.is_floating_point() and format != "fp8_block":
            sizes = torch.tensor([0, 6e-8, -1e-4, 0.3333, 2047, -65504])
            part.view(6, -1)[:] = sizes[:, None]
        elif part.element_size() == 1:
            cells = part.view(torch.uint8)
            cells[:] = torch.randperm(cells.numel(), generator=generator).view(cells.shape)
            if format in formats.FP8_DTYPES or (format, name) == ("nvfp4", "scales"):
                dtype = getattr(torch, formats.FP8_DTYPES.get(format, "float8_e4m3fn"))
                cells *= cells.view(dtype).float().isfinite()
            elif (format, name) == ("mxfp4", "scales"):
                cells.clamp_(max=252)
    problem = EmbeddingProblem(dtype="float32", format=format, vocab_size=6, width=columns)
    with gpu.context():
        out = torch.empty(6, columns, device=TORCH_DEVICE)
        ids = torch.arange(6, dtype=torch.int32, device=TORCH_DEVICE)
        cuda_kernel("embedding", "triton").bind(problem, card(), weight)(ids, out)
        assert torch.equal(out.cpu(), weight.dequantize())


@pytest.mark.parametrize(
    ("tokens", "columns", "kernels_run"),
    [
        (1, 4128, ["_matvec"]),
        (2, 1184, ["_matmul", "_sum_splits"]),
        (31, 1024, ["_matmul", "_sum_splits"]),
        (33, 96, ["_matmul"]),
        (130, 1024, ["_matmul", "_sum_splits"]),
        (257, 512, ["_matmul"]),
    ],
)
def test_each_path_of_the_fused_product(gpu, launches, tokens, columns, kernels_run):
    assert faults(gpu, "triton", linear(columns=columns, rows=70), [tokens]) == []
    assert [name for name, _ in launches] == kernels_run


def test_a_long_prompt_spans_several_bands_of_tiles(gpu):
    assert faults(gpu, "triton", linear(dtype="float32", columns=32, rows=40), [32 * 9 + 3]) == []


@pytest.mark.parametrize("columns", [32, 64, 384])
def test_torchs_int4_product_packs_any_width(gpu, columns):
    problem = linear(dtype="bfloat16", columns=columns, rows=24)
    assert faults(gpu, "torch-int4", problem, [3]) == []


def test_torchs_int4_product_takes_groups_of_128(gpu):
    assert faults(gpu, "torch-int4", linear("sym_int4_g128", "bfloat16", 256, rows=24), [3]) == []


@pytest.mark.parametrize("name", BOTH)
@pytest.mark.parametrize("format", USUAL_FORMATS)
def test_embedding(gpu, name, format):
    problem = EmbeddingProblem(
        dtype="bfloat16", format=format, scale=2.5, vocab_size=150, width=768
    )
    assert faults(gpu, name, problem, [11]) == []


@pytest.mark.parametrize("name", BOTH)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("query_lens", [[1], [2, 0, 1]])
def test_fused_ops(gpu, name, dtype, query_lens):
    for problem in (
        NormProblem(dtype=dtype, width=100, eps=1e-5),
        ActivationProblem(dtype=dtype, width=1030),
        paged(RotaryProblem, dtype, heads=18, kv_heads=9),
    ):
        assert faults(gpu, name, problem, query_lens) == [], problem


@pytest.mark.parametrize("name", BOTH)
def test_an_overflow_of_a_float16_cache_is_stored_as_nan(gpu, name):
    problem = paged(RotaryProblem, "float32", cache="float16")
    case = make_case(problem, [2], past_lens=[0])
    case.arguments["key"] *= 1e6
    case.arguments["value"] *= 1e6
    kernel, caches = cuda_kernel("rotary", name), []

    def bind(*given):
        return lambda *arguments: (kernel.bind(*given)(*arguments), caches.extend(arguments[3:5]))

    with gpu.context():
        assert check_case(replace(kernel, bind=bind), problem, card(), case) == []
        # The check would also let a kernel saturate.
        assert [bool((cache.cpu().abs() == 65504).any()) for cache in caches] == [False, False]


@pytest.mark.parametrize("name", BOTH)
@pytest.mark.parametrize("half", ["rotates", "writes"])
def test_the_rotation_and_the_write_alone(gpu, name, half):
    for fields in ({"heads": 18, "kv_heads": 9}, {"unrotated": 8, "cache": "float8_e4m3fn"}):
        problem = paged(RotaryProblem, **fields, **{half: False})
        assert faults(gpu, name, problem, [2, 0, 1]) == [], problem


@pytest.mark.parametrize("names", [*zip(BOTH, ATTENTION, strict=True)], ids=str)
def test_a_cache_with_strides_of_its_own(gpu, names):
    for kind, name in zip((RotaryProblem, AttentionProblem), names, strict=True):
        problem = replace(paged(kind, heads=4, kv_heads=2), strided_cache=True)
        assert faults(gpu, name, problem, [1, 3], [40, 2]) == [], problem


@pytest.mark.parametrize("name", ATTENTION)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("query_lens", "past_lens"),
    [
        pytest.param([1, 0, 1], [0, 0, 70], id="decode"),
        pytest.param([1, 1, 44, 0, 2], [64, 3, 0, 0, 31], id="mixed"),
    ],
)
def test_attention(gpu, name, dtype, query_lens, past_lens):
    problem = paged(AttentionProblem, dtype, heads=3, kv_heads=1)
    assert faults(gpu, name, problem, query_lens, past_lens) == []


@pytest.mark.parametrize("name", ATTENTION)
@pytest.mark.parametrize(
    "shape",
    [
        {"heads": 2, "kv_heads": 2, "head_dim": 8},
        {"heads": 4, "kv_heads": 2, "head_dim": 256},
        {"heads": 19, "kv_heads": 1, "dtype": "float32"},
        {"heads": 2, "block_size": 5},
        {"heads": 2, "dtype": "bfloat16", "cache": "float16"},
    ],
    ids=str,
)
def test_attention_of_odd_shapes(gpu, name, shape):
    problem = paged(AttentionProblem, **shape)
    assert faults(gpu, name, problem, [1], [40]) == []
    assert faults(gpu, name, problem, [3, 1], [9, 2]) == []


def test_a_long_sequence_gets_the_splits_whatever_the_batch_around_it(gpu, launches, monkeypatch):
    from accel.kernels.triton import attention

    problem, places, over = paged(AttentionProblem, heads=2, kv_heads=1), [], attention.over

    def spy(kernel, *grid):
        def launch(*arguments, **constants):
            if kernel is attention._merge:
                places.append(arguments[2].tolist())
            over(kernel, *grid)(*arguments, **constants)

        return launch

    monkeypatch.setattr(attention, "over", spy)
    # Two that decode, drafts that take two tiles, and a prompt.
    assert faults(gpu, "triton", problem, [1, 1, 9, 17], [3, 600, 100, 0]) == []
    assert [splits for _, splits in places[0][:3]] == [1, 10, 2]


@pytest.mark.parametrize("format", ["asym_int4_g128", "q4_k", "nf4"])
def test_without_tensor_cores_a_few_tokens_take_the_matrix_vector_kernel(gpu, launches, format):
    problem = linear(format, columns=1280, rows=11)
    for tokens in (2, 3):
        assert faults(gpu, "triton", problem, [tokens], device=card(75)) == []
    assert [name for name, _ in launches] == ["_matvec"] * 2


@pytest.mark.parametrize("adjusts", [False, True])
def test_the_triton_sampler(gpu, adjusts):
    problem = SampleProblem(dtype="float16", vocab_size=300, adjusts=adjusts)
    assert faults(gpu, "triton", problem, [3]) == []


def test_sampling_in_pieces(gpu):
    problem = SampleProblem(dtype="float16", vocab_size=300)
    gpu.max_allocation = 2**14
    assert faults(gpu, "torch", problem, [20], device=card(max_allocation=2**14)) == []


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("triton", linear(columns=2048, rows=40)),
        ("triton-tiles", linear(columns=2048, rows=40)),
        ("torch-tiles", linear(columns=2048, rows=40)),
        ("torch-dense", linear("fp16", columns=64, rows=300)),
        *(
            (name, EmbeddingProblem(dtype="float16", format="fp16", vocab_size=600, width=64))
            for name in BOTH
        ),
    ],
)
def test_a_weight_beyond_the_largest_allocation_is_split(gpu, name, problem):
    gpu.max_allocation = 2**15
    assert faults(gpu, name, problem, [3], device=card(max_allocation=2**15)) == []


@pytest.mark.parametrize("query_lens", [[1, 1, 0, 1], [40, 1]])
def test_sdpa_gathers_a_bounded_number_of_keys(gpu, query_lens):
    gpu.max_allocation = 2**16
    problem = paged(AttentionProblem, heads=16, head_dim=16)
    past_lens = [300, 9, 0, 100][: len(query_lens)]
    device = card(max_allocation=2**16)
    assert faults(gpu, "torch-sdpa", problem, query_lens, past_lens, device) == []


def test_a_step_may_have_no_tokens(gpu):
    for problem in (
        linear(dtype="bfloat16", rows=8),
        EmbeddingProblem(dtype="float16", format="fp16", vocab_size=5, width=32),
        NormProblem(dtype="float16", width=32, eps=1e-5),
        ActivationProblem(dtype="float16", width=32),
        paged(RotaryProblem),
        paged(AttentionProblem),
    ):
        for kernel in kernels():
            if kernel.op == problem.op and not kernel.refusals(problem, card()):
                assert faults(gpu, kernel.name, problem, []) == []
