"""Speculation changes no token, whatever the drafts are worth."""

import json
import random
import re
from contextlib import suppress
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers.masking_utils import create_causal_mask
from transformers.modeling_layers import MtpLayer

import accel
from accel.engine.scheduling.request import Outputs
from accel.engine.scheduling.speculation import speculator
from accel.engine.scheduling.speculation.ngram import NgramDrafter
from accel.engine.scheduling.speculation.speculator import StepCost, draft_lengths
from tests import tiny
from tests.engine.pipelines import with_pipeline
from tests.families import FAMILIES, save_family

OFF = {"method": "off"}
GREEDY = {"max_tokens": 40, "temperature": 0, "ignore_eos": True}


@pytest.fixture
def eager_drafts(monkeypatch):
    """Drafts of seeded lengths, in place of those that the clock would choose."""
    draw = random.Random(0)

    def lengths(chances, row_cost, pass_cost):
        return {request: min(len(own), draw.randrange(7)) for request, own in chances.items()}

    monkeypatch.setattr(speculator, "draft_lengths", lengths)


def spoilt(folder, target, noise):
    """A copy of a model that agrees with it only in part."""
    target.mkdir()
    for path in folder.iterdir():
        (target / path.name).write_bytes(path.read_bytes())
    torch.manual_seed(0)
    tensors = load_file(folder / "model.safetensors")
    tensors = {k: v + noise * v.std() * torch.randn_like(v) for k, v in tensors.items()}
    save_file(tensors, target / "model.safetensors", {"format": "pt"})
    return target


def random_requests(draw):
    """Prompts that share a start and repeat themselves, each with its own sampling."""
    start = tiny.prompts(40)[0]
    for _ in range(draw.randint(1, 5)):
        own = draw.choices(range(64, 70), k=draw.randint(1, 50))
        yield (
            (start if draw.random() < 0.5 else []) + own,
            accel.SamplingParams(
                max_tokens=draw.randint(1, 50),
                temperature=draw.choice([0, 0, 0.3]),
                seed=draw.randrange(99),
                logit_bias=dict.fromkeys(range(64, 70), draw.choice([0, 9])),
                presence_penalty=draw.choice([0, 0, 0.4]),
                stop=draw.choice([(), "ff", "abc"]),
                logprobs=draw.choice([None, 2]),
                **draw.choice([{}, {}, {"regex": "(ab|cd){3,20}"}]),
            ),
        )


def answers(llm, requests):
    added = [llm.engine.add(*request, Outputs(logits=True)) for request in requests]
    while llm.engine.busy:
        llm.engine.step()
        llm.engine.scheduler.check_integrity()
    done = [request.completion() for request in added]
    return [
        (c.text, c.token_ids, c.finish_reason, c.logprobs, torch.stack(c.logits).tolist())
        for c in done
    ]


def assert_changes_nothing(folder, config, rounds=4, **settings):
    """Returns the share of drafts that were accepted."""
    plain = accel.LLM(folder, device="cpu", speculative_config=OFF)
    limits = {"kv_cache_tokens": 320, "max_model_len": 160, "max_num_batched_tokens": 40}
    with accel.LLM(folder, device="cpu", speculative_config=config, **limits, **settings) as llm:
        for seed in range(rounds):
            requests = list(random_requests(random.Random(seed)))
            actual, expected = answers(llm, requests), answers(plain, requests)
            if settings:  # ranks add in another order
                actual, expected = ([each[:3] for each in side] for side in (actual, expected))
            assert actual == expected, seed
        if allocator := getattr(llm.engine.speculator.drafter, "allocator", None):
            assert allocator.free == allocator.total
    assert plain.engine.drafted_tokens == 0
    return llm.engine.accepted_tokens / llm.engine.drafted_tokens


def test_ngrams_are_on_by_default_and_change_nothing(tiny_llama, eager_drafts):
    assert 0.05 < assert_changes_nothing(tiny_llama, None, rounds=8) < 0.95


