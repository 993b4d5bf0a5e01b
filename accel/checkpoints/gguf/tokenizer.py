"""Builds the tokenizer that a GGUF file's vocabulary describes."""

from __future__ import annotations

from typing import Any

from gguf.constants import TokenType
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
)

from accel.checkpoints.base import unsupported
from accel.checkpoints.gguf.header import Header
from accel.checkpoints.gguf.pretokenizers import PRE_TOKENIZERS

_PREFIX = "tokenizer.ggml."
_SPACE = "\u2581"
#: Phi-3's added tokens, except these, swallow the white space after them. No file says so.
_PHI3_KEEP_SPACE = ("<unk>", "<s>", "<|endoftext|>")
#: Files often name only the token that ends a document, while a chat's turn ends with these.
_END_OF_TURN = (
    "<|eot_id|>",
    "<|eom_id|>",
    "<|im_end|>",
    "<|end|>",
    "<end_of_turn>",
    "<|endoftext|>",
    "<|end_of_text|>",
    "<turn|>",
    "<|tool_response>",
    "<|return|>",
    "<|call|>",
    "[e~[",
)
#: A vocabulary with these is gpt-oss's. There `<|end|>` only closes a message, such as reasoning.
_HARMONY = ("<|return|>", "<|call|>")


def build_tokenizer(header: Header) -> Any:
    """A `tokenizers.Tokenizer`; None for a file without a vocabulary."""
    values = _own_values(header)
    kind = values.get("model", "none")
    if kind in ("none", "no_vocab"):
        return None
    if kind not in _BUILDERS:
        raise unsupported(f"GGUF with a {kind} tokenizer")
    tokens = values["tokens"]
    vocabulary = {token: index for index, token in reversed(list(enumerate(tokens)))}
    tokenizer = _BUILDERS[kind](values, vocabulary)
    is_phi3 = kind == "llama" and header.values["general.architecture"] == "phi3"
    tokenizer.add_tokens(
        [
            AddedToken(
                token,
                special=type != TokenType.USER_DEFINED,
                normalized=False,
                rstrip=is_phi3 and token not in _PHI3_KEEP_SPACE,
            )
            for token, type in zip(tokens, values.get("token_type", ()), strict=False)
            if token and type in (TokenType.CONTROL, TokenType.UNKNOWN, TokenType.USER_DEFINED)
        ]
    )
    usually_begins = kind != "gpt2" or PRE_TOKENIZERS[values["pre"]].begins
    # The first files of Gemma 4 wrongly say that it needs no start token.
    begins = kind == "gemma4" or values.get("add_bos_token", usually_begins)
    if begins and "bos_token_id" in values:
        start = {"id": "start", "ids": [values["bos_token_id"]]}
        start["tokens"] = [tokens[values["bos_token_id"]]]
        tokenizer.post_processor = processors.TemplateProcessing("start $A", None, [start])
    return tokenizer


def tokenizer_config(header: Header) -> dict[str, Any]:
    values = _own_values(header)
    tokens = values.get("tokens", ())
    names = {"bos": "bos", "eos": "eos", "unknown": "unk", "padding": "pad"}
    return {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "chat_template": header.values.get("tokenizer.chat_template"),
        **{
            f"{name}_token": tokens[index]
            for key, name in names.items()
            if (index := values.get(f"{key}_token_id")) in range(len(tokens))
        },
    }


def generation_config(header: Header) -> dict[str, Any]:
    values = _own_values(header)
    ends = [values[key] for name in ("eos", "eot", "eom") if (key := f"{name}_token_id") in values]
    named = {token: i for i, token in enumerate(values.get("tokens", ())) if token in _END_OF_TURN}
    ends += named.values()
    if all(token in named for token in _HARMONY):
        ends = [index for index in ends if index != named.get("<|end|>")]
    sampling = {"temp": "temperature", "top_p": "top_p", "top_k": "top_k"}
    return {
        "eos_token_id": list(dict.fromkeys(ends)),
        **{
            name: header.values[f"general.sampling.{key}"]
            for key, name in sampling.items()
            if f"general.sampling.{key}" in header.values
        },
    }


def _own_values(header: Header) -> dict[str, Any]:
    values = header.values.items()
    return {key.removeprefix(_PREFIX): value for key, value in values if key.startswith(_PREFIX)}


def _byte_level(values: dict[str, Any], vocabulary: dict[str, int]) -> Any:
    name: Any = values.get("pre")
    if name not in PRE_TOKENIZERS:
        raise unsupported(f"GGUF with the pre-tokenizer {name!r}")
    way = PRE_TOKENIZERS[name]
    tokenizer = Tokenizer(models.BPE(vocabulary, _merges(values), ignore_merges=way.whole_words))
    if values.get("normalizer.nfc", way.nfc):
        tokenizer.normalizer = normalizers.NFC()
    splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in way.patterns]
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*splits, to_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def _sentencepiece(values: dict[str, Any], vocabulary: dict[str, int]) -> Any:
    # SentencePiece joins the neighbours that make the best-scoring token. As a list of merges,
    # that is every way to cut each token in two, in the order of the scores.
    tokens, scores = values["tokens"], values["scores"]
    types = values.get("token_type") or [TokenType.NORMAL] * len(tokens)
    merges = [
        (token[:cut], token[cut:])
        for token, index in sorted(vocabulary.items(), key=lambda item: (-scores[item[1]], item[1]))
        if types[index] == TokenType.NORMAL
        for cut in range(1, len(token))
        if token[:cut] in vocabulary and token[cut:] in vocabulary
    ]
    return _over_characters(values, vocabulary, merges, values.get("add_space_prefix", True))


def _gemma4(values: dict[str, Any], vocabulary: dict[str, int]) -> Any:
    return _over_characters(values, vocabulary, _merges(values), values.get("add_space_prefix"))


def _merges(values: dict[str, Any]) -> list[tuple[str, ...]]:
    return [tuple(merge.split(" ")) for merge in values.get("merges", ())]


def _over_characters(
    values: dict[str, Any], vocabulary: dict[str, int], merges: list[Any], space_first: bool | None
) -> Any:
    """Merges over the whole text, in which a character that has no token falls back to bytes."""
    unknown = values["tokens"][values.get("unknown_token_id", 0)]
    model = models.BPE(vocabulary, merges, unk_token=unknown, fuse_unk=True, byte_fallback=True)
    tokenizer = Tokenizer(model)
    encode = [normalizers.Replace(" ", _SPACE)]
    decode = [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    if space_first:
        encode.insert(0, normalizers.Prepend(_SPACE))
        decode.append(decoders.Strip(" ", left=1))
    tokenizer.normalizer, tokenizer.decoder = (
        normalizers.Sequence(encode),
        decoders.Sequence(decode),
    )
    return tokenizer


_BUILDERS = {"gpt2": _byte_level, "llama": _sentencepiece, "gemma4": _gemma4}
