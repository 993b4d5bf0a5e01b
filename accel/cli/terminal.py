"""The chat of `accel run` on a terminal."""

from __future__ import annotations

import contextlib
import re
from typing import TYPE_CHECKING

from prompt_toolkit import PromptSession
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.output import create_output

from accel.cli.loading import launch_text
from accel.cli.output import print_findings
from accel.cli.transcript import Transcript, print_summary, show_answer, speed_text
from accel.spi import InputError

if TYPE_CHECKING:
    from accel.api.llm import LLM

_HELP = """\
/clear     forget the conversation
/help      show this
/exit      leave; so does Ctrl-D
Alt-Enter  begin a new line; a paste is one turn
Ctrl-C     stop an answer"""
_COMMAND = re.compile(r"/[a-z?]+")


def chat(llm: LLM, transcript: Transcript) -> None:
    keys = KeyBindings()
    keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
    # On stderr where stdout is a file, which then holds only the answers.
    output = create_output(always_prefer_tty=True)
    session = PromptSession[str](">>> ", key_bindings=keys, output=output)
    print_summary(launch_text(llm))
    print_summary("Ctrl-C stops an answer, Ctrl-D leaves, and /help lists the commands.")
    while True:
        try:
            text = session.prompt()
            if (typed := text.strip()) in ("/exit", "/quit", "/bye"):
                return
            if _COMMAND.fullmatch(typed):
                _run_command(typed, transcript)
            elif typed:
                _answer(text, transcript)
        except EOFError:
            return
        except InputError as error:
            print_findings(error.findings)
        except KeyboardInterrupt:
            print()


def _run_command(command: str, transcript: Transcript) -> None:
    if command == "/clear":
        transcript.turns.clear()
        print_summary("The conversation is forgotten.")
    else:
        print_summary(_HELP if command in ("/help", "/?") else f"There is no {command}.\n{_HELP}")


def _answer(text: str, transcript: Transcript) -> None:
    if dropped := transcript.make_room(text):
        turns = f"{dropped} oldest turns are" if dropped > 1 else "oldest turn is"
        print_summary(f"The context is full, so the {turns} dropped.")
    with contextlib.closing(transcript.ask(text)) as stream:
        show_answer(stream)
    transcript.record(text, stream.completion)
    print_summary(speed_text(stream.completion, transcript.params))