@pytest.mark.parametrize("noise, least, most", [(0, 0.5, 1), (0.15, 0.3, 0.7), (9, 0, 0.3)])
def test_right_wrong_and_partly_right_draft_models(tmp_path, eager_drafts, noise, least, most):
    # Even a random draft is right where a regex leaves no choice, and a copy misses sampled tokens.
    folder = save_family(tmp_path / "model", "gemma2", tie_word_embeddings=False)
    draft = spoilt(folder, tmp_path / "draft", noise)
    assert least <= assert_changes_nothing(folder, {"model": str(draft)}) <= most


@pytest.mark.parametrize(
    "family",
    [
        name if name == "qwen3.5" else pytest.param(name, marks=pytest.mark.full)
        for name in FAMILIES
    ],
)
def test_every_family_as_its_own_draft_is_always_right(tmp_path, eager_drafts, family):
    folder, prompts = save_family(tmp_path, family), tiny.prompts(3, 70)
    expected = accel.LLM(folder, device="cpu", speculative_config=OFF).generate(prompts, **GREEDY)
    llm = accel.LLM(folder, device="cpu", speculative_config={"model": str(folder)})
    for _ in range(2):
        actual = llm.generate(prompts, **GREEDY)
        assert [each.token_ids for each in actual] == [each.token_ids for each in expected]
    assert llm.engine.accepted_tokens == llm.engine.drafted_tokens > 0


@pytest.mark.parametrize(
    "split",
    ["pipeline_parallel_size", pytest.param("tensor_parallel_size", marks=pytest.mark.full)],
)
def test_several_ranks(tmp_path, eager_drafts, split):
    folder = save_family(tmp_path, "deepseek-v3")
    add_head(folder, "appended")
    assert assert_changes_nothing(folder, {"method": "mtp"}, rounds=2, **{split: 2}) < 0.5


@pytest.mark.full
@pytest.mark.parametrize(
    "family, method, stages, room, happens",
    [
        ("qwen3.5", "mtp", 3, 160, ["preemptions", "cached_tokens"]),
        # With two slots for states, none is left to keep a prefix.
        ("qwen3.5", "draft_model", 1, 160, ["preemptions"]),
        ("qwen3.5", "off", 1, 256, ["cached_tokens"]),
        ("gemma3", "draft_model", 2, 160, ["preemptions", "cached_tokens"]),
        ("gemma3", "ngram", 1, 160, ["preemptions", "cached_tokens"]),
    ],
)
def test_steps_in_flight_with_preemption_aborts_and_interrupts(
    tmp_path, eager_drafts, monkeypatch, family, method, stages, room, happens
):
    folder, config = save_family(tmp_path / "model", family), {"method": method}
    if method == "mtp":
        add_head(folder, "apart")
    elif method == "draft_model":
        config["model"] = str(spoilt(folder, tmp_path / "draft", 0.05))
    plain = accel.LLM(folder, device="cpu", speculative_config=OFF)
    limits = {"kv_cache_tokens": room, "max_model_len": 160, "max_num_batched_tokens": 24}
    llm = accel.LLM(folder, device="cpu", speculative_config=config, **limits)
    pipeline = with_pipeline(llm, stages, overlaps=True, speculator=llm.engine.speculator)
    engine, draw, read = llm.engine, random.Random(0), pipeline.result

    def result(step):
        results = read(step)
        if draw.random() < 0.01:
            raise KeyboardInterrupt
        return results

    monkeypatch.setattr(pipeline, "result", result)
    for seed in range(16):
        requests = list(random_requests(random.Random(seed)))
        added = [engine.add(*request, Outputs(logits=True)) for request in requests]
        while engine.busy:
            if draw.random() < 0.01:
                engine.abort(draw.choice(added))
            with suppress(KeyboardInterrupt):
                engine.step()
            engine.scheduler.check_integrity()
        for request, (*_, logits) in zip(added, answers(plain, requests), strict=True):
            own = [row.tolist() for row in request.completion().logits]
            aborted = request.finish_reason == "abort" and not request.failure
            assert own == (logits[: len(own)] if aborted else logits), seed
        drafter = engine.speculator and engine.speculator.drafter
        for allocator in (engine.scheduler.allocator, getattr(drafter, "allocator", None)):
            assert allocator is None or allocator.free == allocator.total
    assert all(getattr(engine.scheduler, count) for count in happens)
    assert method == "off" or engine.drafted_tokens > engine.accepted_tokens > 0


