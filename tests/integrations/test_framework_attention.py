"""PagedAttention over a framework's own tensors, laid out as vLLM 0.32 has them."""

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

import accel

BLOCKS, HEADS, KV_HEADS, BLOCK_SIZE, SIZE = 7, 4, 2, 16, 32
#: Entries past a context are stale. The last sequence is padding.
TABLE = torch.tensor([[5, 0, 3, -1], [2, 4, 1, 99], [0, 0, 0, 0]], dtype=torch.int32)


def blank(*shape):
    return torch.full(shape, torch.nan, dtype=torch.bfloat16)


def cpu_backend():
    cache = blank(BLOCKS, KV_HEADS, BLOCK_SIZE, 2 * SIZE)
    return cache.view(BLOCKS, KV_HEADS, 2 * BLOCK_SIZE, SIZE).chunk(2, dim=2)


def gpu_backends():
    return blank(BLOCKS, BLOCK_SIZE, KV_HEADS, 2 * SIZE).transpose(1, 2).split(SIZE, dim=-1)


@pytest.fixture(scope="module")
def attention():
    strict = accel.Accelerator("cpu", strict=True)
    return accel.PagedAttention(
        HEADS, KV_HEADS, SIZE, device=strict, dtype=torch.bfloat16, block_size=BLOCK_SIZE
    )


@pytest.mark.parametrize("gives_slots", [False, True])
@pytest.mark.parametrize("layout", [cpu_backend, gpu_backends])
def test_bfloat16_steps_over_vllms_cache_are_sdpa(attention, layout, gives_slots):
    torch.manual_seed(0)
    given = [torch.randn(2, 40, heads, SIZE).bfloat16() for heads in (HEADS, KV_HEADS, KV_HEADS)]
    expected = scaled_dot_product_attention(
        *(each.float().transpose(1, 2) for each in given), is_causal=True, enable_gqa=True
    ).transpose(1, 2)
    slots = (TABLE[:2, :3, None].long() * BLOCK_SIZE + torch.arange(BLOCK_SIZE)).flatten(1)
    caches = layout()
    for first, second in ((slice(0, 39), slice(0, 7)), (slice(39, 40), slice(7, 40))):
        *inputs, wanted, own_slots = (
            torch.cat([each[0, first], each[1, second]]) for each in (*given, expected, slots)
        )
        starts = torch.tensor([0, first.stop - first.start, len(wanted), len(wanted)]).int()
        lens = torch.tensor([first.stop, second.stop, 0]).int()
        batch = attention.batch_from_tensors(
            starts, lens, TABLE, own_slots if gives_slots else None
        )
        torch.testing.assert_close(attention(*inputs, *caches, batch), wanted.bfloat16())
    assert batch.positions.tolist() == [39, *range(7, 40)]
    for cache, values in zip(caches, given[1:], strict=True):
        assert torch.equal(cache.transpose(1, 2).flatten(0, 1)[slots[:, :40]], values)
        assert cache[6].isnan().all()


@pytest.mark.parametrize(
    ("starts", "lens", "table", "slots", "words"),
    [
        ([0, 3], [2], [[0]], None, "lengths"),
        ([0, 3], [17], [[0]], None, "room for 16"),
        ([1, 4], [3], [[0]], None, "Start at 0"),
        ([0, 3], [3], [[0]], [0, 1], "a slot"),
        ([0, 3], [3], [[-1]], None, "negative"),
        ([0, 3], [3], [[0]], [0, 1, -2], "negative"),
        ([0, 3], [3.0], [[0]], None, "float32"),
        ([0, 3], [3, 3], [[0]], None, "sequences"),
        ([0, 3], [3], [[BLOCKS]], None, "needs bfloat16 .8, "),
        ([0, 3], [3], [[0]], [0, 1, BLOCKS * BLOCK_SIZE], "needs bfloat16 .8, "),
    ],
)
def test_tensors_that_do_not_fit_are_refused(attention, starts, lens, table, slots, words):
    tensors = (torch.tensor(each) for each in (starts, lens, table, slots) if each)
    inputs = (blank(3, heads, SIZE) for heads in (HEADS, KV_HEADS, KV_HEADS))
    with pytest.raises(accel.InputError, match=words):
        attention(*inputs, *cpu_backend(), attention.batch_from_tensors(*tensors))


def test_caches_in_two_layouts_are_refused(attention):
    inputs = (blank(1, heads, SIZE) for heads in (HEADS, KV_HEADS, KV_HEADS))
    with pytest.raises(accel.InputError, match="same strides"):
        attention(*inputs, cpu_backend()[0], gpu_backends()[1], attention.batch([1], [1], [[0]]))
