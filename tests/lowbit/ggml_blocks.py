"""Seeded random blocks of ggml's types."""

import gguf
import numpy


def random_blocks(name, rows, columns):
    """`[rows, bytes]`. Any bytes are a block, so long as their values come out moderate."""
    type, generator = gguf.GGMLQuantizationType[name], numpy.random.default_rng(0)
    size, block_bytes = gguf.GGML_QUANT_SIZES[type]
    wanted, kept = rows * columns // size, []
    while sum(map(len, kept)) < wanted:
        blocks = generator.integers(0, 256, (wanted, block_bytes), dtype=numpy.uint8)
        if name == "NVFP4":
            blocks[:, :4] &= 0x7F
        with numpy.errstate(all="ignore"):
            kept.append(blocks[abs(gguf.dequantize(blocks, type)).max(1) < 1e6])
    return numpy.concatenate(kept)[:wanted].reshape(rows, -1)
