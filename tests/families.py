"""Saves the small model of a family."""

import pytest

from accel.testing.families import FAMILIES
from tests import tiny


def each_family(*quick):
    """Parametrizes `family`. All but these are left to the full suite."""
    rows = [
        pytest.param(name, marks=[] if name in quick else pytest.mark.full) for name in FAMILIES
    ]
    assert set(quick) <= set(FAMILIES)
    return pytest.mark.parametrize("family", rows)


def save_family(folder, name, **overrides):
    model_type, config = FAMILIES[name]
    return tiny.save_model(folder, model_type, **{**config, **overrides})
