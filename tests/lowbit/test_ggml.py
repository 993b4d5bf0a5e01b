"""ggml's types, against the gguf package's dequantizer."""

import gguf
import pytest
import torch

from accel.checkpoints.gguf.ggml_types import EXACT_TYPES
from accel.lowbit.ggml import read_blocks
from tests.lowbit.ggml_blocks import random_blocks


@pytest.mark.parametrize("type", EXACT_TYPES)
def test_random_blocks_keep_their_values_within_a_twentieth_of_their_bytes(type):
    blocks = random_blocks(type, 130, 4096)
    weight = read_blocks(torch.from_numpy(blocks), EXACT_TYPES[type], "w")
    expected = torch.from_numpy(gguf.dequantize(blocks, gguf.GGMLQuantizationType[type]))
    assert torch.equal(weight.dequantize(), expected)
    held = sum(part.nbytes for part in weight.parts.values())
    assert held == weight.format.bytes_for(130, 4096) <= 1.05 * blocks.nbytes
