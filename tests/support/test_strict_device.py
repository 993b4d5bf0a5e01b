"""The placement tests are only as good as this device's refusals."""

import pytest
import torch

from accel.spi import Call
from tests.support.strict_device import TORCH_DEVICE, Refused, StrictDevice


@pytest.fixture
def gpu():
    with StrictDevice(max_allocation=1024) as gpu:
        yield gpu


def numbers():
    return torch.arange(4.0, device=TORCH_DEVICE)


def test_it_computes_through_views_without_waiting(gpu):
    values = numbers()
    values[1:3] *= 2
    assert (values.device.type, gpu.syncs) == (TORCH_DEVICE, [])
    assert values.tolist() == [0, 2, 4, 3]


def test_new_memory_holds_nan(gpu):
    assert torch.empty(3, device=TORCH_DEVICE).cpu().isnan().all()


@pytest.mark.parametrize(
    ("misuse", "complaint"),
    [
        (lambda: numbers() + torch.ones(4), "mixes"),
        (lambda: numbers()[torch.tensor([0, 1])], "mixes"),
        (lambda: numbers().double(), "float64"),
        (lambda: torch.ones(2, dtype=torch.float64).to(TORCH_DEVICE), "float64"),
        (lambda: torch.empty(256, device=TORCH_DEVICE), "limit"),
        (lambda: numbers().repeat(64), "limit"),
    ],
)
def test_it_refuses(gpu, misuse, complaint):
    with pytest.raises(Refused, match=complaint):
        misuse()


def test_it_refuses_work_outside_its_context():
    with StrictDevice():
        values = numbers()
    with pytest.raises(Refused, match="outside"):
        values + 1


@pytest.mark.parametrize(
    "wait",
    [
        lambda values: values[0].item(),
        lambda values: values.tolist(),
        lambda values: bool(values.any()),
        lambda values: values.nonzero(),
        lambda values: values[values > 1],
        lambda values: values.copy_(torch.ones(4)),
    ],
)
def test_a_wait_is_counted_and_cannot_be_recorded(gpu, wait):
    wait(numbers())
    assert len(gpu.syncs) == 1
    with pytest.raises(Refused, match="capture"):
        gpu.replay.record([Call(wait, (numbers(),))], None)


def test_a_graph_sees_new_device_values_and_old_host_values(gpu):
    values, out, factor = numbers(), numbers(), [2]
    replay = gpu.replay.record([Call(lambda: out.copy_(values * factor[0]), ())], None)
    values.add_(1)
    factor[0] = 100
    replay()
    assert out.tolist() == [2, 4, 6, 8]
