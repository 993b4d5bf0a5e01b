import gguf
import pytest
import torch

from accel import InputError
from accel.lowbit.convert import quantize
from accel.lowbit.formats import FORMATS

GGML_TYPES = {
    "sym_int4": gguf.GGMLQuantizationType.Q4_0,
    "sym_int8": gguf.GGMLQuantizationType.Q8_0,
}


@pytest.mark.parametrize("name", GGML_TYPES)
def test_values_and_size_are_those_of_ggml(name):
    generator = torch.Generator().manual_seed(0)
    matrix = torch.randn(300, 1024, generator=generator) * torch.logspace(-3, 2, 300).unsqueeze(1)
    matrix[0], matrix[1], matrix[2, :32] = 0.0, -2.5, 1e-42
    blocks = gguf.quantize(matrix[:2].numpy(), GGML_TYPES[name])
    weight = quantize(matrix, FORMATS[name])
    assert FORMATS[name].bytes_for(2, 1024) == blocks.nbytes

    matrix[2, :32] = 0.0  # ggml's quantizer overflows on values that round to nothing
    expected = gguf.dequantize(gguf.quantize(matrix.numpy(), GGML_TYPES[name]), GGML_TYPES[name])
    differs = weight.dequantize() != torch.from_numpy(expected)
    # A value exactly between two codes may go either way, and is as far from both.
    error, ggml_error = (
        (weight.dequantize() - matrix).abs(),
        (torch.tensor(expected) - matrix).abs(),
    )
    assert differs.sum() <= 3
    torch.testing.assert_close(error[differs], ggml_error[differs], rtol=0.2, atol=0)


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("value", [float("nan"), float("inf"), -float("inf")])
def test_nan_and_infinity_are_refused_with_the_tensors_name(name, value):
    matrix = torch.ones(4, 64)
    matrix[3, 40] = value
    with pytest.raises(InputError, match=r"up_proj\.weight holds NaN or infinity"):
        quantize(matrix, FORMATS[name], "up_proj.weight")


@pytest.mark.parametrize("name", ["sym_int4", "sym_int8", "fp16"])
def test_values_beyond_a_formats_range_are_refused(name):
    with pytest.raises(InputError, match=f"more than {name} can hold"):
        quantize(torch.full((1, 32), 1e9), FORMATS[name])
