"""A caller's prompt as token ids that the model can take."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from accel.spi import Finding, InputError
from accel.text.tokenizer import Tokenizer, too_long_error

#: Text, or token ids.
Prompt = str | Sequence[int]


def require_tokenizer(tokenizer: Tokenizer | None) -> Tokenizer:
    if tokenizer is None:
        fix = "Put tokenizer.json beside config.json, or give token ids."
        message = "The model has no tokenizer, so it cannot read or match text."
        raise InputError(Finding.error("tokenizer-missing", message, fix))
    return tokenizer


def encode_prompt(
    prompt: Prompt, tokenizer: Tokenizer | None, context: int, vocab_size: int
) -> list[int]:
    """Raises InputError unless the ids are the model's and leave room for an answer."""
    if isinstance(prompt, str):
        prompt = require_tokenizer(tokenizer).encode(prompt, context)
    elif isinstance(prompt, bytes | bytearray | memoryview):
        raise _invalid("A prompt is text or a list of token ids, not bytes.", "Decode it first.")
    try:
        token_ids = list(map(operator.index, prompt))
    except TypeError:
        raise _invalid("A prompt is text or a list of token ids.") from None
    if not token_ids:
        raise _invalid("The prompt is empty.", "Give at least one token.")
    if len(token_ids) >= context:
        raise too_long_error(str(len(token_ids)), context)
    if outside := [token for token in token_ids if not 0 <= token < vocab_size]:
        message = f"The prompt holds token {outside[0]}; the model has {vocab_size}."
        raise _invalid(message, "Use the tokenizer that came with the model.")
    return token_ids


def _invalid(message: str, fix: str = "") -> InputError:
    return InputError(Finding.error("prompt-invalid", message, fix))
