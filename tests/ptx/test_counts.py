"""Launches, waits and instructions at the shapes of Llama-3.1-8B, which no timing's noise moves."""

import pytest

from tests.ptx import counting

pytestmark = pytest.mark.ptx


@pytest.mark.parametrize("low_bit", ["sym_int4", pytest.param(None, marks=pytest.mark.full)])
def test_a_token_takes_seven_launches_a_layer_and_no_wait(compiled, low_bit):
    launches, waits = compiled(counting.decode_counts, low_bit)
    assert launches.total() <= 230 and launches["_matvec"] == 4 * 32 + 1
    assert waits == []


@pytest.mark.parametrize("architecture", [90, 89])
def test_the_4_bit_decode_loop_is_short(compiled, architecture):
    assert 2 <= compiled(counting.instructions_a_weight, architecture, "sym_int4", 1) <= 3.5


@pytest.mark.full
def test_in_a_batch_only_the_head_has_a_launch_to_add_its_splits(compiled):
    launches, _ = compiled(counting.decode_counts, "sym_int4", 32)
    assert launches["_sum_splits"] <= 1 and launches.total() <= 295
