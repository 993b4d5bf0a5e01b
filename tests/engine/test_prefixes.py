"""Shared prefixes, steps in flight and failed steps change no result."""

import pytest
import torch

import accel
from accel.bench.speed import Workload, measure_speed
from accel.engine.scheduling.request import Outputs
from tests import tiny
from tests.engine.pipelines import with_pipeline
from tests.families import save_family

START = tiny.prompts(70, seed=1)[0]
PROMPTS = [START + rest for rest in tiny.prompts(0, 1, 10, 26, 40)] + tiny.prompts(20)
SAMPLED = {"max_tokens": 30, "temperature": 0.9, "seed": 3, "ignore_eos": True}


def assert_identical(actual, expected):
    assert [each.token_ids for each in actual] == [each.token_ids for each in expected]
    for one, other in zip(actual, expected, strict=True):
        assert torch.equal(torch.stack(one.logits), torch.stack(other.logits))


@pytest.fixture(scope="module")
def expected(tiny_llama):
    llm = accel.LLM(tiny_llama, device="cpu", enable_prefix_caching=False)
    alone = [llm.generate([prompt], return_logits=True, **SAMPLED)[0] for prompt in PROMPTS]
    assert not any(completion.cached_tokens for completion in alone)
    return alone


@pytest.fixture
def cramped(tiny_llama):
    limits = {"kv_cache_tokens": 192, "max_model_len": 160, "max_num_batched_tokens": 50}
    return accel.LLM(tiny_llama, device="cpu", **limits)


def test_prefix_hits_leave_logits_bit_identical(tiny_llama, expected):
    llm = accel.LLM(tiny_llama, device="cpu")
    for hits in ([0, 64, 64, 64, 64, 0], [64, 64, 64, 64, 96, 0]):
        together = llm.generate(PROMPTS, return_logits=True, **SAMPLED)
        assert [completion.cached_tokens for completion in together] == hits
        assert_identical(together, expected)
    next_turn = PROMPTS[0] + expected[0].token_ids
    assert llm.generate([next_turn], max_tokens=1)[0].cached_tokens == 96


@pytest.mark.parametrize("depth", [1, 3])
def test_steps_in_flight_with_eviction_and_preemption(cramped, expected, depth):
    pipeline = with_pipeline(cramped, depth)
    assert_identical(cramped.generate(PROMPTS, return_logits=True, **SAMPLED), expected)
    scheduler = cramped.engine.scheduler
    assert scheduler.preemptions and scheduler.cached_tokens and pipeline.most == depth
    assert scheduler.allocator.free == scheduler.allocator.total


@pytest.mark.parametrize("failing_step", [0, 1, 9])
def test_an_interrupted_step_leaves_no_false_prefix(cramped, expected, failing_step):
    with_pipeline(cramped, 2)
    engine = cramped.engine
    requests = [
        engine.add(prompt, accel.SamplingParams(**SAMPLED), Outputs(logits=True))
        for prompt in PROMPTS
    ]
    for _ in range(failing_step):
        engine.step()

    def interrupt(chunks):
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(engine.executor, "submit", interrupt)
        engine.step()
    while engine.busy:
        engine.step()
        engine.scheduler.check_integrity()
    assert_identical([request.completion() for request in requests], expected)


def test_a_longrope_sequence_is_computed_again_when_it_outgrows_the_short_context(tmp_path):
    folder = save_family(tmp_path, "phi3")
    llm, oracle = accel.LLM(folder, device="cpu"), tiny.load_oracle(folder)
    with_pipeline(llm, 1, overlaps=True)
    short = llm.plan.layout.spec.long_rope_from
    # They begin alike, and must share no block across the boundary.
    prompts = [START[: short - 3], START[:short], START[: short + 9], START[:17]]
    for done in llm.generate(prompts, max_tokens=6, ignore_eos=True, return_logits=True):
        for count, logits in enumerate(done.logits):
            with torch.no_grad():
                tokens = torch.tensor([done.prompt_token_ids + done.token_ids[:count]])
                torch.testing.assert_close(logits, oracle(tokens).logits[0, -1], atol=1e-4, rtol=0)


@pytest.mark.parametrize("depth", [1, 2])
def test_the_benchmark_computes_every_prompt_of_every_run(tiny_llama, depth):
    llm = accel.LLM(tiny_llama, device="cpu")
    with_pipeline(llm, depth)
    measure_speed(llm.engine, Workload(prompt_tokens=40, output_tokens=4, batch_size=3, runs=2))
    scheduler = llm.engine.scheduler
    assert (scheduler.prompt_tokens, scheduler.cached_tokens) == (3 * 3 * 40, 0)


def test_a_closed_model_says_so(tiny_llama):
    with accel.LLM(tiny_llama, device="cpu") as llm:
        assert llm.generate("hello", max_tokens=1)[0].token_ids
    with pytest.raises(accel.AccelError, match="shut down"):
        llm.generate("hello")


@pytest.mark.parametrize("family", ["mistral", "gemma2"])
def test_prefixes_are_found_though_the_blocks_behind_a_window_are_freed(tmp_path, family):
    folder = save_family(tmp_path, family)
    llm = accel.LLM(folder, device="cpu", max_num_batched_tokens=16)
    [prompt] = tiny.prompts(200)
    request = llm.engine.add(prompt, accel.SamplingParams(**SAMPLED), Outputs(logits=True))
    windowed = list(llm.engine.scheduler.allocator.pools.values())[-1]
    while llm.engine.busy:
        llm.engine.step()
        assert windowed.total - windowed.free <= 2
    (again,) = llm.generate([prompt], return_logits=True, **SAMPLED)
    assert again.cached_tokens == 192
    assert_identical([again], [request.completion()])
    expected = tiny.oracle_logits(tiny.load_oracle(folder), again)
    torch.testing.assert_close(torch.stack(again.logits), expected, atol=1e-4, rtol=0)
