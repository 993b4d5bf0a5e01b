"""The formats that hold other libraries' files."""

import pytest
import torch

from accel.checkpoints.slicing import cut
from accel.checkpoints.source import open_model
from accel.checkpoints.writer import write_checkpoint
from accel.kernels.ops import experts
from accel.lowbit.convert import quantize, require_finite, stack
from accel.lowbit.formats import FILE_FORMATS, FORMATS
from accel.spi import ExpertsProblem, InputError, Weight

#: A uniform grid's error on normal values, by its bits, with room for a short group's scales.
ERRORS = {2: 0.35, 3: 0.19, 4: 0.125, 5: 0.047, 6: 0.022, 8: 0.009}

each_format = pytest.mark.parametrize("format", FILE_FORMATS.values(), ids=FILE_FORMATS)


def normal(rows, columns):
    return torch.randn(rows, columns, generator=torch.Generator().manual_seed(0)) / 50


@each_format
def test_rounding_is_as_fine_as_the_bits_allow_and_takes_the_planned_bytes(format):
    matrix = normal(24, 768)
    matrix[3] = 0
    weight = quantize(matrix, format)
    assert (weight.dequantize() - matrix).norm() < ERRORS[format.encoding.bits] * matrix.norm()
    assert not weight.dequantize()[3].any()
    assert format.bytes_for(24, 768) == sum(part.nbytes for part in weight.parts.values())
    for name, bits in format.encoding.part_bits.items():
        assert weight.parts[name].nbytes * 8 == bits * matrix.numel()


@each_format
def test_slices_at_any_block_hold_the_values_of_the_whole(format):
    matrix, block = normal(20, 768), format.block_size
    whole = quantize(matrix, format)
    rows, picked = [range(11, 20, 2), range(3, 9)], [*range(11, 20, 2), *range(3, 9)]
    for stored in (matrix, whole):
        weight = stack([cut(stored, [span], range(block, 2 * block), format, "w") for span in rows])
        assert torch.equal(weight.dequantize(), whole.dequantize()[picked, block : 2 * block])


@each_format
def test_the_self_tests_smaller_experts_still_have_whole_blocks(format):
    sizes = {"experts": 4, "top_k": 2, "width": 2048, "inner": 768}
    small = experts.definition.smaller(ExpertsProblem(dtype="float32", format=format.name, **sizes))
    assert small.width % format.block_size == small.inner % format.block_size == 0


def test_accels_own_checkpoint_keeps_each_as_it_is(tmp_path):
    weights = {name: quantize(normal(8, 512), format) for name, format in FILE_FORMATS.items()}
    write_checkpoint(tmp_path, {}, ((f"{name}.weight", each) for name, each in weights.items()))
    checkpoint = open_model(str(tmp_path)).checkpoint()
    for name, weight in weights.items():
        read = checkpoint.matrix(name, 8, 512)
        assert read.format.name == name and torch.equal(read.dequantize(), weight.dequantize())


@pytest.mark.parametrize(("name", "nan"), [("mxfp4", 0xFF), ("nvfp4", 0x7F), ("nvfp4", 0xFF)])
def test_a_scale_byte_that_means_nan_is_refused(name, nan):
    parts = dict(quantize(normal(4, 64), FORMATS[name]).parts)
    parts["scales"][2, 1] = nan
    with pytest.raises(InputError, match="up_proj holds NaN"):
        require_finite(Weight(FORMATS[name], 4, 64, parts), "up_proj")
