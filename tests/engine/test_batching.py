from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import accel
from accel.engine.runner.graphs import batch_buckets
from accel.spi import Replay, run_calls
from tests import tiny
from tests.plugins import registry_of, toy_backend

PROMPTS = tiny.prompts(50, 1, 31, 64, 17)
SAMPLED = {"max_tokens": 40, "temperature": 0.9, "top_p": 0.9, "seed": 7, "ignore_eos": True}


@pytest.mark.parametrize("low_bit", [None, "sym_int4", "sym_int8", "bf16"])
def test_logits_are_bit_identical_alone_in_a_batch_and_after_preemption(tiny_llama, low_bit):
    def load(**settings):
        dtype = "float16" if low_bit else "float32"
        return accel.LLM(tiny_llama, device="cpu", dtype=dtype, low_bit=low_bit, **settings)

    llm = load(strict=True, threads=1, enforce_eager=True)
    alone = [llm.generate([prompt], return_logits=True, **SAMPLED)[0] for prompt in PROMPTS]
    cramped = load(threads=3, kv_cache_tokens=160, max_model_len=128, max_num_batched_tokens=13)
    for other in (load(threads=2), cramped):
        together = other.generate(PROMPTS, return_logits=True, **SAMPLED)
        for expected, actual in zip(alone, together, strict=True):
            assert torch.equal(torch.stack(actual.logits), torch.stack(expected.logits))
            assert actual.token_ids == expected.token_ids
    assert cramped.engine.scheduler.preemptions > 0


@pytest.fixture(scope="module")
def llm(tiny_llama):
    return accel.LLM(tiny_llama, device="cpu")


def test_a_seed_repeats_and_another_differs(llm):
    def tokens(seed):
        return llm.generate(["hello"], **{**SAMPLED, "seed": seed})[0].token_ids

    assert tokens(1) == tokens(1) != tokens(2)
    assert tokens(None) != tokens(None)


def test_a_stream_adds_up_to_the_generated_text(llm):
    stream = llm.stream("hello", **SAMPLED)
    assert "".join(stream) == llm.generate("hello", **SAMPLED)[0].text == stream.completion.text


def test_stop_tokens_and_strings(llm):
    whole = llm.generate("hello", **SAMPLED)[0]
    assert (whole.finish_reason, len(whole.token_ids)) == ("length", 40)

    token = whole.token_ids[9]
    cut = llm.generate("hello", stop_token_ids=[token], **SAMPLED)[0]
    assert cut.token_ids == whole.token_ids[: whole.token_ids.index(token) + 1]
    assert cut.finish_reason == "stop"

    stop = whole.text[12:15]
    cut = llm.generate("hello", stop=stop, **SAMPLED)[0]
    assert (cut.text, cut.finish_reason) == (whole.text[: whole.text.index(stop)], "stop")


def test_every_listed_eos_token_ends_generation_unless_ignored(llm, tmp_path):
    tokens = llm.generate("hello", max_tokens=6, ignore_eos=True)[0].token_ids
    ending = accel.LLM(tiny.save_llama(tmp_path, eos_token_id=[257, tokens[2]]), device="cpu")
    assert ending.generate("hello")[0].token_ids == tokens[: tokens.index(tokens[2]) + 1]
    assert ending.generate("hello", max_tokens=6, ignore_eos=True)[0].token_ids == tokens


def test_generation_ends_at_the_context(llm):
    completion = llm.generate(tiny.prompts(250), ignore_eos=True)[0]
    assert (len(completion.token_ids), completion.finish_reason) == (6, "length")


def test_dropped_streams_and_refused_batches_leave_nothing_behind(llm):
    next(llm.stream("hello", **SAMPLED))
    with pytest.raises(accel.InputError, match="300 tokens"):
        llm.generate(tiny.prompts(5, 300))
    assert llm.engine.step() == []
    allocator = llm.engine.scheduler.allocator
    assert allocator.free == allocator.total


def test_threads_share_one_model(llm):
    expected = [completion.text for completion in llm.generate(PROMPTS, **SAMPLED)]
    with ThreadPoolExecutor(len(PROMPTS)) as pool:
        texts = pool.map(lambda prompt: "".join(llm.stream(prompt, **SAMPLED)), PROMPTS)
    assert list(texts) == expected


@pytest.mark.parametrize("largest", [1, 2, 3, 8, 100, 128, 1000])
def test_buckets_cover_every_batch_with_little_padding(largest):
    buckets = batch_buckets(largest)
    assert buckets == sorted(set(buckets))
    for size in range(1, largest + 1):
        assert min(bucket for bucket in buckets if bucket >= size) <= max(size + 7, size * 1.25)
    assert buckets[-1] == largest


def test_uncapturable_kernels_run_eagerly_with_a_warning(tiny_llama):
    recorded = []

    def record(calls, device):
        recorded.append(calls)
        return lambda: run_calls(calls)

    registry = registry_of(backends=[toy_backend(replay=Replay(record=record))])
    llm = accel.LLM(tiny_llama, registry=registry)
    assert not recorded and not llm.replays
    assert "reference (attention)" in str(llm.findings[-1])
