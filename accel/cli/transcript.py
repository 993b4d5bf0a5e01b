"""The turns of `accel run`, and how an answer is shown."""

from __future__ import annotations

import re
import shutil
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from rich.cells import cell_len

from accel.cli.options import PromptOptions
from accel.cli.output import console, printable
from accel.engine.scheduling.request import Completion
from accel.engine.scheduling.sampling_params import SamplingParams
from accel.spi import Finding, InputError
from accel.text.chat_template import Message

if TYPE_CHECKING:
    from accel.api.llm import LLM, Stream

_NO_TEMPLATE = Finding.info(
    "chat-template-missing", "The model has no chat template, so it continues the text as it is."
)
#: Old turns are dropped to leave an answer `--max-tokens`, but no more than this of the context.
_ANSWER_SHARE = 0.25
_TAB_CELLS = 8


class Transcript:
    """The turns so far. Raw prompts stand alone."""

    def __init__(self, llm: LLM, prompting: PromptOptions, params: SamplingParams) -> None:
        self._llm, self.params = llm, params
        self._raw = prompting.raw or not llm.engine.tokenizer.has_chat_template
        self.findings = [_NO_TEMPLATE] if self._raw and not prompting.raw else []
        self._system = [{"role": "system", "content": prompting.system}] if prompting.system else []
        #: Each is a question and its answer.
        self.turns: list[list[Message]] = []
        if self._system and self._raw:
            message = "--system needs the chat template, and this prompt is raw."
            fix = "Put the instruction in the prompt."
            raise InputError(Finding.error("setting-invalid", message, fix))

    def ask(self, text: str) -> Stream:
        return self._llm.stream(text if self._raw else self._messages(text, 0), self.params)

    def record(self, text: str, answer: Completion) -> None:
        if not self._raw:
            self.turns.append([{"role": "user", "content": text}, answer.message])

    def make_room(self, text: str) -> int:
        """Drop the oldest turns until this one fits. Returns how many; none if it never would."""
        context = self._llm.engine.max_model_len
        room = context - max(1, min(self.params.max_tokens, int(context * _ANSWER_SHARE)))
        if not self.turns or self._length(text, len(self.turns)) >= context:
            return 0
        counts = range(len(self.turns))
        dropped = next((n for n in counts if self._length(text, n) <= room), len(self.turns))
        del self.turns[:dropped]
        return dropped

    def _messages(self, text: str, dropped: int) -> list[Message]:
        earlier = (message for turn in self.turns[dropped:] for message in turn)
        return [*self._system, *earlier, {"role": "user", "content": text}]

    def _length(self, text: str, dropped: int) -> int:
        try:
            return len(self._llm.chat_prompt(self._messages(text, dropped)))
        except InputError as error:
            if error.findings[0].code != "prompt-too-long":
                raise
            return sys.maxsize


class WordWrapper:
    """Breaks lines between words, in text that comes in pieces. A word waits for its end."""

    def __init__(self, write: Callable[[str], None], width: int) -> None:
        self._write, self._width = write, width
        self._column, self._held = 0, ""

    def feed(self, text: str) -> None:
        # Chinese and Japanese have no spaces, and a line may end after any of their characters.
        *whole, self._held = re.split(r"(?<=\S)(?=\s)|(?<=[\n\u2e80-\u9fff])", self._held + text)
        for word in whole:
            self._put(word)
        if cell_len(self._held) > self._width:
            self.flush()

    def flush(self) -> None:
        self._put(self._held)
        self._held = ""

    def _put(self, word: str) -> None:
        """A word with the spaces before it, or a line's end."""
        if word.endswith("\n"):
            self._write("\n")
            self._column = 0
            return
        word = word.expandtabs(_TAB_CELLS)
        if self._column and self._column + cell_len(word) > self._width:
            word, self._column = word.lstrip(" "), 0
            self._write("\n")
        self._write(word)
        self._column += cell_len(word)


def show_answer(stream: Stream) -> None:
    """The answer goes to stdout, and the reasoning before it to stderr."""
    errors, is_terminal = console(stderr=True), sys.stdout.isatty()
    width = shutil.get_terminal_size().columns

    def say(text: str) -> None:
        print(text, end="", flush=True)

    def think(text: str) -> None:
        errors.out(text, style="dim", end="", highlight=False)

    answer, thought = WordWrapper(say, width), WordWrapper(think, width)
    is_thinking = False
    for kind, text, _ in stream.events():
        if kind == "reasoning":
            thought.feed(printable(text))
        elif is_thinking:
            thought.feed("\n\n")
        is_thinking = kind == "reasoning"
        if kind == "content" and is_terminal:
            answer.feed(printable(text))
        elif kind == "content":
            say(text)
    thought.feed("\n" if is_thinking else "")
    answer.feed("\n")


def print_summary(*parts: str) -> None:
    out, summary = console(stderr=True), " | ".join(parts)
    if out.is_terminal and len(summary) > out.width:
        summary = "\n".join(parts)
    out.print(printable(summary), style="dim", soft_wrap=True)


def speed_text(completion: Completion, params: SamplingParams) -> str:
    text = f"prefill {len(completion.prompt_token_ids) / completion.prefill_seconds:.0f} tokens/s"
    if len(completion.token_ids) > 1:
        speed = (len(completion.token_ids) - 1) / completion.decode_seconds
        text += f", decode {speed:.1f} tokens/s"
    if completion.drafted_tokens:
        text += f", {completion.accepted_tokens} of {completion.drafted_tokens} drafts accepted"
    if completion.finish_reason == "length":
        at_limit = len(completion.token_ids) == params.max_tokens
        text += f" | cut at {'--max-tokens' if at_limit else '--max-model-len'}"
    return text
