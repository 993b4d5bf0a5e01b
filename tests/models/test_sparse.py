"""What is particular to sparse attention. test_families.py holds its models to transformers'."""

import json

import pytest
import torch
import transformers

import accel
from accel.models.families import describe
from accel.models.mtp import prediction_head
from tests import tiny
from tests.families import save_family
from tests.models.real_sizes import PUBLISHED
from tests.models.test_published_configs import layout_of

GLM = PUBLISHED["glm-5.3"]
GREEDY = {"max_tokens": 3, "temperature": 0, "ignore_eos": True, "return_logits": True}


def test_more_chosen_tokens_than_a_span_are_the_same_bits_however_they_are_computed(tmp_path):
    folder = save_family(tmp_path, "glm-5", index_topk=150, max_position_embeddings=512)
    whole = accel.LLM(folder, device="cpu", strict=True, threads=1)
    tiny.assert_matches_transformers(whole, folder, lengths=(300,), max_tokens=3)
    prompts = tiny.prompts(290, 40, seed=1)
    chunked = accel.LLM(folder, device="cpu", threads=2, max_num_batched_tokens=37)
    alone, batched = whole.generate(prompts[:1], **GREEDY), chunked.generate(prompts, **GREEDY)
    assert torch.stack(alone[0].logits).equal(torch.stack(batched[0].logits))


def test_the_seeded_model_depends_on_the_choice(tmp_path):
    """Otherwise dense attention would pass for sparse."""
    folder = save_family(tmp_path, "deepseek-v3.2")
    config = json.loads((folder / "config.json").read_text())
    sparse = accel.LLM(folder, device="cpu").generate(tiny.prompts(45), **GREEDY)[0]
    (folder / "config.json").write_text(json.dumps({**config, "index_topk": 64}))
    dense = accel.LLM(folder, device="cpu").generate(tiny.prompts(45), **GREEDY)[0]
    assert (sparse.logits[0] - dense.logits[0]).abs().max() > 0.1


@pytest.mark.parametrize(
    "keys",
    [{}, {"index_topk_pattern": "FSF" * 26}, {"indexer_types": ["full", "shared"] * 39}],
)
def test_no_stage_begins_at_a_layer_that_shares_a_choice(keys):
    config = {**GLM, **keys}
    kinds = transformers.AutoConfig.for_model(**config).indexer_types
    own = [layer for layer, kind in enumerate(kinds) if kind == "full"]
    assert "shared" in kinds and layout_of(config).cuts == [*own, len(kinds)]


def test_the_prediction_head_has_an_indexer_of_its_own():
    spec = describe(GLM)
    assert spec.layers[-1].mixer.reads_layer is not None
    assert prediction_head(spec).layers[0].mixer.reads_layer is None


@pytest.mark.parametrize(
    "key, value, says",
    [
        ("indexer_rope_interleave", False, "indexer_rope_interleave.*does not implement"),
        ("layer_types", ["full_attention"] * 78, "layer_types.*does not implement"),
        ("index_topk_pattern", "FX" * 39, "X in index_topk_pattern"),
        ("index_topk_pattern", "SF" * 39, "first layer has no indexer"),
        ("index_head_dim", 64, "index_head_dim"),
        ("q_lora_rank", None, "q_lora_rank"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(key, value, says):
    with pytest.raises(accel.InputError, match=says):
        describe({**GLM, key: value})
