"""Checks a request against the server's limits, and makes the engine's requests for it."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

from accel.api.async_llm import AsyncLLM
from accel.api.llm import LLM, naming_prompt
from accel.engine.scheduling.request import Outputs
from accel.engine.scheduling.sampling_params import SamplingParams
from accel.serve.bodies import GenerationBody, Job, invalid
from accel.serve.errors import context_exceeded
from accel.serve.options import ServerOptions
from accel.serve.replies import Exchange, Reply
from accel.spi import InputError
from accel.text.chat import ChatPrompt
from accel.text.messages import Chat, ChatMessage, Tool

#: OpenAI's default.
_TEMPERATURE = 1.0


def admit(engine: AsyncLLM, options: ServerOptions, body: GenerationBody, model: str) -> Reply:
    """The cheapest checks come first. Nothing is queued yet."""
    job, core = body.job(), engine.llm.engine
    answers = job.n * (1 if isinstance(job.inputs, Chat) else len(job.inputs))
    if answers > options.max_n:
        reason = f"it makes {answers} answers, and the server's --max-n is {options.max_n}"
        raise invalid("n" if job.n > 1 else body.prompt_param, reason)
    engine.require_room(answers)

    sampling = dict(job.sampling)
    if sampling["temperature"] is None and not engine.llm.plan.generation_config.do_sample:
        sampling["temperature"] = _TEMPERATURE
    share = options.max_reply_tokens // answers
    length = min(job.max_tokens or core.max_model_len, share)
    params = SamplingParams(max_tokens=max(length, 1), **sampling)

    prompts: list[list[int] | ChatPrompt] = []
    if isinstance(job.inputs, Chat):
        form = params.output_format
        prompts.append(engine.llm.chat_format.prompt(job.inputs, form, core.max_model_len))
        lengths = [len(core.encode(prompts[0]))]
    else:
        for index, prompt in enumerate(job.inputs):
            with naming_prompt(index, len(job.inputs)):
                prompts.append(core.encode(prompt))
        lengths = [len(each) for each in prompts if isinstance(each, list)]
    _require_room(job, lengths, core.max_model_len, options.max_reply_tokens)

    outputs = Outputs(tokens=job.max_tokens != 0, prompt_logprobs=job.prompt_logprobs)
    requests = engine.prepare(prompts, params, job.n, job.cache_salt, outputs)
    return body.reply(Exchange(job, model, core, prompts, requests))


def warm_up(llm: LLM) -> dict[str, Any]:
    """Do now what would stall every stream at the first call of a tool. Returns keys for /info."""
    if not llm.engine.has_tokenizer:
        return {}
    chat_format = llm.chat_format
    # What fails here fails again for the request that needs it, which is told why.
    with contextlib.suppress(InputError):
        llm.engine.grammars.vocabulary(())
        chat = Chat([ChatMessage("user", "Hello")], [Tool("tool")])
        chat_format.prompt(chat, None, None).parser()
        llm.engine.grammars.vocabulary(chat_format.end_token_ids)
    return chat_format.describe()


def _require_room(job: Job, prompt_lengths: Sequence[int], context: int, most: int) -> None:
    length = None if job.is_default_length else job.max_tokens
    param, longest, answers = job.length_param, max(prompt_lengths), job.n * len(prompt_lengths)
    if length and longest + length > context:
        details = (
            f"It has {longest} tokens and `{param}` is {length}, but the context "
            f"holds {context}. Shorten the prompt, or ask for at most {context - longest}."
        )
        raise context_exceeded(details, param)
    if answers * (length or 1) > most:
        reason = f"{answers} answers of {length or 1} tokens pass --max-reply-tokens, {most}"
        raise invalid(param if length else "n", reason)
    if job.prompt_logprobs is not None and (scored := job.n * sum(prompt_lengths)) > most:
        raise invalid("prompt_logprobs", f"{scored} scores pass --max-reply-tokens, {most}")
