"""The step contract: drafts, tokens left on the device, scores, hidden states and recurrence."""

import random

import pytest
import torch

import accel
from accel.engine.engine import Engine
from accel.engine.executors.local import LocalExecutor
from accel.engine.runner.runner import Runner
from accel.engine.scheduling.request import Outputs, float32_row
from accel.kernels.reference import reference_kernel
from accel.models.caches import Cache, CacheGroup, CacheKind
from accel.models.generation_config import GenerationConfig
from accel.planning.memory import MemoryPlan
from accel.spi import NO_SLOT, Call, SampleProblem
from tests import tiny
from tests.engine.pipelines import with_pipeline
from tests.families import save_family
from tests.plugins import toy_backend, toy_device

PROMPTS = tiny.prompts(70, 1, 33)
SAMPLINGS = [
    {"temperature": 0},
    {"temperature": 0.9, "top_p": 0.9, "seed": 3, "logprobs": 2},
    {"temperature": 0.9, "seed": 4, "frequency_penalty": 0.5, "no_repeat_ngram_size": 2},
]


def run_with_drafts(engine, requests, answers):
    """Drafts are the true answer, spoilt here and there. Returns the most tokens of a step."""
    draw, most = random.Random(0), 0
    while engine.busy:
        updates = engine.step()
        for request, answer in zip(requests, answers, strict=True):
            most = max(most, sum(update.request is request for update in updates))
            done = len(request.completion().token_ids)
            request.drafts = [t if draw.random() < 0.8 else 1 for t in answer[done : done + 6]]
        engine.scheduler.check_integrity()
    return most


@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_drafts_change_no_token_and_no_logit(tmp_path, sampling):
    llm = accel.LLM(save_family(tmp_path, "gemma2"), device="cpu")
    params = accel.SamplingParams(max_tokens=60, ignore_eos=True, **sampling)
    expected = llm.generate(PROMPTS, params, return_logits=True)
    with_pipeline(llm, 2)
    requests = [llm.engine.add(prompt, params, Outputs(logits=True)) for prompt in PROMPTS]
    assert run_with_drafts(llm.engine, requests, [each.token_ids for each in expected]) == 7
    for request, wanted in zip(requests, expected, strict=True):
        done = request.completion()
        assert (done.text, done.token_ids) == (wanted.text, wanted.token_ids)
        assert done.logprobs == wanted.logprobs
        assert torch.equal(torch.stack(done.logits), torch.stack(wanted.logits))


@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_running_ahead_changes_nothing_and_a_token_past_a_stop_is_dropped(tiny_llama, sampling):
    llm = accel.LLM(tiny_llama, device="cpu", kv_cache_tokens=128, max_model_len=128)
    params = accel.SamplingParams(max_tokens=40, ignore_eos=True, **sampling)
    stop = llm.generate(PROMPTS, params)[0].token_ids[20]
    expected = llm.generate(PROMPTS, params, stop_token_ids=[stop])
    pipeline = with_pipeline(llm, 1, overlaps=True)
    actual = llm.generate(PROMPTS, params, stop_token_ids=[stop])
    assert [(c.text, c.token_ids, c.logprobs) for c in actual] == [
        (c.text, c.token_ids, c.logprobs) for c in expected
    ]
    assert actual[0].finish_reason == "stop"
    ran_ahead = any(chunk.source is not None for chunk in pipeline.chunks)
    assert ran_ahead == ("frequency_penalty" not in sampling)


