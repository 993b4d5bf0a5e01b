"""Packing straight from a file's rows gives what the portable parts give."""

import gguf
import pytest
import torch

from accel.checkpoints.gguf.ggml_types import EXACT_TYPES
from accel.checkpoints.slicing import cut
from accel.lowbit.convert import quantize, stack
from accel.lowbit.deferred import DeferredWeight, FileRows
from accel.lowbit.formats import FORMATS
from accel.lowbit.ggml import read_blocks
from accel.spi import EmbeddingProblem, InputError, LinearProblem
from tests.cpu.native import bind
from tests.lowbit.ggml_blocks import random_blocks

pytestmark = pytest.mark.usefixtures("instruction_set")
DEFERRED_TYPES = [name for name, format in EXACT_TYPES.items() if not format.row_bytes]


def never(*arguments):
    raise AssertionError("the portable parts were asked for")


def linear(weight):
    shape = {"out_features": weight.rows, "in_features": weight.columns}
    return bind(LinearProblem(dtype="float32", format=weight.format.name, **shape), weight, None)


@pytest.mark.parametrize("type", DEFERRED_TYPES)
def test_ggmls_blocks_give_the_gguf_packages_values(type):
    format, blocks = EXACT_TYPES[type], random_blocks(type, 45, 768)
    expected = torch.from_numpy(gguf.dequantize(blocks, gguf.GGMLQuantizationType[type]))
    whole = DeferredWeight.of(format, 768, [FileRows("w", torch.from_numpy(blocks))], never)
    spans, picked = (range(30, 45), range(1, 40, 2)), [*range(30, 45), *range(1, 40, 2)]
    weight = stack([cut(whole, [rows], range(256, 768), format, "w") for rows in spans])
    assert torch.equal(linear(weight).portable().dequantize(), expected[picked, 256:])

    problem = EmbeddingProblem(dtype="float32", format=format.name, vocab_size=45, width=768)
    out = torch.empty(45, 768)
    bind(problem, whole)(torch.arange(45, dtype=torch.int32), out)
    assert torch.equal(out, expected)


@pytest.mark.parametrize("type", DEFERRED_TYPES)
def test_a_block_that_is_not_finite_is_refused_by_name(type):
    format, blocks = EXACT_TYPES[type], torch.from_numpy(random_blocks(type, 35, 256))
    blocks[34] = 0xFF
    whole = DeferredWeight.of(format, 256, [FileRows("", blocks)], read_blocks)
    with pytest.raises(InputError, match="up_proj holds NaN"):
        linear(cut(whole, [range(35)], range(256), format, "up_proj"))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", ["sym_int4", "sym_int8"])
def test_rounding_on_load_gives_the_portable_quantizers_codes_and_scales(name, dtype):
    generator, format = torch.Generator().manual_seed(0), FORMATS[name]
    sizes = 2.0 ** torch.randint(-30, 10, (150, 1), generator=generator)
    matrix = (torch.randn(150, 1024, generator=generator) ** 3 * sizes).clamp(-6e4, 6e4)
    matrix[0], matrix[1], matrix[2] = 0, -2.5, 1e-42
    matrix = matrix.to(dtype)
    packed = linear(DeferredWeight.of(format, 1024, [FileRows("w", matrix)], never)).portable()
    torch.testing.assert_close(packed.parts, quantize(matrix, format).parts, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["sym_int4", "sym_int8"])
@pytest.mark.parametrize(
    ("value", "says"), [(torch.nan, "holds NaN"), (-torch.inf, "holds NaN"), (1e9, "has values")]
)
def test_rounding_on_load_refuses_by_name_what_it_cannot_hold(name, value, says):
    matrix = torch.ones(35, 64)
    matrix[34, 41] = value
    with pytest.raises(InputError, match=f"up_proj {says}"):
        linear(cut(matrix, [range(35)], range(64), FORMATS[name], "up_proj"))


@pytest.mark.parametrize("name", [name for name, format in FORMATS.items() if format.encoding])
def test_integer_sums_hold_the_extreme_codes_of_every_format(name):
    """Each row is one byte all through its codes, and x is as large as 8 bits get."""
    weight = quantize(torch.linspace(-1, 1, 256).expand(6, -1), FORMATS[name])
    for key in weight.parts.keys() & {"codes", "high_codes"}:
        fills = torch.tensor([0x00, 0xFF, 0x77, 0x80, 0x7F, 0x88], dtype=torch.uint8)
        weight.parts[key].view(torch.uint8).copy_(fills.unsqueeze(1))
    patterns = torch.tensor([[1.0, 1, 1, 1], [-1, -1, -1, -1], [1, 1, -1, -1]])
    op, values = linear(weight), weight.dequantize().double()
    for x in (*patterns.repeat(1, 64).split(1), patterns.repeat(10, 64)):
        out = torch.empty(len(x), 6)
        op(x * 127, out)
        error = (out - x.double() * 127 @ values.T).abs().amax(0)
        assert (error <= 1e-4 * 127 * weight.dequantize().abs().sum(1).max()).all()
