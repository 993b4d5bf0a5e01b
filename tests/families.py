"""Saves the small model of a family."""

import re
import shutil

import pytest
from safetensors.torch import load_file, save_file

from accel.lowbit.convert import quantize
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


def save_rounded(folder, target, layout):
    """A copy whose matrices are rounded to the layout's formats: whole, before any reordering."""
    shutil.copytree(folder, target)
    stored = load_file(folder / "model.safetensors")
    tensors = dict(stored)
    for matrix in layout.matrices():
        for name, _ in matrix.shapes():
            if name not in stored:  # one tensor holds all experts
                name = re.sub(r"\.\d+\.(\w+)\.weight$", r".\1", name)
                name = re.sub("(gate|up)_proj", "gate_up_proj", name)
            if name not in stored:  # as Granite names them
                name = name.replace("experts.gate_up_proj", "input_linear.weight")
                name = name.replace("experts.down_proj", "output_linear.weight")
            if tensors[name] is not stored[name]:
                continue
            is_transposed = layout.spec.family == "gpt_oss" and matrix.experts
            rows = stored[name].mT if is_transposed else stored[name]
            values = quantize(rows.flatten(0, -2), matrix.format).dequantize().view(rows.shape)
            tensors[name] = values.mT.contiguous() if is_transposed else values
    save_file(tensors, target / "model.safetensors", {"format": "pt"})
    return target