def add_head(folder, style):
    """Stores a seeded prediction head beside the model. Returns transformers' module for it."""
    model = tiny.load_oracle(folder)
    decoder = model.get_decoder()
    last, count = decoder.layers[-1], len(decoder.layers)
    head = MtpLayer(decoder.config, type(last), type(decoder.norm), count - 1).eval()
    head.mtp_block = last
    torch.manual_seed(1)
    for module in (head.enorm, head.hnorm, head.eh_proj, head.post_norm):
        module.weight.data += 0.1 * torch.randn_like(module.weight)

    own = f"model.layers.{count}."
    layer, names = own, [own + name for name in ("enorm", "hnorm", "eh_proj", "shared_head.norm")]
    if style == "apart":
        layer = "mtp.layers.0."
        names = ["mtp.pre_fc_norm_embedding", "mtp.pre_fc_norm_hidden", "mtp.fc", "mtp.norm"]
    tensors = load_file(folder / "model.safetensors")
    for name, tensor in list(tensors.items()):
        if found := re.fullmatch(rf"model\.(?:language_model\.)?layers\.{count - 1}\.(.*)", name):
            tensors[layer + found[1]] = tensor.clone()
    modules = head.enorm, head.hnorm, head.eh_proj, head.post_norm
    tensors |= {f"{name}.weight": m.weight.data for name, m in zip(names, modules, strict=True)}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return model, head


@torch.no_grad()
def guesses_of(model, head, token_ids, count):
    decoder, guesses = model.get_decoder(), []
    hidden = decoder(torch.tensor([token_ids[:-1]]), use_cache=False).last_hidden_state
    for _ in range(count):
        embedded = decoder.embed_tokens(torch.tensor([token_ids[1:] + guesses]))
        positions = torch.arange(embedded.shape[1])[None]
        mask = create_causal_mask(decoder.config, embedded, None, None, position_ids=positions)
        per_axis = (
            positions.expand(3, 1, -1)
            if hasattr(decoder.rotary_emb, "mrope_section")
            else positions
        )
        out = head(embedded, hidden, decoder.rotary_emb(embedded, per_axis), mask, positions, None)
        guesses.append(int(model.lm_head(out[0, -1]).argmax()))
        hidden = torch.cat([hidden, out[:, -1:]], 1)
    return guesses


@pytest.mark.parametrize(
    "family, style",
    [
        ("qwen3.5", "apart"),
        pytest.param("qwen3.5-moe", "apart", marks=pytest.mark.full),
        pytest.param("qwen3-next", "apart", marks=pytest.mark.full),
        pytest.param("deepseek-v3", "appended", marks=pytest.mark.full),
        pytest.param("glm-4.7", "appended", marks=pytest.mark.full),
    ],
)
def test_a_prediction_head_guesses_as_transformers_does(tmp_path, eager_drafts, family, style):
    folder = save_family(tmp_path, family)
    model, head = add_head(folder, style)
    llm = accel.LLM(
        folder, device="cpu", speculative_config='{"method": "mtp"}', max_num_batched_tokens=50
    )
    request = llm.engine.add(
        tiny.prompts(130)[0], accel.SamplingParams(**GREEDY | {"max_tokens": 10})
    )
    compared = 0
    while llm.engine.busy:
        llm.engine.step()
        assert request.drafts == guesses_of(model, head, request.token_ids, len(request.drafts))
        compared += len(request.drafts)
    assert compared > 10
    assert assert_changes_nothing(folder, {"method": "mtp"}, rounds=2) < 0.5


