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
_END_OF_TURN = {
    "<|eot_id|>",
    "<|eom_id|>",
    "<|im_end|>",
    "<|end|>",
    "<end_of_turn>",
    "<|endoftext|>",
    "<|end_of_text|>",
    "<eos>",
    "<turn|>",
    "<|tool_response>",
    "<|return|>",
    "<|call|>",
    "[e~[",
    "[EOT]",
    "[EOS]",
    "<\uff5cend\u2581of\u2581sentence\uff5c>",
}
#: A vocabulary with these is gpt-oss's. There `<|end|>` only closes a message, such as reasoning.
_HARMONY = ("<|return|>", "<|call|>")
#: These are special in Gemma 4's tokenizer. The converter unmarks them for llama.cpp's parser.
_GEMMA4_MARKERS = (
    *("<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>"),
    *("<|tool_response>", "<tool_response|>", '<|"|>'),
)
#: The keys under `general.sampling`, with their names in generation_config.json.
_SAMPLING = {"temp": "temperature", "top_p": "top_p", "top_k": "top_k", "min_p": "min_p"}
_ADDED_TYPES = (TokenType.CONTROL, TokenType.UNKNOWN, TokenType.USER_DEFINED)


def build_tokenizer(header: Header) -> Any:
    """A `tokenizers.Tokenizer`; None for a file without a vocabulary."""
    values = _own_values(header)
    kind = values.get("model", "none")
    if kind in ("none", "no_vocab"):
        return None
    if kind not in _BUILDERS:
        raise unsupported(f"GGUF with a {kind} tokenizer")
    tokens, ends = values["tokens"], _end_tokens(values)
    types = values.get("token_type") or [TokenType.NORMAL] * len(tokens)
    # The converter makes up names for the embedding's spare rows. They stand for no text.
    size = 1 + max(index for index, type in enumerate(types) if type != TokenType.UNUSED)
    vocabulary = {token: index for index, token in reversed(list(enumerate(tokens[:size])))}
    tokenizer = _BUILDERS[kind](values, vocabulary)
    is_phi3 = kind == "llama" and header.values["general.architecture"] == "phi3"
    tokenizer.add_tokens(
        [
            AddedToken(
                token,
                special=type != TokenType.USER_DEFINED or index in ends or token in _GEMMA4_MARKERS,
                normalized=False,
                rstrip=is_phi3 and token not in _PHI3_KEEP_SPACE,
            )
            for index, (token, type) in enumerate(zip(tokens[:size], types, strict=False))
            if token and (type in _ADDED_TYPES or index in ends)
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
    given = {name: header.values.get(f"general.sampling.{key}") for key, name in _SAMPLING.items()}
    # No key stands for do_sample, without which these would be ignored.
    given["do_sample"] = any(value is not None for value in given.values()) or None
    given["repetition_penalty"] = header.values.get("general.sampling.penalty_repeat")
    given["suppress_tokens"] = values.get("suppress_tokens")
    given["eos_token_id"] = _end_tokens(values)
    return {name: value for name, value in given.items() if value is not None}


def _end_tokens(values: dict[str, Any]) -> list[int]:
    ends = [values[key] for name in ("eos", "eot", "eom") if (key := f"{name}_token_id") in values]
    named = {token: i for i, token in enumerate(values.get("tokens", ())) if token in _END_OF_TURN}
    ends += named.values()
    if all(token in named for token in _HARMONY):
        ends = [index for index in ends if index != named.get("<|end|>")]
    return list(dict.fromkeys(ends))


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
