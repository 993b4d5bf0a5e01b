"""`accel run`."""

from __future__ import annotations

import contextlib
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from accel.cli.flags import JsonFlag
from accel.cli.loading import launch_json, launch_text, load_model
from accel.cli.options import ModelArgument, PromptOptions, with_options
from accel.cli.output import console, print_findings, print_json, printable
from accel.engine.scheduling.request import Completion
from accel.engine.scheduling.sampling_params import SamplingParams
from accel.settings import Settings
from accel.spi import Finding, InputError

if TYPE_CHECKING:
    from accel.api.llm import LLM
    from accel.engine.prompts import Prompt

_NO_TEMPLATE = Finding.info(
    "chat-template-missing", "The model has no chat template, so it continues the text as it is."
)


@with_options
def command(
    *,
    model_name: ModelArgument = None,
    prompt: Annotated[
        str | None,
        typer.Argument(metavar="PROMPT", help="Without it: read stdin, or chat on a terminal."),
    ] = None,
    settings: Settings,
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
    conversation = _Conversation(llm, prompting)
    print_findings(conversation.findings)
    if prompt is None:
        _chat(llm, conversation, params)
    elif as_json:
        completion = llm.generate([conversation.prompt(prompt)], params)[0]
        result = {
            "text": completion.text,
            "token_ids": completion.token_ids,
            "prompt_tokens": len(completion.prompt_token_ids),
            "finish_reason": completion.finish_reason,
            "prefill_seconds": completion.prefill_seconds,
            "decode_seconds": completion.decode_seconds,
            "drafted_tokens": completion.drafted_tokens,
            "accepted_tokens": completion.accepted_tokens,
        }
        print_json({**result, **launch_json(llm)}, [*llm.findings, *conversation.findings])
    else:
        _answer(llm, conversation.prompt(prompt), params)


class _Conversation:
    """The turns so far. Raw prompts stand alone."""

    def __init__(self, llm: LLM, prompting: PromptOptions) -> None:
        self._llm = llm
        self._raw = prompting.raw or not llm.engine.tokenizer.has_chat_template
        self.findings = [_NO_TEMPLATE] if self._raw and not prompting.raw else []
        self._messages: list[dict[str, str]] = []
        if prompting.system:
            if self._raw:
                message = "--system needs the chat template, and this prompt is raw."
                fix = "Put the instruction in the prompt."
                raise InputError(Finding.error("setting-invalid", message, fix))
            self._messages.append({"role": "system", "content": prompting.system})

    def prompt(self, text: str) -> Prompt:
        if self._raw:
            return text
        return self._llm.chat_prompt([*self._messages, {"role": "user", "content": text}])

    def record(self, text: str, answer: str) -> None:
        self._messages.append({"role": "user", "content": text})
        self._messages.append({"role": "assistant", "content": answer})


def _read_stdin(keep_last_newline: bool) -> str:
    try:
        text = sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        message = f"The prompt on stdin is not UTF-8 at byte {error.start}."
        raise InputError(Finding.error("prompt-invalid", message, "Give it as UTF-8.")) from None
    return text if keep_last_newline else text.rstrip("\r\n")


def _chat(llm: LLM, conversation: _Conversation, params: SamplingParams) -> None:
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401 - importing it gives `input` line editing

    console(stderr=True).print("Ctrl-C stops an answer, and Ctrl-D leaves.", style="dim")
    while True:
        try:
            text = input(">>> ")
        except EOFError:
            print()
            return
        try:
            if text.strip():
                conversation.record(text, _answer(llm, conversation.prompt(text), params).text)
        except InputError as error:
            print_findings(error.findings)
        except KeyboardInterrupt:
            print()


def _answer(llm: LLM, prompt: Prompt, params: SamplingParams) -> Completion:
    with contextlib.closing(llm.stream(prompt, params)) as stream:
        for piece in stream:
            print(printable(piece) if sys.stdout.isatty() else piece, end="", flush=True)
    print(flush=True)
    completion = stream.completion
    launch, speed = launch_text(llm), _speed_text(completion)
    if completion.finish_reason == "length":
        at_limit = len(completion.token_ids) == params.max_tokens
        speed += f" | cut at {'--max-tokens' if at_limit else '--max-model-len'}"
    out = console(stderr=True)
    summary = f"{launch} | {speed}"
    if out.is_terminal and len(summary) > out.width:
        summary = f"{launch}\n{speed}"
    out.print(printable(summary), style="dim", soft_wrap=True)
    return completion


def _speed_text(completion: Completion) -> str:
    prefill = (
        f"prefill {len(completion.prompt_token_ids) / completion.prefill_seconds:.0f} tokens/s"
    )
    if len(completion.token_ids) == 1:
        return prefill
    decode_speed = (len(completion.token_ids) - 1) / completion.decode_seconds
    text = f"{prefill}, decode {decode_speed:.1f} tokens/s"
    if completion.drafted_tokens:
        text += f", {completion.accepted_tokens} of {completion.drafted_tokens} drafts accepted"
    return text
