"""An interrupt, or logits that are not finite, harm no other request."""

import asyncio
import itertools
import sys
from math import inf, isfinite, nan
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import accel
from accel.engine.runner.readback import Readback
from accel.engine.runner.sampler import spreads
from tests import tiny
from tests.engine.pipelines import with_pipeline
from tests.families import save_family
from tests.plugins import toy_device

PACKAGE = Path(accel.__file__).parent
BOOKKEEPING = tuple(str(PACKAGE / name) for name in ("api", "engine", "text"))
LETTERS = {"logit_bias": dict.fromkeys(range(64, 90), 30), "temperature": 1, "seed": 1}


def interrupted(work, at, opcodes):
    """Raises KeyboardInterrupt at this line or instruction of the engine. False past the last."""
    counter = itertools.count()

    def trace(frame, event, argument):
        if not frame.f_code.co_filename.startswith(BOOKKEEPING):
            return None
        frame.f_trace_opcodes = opcodes
        counts = event == ("opcode" if opcodes else "line") and not _leaving_a_with(frame)
        if counts and next(counter) == at:
            raise KeyboardInterrupt
        return trace

    sys.settrace(trace)
    try:
        work()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
    return False


def _leaving_a_with(frame):
    """Python never takes a signal between a block's end and the call that releases its lock."""
    name = frame.f_code.co_name
    return name == "_step" or (name == "_run" and frame.f_locals["self"]._lock.locked())


@pytest.mark.parametrize(
    "opcodes, every",
    [(False, 3), pytest.param(True, 1, marks=[pytest.mark.full, pytest.mark.timeout(1800)])],
)
def test_ctrl_c_anywhere_leaves_other_requests_and_the_allocator_whole(tmp_path, opcodes, every):
    llm = accel.LLM(save_family(tmp_path, "gemma2"), device="cpu", threads=1)
    with_pipeline(llm, 1, overlaps=True)
    options = {"max_tokens": 4, "ignore_eos": True, "logprobs": 1, "stop": "never", **LETTERS}
    prompt, other = tiny.prompts(30, 3)
    (expected,) = llm.generate([prompt], **options)
    for at in itertools.count(0, every):
        stream = llm.stream(prompt, **options)
        if not interrupted(lambda: llm.generate([other], max_tokens=2), at, opcodes):
            break
        assert "".join(stream) == expected.text, at
        done = stream.completion
        assert (done.token_ids, done.logprobs) == (expected.token_ids, expected.logprobs), at
        while llm.engine.busy:
            llm.engine.step()
        llm.engine.scheduler.check_integrity()
        assert llm.engine.scheduler.allocator.free == llm.engine.scheduler.allocator.total, at
    assert at > 500


POISON = 7


@pytest.fixture(scope="module")
def overflowing(tmp_path_factory):
    """Finite weights, and logits that are not finite after one token."""
    folder = tiny.save_llama(tmp_path_factory.mktemp("overflowing"), dtype=torch.bfloat16)
    tensors = load_file(folder / "model.safetensors")
    embedding = tensors["model.embed_tokens.weight"]
    embedding[:, 0], embedding[POISON, 0] = 0, 1
    tensors["model.layers.0.input_layernorm.weight"][0] = 0.9 * 2.0**128
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


@pytest.mark.parametrize("low_bit", [None, "sym_int4", "sym_int8", "fp8_e4m3"])
def test_logits_that_are_not_finite_fail_their_request_alone(overflowing, low_bit):
    llm = accel.LLM(overflowing, device="cpu", low_bit=low_bit)
    options = {"max_tokens": 8, "ignore_eos": True, **LETTERS}
    (expected,) = llm.generate([[1, 2, 3]], **options)
    healthy = llm.stream([1, 2, 3], **options)
    with pytest.raises(accel.AccelError, match="NaN or infinite") as failure:
        llm.generate([[1], [1, POISON, 2]], **options)
    assert failure.value.findings[0].evidence == {"prompt_index": 1}
    with pytest.raises(accel.AccelError, match="After 1 generated tokens"):
        list(llm.stream([1], logit_bias={POISON: 100}))
    assert "".join(healthy) == expected.text


def test_an_async_request_fails_with_the_cause_and_the_engine_goes_on(overflowing):
    async def main():
        async with accel.AsyncLLM(overflowing, device="cpu") as llm:
            calls = (llm.generate([[token]], max_tokens=5, **LETTERS) for token in (POISON, 1))
            failure, (done,) = await asyncio.gather(*calls, return_exceptions=True)
            llm.check()
        assert (failure.findings[0].code, len(done.token_ids)) == ("logits-not-finite", 5)

    asyncio.run(main())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_tokens_masked_with_the_lowest_number_leave_a_row_finite(dtype):
    rows = torch.zeros(4, 300, dtype=dtype)
    rows[0, 100:], rows[1, 7], rows[2, 7], rows[3, 7] = torch.finfo(dtype).min, nan, inf, -inf
    found = spreads(rows, Readback(toy_device(), None))()
    assert list(map(isfinite, found)) == [True, False, False, False]
