"""Fused kernels, as compiled, against the calls that they stand for."""

import pytest

from tests.ptx.running import ARCHITECTURES, fused_launches, fused_rotary_launches

pytestmark = [pytest.mark.ptx, pytest.mark.parametrize("architecture", ARCHITECTURES)]


@pytest.mark.parametrize(
    ("tokens", "launches"),
    [(1, ["_matvec", "_matvec"]), (9, ["_matmul", "_norm", "_matmul"])],
)
def test_a_projection_a_norm_and_a_gated_mlp(compiled, architecture, tokens, launches):
    assert compiled(fused_launches, architecture, tokens) == (launches, [])


@pytest.mark.parametrize(
    "sizes", [(10, 5, 24, 8), pytest.param((8, 2, 64, 0), marks=pytest.mark.full)]
)
def test_the_rotation_adds_up_the_splits_of_its_inputs(compiled, architecture, sizes):
    assert compiled(fused_rotary_launches, architecture, *sizes) == (["_matmul", "_rotary"], [])
