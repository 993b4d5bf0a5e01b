"""`accel run`."""

from __future__ import annotations

import contextlib
import sys
from typing import Annotated

import typer

from accel.cli.flags import JsonFlag
from accel.cli.loading import launch_json, launch_text, load_model
from accel.cli.options import ModelArgument, PromptOptions, RunSettings, with_options
from accel.cli.output import print_findings, print_json
from accel.cli.transcript import Transcript, print_summary, show_answer, speed_text
from accel.engine.scheduling.sampling_params import SamplingParams
from accel.spi import Finding, InputError


@with_options
def command(
    *,
    model_name: ModelArgument = None,
    prompt: Annotated[
        str | None,
        typer.Argument(metavar="PROMPT", help="Without it: read stdin, or chat on a terminal."),
    ] = None,
    settings: RunSettings,
    params: SamplingParams,
    prompting: PromptOptions,
    as_json: JsonFlag = False,
) -> None:
    """Generate an answer.

    Example: accel run HuggingFaceTB/SmolLM2-360M-Instruct "Hello" --low-bit sym_int4
    """
    if prompt is None and settings.model and (as_json or not sys.stdin.isatty()):
        prompt = _read_stdin(keep_last_newline=prompting.raw)
    if prompt == "":
        fix = "Give one after MODEL, or on stdin."
        raise InputError(Finding.error("prompt-invalid", "The prompt is empty.", fix))

    llm = load_model(settings)
    conversation = Transcript(llm, prompting, params)
    print_findings(conversation.findings)
    if prompt is None:
        from accel.cli.terminal import chat

        chat(llm, conversation)
        return
    with contextlib.closing(conversation.ask(prompt)) as stream:
        if as_json:
            list(stream)
        else:
            show_answer(stream)
    completion = stream.completion
    if not as_json:
        print_summary(launch_text(llm), speed_text(completion, params))
        return
    result = {
        "text": completion.text,
        "reasoning": completion.reasoning,
        "token_ids": completion.token_ids,
        "prompt_tokens": len(completion.prompt_token_ids),
        "finish_reason": completion.finish_reason,
        "prefill_seconds": completion.prefill_seconds,
        "decode_seconds": completion.decode_seconds,
        "drafted_tokens": completion.drafted_tokens,
        "accepted_tokens": completion.accepted_tokens,
    }
    print_json({**result, **launch_json(llm)}, [*llm.findings, *conversation.findings])


def _read_stdin(keep_last_newline: bool) -> str:
    try:
        text = sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        message = f"The prompt on stdin is not UTF-8 at byte {error.start}."
        raise InputError(Finding.error("prompt-invalid", message, "Give it as UTF-8.")) from None
    return text if keep_last_newline else text.rstrip("\r\n")
