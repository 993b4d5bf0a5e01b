"""Text and conversations to tokens, and tokens to text."""

from __future__ import annotations

import functools
import json
import re
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import tokenizers

from accel.spi import Finding, InputError
from accel.text.chat_template import ChatTemplate, Message
from accel.text.markers import MarkerEscapes, is_marker, require_unicode
from accel.text.messages import malformed_chat

#: A long text's tokens are first counted in windows of this many characters, because encoding
#: takes hundreds of bytes for each.
_WINDOW = 16_384
#: Far more tokens than cutting a text adds, unless the cut falls inside an added token.
_TOKENS_PER_CUT = 32
_TAG = re.compile(r"<.+>|\[.+\]|\uff5c.+\uff5c")
_BYTE_TOKEN = re.compile("<0x([0-9A-F]{2})>")
#: A byte-level vocabulary spells these bytes as in Latin-1, and the rest from U+0100 on, in order.
VISIBLE_BYTES = (*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100))
SPELLED_BYTES = dict(enumerate((b for b in range(0x100) if b not in VISIBLE_BYTES), 0x100))


class Tokenizer:
    """A model's tokenizer with its chat template."""

    def __init__(self, backend: Any, config: Mapping[str, Any], template: str | None) -> None:
        backend.no_truncation()
        backend.no_padding()
        self._backend = backend
        self.template_source = template
        self._named_tokens = {
            key: token
            for key, value in config.items()
            if key.endswith("_token")
            and isinstance(token := value.get("content") if isinstance(value, dict) else value, str)
        }
        added = backend.get_added_tokens_decoder()
        self._markers = {
            index: token.content
            for index, token in added.items()
            if token.special
            or token.content in self._named_tokens.values()
            or is_marker(token.content, template or "")
        }
        self._unknown_name = (
            getattr(backend.model, "unk_token", None) or self._named_tokens.get("unk_token") or ""
        )
        self._unknown_id = backend.token_to_id(self._unknown_name)
        special = {token.content for token in added.values() if token.special}
        #: Added tokens such as `<think>`, with their ids. Added words and spaces are left out.
        self.tags = {
            token.content: index
            for index, token in added.items()
            if token.content.isprintable() and _TAG.fullmatch(token.content)
        }
        self._escapes = MarkerEscapes(self._markers.values(), special)
        longest = max((len(token.content.encode()) for token in added.values()), default=0)
        self._tokens_per_cut = _TOKENS_PER_CUT + longest
        self._swallows_space = any(token.lstrip or token.rstrip for token in added.values())

    @property
    def has_chat_template(self) -> bool:
        return self.template_source is not None

    @property
    def eos_token_id(self) -> int | None:
        token = self._named_tokens.get("eos_token")
        return self._backend.token_to_id(token) if token else None

    @property
    def size(self) -> int:
        return int(self._backend.get_vocab_size())

    def vocabulary(self) -> dict[str, int]:
        return dict(self._backend.get_vocab())

    def to_json(self) -> str:
        """As tokenizer.json, with every marker special, so that no grammar's text holds one."""
        data = json.loads(self._backend.to_str())
        for token in data["added_tokens"]:
            token["special"] |= token["id"] in self._markers
        return json.dumps(data)

    def encode(
        self, text: str, context: int | None = None, add_special_tokens: bool = True
    ) -> list[int]:
        """A raw prompt, in which the names of special tokens mean those tokens.

        One that is far past `context` is refused without being encoded whole.
        """
        require_unicode(text)
        self._refuse_far_past(context, self._backend, text)
        return list(_encode(self._backend, text, add_special_tokens).ids)

    def decode(self, token_ids: Sequence[int], skip_special_tokens: bool = True) -> str:
        return str(self._backend.decode(token_ids, skip_special_tokens=skip_special_tokens))

    def token_name(self, token_id: int) -> str | None:
        """As the vocabulary spells it."""
        name: str | None = self._backend.id_to_token(token_id)
        return name

    def token_bytes(self, token_id: int) -> bytes:
        """What a token stands for within a text, which may be a part of a character."""
        # Decoded twice, because a decoder may drop the first token's leading space.
        once, twice = (
            self._backend.decode([token_id] * n, skip_special_tokens=False) for n in (1, 2)
        )
        spelling: str = self._backend.id_to_token(token_id) or ""
        if "\ufffd" not in once or "\ufffd" in spelling:
            return str(twice[len(once) :]).encode()
        if byte := _BYTE_TOKEN.fullmatch(spelling):
            return bytes.fromhex(byte[1])
        return spelling.translate(SPELLED_BYTES).encode("latin-1")

    def encode_chat(
        self,
        messages: Sequence[Message],
        context: int | None = None,
        variables: Mapping[str, Any] | None = None,
        continue_final_message: bool = False,
    ) -> list[int]:
        """A conversation, with `context` as for `encode`. Only the template writes markers.

        In a message they are text, as in the template's other `variables`, such as `tools`.
        """
        _require_messages(messages)
        if continue_final_message:
            escaped = self._render_unfinished(messages, variables or {})
        else:
            escaped = self.template.render(messages, variables or {})
        text = self._escapes.unescape(escaped)
        self._refuse_far_past(context, self._backend, text)
        encoding = _encode(self._backend, text)
        found: list[int] = encoding.ids

        # The template's markers divide the text. A stretch that holds any other is encoded again.
        token_ids: list[int] = []
        first_token, start, quotes = 0, 0, False
        for at in [*(at for at, token in enumerate(found) if token in self._markers), len(found)]:
            is_end = at == len(found)
            left, right = (len(text), len(text)) if is_end else encoding.token_to_chars(at)
            if not is_end and escaped[left:right].strip() != self._markers[found[at]].strip():
                # An unknown character also comes out as a special token, and may stay one.
                quotes |= found[at] != self._unknown_id or self._unknown_name in text[left:right]
                continue
            if quotes:
                token_ids += self._encode_plain(text[start:left], start == 0, context)
            else:
                token_ids += found[first_token:at]
            token_ids += found[at : at + 1]
            if context is not None and len(token_ids) > context + _WINDOW:
                raise too_long_error(f"more than {context}", context)
            first_token, start, quotes = at + 1, right, False
        return token_ids

    def render_chat(self, messages: Sequence[Message], variables: Mapping[str, Any]) -> str:
        """Only to look at: encoding this text would let a message write markers."""
        return self._escapes.unescape(self.template.render(messages, variables))

    def _render_unfinished(self, messages: Sequence[Message], variables: Mapping[str, Any]) -> str:
        end, last = f"0{uuid.uuid4().hex}", messages[-1]
        marked = [*messages[:-1], {**last, "content": last["content"] + end}]
        whole = self.template.render(marked, {**variables, "add_generation_prompt": False})
        if end not in whole:
            message = "The model's chat template leaves out the message that is to be continued."
            raise InputError(Finding.error("chat-template-failed", message, "Give a raw prompt."))
        return whole[: whole.index(end)]

    def _refuse_far_past(self, context: int | None, backend: Any, text: str) -> None:
        if context is None or len(text) <= _WINDOW:
            return
        at_least = 0
        for start in range(0, len(text), _WINDOW):
            window = text[start : start + _WINDOW]
            counted = _encode(backend, window.strip() if self._swallows_space else window)
            at_least += max(0, len(counted) - self._tokens_per_cut)
            if at_least > context:
                raise too_long_error(f"more than {context}", context)

    def _encode_plain(self, text: str, is_first: bool, context: int | None) -> list[int]:
        """Text without any marker's token."""
        backend, divider = self._plain_backend
        self._refuse_far_past(context, backend, text)
        # Some tokenizers put a space before a prompt's first stretch, and before no other.
        found = _encode(backend, text).ids if is_first else _encode(backend, divider + text).ids[1:]
        token_ids: list[int] = []
        for token_id in found:
            if token_id in self._markers and token_id != self._unknown_id:  # the model has it too
                letters = self._markers[token_id]
                token_ids += [
                    token.id for each in letters for token in backend.model.tokenize(each)
                ]
            else:
                token_ids.append(token_id)
        return token_ids

    @functools.cached_property
    def _plain_backend(self) -> tuple[Any, str]:
        """A tokenizer that matches no marker, and an added token of its own that no text holds."""
        # A copy, because switching the shared one would race with other threads.
        backend = tokenizers.Tokenizer.from_str(self._backend.to_str())
        added = backend.get_added_tokens_decoder()
        backend.add_special_tokens([added[index] for index in self._markers])
        backend.encode_special_tokens = True
        divider = uuid.uuid4().hex
        backend.add_tokens([tokenizers.AddedToken(divider, normalized=False)])
        return backend, divider

    @functools.cached_property
    def template(self) -> ChatTemplate:
        if self.template_source is None:
            fix = "Use an instruction-tuned model, pass --chat-template, or give a raw prompt."
            message = "This model has no chat template."
            raise InputError(Finding.error("chat-template-missing", message, fix))
        return ChatTemplate(self.template_source, self._named_tokens, self._escapes)


def too_long_error(tokens: str, context: int) -> InputError:
    message = (
        f"The prompt has {tokens} tokens, and the context of {context} must also hold the answer."
    )
    fix = "Shorten the prompt, or raise --max-model-len if the model allows more."
    return InputError(Finding.error("prompt-too-long", message, fix))


def _encode(backend: Any, text: str, add_special_tokens: bool = False) -> Any:
    # Only the batch call releases the GIL, without which a long prompt would stall every stream.
    return backend.encode_batch([text], add_special_tokens=add_special_tokens)[0]


def _require_messages(messages: Sequence[Message]) -> None:
    def well_formed(message: object) -> bool:
        return (
            isinstance(message, Mapping)
            and isinstance(message.get("role"), str)
            and (isinstance(message.get("content"), str) or "tool_calls" in message)
        )

    if not messages or not all(map(well_formed, messages)):
        raise malformed_chat()
