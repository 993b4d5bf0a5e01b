"""What `accel convert` wrote, in transformers."""

import json

import pytest
import torch

import accel
from accel.conversion.convert import convert
from tests.families import save_family
from tests.integrations.test_pretrained import load
from tests.lowbit.fixtures.inputs import PROMPT
from tests.lowbit.models import FIXTURES, assert_near, exact_llm, last_logits

FILES = {path.stem: path for path in sorted((FIXTURES / "gguf").rglob("*.gguf"))}
QUICK = ("falcon-40b", "phi3")


@pytest.mark.parametrize(
    "family",
    [pytest.param(name, marks=[] if name in QUICK else pytest.mark.full) for name in FILES],
)
def test_a_converted_gguf_has_the_engines_logits(family, tmp_path):
    convert(accel.Settings(model=FILES[family], low_bit="sym_int8"), tmp_path)
    edit_config(tmp_path, dtype="float32")
    reference = accel.Accelerator("cpu", kernel="linear=reference")
    model = accel.load_low_bit(None, tmp_path, device=reference)
    assert_near(model(torch.tensor([PROMPT])).logits[0, -1], last_logits(exact_llm(tmp_path)), 1e-4)
    torch.testing.assert_close(load(tmp_path).state_dict(), model.state_dict(), atol=0, rtol=0)


def edit_config(folder, **values):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


def test_a_converted_gguf_gets_no_random_head(tmp_path):
    convert(accel.Settings(model=FILES["gemma2"], low_bit="sym_int8"), tmp_path)
    edit_config(tmp_path, tie_word_embeddings=False)
    with pytest.raises(accel.InputError, match=r"lacks lm_head\.weight"):
        load(tmp_path)


@pytest.mark.parametrize(("named", "dtype"), [("bfloat16", torch.bfloat16), (None, torch.float32)])
def test_the_text_class_has_the_models_dtype_and_not_that_of_the_scales(named, dtype, tmp_path):
    folder = save_family(tmp_path / "original", "qwen3.5")
    edit_config(folder, dtype=named)
    convert(accel.Settings(model=folder), tmp_path / "out")
    model = load(tmp_path / "out")
    assert (type(model).__name__, model.dtype) == ("Qwen3_5ForCausalLM", dtype)
