"""How each byte-level vocabulary cuts text into words. A GGUF file only names its way."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple


class PreTokenizer(NamedTuple):
    #: The model's published patterns. Each cuts the pieces that the earlier ones leave.
    patterns: tuple[str, ...]
    #: A word is looked up whole before anything is merged.
    whole_words: bool = False
    #: A text begins with the start token, unless the file says otherwise.
    begins: bool = False
    nfc: bool = False


_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_DIGIT, _THREE_DIGITS = r"\p{N}", r"\p{N}{1,3}"
_UPPER, _LOWER = r"\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}", r"\p{Ll}\p{Lm}\p{Lo}\p{M}"


def _uncased(digits: str, letters: str = r"\p{L}") -> str:
    signs = rf" ?[^\s{letters}\p{{N}}]+[\r\n]*"
    return f"{_CONTRACTION}|{_LEAD}[{letters}]+|{digits}|{signs}|{_SPACES}"


def _cased(digits: str, ending: str = "", after_signs: str = "/", only: str = "") -> str:
    """A capital begins a new word."""
    upper, lower = f"[{_UPPER}{only}]", f"[{_LOWER}{only}]"
    word = f"(?:{_LEAD}{upper}*{lower}+|{_LEAD}{upper}+{lower}*){ending}"
    return rf"{word}|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n{after_signs}]*|{_SPACES}"


_LLAMA3 = (_uncased(_THREE_DIGITS),)
_QWEN2 = (_uncased(_DIGIT),)
_GPT4O = (_cased(_THREE_DIGITS, f"{_CONTRACTION}?"),)
KIMI = r"\p{Han}+|" + _cased(_THREE_DIGITS, f"{_CONTRACTION}?", "", r"&&[^\p{Han}]")
_FALCON = (r"[\p{P}$+<=>^~|`]+", _GPT2, "[0-9]{3}")
_ASIAN = r"[\x{800}-\x{9FA5}\x{AC00}-\x{D7FF}]+"
_DEEPSEEK_CODER = (r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", _ASIAN, _DIGIT)
_DEEPSEEK_LLM = (
    r"[\r\n]",
    # Letters that have a case, but for Georgian's and mathematics'.
    r"\s?[\p{LC}&&[^\x{10C6}-\x{10FF}\x{2D00}-\x{2D2F}\x{1D400}-\x{1D7CB}]]+",
    r"\s?[!-/:-~\x{FF01}-\x{FF0F}\x{FF1A}-\x{FF5E}\x{2018}-\x{201F}\x{3000}-\x{3002}]+",
    r"\s+$",
    _ASIAN,
    r"\p{N}+",
)
_DEEPSEEK_V3 = (
    _THREE_DIGITS,
    r"[\x{4E00}-\x{9FA5}\x{3040}-\x{30FF}]+",
    r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|"
    + _SPACES,
)

_BY_NAMES = {
    "gpt-2 phi-2 gigachat a.x-4.0 mellum exaone4 trillion granite-docling": PreTokenizer((_GPT2,)),
    "mpt olmo": PreTokenizer((_GPT2,), nfc=True),
    "smollm starcoder refact codeshell exaone minerva-7b mellum2": PreTokenizer((_DIGIT, _GPT2)),
    "command-r": PreTokenizer((_DIGIT, _GPT2), nfc=True),
    "falcon": PreTokenizer(_FALCON),
    "llama-bpe llama3 llama-v3 falcon3 falcon-h1 midm-2.0 lfm2": PreTokenizer(
        _LLAMA3, whole_words=True, begins=True
    ),
    "dbrx smaug-bpe chatglm-bpe": PreTokenizer(_LLAMA3),
    "glm4 glm5": PreTokenizer(_LLAMA3, whole_words=True),
    "minicpm5": PreTokenizer((_THREE_DIGITS, _uncased(r"\p{N}+")), whole_words=True),
    "qwen2 deepseek-r1-qwen": PreTokenizer(_QWEN2, nfc=True),
    "stablelm2 hunyuan solar-open megrez kormo": PreTokenizer(_QWEN2),
    "qwen35": PreTokenizer((_uncased(_DIGIT, r"\p{L}\p{M}"),)),
    "tekken pixtral": PreTokenizer((_cased(_DIGIT),), whole_words=True, begins=True),
    "gpt-4o llama4 kanana2": PreTokenizer(_GPT4O),
    "minimax-m2": PreTokenizer(_GPT4O, nfc=True),
    "kimi-k2": PreTokenizer((KIMI,)),
    "deepseek-llm": PreTokenizer(_DEEPSEEK_LLM),
    "deepseek-coder": PreTokenizer(_DEEPSEEK_CODER),
    "deepseek-v3 hunyuan-dense joyai-llm": PreTokenizer(_DEEPSEEK_V3),
}
#: By the value of `tokenizer.ggml.pre`.
PRE_TOKENIZERS: Mapping[str, PreTokenizer] = {
    name: way for names, way in _BY_NAMES.items() for name in names.split()
}