def test_one_sequence_at_a_time_drafts_and_makes_no_draft_in_vain(tiny_llama, monkeypatch):
    proposed = []

    def lengths(chances, row_cost, pass_cost):
        proposed.extend(map(len, chances.values()))
        return {request: len(own) for request, own in chances.items()}

    monkeypatch.setattr(speculator, "draft_lengths", lengths)
    config = {"model": str(tiny_llama), "num_speculative_tokens": 3}
    llm = accel.LLM(tiny_llama, device="cpu", max_num_seqs=1, speculative_config=config)
    assert llm.engine.scheduler.max_sequences == 1
    queued, last = llm.generate(tiny.prompts(5, 5), **GREEDY)
    assert queued.drafted_tokens == 0
    assert last.accepted_tokens == sum(proposed) > 20


def test_an_ngram_is_the_latest_of_the_longest_matches():
    def guesses(token_ids, most=4):
        class Request(SimpleNamespace):
            __hash__ = object.__hash__

        drafter, request = NgramDrafter(2, 12), Request(token_ids=token_ids)
        drafter.offer(request, most)
        return drafter.propose({request: most}).get(request, [])

    assert guesses([1, 2, 3, 4, 9, 2, 3, 5, 7, 1, 2, 3]) == [4, 9, 2, 3]
    assert guesses([2, 3, 4, 2, 3, 5, 6, 7, 8, 2, 3]) == [5, 6, 7, 8]
    assert guesses([200_000, 7, 8, 200_000, 7], most=5) == [8, 200_000, 7, 8, 200_000]
    assert guesses([1, 2, 3, 4, 3]) == guesses([1]) == []


def test_lengths_follow_acceptance_and_load():
    def length(chance, sequences=1, row_cost=0.1, pass_cost=0.0):
        chances = dict.fromkeys(range(sequences), tuple(chance**depth for depth in range(1, 16)))
        return draft_lengths(chances, row_cost, pass_cost)[0]

    assert length(0.05) == 0 < length(0.5) < length(0.95)
    assert length(0.5, sequences=16) == length(0.5, pass_cost=0.6) == length(0.4, row_cost=1) == 0


def test_the_cost_of_a_row_is_measured_through_noise():
    draw = random.Random(0)
    for true in (0.02, 0.4):
        cost = StepCost()
        for _ in range(200):
            rows = draw.choice([1, 1, 4, 9])
            cost.observe(rows, 0.01 * (1 + true * rows) * draw.uniform(0.9, 1.1))
        assert cost.row_cost == pytest.approx(true, rel=0.3)


def test_a_draft_with_another_vocabulary_is_refused(tiny_llama):
    with pytest.raises(accel.InputError, match="other vocabularies") as refusal:
        accel.LLM(tiny.SMOL, speculative_config={"model": str(tiny_llama)})
    assert refusal.value.findings[0].code == "draft-vocabulary-differs"


@pytest.mark.parametrize(
    "config, words",
    [
        ("ngram", "a JSON object"),
        ('{"method": "eagle"}', "one of ngram"),
        ('{"method": "draft_model"}', "no model"),
        ('{"num_speculative_token": 3}', "num_speculative_tokens"),
        ('{"num_speculative_tokens": 16}', "from 1 to 15"),
        ('{"method": "mtp"}', "no prediction head"),
    ],
)
def test_a_bad_config_is_named(tiny_llama, cli, config, words):
    outcome = cli("plan", tiny_llama, "--speculative-config", config, "--json")
    assert outcome.status == 2 and words in outcome.out


def test_the_plan_counts_the_draft_and_run_reports_it(tiny_llama, tmp_path, cli, eager_drafts):
    (config := tmp_path / "flags.yaml").write_text(f"speculative-config:\n  model: {tiny_llama}\n")
    plain = cli("plan", tiny_llama, "--json").json
    drafting = cli("plan", tiny_llama, "--config", config, "--json").json
    extra = drafting["stages"][0]["buffer_bytes"] - plain["stages"][0]["buffer_bytes"]
    assert extra == drafting["draft_bytes"] > plain["weight_bytes"]
    flags = ["--speculative-config", json.dumps({"model": str(tiny_llama)}), "--max-tokens", 9]
    result = cli("run", tiny_llama, "hello", "--json", *flags).json
    assert result["accepted_tokens"] == result["drafted_tokens"] > 0
