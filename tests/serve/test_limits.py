"""No request hangs, stalls the others, or takes memory without bound."""

import asyncio
import json
import threading
import tracemalloc

import openai
import pytest
from tokenizers import AddedToken

import accel
from accel.api.threads import HelperThreads
from accel.checkpoints.source import open_model
from accel.engine.scheduling.logprobs import Logprobs, PackedLogprobs
from accel.serve.wire import BLOCK_BYTES, json_blocks
from accel.text import tokenizer as tokenizing
from accel.text.tokenizer_files import load_tokenizer
from tests import tiny
from tests.serve.servers import HELLO, PATIENCE, serving

PRIVATE_USE = "".join(map(chr, range(0xF0000, 0x10FFFE)))


@pytest.fixture
def encoded(monkeypatch):
    """The length of each text that reaches the tokenizers library."""
    lengths, encode = [], tokenizing._encode

    def counted(backend, text, **options):
        lengths.append(len(text))
        return encode(backend, text, **options)

    monkeypatch.setattr(tokenizing, "_encode", counted)
    return lengths


@pytest.mark.parametrize("text", ["1 " * 500_000, "<|end|>" + PRIVATE_USE], ids=["ones", "private"])
def test_a_prompt_far_past_the_context_is_not_tokenized_whole(server, encoded, text):
    messages, engine = [{"role": "user", "content": text}], server.engine
    for ask in (lambda: server.complete(text), lambda: server.chat(messages)):
        with pytest.raises(openai.BadRequestError, match="more than 256") as refusal:
            ask()
        assert refusal.value.code == "context_length_exceeded"
    for ask in (
        lambda: engine.llm.generate(text),
        lambda: engine.llm.chat(messages),
        lambda: asyncio.run(engine.generate(text)),
        lambda: asyncio.run(engine.chat_prompt(messages)),
    ):
        with pytest.raises(accel.InputError, match="more than 256 tokens"):
            ask()
    assert encoded == [tokenizing._WINDOW] * 6


def test_quoted_markers_count_as_the_text_that_they_are(encoded):
    tokenizer = tokenizing.Tokenizer(tiny.byte_tokenizer(), {}, tiny.TEMPLATE)
    with pytest.raises(accel.InputError, match="more than 6000"):
        tokenizer.encode_chat([{"role": "user", "content": "<|end|>" * 5000}], 6000)
    assert encoded[-1] == tokenizing._WINDOW


@pytest.mark.parametrize("unit", [" ", "=", "internationalization ", "<|im_end|>", "日本語🙂"])
def test_a_long_prompt_that_just_fits_has_the_same_ids(unit):
    tokenizer = load_tokenizer(open_model(tiny.SMOL))
    text = unit * (50_000 // len(unit))
    whole = tokenizer.encode(text)
    assert tokenizer.encode(text, len(whole) + 1) == whole


def test_spaces_that_a_token_swallows_do_not_count():
    backend = tiny.byte_tokenizer()
    backend.add_tokens([AddedToken("<|go|>", rstrip=True)])
    assert len(tokenizing.Tokenizer(backend, {}, None).encode("<|go|>" + " " * 50_000, 8)) == 1


@pytest.mark.parametrize("prompt", [b"hi", bytearray(b"hi"), memoryview(b"hi")])
def test_bytes_are_not_token_ids(server, prompt):
    with pytest.raises(accel.InputError, match="not bytes"):
        server.engine.llm.generate([prompt])


def test_an_exception_in_a_helper_thread_ends_its_request(server, monkeypatch):
    monkeypatch.setattr(tokenizing, "_encode", lambda *text, **options: next(iter(())))
    with pytest.raises(openai.InternalServerError):
        server.chat()
    for ask in (server.engine.chat_prompt(HELLO), server.engine.generate("hi")):
        with pytest.raises(RuntimeError, match="StopIteration"):
            asyncio.run(asyncio.wait_for(ask, PATIENCE))


def test_long_work_takes_turns_and_short_work_passes_it():
    helpers, release, threads = HelperThreads(), threading.Event(), set()

    def long_work():
        threads.add(threading.get_ident())
        return release.wait(PATIENCE)

    async def both():
        long = [helpers.run(10**6, long_work) for _ in range(40)]
        return await asyncio.gather(*long, helpers.run(10, release.set))

    assert asyncio.run(both()) == [*[True] * 40, None]
    assert len(threads) == 1


def test_a_request_has_a_limit_on_the_tokens_of_all_its_answers(tiny_llama):
    with serving(tiny_llama, max_reply_tokens=24) as server:
        endless = {"extra_body": {"ignore_eos": True}}
        assert server.chat(n=3, **endless).usage.completion_tokens == 24
        assert server.complete(["a", "b"], n=2, **endless).usage.completion_tokens == 24
        with pytest.raises(openai.BadRequestError, match="--max-reply-tokens, 24"):
            server.complete(["a", "b"], n=2, max_tokens=7)


def test_a_reply_of_many_blocks_is_what_its_stream_adds_up_to(server):
    options = {"n": 2, "max_tokens": 150, "seed": 1, "logprobs": True, "top_logprobs": 20}
    options["extra_body"] = {"ignore_eos": True}
    whole, streamed = server.chat(**options), [[], []]
    for chunk in server.chat(stream=True, **options):
        if logprobs := chunk.choices[0].logprobs:
            streamed[chunk.choices[0].index] += logprobs.content
    assert len(whole.model_dump_json()) > BLOCK_BYTES
    assert [choice.logprobs.content for choice in whole.choices] == streamed


def test_tokens_without_text_do_not_pile_up_in_a_stream(server):
    silent = {"logit_bias": {"256": 100}, "extra_body": {"ignore_eos": True}}
    _, *chunks = server.chat(max_tokens=150, logprobs=True, stream=True, **silent)
    assert [len(chunk.choices[0].logprobs.content) for chunk in chunks] == [64, 64, 22]


def test_blocks_are_built_as_they_are_read():
    items = iter(range(200_000))
    blocks = json_blocks({"a": {"b": items, "c": None}, "d": iter(()), "e": {}})
    first = next(blocks)
    assert items.__length_hint__() > 100_000
    expected = {"a": {"b": list(range(200_000)), "c": None}, "d": [], "e": {}}
    assert json.loads(first + b"".join(blocks)) == expected


def test_packed_logprobs_are_exact_and_small():
    packed, scores = PackedLogprobs(), Logprobs(-0.1, {200_000 - i: -i / 3 for i in range(20)})
    tracemalloc.start()
    try:
        for _ in range(1000):
            packed.append(scores)
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert list(packed) == [scores] * 1000
    assert list(packed[-1].top) == list(scores.top)
    assert held < 400 * 1000
