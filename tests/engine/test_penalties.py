"""Penalties, bias and log-probabilities, against transformers and OpenAI's formula."""

import pytest
import torch
from transformers import RepetitionPenaltyLogitsProcessor

import accel
from accel.engine.runner.sampler import choose_tokens
from accel.engine.step import SamplingMetadata
from tests import tiny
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
    everything = plain._replace(
        logprobs=4, repeated_ids=[1], repetition_penalty=0.01, bias_ids=[2], bias_values=[100.0]
    )
    with gpu.context(None):
        host = torch.tensor([[3, 1000, 1, -torch.inf]] * 3, dtype=torch.float16)
        logits = host.to(TORCH_DEVICE)
        sampled = torch.empty(3, dtype=torch.int32, device=TORCH_DEVICE)
        gpu.syncs.clear()
        draws = [plain, None, everything]
        first, last = choose_tokens(logits, draws, lambda: sampled.copy_(logits.argmax(1)), sampled)
        assert len(gpu.syncs) == 1
        assert logits.cpu().tolist() == [*host[:2].tolist(), [3, 65504, 101, -torch.inf]]
    assert first == (1, None, None, (), ())
    assert last == (1, None, 0, [1, 0, 2, 3], [0, -997, -999, -9999])
