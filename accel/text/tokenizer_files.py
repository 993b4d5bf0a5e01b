"""Reads a tokenizer and its chat template from a model's files."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tokenizers

from accel.checkpoints.source import ModelSource
from accel.spi import Finding, InputError
from accel.spi.text import exception_text
from accel.text.tiktoken_file import read_tiktoken
from accel.text.tokenizer import SPELLED_BYTES, VISIBLE_BYTES, Tokenizer

_FAST_FILE = "tokenizer.json"
_SLOW_FILES = ("tokenizer.model", "vocab.json")
_TIKTOKEN_FILE = "tiktoken.model"
_ADDED = "added_tokens_decoder"
_TOKEN_FIELDS = ("content", "single_word", "lstrip", "rstrip", "normalized", "special")


def load_tokenizer(source: ModelSource, chat_template: str | None = None) -> Tokenizer | None:
    """The model's tokenizer; None for a model without one, which then takes token ids only.

    `chat_template`, a file's path or a template itself, replaces the model's own.
    """
    given = chat_template and _given_template(chat_template)
    if ready := source.ready_tokenizer():
        config = source.read_json("tokenizer_config.json")
        return Tokenizer(ready, config, given or config["chat_template"])
    path = source.find_any(_FAST_FILE, *_SLOW_FILES, _TIKTOKEN_FILE)
    if path is None:
        return None
    config = source.read_json("tokenizer_config.json")
    if path.name == _TIKTOKEN_FILE and "tokenization_kimi." not in str(config.get("auto_map")):
        return None  # the file does not say how text is split, and only Kimi's way is known
    if _ADDED not in config and not {"bos_token", "eos_token"} <= config.keys():
        config |= source.read_json("special_tokens_map.json")  # where older models name them
    try:
        if path.name == _FAST_FILE:
            backend = tokenizers.Tokenizer.from_file(str(path))
            _add_listed_tokens(backend, config.get(_ADDED) or {})
        elif path.name == _TIKTOKEN_FILE:
            spelled = {byte: chr(byte) for byte in VISIBLE_BYTES}
            spelled |= {byte: chr(code) for code, byte in SPELLED_BYTES.items()}
            backend = read_tiktoken(path, spelled, config.get(_ADDED) or {})
        else:
            backend = _convert_with_transformers(source)
    except Exception as error:  # tokenizers raises plain Exception
        message = f"Cannot read {path}: {exception_text(error).strip()}"
        fix = "Download or copy it again."
        raise InputError(Finding.error("model-file-damaged", message, fix)) from error
    return Tokenizer(backend, config, given or _template_source(source, config))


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


def _given_template(given: str) -> str:
    if "{{" in given or "{%" in given:
        return given
    try:
        return Path(given).expanduser().read_text(encoding="utf-8-sig")
    except (OSError, ValueError) as error:
        message = f"Cannot read the chat template {given}: {exception_text(error)}"
        fix = "Give the path of a Jinja file in UTF-8, or the template itself."
        raise InputError(Finding.error("setting-invalid", message, fix)) from None


def _template_source(source: ModelSource, config: Mapping[str, Any]) -> str | None:
    if path := source.find("chat_template.jinja"):  # the file wins over the config
        return path.read_text(encoding="utf-8-sig")
    template = config.get("chat_template")
    if isinstance(template, list):
        template = {entry["name"]: entry["template"] for entry in template}.get("default")
    return template or None
