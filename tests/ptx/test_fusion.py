"""Fused kernels, as compiled, against the calls that they stand for."""

import pytest

from tests.ptx.running import ARCHITECTURES, fused_launches

pytestmark = [pytest.mark.ptx, pytest.mark.parametrize("architecture", ARCHITECTURES)]


@pytest.mark.parametrize(
    ("tokens", "launches"),
    [(1, ["_matvec", "_matvec"]), (9, ["_matmul", "_norm", "_matmul"])],
)
def test_a_projection_a_norm_and_a_gated_mlp(compiled, architecture, tokens, launches):
    assert compiled(fused_launches, architecture, tokens) == (launches, [])
