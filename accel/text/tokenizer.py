"""Text and conversations to tokens, and tokens to text."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import tokenizers

from accel.checkpoints.source import ModelSource
from accel.spi import Finding, InputError
from accel.spi.text import exception_text
from accel.text.chat_template import ChatTemplate, Message

_FAST_FILE = "tokenizer.json"
_SLOW_FILES = ("tokenizer.model", "vocab.json")
_ADDED = "added_tokens_decoder"
_TOKEN_FIELDS = ("content", "single_word", "lstrip", "rstrip", "normalized", "special")
_PRIVATE_USE = range(0xF0000, 0x10FFFE)
_BYTE_TOKEN = re.compile("<0x([0-9A-F]{2})>")
#: A byte-level vocabulary spells these bytes as in Latin-1, and the rest from U+0100 on, in order.
_VISIBLE_BYTES = (*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100))
_SPELLED_BYTES = dict(enumerate((b for b in range(0x100) if b not in _VISIBLE_BYTES), 0x100))


class Tokenizer:
    """A model's tokenizer with its chat template."""

    def __init__(self, backend: Any, config: Mapping[str, Any], template: str | None) -> None:
        backend.no_truncation()
        backend.no_padding()
        self._backend = backend
        self._template_source = template
        self._named_tokens = {
            key: token
            for key, value in config.items()
            if key.endswith("_token")
            and isinstance(token := value.get("content") if isinstance(value, dict) else value, str)
        }
        added = backend.get_added_tokens_decoder()
        self._special = {index: token.content for index, token in added.items() if token.special}

    @property
    def has_chat_template(self) -> bool:
        return self._template_source is not None

    @property
    def eos_token_id(self) -> int | None:
        token = self._named_tokens.get("eos_token")
        return self._backend.token_to_id(token) if token else None

    def encode(self, text: str) -> list[int]:
        """A raw prompt, in which the names of special tokens mean those tokens."""
        _require_unicode(text)
        return list(_encode(self._backend, text, add_special_tokens=True).ids)

    def decode(self, token_ids: Sequence[int]) -> str:
        return str(self._backend.decode(token_ids, skip_special_tokens=True))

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
        return spelling.translate(_SPELLED_BYTES).encode("latin-1")

    def encode_chat(self, messages: Sequence[Message]) -> list[int]:
        """A conversation. Only the template writes special tokens: in a message they are text."""
        _require_messages(messages)
        written = "".join(value for message in messages for value in message.values())
        _require_unicode(written)
        if not any(name in written for name in self._special.values()):
            rendered = self._template.render(messages)
            return list(_encode(self._backend, rendered).ids)

        # A mark inside each such name hides it, so the special tokens that remain are the
        # template's. The stretches between them that hold a mark are then encoded as plain text.
        present = set(written)
        mark = next(chr(point) for point in _PRIVATE_USE if chr(point) not in present)
        names = "|".join(map(re.escape, self._special.values()))
        first_letters = re.compile(f"(?={names}).", re.DOTALL)
        hidden = [
            {key: first_letters.sub(rf"\g<0>{mark}", value) for key, value in message.items()}
            for message in messages
        ]
        return self._encode_marked(self._template.render(hidden), mark)

    def _encode_marked(self, text: str, mark: str) -> list[int]:
        encoding = _encode(self._backend, text)
        # An unknown character also comes out as a special token, but is not spelled like one.
        tokens = [
            (token_id, span, self._special.get(token_id) == text[slice(*span)].strip())
            for token_id, span in zip(encoding.ids, encoding.offsets, strict=True)
        ]
        groups = [list(group) for _, group in itertools.groupby(tokens, lambda token: token[2])]
        token_ids: list[int] = []
        for index, group in enumerate(groups):
            start = groups[index - 1][-1][1][1] if index else 0
            end = groups[index + 1][0][1][0] if index + 1 < len(groups) else len(text)
            if mark in text[start:end]:
                stretch = text[start:end].replace(mark, "")
                token_ids += _encode(self._plain_backend, stretch).ids
            else:
                token_ids += [token_id for token_id, _, _ in group]
        return token_ids

    @functools.cached_property
    def _plain_backend(self) -> Any:
        # A copy, because switching the shared one would race with other threads.
        backend = tokenizers.Tokenizer.from_str(self._backend.to_str())
        backend.encode_special_tokens = True
        return backend

    @functools.cached_property
    def _template(self) -> ChatTemplate:
        if self._template_source is None:
            fix = "Use an instruction-tuned model, or give a raw prompt."
            message = "This model has no chat template."
            raise InputError(Finding.error("chat-template-missing", message, fix))
        return ChatTemplate(self._template_source, self._named_tokens)


