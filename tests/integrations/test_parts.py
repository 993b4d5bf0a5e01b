from dataclasses import replace

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

import accel
from accel.kernels.portable import portable_kernels
from accel.registry.plugins import load_registry
from accel.spi import LinearProblem, NormProblem
from tests.plugins import registry_of, toy_backend


def test_devices_and_validation():
    assert accel.list_devices()["cpu"].devices[0].label == "cpu:0"
    errors = [f.code for f in accel.validate(device="cpu:7") if f.severity == "error"]
    assert errors == ["device-index-out-of-range"]
    with pytest.raises(accel.LaunchError, match="no device cpu:7"):
        accel.Accelerator("cpu:7")


def test_any_op_can_be_bound():
    accelerator = accel.Accelerator("cpu", strict=True)
    x, scale, out = torch.randn(3, 40), torch.randn(40), torch.empty(3, 40)
    accelerator.bind(NormProblem(dtype="float32", width=40, eps=1e-6), scale)(x, None, out)
    torch.testing.assert_close(out, torch.nn.functional.rms_norm(x, [40], scale, 1e-6))


@pytest.fixture(scope="module")
def attention():
    return accel.PagedAttention(4, 2, 24, device="cpu", block_size=16)


def test_paged_attention_over_the_callers_cache_is_sdpa(attention):
    assert_is_sdpa(attention)


@pytest.mark.parametrize(
    ("offered", "forced", "writer"),
    [(["old"], (), "old"), (["old", "new"], "rotary=old", "old"), (["old", "new"], (), "new")],
)
def test_paged_attention_on_a_rotary_kernel_that_cannot_only_write(offered, forced, writer):
    kernels = {kernel.op: kernel for kernel in portable_kernels("toy")}
    features = {"old": frozenset(), "new": kernels["rotary"].features}
    rotaries = [
        replace(kernels["rotary"], name=name, features=features[name], priority=-rank)
        for rank, name in enumerate(offered)
    ]
    registry = registry_of(backends=[toy_backend()], kernels=[kernels["attention"], *rotaries])
    accelerator = accel.Accelerator("toy", strict=True, kernel=forced, registry=registry)
    assert_is_sdpa(accel.PagedAttention(4, 2, 24, device=accelerator, block_size=16))
    assert accelerator.kernels["rotary"] == writer


@pytest.mark.parametrize("kernel", ["native", "reference"])
def test_a_block_behind_the_window_may_be_given_away(kernel):
    accelerator = accel.Accelerator("cpu", kernel=f"attention={kernel}")
    attention = accel.PagedAttention(1, 1, 8, device=accelerator, block_size=4, window=6)
    query, key, value = torch.randn(3, 12, 1, 8)
    caches = attention.new_cache(3), attention.new_cache(3)
    attention(query[:9], key[:9], value[:9], *caches, attention.batch([9], [9], [[0, 1, 2]]))
    for cache in caches:
        cache[0] = torch.nan
    out = attention(query[9:], key[9:], value[9:], *caches, attention.batch([3], [12], [[0, 1, 2]]))
    visible = torch.ones(12, 12, dtype=torch.bool).tril().triu(-5)
    expected = scaled_dot_product_attention(query[:, 0], key[:, 0], value[:, 0], visible)
    torch.testing.assert_close(out[:, 0], expected[9:])


def assert_is_sdpa(attention):
    query, key, value = (torch.randn(2, 40, heads, 24) for heads in (4, 2, 2))
    expected = scaled_dot_product_attention(
        *(each.transpose(1, 2) for each in (query, key, value)), is_causal=True, enable_gqa=True
    ).transpose(1, 2)
    caches, tables = (attention.new_cache(6), attention.new_cache(6)), [[5, 0, 3], [2, 4, 1]]
    for spans in ([slice(0, 39), slice(0, 7)], [slice(39, 40), slice(7, 40)]):
        counts, lengths = [s.stop - s.start for s in spans], [s.stop for s in spans]
        *inputs, wanted = (
            torch.cat([each[0, spans[0]], each[1, spans[1]]])
            for each in (query, key, value, expected)
        )
        out = attention(*inputs, *caches, attention.batch(counts, lengths, tables))
        torch.testing.assert_close(out, wanted)


def test_a_step_that_would_leave_the_cache_is_refused(attention):
    with pytest.raises(accel.InputError, match="a block for every 16 tokens"):
        attention.batch([17], [17], [[0]])
    inputs = torch.ones(1, 4, 24), torch.ones(1, 2, 24), torch.ones(1, 2, 24)
    caches = attention.new_cache(2), attention.new_cache(2)
    with pytest.raises(accel.InputError, match=r"needs float32 \[3, 2, 16, 24\]"):
        attention(*inputs, *caches, attention.batch([1], [1], [[2]]))


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_kernels_give_the_same_bits_on_torchs_threads_and_on_their_own(threads):
    accelerator = accel.Accelerator("cpu", threads=threads, strict=True)
    problem = LinearProblem(dtype="float32", format="sym_int4", in_features=256, out_features=2048)
    weight, x = accel.quantize(torch.randn(2048, 256)), torch.randn(9, 256)
    native = load_registry().ranked_kernels("cpu", "linear")[0]
    own = native.bind(problem, replace(accelerator.device, beside_torch=False), weight, None)
    ops, outs = (accelerator.bind(problem, weight, None), own), torch.zeros(4, 9, 2048)
    usual = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        for op, out in zip(ops * 2, outs, strict=True):
            op(x, out)
    finally:
        torch.set_num_threads(usual)
    assert outs.all() and (outs == outs[0]).all()
