"""ggml's types, against the gguf package's dequantizer."""

import gguf
import pytest
import torch

from accel.checkpoints.gguf.ggml_types import EXACT_TYPES, stored_as
from accel.lowbit.convert import quantize
from accel.lowbit.formats import FORMATS
from accel.lowbit.ggml import read_blocks
from tests.lowbit.ggml_blocks import random_blocks


@pytest.mark.parametrize("type", [name for name, own in EXACT_TYPES.items() if own.encoding])
def test_random_blocks_keep_their_values_within_a_twentieth_of_their_bytes(type):
    blocks = random_blocks(type, 130, 4096)
    weight = read_blocks(torch.from_numpy(blocks), EXACT_TYPES[type], "w")
    expected = torch.from_numpy(gguf.dequantize(blocks, gguf.GGMLQuantizationType[type]))
    assert torch.equal(weight.dequantize(), expected)
    held = sum(part.nbytes for part in weight.parts.values())
    assert held == weight.format.bytes_for(130, 4096) <= 1.05 * blocks.nbytes


@pytest.mark.parametrize(
    ("type", "error"),
    [
        *((type, 0.09) for type in ("IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S")),
        *((type, 0.055) for type in ("IQ3_XXS", "IQ3_S")),
        *((type, 0.045) for type in ("TQ1_0", "TQ2_0")),
    ],
)
def test_rarer_types_are_rounded_again_to_a_format_that_holds_them_well(type, error):
    kind = gguf.GGMLQuantizationType[type]
    if type.startswith("TQ"):  # some bytes are no ternary digits
        generator = torch.Generator().manual_seed(0)
        blocks = gguf.quantize(torch.randn(16, 1024, generator=generator).numpy(), kind)
    else:
        blocks = random_blocks(type, 64, 256)
    values, stored = torch.from_numpy(gguf.dequantize(blocks, kind)), stored_as(type)
    values /= values.abs().amax(1, keepdim=True).clamp(min=1e-30)
    assert stored.foreign == type
    assert (
        quantize(values, FORMATS[stored.format]).dequantize() - values
    ).norm() < error * values.norm()
