"""Layers that differ in head size, window and RoPE, share a cache, or have no attention."""

import pytest
import torch

import accel
from accel.models.families import FAMILIES
from accel.planning.launch import plan_launch
from tests import tiny
from tests.models import uneven


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setitem(FAMILIES, "uneven", uneven.FAMILY["uneven"])
    return uneven.save(tmp_path)


def test_it_gives_the_logits_of_transformers_parts(folder):
    llm = accel.LLM(folder, device="cpu", strict=True, max_num_batched_tokens=24)
    done = llm.generate(tiny.prompts(5, 90), max_tokens=8, ignore_eos=True, return_logits=True)
    for each in done:
        expected = tiny.oracle_logits(uneven.oracle(), each)
        torch.testing.assert_close(torch.stack(each.logits), expected, atol=1e-4, rtol=0)
    # Keys and values of two heads in float32, for one layer in each group.
    assert llm.memory.block_bytes == (2 * 2 * 32 * 32 * 4, 2 * 2 * 32 * uneven.HEAD_DIM * 4)


def test_no_stage_begins_between_layers_that_share_a_cache(folder):
    plan = plan_launch(accel.Settings(folder, device="cpu", pipeline_parallel_size=3))
    assert [rank.layers for rank in plan.ranks] == [range(2), range(2, 3), range(3, 4)]
    assert [rank.memory.kv_bytes > 0 for rank in plan.ranks] == [True, True, False]
    with pytest.raises(accel.InputError, match="share caches in 3 runs"):
        plan_launch(accel.Settings(folder, device="cpu", pipeline_parallel_size=4))


def test_verify_follows_it_layer_by_layer(folder, cli):
    tiny.byte_tokenizer().save(str(folder / "tokenizer.json"))
    outcome = cli("verify", folder, "--tokens", 64, "--json")
    assert (outcome.status, outcome.json["drift"]) == (0, None)