def load_tokenizer(source: ModelSource) -> Tokenizer | None:
    """The model's tokenizer; None for a model without one, which then takes token ids only."""
    if ready := source.ready_tokenizer():
        config = source.read_json("tokenizer_config.json")
        return Tokenizer(ready, config, config["chat_template"])
    path = source.find_any(_FAST_FILE, *_SLOW_FILES)
    if path is None:
        return None
    config = source.read_json("tokenizer_config.json")
    if _ADDED not in config and not {"bos_token", "eos_token"} <= config.keys():
        config |= source.read_json("special_tokens_map.json")  # where older models name them
    try:
        if path.name == _FAST_FILE:
            backend = tokenizers.Tokenizer.from_file(str(path))
            _add_listed_tokens(backend, config.get(_ADDED) or {})
        else:
            backend = _convert_with_transformers(source)
    except Exception as error:  # tokenizers raises plain Exception
        message = f"Cannot read {path}: {exception_text(error).strip()}"
        fix = "Download or copy it again."
        raise InputError(Finding.error("model-file-damaged", message, fix)) from error
    return Tokenizer(backend, config, _template_source(source, config))


def _encode(backend: Any, text: str, add_special_tokens: bool = False) -> Any:
    # Only the batch call releases the GIL, without which a long prompt would stall every stream.
    return backend.encode_batch([text], add_special_tokens=add_special_tokens)[0]


def _add_listed_tokens(backend: Any, listed: Mapping[str, Mapping[str, Any]]) -> None:
    """Fine-tunes often add or change tokens in the config alone, and there the config wins."""
    known, changed = backend.get_added_tokens_decoder(), []
    for index in sorted(listed, key=int):
        fields = {key: value for key, value in listed[index].items() if key in _TOKEN_FIELDS}
        own = known.get(int(index))
        if own is None or any(getattr(own, key) != value for key, value in fields.items()):
            changed.append(tokenizers.AddedToken(**fields))
    if changed:
        backend.add_tokens(changed)


def _convert_with_transformers(source: ModelSource) -> Any:
    from transformers import AutoTokenizer

    for companion in ("merges.txt", "special_tokens_map.json", "added_tokens.json"):
        source.find(companion)
    return AutoTokenizer.from_pretrained(source.folder, trust_remote_code=False).backend_tokenizer


def _template_source(source: ModelSource, config: Mapping[str, Any]) -> str | None:
    if path := source.find("chat_template.jinja"):  # the file wins over the config
        return path.read_text(encoding="utf-8-sig")
    template = config.get("chat_template")
    if isinstance(template, list):
        template = {entry["name"]: entry["template"] for entry in template}.get("default")
    return template or None


def _require_unicode(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        message = f"The prompt is not valid Unicode at character {error.start}."
        raise InputError(Finding.error("prompt-invalid", message, "Give it as UTF-8.")) from None


def _require_messages(messages: Sequence[Message]) -> None:
    def well_formed(message: object) -> bool:
        return (
            isinstance(message, Mapping)
            and {"role", "content"} <= message.keys()
            and all(isinstance(value, str) for value in message.values())
        )

    if not messages or not all(map(well_formed, messages)):
        message = "A conversation is a list of messages, each with a role and a content, as text."
        fix = 'For example: [{"role": "user", "content": "Hello"}].'
        raise InputError(Finding.error("prompt-invalid", message, fix))
