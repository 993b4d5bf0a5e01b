"""Quantizing on a device whose arithmetic differs from the CPU's in the ways that a GPU's does."""

import pytest
import torch

import accel
from accel.lowbit import convert
from accel.lowbit.formats import FORMATS
from accel_cuda.kernels import kernels
from tests.gpu.cards import card, registry_of
from tests.gpu.test_models import WITHOUT_TRITON

aten = torch.ops.aten


def divide(values, by):
    return values / by if isinstance(by, torch.Tensor) else values * (1 / torch.tensor(by * 1.0))


def sum_backwards(values, dims, keepdim=False):
    return sum(reversed(values.split(1, -1)))


@pytest.fixture
def rounded(gpu):
    """Counts the values that the device rounds."""
    counts = []
    gpu.ops |= {aten.div.Tensor: divide, aten.sum.dim_IntList: sum_backwards}
    gpu.ops[aten.reciprocal.default] = lambda x: counts.append(x.numel()) or x.reciprocal()
    convert._rounds_as_the_host.cache_clear()
    yield counts
    convert._rounds_as_the_host.cache_clear()


def assert_gives_the_hosts_parts(gpu, format, device):
    matrix = torch.randn(600, 1024, generator=torch.Generator().manual_seed(1)).bfloat16() ** 3
    matrix[0], matrix[1] = 0, 0.75
    with gpu.context():
        parts = convert.quantize(matrix, format, device=device).parts
    for name, part in convert.quantize(matrix, format).parts.items():
        assert torch.equal(parts[name], part), name


@pytest.mark.parametrize("name", ["sym_int4", "asym_int4", "nf4", "sym_int8", "fp8_e4m3"])
def test_the_device_gives_the_hosts_codes_and_scales(gpu, rounded, name):
    gpu.max_allocation = 2**21
    assert_gives_the_hosts_parts(gpu, FORMATS[name], card(max_allocation=gpu.max_allocation))
    assert rounded[-1] in (600 % 256, 600 % 256 * 32)  # the scales of the last chunk's rows


def test_a_device_that_divides_inexactly_leaves_the_work_to_the_host(gpu, rounded):
    gpu.ops[aten.div.Tensor] = lambda values, by: values * (1 / by)
    assert_gives_the_hosts_parts(gpu, FORMATS["sym_int8"], card())
    assert 600 * 32 not in rounded


def test_a_launch_quantizes_on_its_device(gpu, rounded, tiny_llama):
    registry = registry_of(gpu, card(**WITHOUT_TRITON), kernels())
    limits = {"max_model_len": 64, "max_num_seqs": 1, "max_num_batched_tokens": 16}
    accel.LLM(tiny_llama, registry=registry, low_bit="sym_int8", **limits)
    assert 192 * 128 // 32 in rounded  # the blocks of an MLP's matrix
