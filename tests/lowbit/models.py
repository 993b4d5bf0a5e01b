"""What the low-bit tests share."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from accel import LLM, InputError, Settings
from accel.conversion.passes import HOST, Model
from accel.models.layout import ModelLayout
from accel.models.shard import WHOLE
from accel.models.weights import CheckpointWeights, open_checkpoint
from tests.lowbit.fixtures.inputs import PROMPT
from tests.plugins import registry_of, toy_backend

FIXTURES = Path(__file__).with_name("fixtures")


def exact_llm(model, **settings):
    """On the reference kernels, which round no activations, so that only the weights matter."""
    settings = {"dtype": "float32", "max_model_len": 64, "max_num_seqs": 1, **settings}
    return LLM(model, registry=registry_of(backends=[toy_backend()]), **settings)


def last_logits(llm, prompt=PROMPT):
    return llm.generate([prompt], max_tokens=1, temperature=0, return_logits=True)[0].logits[0]


def on_host(model, shard=WHOLE, **settings):
    """A rank's layout, and its weights."""
    opened = Model.open(Settings(model=model, **settings), registry_of(), HOST)
    layout = ModelLayout(opened.layout.spec, opened.layout.precision, shard)
    return layout, CheckpointWeights(open_checkpoint(opened.source, layout))


def values_of(matrix, weights):
    """A matrix as the product sees it, with any reordering of its columns undone."""
    if not matrix.reordered_width:
        return weights.matrix(matrix).dequantize()
    order, values = weights.column_order(matrix), weights.matrix(matrix).dequantize()
    real = order >= 0
    return values[:, real][:, order[real].argsort()]


def modules_of(model, **settings):
    """Each module's format and values, for models whose matrices are whole modules."""
    layout, weights = on_host(model, **settings)
    found = {}
    for matrix in (each for stack in layout.matrices() for each in stack.each()):
        pieces = values_of(matrix, weights).split([piece.height for piece in matrix.pieces])
        for piece, values in zip(matrix.pieces, pieces, strict=True):
            found[piece.module] = matrix.format.name, values
    return found


def changed_copy(source, target, config=lambda config: None, tensors=None):
    """A copy of a model's folder, after these functions have changed its dictionaries."""
    shutil.copytree(source, target, dirs_exist_ok=True)
    values = json.loads((source / "config.json").read_text())
    config(values)
    (target / "config.json").write_text(json.dumps(values, indent=2) + "\n")
    if tensors:
        loaded = {k: v.clone() for k, v in load_file(source / "model.safetensors").items()}
        tensors(loaded)
        save_file(loaded, target / "model.safetensors")
    return target


def refusal(action, *arguments, **settings):
    with pytest.raises(InputError) as caught:
        action(*arguments, **settings)
    return caught.value.findings[0]


def assert_near(actual, expected, share):
    """No value is further off than this share of the largest."""
    torch.testing.assert_close(actual, expected, rtol=0, atol=share * float(expected.abs().max()))
