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

_PREFIX = "tokenizer.ggml."
_SPACE = "\u2581"
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_WORD = rf"{_CONTRACTION}|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_LLAMA3 = rf"{_WORD}|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}"
_QWEN2 = rf"{_WORD}|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}"
_LEAD, _UPPER, _LOWER = (
    r"[^\r\n\p{L}\p{N}]?",
    r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]",
    r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]",
)
_CASED_WORD = f"(?:{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*)"
_SIGNS = r" ?[^\s\p{L}\p{N}]+[\r\n/]*"
_TEKKEN = rf"{_CASED_WORD}|\p{{N}}|{_SIGNS}|{_SPACES}"
_GPT4O = rf"{_CASED_WORD}{_CONTRACTION}?|\p{{N}}{{1,3}}|{_SIGNS}|{_SPACES}"
#: The file only names its way to cut text into words. These are the models' published patterns.
_WORD_PATTERNS = {
    "gpt-2": (_GPT2,),
    "smollm": (r"\p{N}", _GPT2),
    "qwen2": (_QWEN2,),
    "deepseek-r1-qwen": (_QWEN2,),
    "tekken": (_TEKKEN,),
    "gpt-4o": (_GPT4O,),
    **dict.fromkeys(("llama-bpe", "llama3", "llama-v3", "dbrx"), (_LLAMA3,)),
}
#: These look a whole word up before they merge, and begin a text with their start token.
_WHOLE_WORDS = ("llama-bpe", "llama3", "llama-v3", "tekken")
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
)


def build_tokenizer(header: Header) -> Any:
    """A `tokenizers.Tokenizer`; None for a file without a vocabulary."""
    values = _own_values(header)
    kind = values.get("model", "none")
    if kind in ("none", "no_vocab"):
        return None
    if kind not in ("gpt2", "llama"):
        raise unsupported(f"GGUF with a {kind} tokenizer")
    tokens = values["tokens"]
    vocabulary = {token: index for index, token in reversed(list(enumerate(tokens)))}
    tokenizer = (_byte_level if kind == "gpt2" else _sentencepiece)(values, vocabulary)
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
    usually_begins = kind == "llama" or values.get("pre") in _WHOLE_WORDS
    if values.get("add_bos_token", usually_begins) and "bos_token_id" in values:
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
    ends += [index for index, token in enumerate(values.get("tokens", ())) if token in _END_OF_TURN]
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
    name = values.get("pre")
    if name not in _WORD_PATTERNS:
        raise unsupported(f"GGUF with the pre-tokenizer {name!r}")
    merges = [tuple(merge.split(" ")) for merge in values.get("merges", ())]
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, ignore_merges=name in _WHOLE_WORDS))
    if _QWEN2 in _WORD_PATTERNS[name]:
        tokenizer.normalizer = normalizers.NFC()
    splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in _WORD_PATTERNS[name]]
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
    unknown = tokens[values.get("unknown_token_id", 0)]
    model = models.BPE(vocabulary, merges, unk_token=unknown, fuse_unk=True, byte_fallback=True)
    tokenizer = Tokenizer(model)
    encode = [normalizers.Replace(" ", _SPACE)]
    decode = [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    if values.get("add_space_prefix", True):
        encode.insert(0, normalizers.Prepend(_SPACE))
        decode.append(decoders.Strip(" ", left=1))
    tokenizer.normalizer, tokenizer.decoder = (
        normalizers.Sequence(encode),
        decoders.Sequence(decode),
    )
    return tokenizer
