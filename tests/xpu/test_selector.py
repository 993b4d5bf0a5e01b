import pytest
from hypothesis import given
from hypothesis import strategies as st

from accel_xpu.selector import fault, select

GPUS = [{"n": n, "tiles": [{"n": f"{n}.{tile}"} for tile in range(2)]} for n in range(3)]


@pytest.mark.parametrize(
    ("selector", "kept"),
    [
        ("", [0, 1, 2]),
        ("*:*", [0, 1, 2]),
        ("LEVEL_ZERO:GPU", [0, 1, 2]),
        ("level_zero:2,0;opencl:1", [0, 2]),
        ("!level_zero:1", [0, 2]),
        ("!*:cpu", [0, 1, 2]),
        ("level_zero:1.*", ["1.0", "1.1"]),
        ("level_zero:*.*;!level_zero:0,1.0", ["1.1", "2.0", "2.1"]),
        ("level_zero:cpu", []),
    ],
)
def test_what_a_selector_keeps(selector, kept):
    assert fault(selector) is None
    assert [device["n"] for device in select(selector, GPUS)] == kept


@pytest.mark.parametrize(
    ("selector", "reason", "meant"),
    [
        ("level_zero:gpu:2", "more than one colon", "level_zero:2"),
        ("hip", "no device", "level_zero:gpu"),
        ("0,1", "backend", "level_zero:0,1"),
        ("level_zero:first", "'first'", "level_zero:gpu"),
        ("level_zero:gpu.0", "'gpu.0'", "level_zero:gpu"),
        ("!opencl:*;level_zero:0", "have to be last", "level_zero:0"),
    ],
)
def test_what_sycl_would_refuse(selector, reason, meant):
    assert reason in fault(selector)["reason"]
    assert fault(selector)["meant"] == meant


@given(st.lists(st.sampled_from([*":;,.!*01 ²", "level_zero", "gpu"]), max_size=8).map("".join))
def test_any_text_is_either_valid_or_has_a_valid_replacement(selector):
    problem = fault(selector)
    assert len(select(problem["meant"] if problem else selector, GPUS)) <= 9