def test_scores_and_hidden_states_are_transformers_also_where_the_prefix_is_cached(tiny_llama):
    llm = accel.LLM(tiny_llama, device="cpu", max_num_seqs=4, max_num_batched_tokens=30)
    with_pipeline(llm, 2)
    engine, prompt, params = llm.engine, PROMPTS[0], accel.SamplingParams(max_tokens=2)
    llm.generate([prompt], params)
    whole = engine.add(prompt, params, Outputs(prompt_logprobs=3, hidden="all"))
    last = engine.add(prompt, params, Outputs(tokens=False, hidden="last"))
    engine.step()
    engine.scheduler.requeue(whole)
    ends = []
    while engine.busy:
        ends += [update for update in engine.step() if update.finish_reason]
    assert [(u.request, u.token_id) for u in ends if u.request is last] == [(last, None)]
    assert (whole.cached_tokens, last.cached_tokens, len(whole.pieces)) == (0, 64, 2)

    with torch.no_grad():
        output = tiny.load_oracle(tiny_llama)(torch.tensor([prompt]), output_hidden_states=True)
    hidden, logprobs = output.hidden_states[-1][0], output.logits[0, :-1].log_softmax(-1)
    for request, wanted in ((whole, hidden), (last, hidden[-1:])):
        rows = torch.stack(list(map(float32_row, request.hidden)))
        torch.testing.assert_close(rows, wanted, atol=1e-4, rtol=0)
    for (own, top), row, token in zip(whole.prompt_logprobs, logprobs, prompt[1:], strict=True):
        assert own == pytest.approx(row[token].item(), abs=1e-4)
        assert list(top) == row.topk(3).indices.tolist()


RECURRENT = CacheGroup(CacheKind.RECURRENT, 32)


def next_state(state, token):
    return (state * 31 + token + 1) % 10007


class HashModel:
    """A recurrent `Model`: its next token is a hash of all before it."""

    is_first = is_last = True
    vocab_size, carried = 256, ()
    caches = (Cache(0, "hash", RECURRENT, (1,), "int32"),)
    hidden = torch.zeros(64, 1)

    def forward_calls(self, token_ids, batches, caches):
        return [Call(self.forward, (token_ids, batches[RECURRENT], *caches.values()))]

    def forward(self, token_ids, batch, states):
        for sequence, length in enumerate(batch.context_lens.tolist()):
            rows = range(*batch.query_starts[sequence : sequence + 2].tolist())
            state = int(states[batch.block_tables[sequence, 0]]) if length > len(rows) else 0
            for row in rows:
                self.hidden[row] = state = next_state(state, int(token_ids[row]))
                if batch.slots[row] != NO_SLOT:
                    states[batch.slots[row]] = state

    def head_calls(self, hidden, logits):
        return [Call(lambda: logits.copy_(hidden % 256 == torch.arange(256)), ())]


def hashed(prompt, count):
    state, tokens = 0, list(prompt)
    for at in range(len(prompt) + count - 1):
        state = next_state(state, tokens[at])
        if at + 1 == len(tokens):
            tokens.append(state % 256)
    return tokens[len(prompt) :]


@pytest.mark.parametrize("slots, overlaps", [(2, True), (30, True), (30, False)])
def test_a_recurrent_model_keeps_its_state_through_chunks_drafts_and_prefixes(slots, overlaps):
    plan = MemoryPlan(
        max_model_len=256,
        max_num_seqs=16,
        max_num_batched_tokens=24,
        groups=(RECURRENT,),
        blocks=(slots,),
        cache_tokens=256,
        weight_bytes=0,
        buffer_bytes=0,
        block_bytes=(4,),
        findings=(),
    )
    problem, device = SampleProblem(dtype="float32", vocab_size=256), toy_device()
    sample = reference_kernel(problem, "toy").bind(problem, device)
    executor = LocalExecutor(
        Runner(HashModel(), sample, plan, toy_backend(), device).submit, overlaps
    )
    engine = Engine(executor, plan, 256, None, GenerationConfig(), prefix_cache_tokens=9999)
    answers, params = (
        [hashed(prompt, 30) for prompt in PROMPTS],
        accel.SamplingParams(max_tokens=30),
    )
    for _ in range(2):
        requests = [engine.add(prompt, params) for prompt in PROMPTS]
        most = run_with_drafts(engine, requests, answers)
        assert [request.completion().token_ids for request in requests] == answers
    assert overlaps or most > 1
    assert slots == 2 or requests[0].cached_tokens == 32
