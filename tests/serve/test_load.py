"""Many clients at once, clients that leave, a full queue and failing steps."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests import tiny
from tests.serve.servers import serving, wait_until

START = tiny.prompts(70, seed=1)[0]
PROMPTS = [START + rest for rest in tiny.prompts(0, 3, 9, 20, 33, 50)] + tiny.prompts(1, 40, 90)
GREEDY = {"temperature": 0, "max_tokens": 40, "logprobs": 2, "extra_body": {"ignore_eos": True}}
#: Each token is a letter, so that each is a chunk.
LETTERS = {"logit_bias": {"64": 100}, "max_tokens": 200}


@pytest.fixture(scope="module")
def alone(tiny_llama):
    with serving(tiny_llama, {"enable_prefix_caching": False}) as server:
        return [server.complete(prompt, **GREEDY).choices for prompt in PROMPTS]


@pytest.fixture
def pool():
    with ThreadPoolExecutor(16) as threads:
        yield threads


def unfinished(server):
    stats = server.engine.stats()
    return stats.running + stats.waiting


@pytest.mark.parametrize("shares", [False, True])
@pytest.mark.parametrize("cramped", [False, True])
def test_answers_under_load_equal_those_alone(tiny_llama, alone, pool, shares, cramped):
    settings = {"enable_prefix_caching": shares, "max_num_batched_tokens": 48}
    with serving(tiny_llama, settings | {"kv_cache_tokens": 288 if cramped else None}) as server:
        server.gate.allow(0)
        answers = [pool.submit(server.complete, prompt, **GREEDY) for prompt in PROMPTS]
        wait_until(lambda: unfinished(server) == len(PROMPTS))
        server.gate.step(5)
        with pytest.raises(openai.BadRequestError):
            server.complete([START, [10**30]])
        server.gate.allow()
        assert [answer.result().choices for answer in answers] == alone
        assert bool(server.metric("prefix_hit_tokens_total")) == shares
        assert bool(server.metric("preemptions_total")) == cramped
        assert server.metric("kv_blocks_used") == 0


def test_a_stream_goes_on_while_a_long_prompt_is_read(tiny_llama, pool):
    with serving(tiny_llama, {"max_num_batched_tokens": 26}) as server:
        server.gate.allow(1)
        stream = server.chat(stream=True, **LETTERS)
        assert [next(stream).choices[0].delta.content for _ in range(2)] == ["", "a"]
        wait_until(lambda: server.gate.waiting)
        long = pool.submit(server.complete, [1] * 250, max_tokens=1)
        wait_until(lambda: unfinished(server) == 2)
        for _ in range(10):
            server.gate.step()
            assert next(stream).choices[0].delta.content == "a"
            # The engine's thread is stuck in a step now, and the event loop is not.
            assert server.fetch("/health")[0] == 200 and not long.done()
        server.gate.step()
        assert long.result().usage.prompt_tokens == 250
        stream.close()


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_its_blocks_at_the_next_step(tiny_llama, pool, stream):
    with serving(tiny_llama, {"max_num_seqs": 3}) as server:
        server.gate.allow(0)
        staying = pool.submit(server.complete, "a", **LETTERS)
        wait_until(lambda: server.gate.waiting)
        body = {"prompt": START, "n": 3, "stream": stream, **LETTERS, "max_tokens": 100}
        with contextlib.closing(server.send("/v1/completions", body)):
            wait_until(lambda: unfinished(server) == 4)
            server.gate.step(2)
            assert server.metric("kv_blocks_used") == 5
            assert (server.metric("sequences_running"), server.metric("sequences_waiting")) == (
                3,
                1,
            )
        wait_until(lambda: server.metric("answers_total", reason="abort") == 3)
        server.gate.step()
        assert (server.metric("kv_blocks_used"), unfinished(server)) == (1, 1)
        server.gate.allow()
        assert staying.result().choices[0].text == "a" * 200


def test_a_full_queue_refuses_at_once_and_loses_nothing(tiny_llama, pool):
    with serving(tiny_llama, {"max_num_seqs": 2}, max_queued=2) as server:
        server.gate.allow(0)
        answers = [pool.submit(server.complete, max_tokens=1) for _ in range(3)]
        wait_until(lambda: unfinished(server) == 3)
        with pytest.raises(openai.RateLimitError) as caught:
            server.complete(n=2)
        assert caught.value.response.headers["retry-after"] == "1"
        with pytest.raises(openai.BadRequestError, match="1 to 4"):
            server.complete(n=5)
        answers.append(pool.submit(server.complete, max_tokens=1))
        wait_until(lambda: unfinished(server) == 4)
        server.gate.allow()
        assert [answer.result().usage.completion_tokens for answer in answers] == [1] * 4
        assert len(server.complete(n=4, max_tokens=1).choices) == 4
        assert server.metric("http_responses_total", status="429") == 1


def test_a_failed_step_ends_only_the_requests_that_had_begun(tiny_llama, alone, pool):
    with serving(tiny_llama, {"max_num_seqs": 1}) as server:
        server.gate.allow(0)
        begun = server.chat(stream=True, **LETTERS)
        queued = pool.submit(server.complete, PROMPTS[0], **GREEDY)
        wait_until(lambda: unfinished(server) == 2)
        server.gate.failures.append(MemoryError("out of memory"))
        server.gate.allow()
        with pytest.raises(openai.APIError, match="out of memory"):
            list(begun)
        assert queued.result().choices == alone[0]
        assert server.fetch("/health")[0] == 200


def test_a_device_that_keeps_failing_fails_health(tiny_llama):
    with serving(tiny_llama) as server:
        server.gate.failures += [RuntimeError("device lost")] * 2
        with pytest.raises(openai.InternalServerError, match="device lost"):
            server.complete()
        wait_until(lambda: server.fetch("/health")[0] == 503)
        assert "device lost" not in str(server.fetch("/health"))
        assert "device lost" in server.fetch("/info")[1]["findings"][0]["message"]
        with pytest.raises(openai.InternalServerError, match="device lost"):
            server.chat()
