"""The asynchronous engine, without the HTTP layer."""

import asyncio
import contextlib
import subprocess
import sys

import pytest

import accel
from tests import tiny
from tests.serve.servers import HELLO, Gate, wait_until

SAMPLED = {"max_tokens": 30, "temperature": 0.9, "seed": 7, "ignore_eos": True}


@pytest.fixture
def engine(tiny_llama):
    with contextlib.closing(accel.AsyncLLM(tiny_llama, device="cpu", threads=1)) as engine:
        yield engine


def test_tasks_and_successive_loops_get_what_the_plain_engine_gives(engine, tiny_llama):
    llm, prompts = accel.LLM(tiny_llama, device="cpu"), ["hello", *tiny.prompts(1, 60)]
    expected = [completion.text for completion in llm.generate(prompts, **SAMPLED)]

    async def streamed(prompt):
        return "".join([token.text async for token in await engine.stream([prompt], **SAMPLED)])

    async def together():
        return await asyncio.gather(*map(streamed, prompts))

    assert asyncio.run(together()) == expected
    assert [done.text for done in asyncio.run(engine.generate(prompts, **SAMPLED))] == expected
    assert asyncio.run(engine.chat_prompt(HELLO)) == llm.chat_prompt(HELLO)


@pytest.mark.parametrize("how", ["cancelled", "dropped"])
def test_an_abandoned_request_ends(engine, how):
    gate = Gate(engine.llm.engine)
    gate.allow(0)

    async def abandon():
        start = engine.generate if how == "cancelled" else engine.stream
        task = asyncio.create_task(start("hello", n=2, **SAMPLED))
        await asyncio.to_thread(wait_until, lambda: gate.waiting)
        if how == "cancelled":
            task.cancel()
        await asyncio.wait([task])

    asyncio.run(abandon())
    gate.allow(1)
    try:
        wait_until(lambda: gate.waiting or not engine.stats().kv_blocks_used)
        assert not gate.waiting
    finally:
        gate.allow()


def test_closing_fails_open_streams_and_later_calls(engine):
    gate = Gate(engine.llm.engine)
    gate.allow(0)

    async def close_midway():
        stream = await engine.stream("hello", **SAMPLED)
        closing = asyncio.create_task(engine.__aexit__())
        with pytest.raises(accel.AccelError, match="shut down"):
            await anext(stream)
        gate.allow()
        await closing
        with pytest.raises(accel.AccelError, match="shut down"):
            await engine.generate("hello")

    asyncio.run(close_midway())


def test_settings_cannot_be_given_for_a_loaded_model(engine):
    with pytest.raises(accel.InputError, match="low_bit"):
        accel.AsyncLLM(engine.llm, low_bit="sym_int4")


def test_embedding_it_brings_in_no_web_framework():
    code = "import accel, sys; accel.AsyncLLM; print({'starlette', 'uvicorn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
