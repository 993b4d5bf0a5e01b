import gguf
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from accel import InputError
from accel.checkpoints.slicing import cut
from accel.lowbit.convert import quantize, stack
from accel.lowbit.formats import CONVERSION_FORMATS, FORMATS
from accel.lowbit.gptq import compensate
from accel.lowbit.grids import GRIDS

GGML_TYPES = {
    "sym_int4": gguf.GGMLQuantizationType.Q4_0,
    "asym_int4": gguf.GGMLQuantizationType.Q4_1,
    "sym_int8": gguf.GGMLQuantizationType.Q8_0,
}
#: The root-mean-square error of a row, over its largest value, that no input may exceed: half
#: of the widest step between two levels.
BOUNDS = {
    "sym_int4": 1 / 14,
    "asym_int4": 1 / 15,
    "nf4": 0.153,
    "sym_int8": 1 / 250,
    "fp8_e4m3": 1 / 28,
    "fp8_e5m2": 1 / 14,
    "fp8_block": 1 / 28,
    "fp16": 2**-11,
    "bf16": 2**-8,
    "fp32": 0.0,
}


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("name, gain", [("sym_int4", 0.92), ("asym_int4", 0.9), ("sym_int8", 1.0)])
def test_at_ggmls_size_the_error_is_less_than_ggmls(name, gain):
    matrix = normal(300, 1024) ** 3 * torch.logspace(-3, 1, 300).unsqueeze(1)
    matrix[::2] = normal(150, 1024)
    blocks = gguf.quantize(matrix.numpy(), GGML_TYPES[name])
    assert FORMATS[name].bytes_for(*matrix.shape) == blocks.nbytes
    theirs = (torch.tensor(gguf.dequantize(blocks, GGML_TYPES[name])) - matrix).square().sum(1)
    ours = (quantize(matrix, FORMATS[name]).dequantize() - matrix).square().sum(1)
    assert (ours / theirs).mean() < gain
    assert (ours / theirs).max() < 1.01


@pytest.mark.parametrize("name", CONVERSION_FORMATS)
@settings(max_examples=15)
@given(
    seed=st.integers(0, 2**16),
    exponent=st.integers(-6, 6),
    power=st.sampled_from([0, 1, 2, 3]),
    offset=st.sampled_from([0.0, -3.0]),
)
def test_the_error_is_bounded(name, seed, exponent, power, offset):
    values = normal(1, 128, seed=seed)
    row = (values.sign() * values.abs() ** power + offset) * 2.0**exponent
    error = (quantize(row, FORMATS[name]).dequantize() - row).square().mean().sqrt()
    assert error <= BOUNDS[name] * row.abs().max()


@pytest.mark.parametrize("name", CONVERSION_FORMATS)
def test_zero_tiny_and_constant_blocks(name):
    rows = torch.tensor([0.0, 1e-42, -2.5, 0.75]).unsqueeze(1).expand(-1, 128)
    for row in rows.split(1):
        restored = quantize(row, FORMATS[name]).dequantize()
        torch.testing.assert_close(restored, row, rtol=1e-3, atol=1e-40)


@pytest.mark.parametrize("name", CONVERSION_FORMATS)
def test_planned_bytes_are_the_parts_bytes(name):
    weight = quantize(normal(256, 384), FORMATS[name])
    assert FORMATS[name].bytes_for(256, 384) == sum(part.nbytes for part in weight.parts.values())


@pytest.mark.parametrize("name", CONVERSION_FORMATS)
def test_slices_hold_the_values_of_the_whole(name):
    matrix, format = normal(300, 384).bfloat16(), FORMATS[name]
    whole = quantize(matrix, format)
    rows, picked = [range(201, 290, 2), range(3, 140)], [*range(201, 290, 2), *range(3, 140)]
    for stored in (matrix, whole):
        parts = [cut(stored, [span], range(128, 384), format, "w") for span in rows]
        for weight in (stack(parts), cut(stored, rows, range(128, 384), format, "w")):
            assert torch.equal(weight.dequantize(), whole.dequantize()[picked, 128:])


@pytest.mark.parametrize("name", CONVERSION_FORMATS)
@pytest.mark.parametrize("value", [float("nan"), float("inf"), -float("inf")])
def test_nan_and_infinity_are_refused_with_the_tensors_name(name, value):
    matrix = torch.ones(4, 128)
    matrix[3, 40] = value
    with pytest.raises(InputError, match=r"up_proj\.weight holds NaN or infinity"):
        quantize(matrix, FORMATS[name], "up_proj.weight")


@pytest.mark.parametrize("name", CONVERSION_FORMATS)
def test_an_outlier_beyond_float16_is_held_or_refused(name):
    matrix = normal(2, 128)
    matrix[1, 5] = -1e9
    if name in ("sym_int4", "asym_int4", "nf4", "sym_int8", "fp16"):
        with pytest.raises(InputError, match=f"more than {name} can hold"):
            quantize(matrix, FORMATS[name])
    else:
        assert quantize(matrix, FORMATS[name]).dequantize()[1, 5] == pytest.approx(-1e9, rel=0.01)


@pytest.mark.parametrize("name", ["sym_int4", "sym_int8"])
def test_a_scale_reaches_past_float16s_largest_value(name):
    matrix = torch.zeros(1, 32)
    matrix[0, 9] = 2e5
    assert quantize(matrix, FORMATS[name]).dequantize()[0, 9] == pytest.approx(2e5, rel=1e-3)


@pytest.mark.parametrize("name", GRIDS)
def test_compensation_halves_the_error_on_inputs_that_it_has_not_seen(name):
    mixing = normal(160, 160, seed=1) * torch.logspace(0, -2, 160).unsqueeze(1)
    seen, unseen = (normal(2000, 160, seed=seed) @ mixing for seed in (2, 3))
    matrix, format = normal(48, 160), FORMATS[name]

    def error(weight):
        return (unseen @ (weight.dequantize() - matrix).T).square().sum()

    calibrated = compensate(matrix, seen.T @ seen, None, format, "w")
    assert error(calibrated) < error(quantize(matrix, format)) / 2


def test_compensation_follows_a_pull_and_copes_with_unused_inputs():
    x, matrix, change = normal(4000, 64, seed=1), normal(8, 64), normal(8, 64, seed=2)
    pulled = compensate(matrix, x.T @ x, change @ x.T @ x, FORMATS["sym_int4"], "w")
    assert (pulled.dequantize() - matrix - change).norm() < 0.15 * change.norm()
    unused = compensate(matrix, torch.zeros(64, 64), None, FORMATS["sym_int4"], "w")
    assert (unused.dequantize() - matrix).norm() < 0.1 * matrix.norm()
