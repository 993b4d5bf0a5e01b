"""Renders a model's chat template in a sandbox."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, nodes, pass_context
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from accel.spi import Finding, InputError
from accel.spi.text import exception_text
from accel.text.markers import MarkerEscapes

#: A role and a content as text, and any other JSON values that the template reads.
Message = Mapping[str, Any]
#: CPU time for one rendering. Some templates are quadratic in the number of messages.
_MOST_SECONDS = 10.0
#: Methods of str that look for their first argument.
_SEARCHES = frozenset(
    {"split", "rsplit", "partition", "rpartition", "replace", "removeprefix", "removesuffix"}
    | {"startswith", "endswith", "find", "rfind", "index", "rindex", "count"}
)


class ChatTemplate:
    """A template with the helpers and variables that transformers gives it."""

    def __init__(
        self, source: str, special_tokens: Mapping[str, str], escapes: MarkerEscapes
    ) -> None:
        self._escapes = escapes
        helpers = {"raise_exception": _raise, "strftime_now": lambda f: datetime.now().strftime(f)}
        try:
            self._template = _Sandbox(escapes).load(source, {**helpers, **special_tokens})
        except TemplateError as error:
            raise _failed(error) from error

    def render(self, messages: Sequence[Message], variables: Mapping[str, Any]) -> str:
        """The prompt that asks for the assistant's next turn, with the caller's markers escaped."""
        given = {**variables, "messages": list(messages)}
        try:
            escaped = self._escapes.escape(variables)
            escaped["messages"] = list(map(self._escapes.escape_message, messages))
        except RecursionError:
            message = "The conversation is nested too deeply."
            raise InputError(Finding.error("prompt-invalid", message, "Flatten it.")) from None
        plain = self._render(given)
        return plain if escaped == given else self._escapes.reconcile(plain, self._render(escaped))

    def _render(self, variables: Mapping[str, Any]) -> str:
        defaults = {"add_generation_prompt": True, "tools": None, "documents": None}
        deadline = time.thread_time() + _MOST_SECONDS
        try:
            return self._template.render({**defaults, **variables}, _deadline=deadline)
        except Exception as error:  # a template is the model's text, and can fail in any way
            raise _failed(error) from error


class _Sandbox(ImmutableSandboxedEnvironment):
    """Searches and comparisons see through escapes, so a template can split on `</think>`."""

    def __init__(self, escapes: MarkerEscapes) -> None:
        super().__init__(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
        )
        self._escapes = escapes
        self.filters.update(tojson=_to_json, replace=self._replace)
        self.filters.update(_unescape=self._unescape, _in_time=_in_time)

    def load(self, source: str, variables: dict[str, Any]) -> Template:
        tree = self.parse(source)
        for comparison in list(tree.find_all(nodes.Compare)):
            comparison.expr = _filtered("_unescape", comparison.expr)
            for operand in comparison.ops:
                operand.expr = _filtered("_unescape", operand.expr)
        for loop in list(tree.find_all(nodes.For)):
            loop.iter = _filtered("_in_time", loop.iter)
        return self.from_string(tree.set_environment(self), variables)  # type: ignore[arg-type]

    def call(self, context: Context, function: Callable[..., Any], /, *args: Any, **kw: Any) -> Any:
        text = getattr(function, "__self__", None)
        if isinstance(text, str) and function.__name__ in _SEARCHES and args:
            args = (self._as_in(text, args[0]), *args[1:])
        return super().call(context, function, *args, **kw)

    def _replace(self, value: Any, old: Any, new: Any, count: int | None = None) -> str:
        text = str(value)
        return text.replace(self._as_in(text, str(old)), str(new), -1 if count is None else count)

    def _as_in(self, text: str, sought: Any) -> Any:
        """What is sought, escaped if the text has it so."""
        if isinstance(sought, tuple):
            return tuple(self._as_in(text, each) for each in sought)
        if isinstance(sought, str) and (escaped := self._escapes.escape_text(sought)) in text:
            return escaped
        return sought

    def _unescape(self, value: Any) -> Any:
        return self._escapes.unescape(value) if isinstance(value, str) else value


@pass_context
def _in_time(context: Context, items: Any) -> Any:
    if time.thread_time() > context["_deadline"]:
        raise TimeoutError(f"it ran for over {_MOST_SECONDS:g} s; send fewer messages")
    return items


def _filtered(name: str, value: nodes.Node) -> nodes.Filter:
    return nodes.Filter(value, name, [], [], None, None, lineno=value.lineno)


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
