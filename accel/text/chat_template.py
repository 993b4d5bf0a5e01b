"""Renders a model's chat template in a sandbox."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from accel.spi import Finding, InputError
from accel.spi.text import exception_text

Message = Mapping[str, str]


class ChatTemplate:
    """A template with the helpers and variables that transformers gives it."""

    def __init__(self, source: str, special_tokens: Mapping[str, str]) -> None:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
        )
        environment.filters["tojson"] = _to_json
        helpers = {"raise_exception": _raise, "strftime_now": lambda f: datetime.now().strftime(f)}
        try:
            self._template = environment.from_string(source, {**helpers, **special_tokens})
        except TemplateError as error:
            raise _failed(error) from error

    def render(self, messages: Sequence[Message]) -> str:
        """The prompt that asks for the assistant's next turn."""
        try:
            return self._template.render(
                messages=messages, add_generation_prompt=True, tools=None, documents=None
            )
        except Exception as error:  # a template is the model's text, and can fail in any way
            raise _failed(error) from error


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's text for training, and changes no output."""

    tags = {"generation"}  # noqa: RUF012 - as jinja2 declares it

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    # Jinja's own filter escapes HTML, which the model never saw in training.
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _raise(message: str) -> NoReturn:
    raise TemplateError(message)


def _failed(error: Exception) -> InputError:
    message = f"The model's chat template failed with {exception_text(error)}"
    fix = "Change the messages to suit it, or go without it: --raw, or /v1/completions."
    return InputError(Finding.error("chat-template-failed", message, fix))
