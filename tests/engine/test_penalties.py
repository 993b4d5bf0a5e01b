"""Penalties, bias and log-probabilities, against transformers and OpenAI's formula."""

import json
from functools import partial
from types import SimpleNamespace

import msgspec
import pytest
import torch
from transformers import RepetitionPenaltyLogitsProcessor

import accel
from accel.engine.runner.readback import Readback
from accel.engine.runner.sampler import SampledRows, choose_tokens
from accel.engine.step import Sampled, SamplingMetadata, Score
from tests import tiny
from tests.plugins import toy_device
from tests.support.strict_device import TORCH_DEVICE, StrictDevice

BIAS = {5: 2.0, 9: 2.5, 200: -100}
VARIANTS = [
    {},
    {"logit_bias": BIAS},
    {"logit_bias": BIAS, "presence_penalty": 0.7},
    {"logit_bias": BIAS, "frequency_penalty": 0.4, "logprobs": 0},
    {"frequency_penalty": -0.5, "logprobs": 20},
    {"repetition_penalty": 1.8},
    {"repetition_penalty": 0.7, "presence_penalty": 2, "logit_bias": BIAS, "logprobs": 3},
]


def test_each_request_in_a_batch_gets_its_own_penalties_and_logprobs(tiny_llama):
    llm, oracle = accel.LLM(tiny_llama, device="cpu"), tiny.load_oracle(tiny_llama)
    [prompt] = tiny.prompts(40)
    common = {"max_tokens": 40, "temperature": 0, "ignore_eos": True}
    requests = [llm.engine.add(prompt, accel.SamplingParams(**common, **v)) for v in VARIANTS]
    while llm.engine.busy:
        llm.engine.step()
    completions = [request.completion() for request in requests]
    assert len({tuple(done.token_ids) for done in completions}) == len(VARIANTS)

    for variant, done in zip(VARIANTS, completions, strict=True):
        repetition = RepetitionPenaltyLogitsProcessor(variant.get("repetition_penalty", 1.0))
        assert len(done.logprobs) == (40 if "logprobs" in variant else 0)
        for at, raw in enumerate(tiny.oracle_logits(oracle, done)):
            so_far = done.token_ids[:at]
            logits = repetition(torch.tensor([prompt + so_far]), raw[None].clone())[0]
            counts = torch.bincount(torch.tensor(so_far).long(), minlength=tiny.VOCAB_SIZE)
            logits -= counts * variant.get("frequency_penalty", 0)
            logits -= (counts > 0) * variant.get("presence_penalty", 0)
            for token_id, bias in variant.get("logit_bias", {}).items():
                logits[token_id] += bias
            assert done.token_ids[at] == logits.argmax()
            if done.logprobs:
                expected, (logprob, top) = raw.log_softmax(-1), done.logprobs[at]
                assert logprob == pytest.approx(expected[done.token_ids[at]].item(), abs=1e-4)
                likeliest = expected.topk(variant["logprobs"])
                assert list(top) == likeliest.indices.tolist()
                assert list(top.values()) == pytest.approx(likeliest.values.tolist(), abs=1e-4)


def test_a_bias_can_be_given_as_flags():
    assert accel.SamplingParams(logit_bias=["5=2", "7=-100"]).logit_bias == ((5, 2), (7, -100))
    for bad in ("5", "a=1", {5: 101}, {-1: 0}, 7):
        with pytest.raises(accel.InputError, match="logit_bias"):
            accel.SamplingParams(logit_bias=bad)


def test_a_gpu_is_waited_for_once_and_half_precision_does_not_overflow():
    gpu = StrictDevice()
    plain = SamplingMetadata(0.0, 1.0, 4, 0.0)
    everything = msgspec.structs.replace(
        plain,
        logprobs=4,
        repeated_ids=[1],
        repetition_penalty=0.01,
        bias_ids=[2],
        bias_values=[100.0],
    )
    readback = Readback(toy_device(torch_device=TORCH_DEVICE), None)
    with gpu.context(None):
        host = torch.tensor([[3, 1000, 1, -60000]] * 3, dtype=torch.float16)
        host[1, 2] = torch.inf
        logits = host.to(TORCH_DEVICE)
        out = torch.empty(3, dtype=torch.int32, device=TORCH_DEVICE)
        gpu.syncs.clear()
        metadata, flags = [plain, plain, everything], SimpleNamespace()
        choose = partial(choose_tokens, logits, metadata, greedy, flags, out, readback)
        rows = SampledRows(logits, metadata, choose, out, readback)
        readback.start()
        readback.wait()
        assert len(gpu.syncs) == 1
        assert logits.cpu().tolist() == [*host[:2].tolist(), [3, 65504, 101, -60000]]
    score = Score(0, [1, 0, 2, 3], [0, -997, -999, -9999])
    assert rows.read() == [Sampled(1), None, Sampled(1, score)]


def greedy(logits, sampling, out):
    out.copy_(logits.argmax(1))


def test_the_models_own_restrictions_give_transformers_tokens(tmp_path):
    folder, [prompt] = tiny.save_llama(tmp_path), tiny.prompts(30)

    def both(**config):
        (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": 257, **config}))
        theirs = tiny.load_oracle(folder).generate(torch.tensor([prompt]), max_new_tokens=60)
        (ours,) = accel.LLM(folder, device="cpu").generate([prompt], max_tokens=60)
        assert ours.token_ids == theirs[0, len(prompt) :].tolist(), config
        return ours.token_ids

    free = both()
    repeating = both(repetition_penalty=0.3)
    assert both(suppress_tokens=free[:2]) != free
    assert both(bad_words_ids=[[free[9]], free[2:5], [prompt[-1], 7]]) != free
    assert len(both(eos_token_id=[257, free[2]], min_new_tokens=5)) > 5
    assert len(both(eos_token_id=[257, free[4]], min_new_tokens=4)) == 5
    for size in (1, 2, 3):
        assert both(repetition_penalty=0.3, no_repeat_ngram_size=size) != repeating


@pytest.mark.parametrize("top_k, top_p", [(0, 1.0), (0, 0.3), (12, 0.7), (5, 1.0)])
def test_min_p_keeps_the_tokens_that_transformers_keeps(tiny_llama, top_k, top_p):
    llm, [prompt] = accel.LLM(tiny_llama, device="cpu"), tiny.prompts(9)
    options = {"temperature": 0.8, "top_k": top_k, "top_p": top_p, "min_p": 0.25}
    requests = [
        llm.engine.add(prompt, accel.SamplingParams(max_tokens=1, seed=seed, **options))
        for seed in range(400)
    ]
    while llm.engine.busy:
        llm.engine.step()
    drawn = tiny.load_oracle(tiny_llama).generate(
        torch.tensor([prompt]),
        max_new_tokens=1,
        do_sample=True,
        output_scores=True,
        return_dict_in_generate=True,
        **options,
    )
    kept = drawn.scores[0][0].isfinite().nonzero().flatten().tolist()
    assert len(kept) > 1
    assert sorted({request.token_ids[-1] for request in requests}) == kept
