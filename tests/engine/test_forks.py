"""A child of fork() gets an answer or an error at once, and never harms its parent."""

import subprocess
import sys

import pytest

PRELUDE = """
import asyncio, os, signal, sys
import accel

def in_child(*uses):
    if os.fork() == 0:
        signal.alarm(60)
        for use in uses:
            try:
                print(use())
            except accel.AccelError as error:
                print(error.findings[0].code)
        sys.exit()  # with its finalizers
    assert os.wait()[1] == 0

def answer(llm):
    return llm.generate(["hi" * 50] * 128, max_tokens=2, logprobs=5)[0].token_ids
"""


def printed(script, model):
    command = [sys.executable, "-uc", PRELUDE + script, model]
    done = subprocess.run(command, capture_output=True, text=True, timeout=180, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_one_process(tiny_llama):
    script = """
llm = accel.LLM(sys.argv[1], device="cpu", threads=2)
import torch
torch.set_num_threads(2)
torch.ones(10**6).exp()
print(answer(llm))
in_child(lambda: answer(llm), lambda: int(torch.ones(10**6).sum()))
with llm._lock:
    in_child(lambda: answer(llm), llm.close)
shared = accel.AsyncLLM(llm)
calls = (lambda: shared.generate("hi"), lambda: shared.chat_prompt([]))
in_child(shared.check, *(lambda call=call: asyncio.run(call()) for call in calls), shared.close)
print(asyncio.run(shared.generate("hi" * 50, max_tokens=2))[0].token_ids)
"""
    answer, *rest = printed(script, tiny_llama)
    refused = "used-after-fork"
    assert rest == [answer, "1000000", refused, "None", *[refused] * 3, "None", answer]


@pytest.mark.full
def test_workers_stay_with_the_parent(tiny_llama):
    script = """
with accel.LLM(sys.argv[1], device="cpu", threads=1, tensor_parallel_size=2) as llm:
    print(answer(llm))
    in_child(lambda: answer(llm), llm.close)
    print(answer(llm))
"""
    answer, *rest = printed(script, tiny_llama)
    assert rest == ["used-after-fork", "None", answer]
