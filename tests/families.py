"""Saves the small model of a family."""

from accel.testing.families import FAMILIES
from tests import tiny


def save_family(folder, name, **overrides):
    model_type, config = FAMILIES[name]
    return tiny.save_model(folder, model_type, **{**config, **overrides})
