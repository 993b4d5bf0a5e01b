"""A model's generation_config.json, checked. A key that changes the answer is followed or named."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, get_type_hints

from pydantic import BeforeValidator, Field

from accel.checkpoints.filenames import CONFIG
from accel.checkpoints.source import ModelSource
from accel.models.config import Config, invalid_config
from accel.spi import Finding
from accel.values import Count, Several, Share, Whole, expected, real, whole

GENERATION_CONFIG = "generation_config.json"

#: Each key that is followed, with its field in `GenerationConfig` and in `SamplingParams`.
FOLLOWED_KEYS = {
    "temperature": "temperature",
    "top_p": "top_p",
    "top_k": "top_k",
    "min_p": "min_p",
    "repetition_penalty": "repetition_penalty",
    "min_new_tokens": "min_tokens",
    "suppress_tokens": "suppress_tokens",
    "bad_words_ids": "bad_words_ids",
    "no_repeat_ngram_size": "no_repeat_ngram_size",
}
#: Keys that change transformers' answer and are not followed, with the values that ask for nothing.
#: null and an empty list or object never ask for anything. Keys that only tune beam search are left
#: out, since `num_beams` is named.
UNFOLLOWED_KEYS: Mapping[str, tuple[Any, ...]] = {
    "max_length": (20,),  # the default, which transformers 4 wrote into many files
    "max_new_tokens": (),
    "min_length": (0, 1),  # the prompt counts
    "max_time": (),
    "stop_strings": (),
    "num_beams": (1,),
    "num_return_sequences": (1,),
    "constraints": (),
    "force_words_ids": (),
    "penalty_alpha": (0,),
    "dola_layers": (),
    "top_h": (),
    "typical_p": (1,),
    "epsilon_cutoff": (0,),
    "eta_cutoff": (0,),
    "encoder_repetition_penalty": (1,),
    "encoder_no_repeat_ngram_size": (0,),
    "exponential_decay_length_penalty": (),
    "forced_bos_token_id": (),
    "forced_eos_token_id": (),
    "begin_suppress_tokens": (),
    "sequence_bias": (),
    "guidance_scale": (1,),
    "token_healing": (False,),
    "watermarking_config": (),
}
#: transformers reads these only under `do_sample`.
_WHEN_SAMPLING = frozenset(
    {"temperature", "top_p", "top_k", "min_p", "top_h", "typical_p", "epsilon_cutoff", "eta_cutoff"}
)


def _split_commas(value: Any) -> Any:
    return value.split(",") if isinstance(value, str) else value


# A request's values have the same types.
Temperature = Annotated[float, real(0)]
TopK = Annotated[int, whole(-1)]
MinP = Annotated[float, real(0, 1)]
RepetitionPenalty = Annotated[float, real(0.01, 100)]
TokenIds = Annotated[Several[Count], expected("a token id or a list of them")]
TokenSequences = Annotated[
    Several[Annotated[tuple[Count, ...], Field(min_length=1), BeforeValidator(_split_commas)]],
    expected("lists of token ids, such as [[504, 17]], or 504,17 in a flag"),
]
_EndTokens = Annotated[Several[Whole], expected("a token id or a list of them")]


@dataclass(frozen=True, kw_only=True)
class GenerationConfig:
    """What a model's files say about generating with it."""

    #: All are in the vocabulary.
    eos_token_ids: tuple[int, ...] = ()
    do_sample: bool = False
    #: These four are None unless `do_sample` is set.
    temperature: Temperature | None = None
    top_p: Share | None = None
    top_k: TopK | None = None
    min_p: MinP | None = None
    repetition_penalty: RepetitionPenalty | None = None
    min_tokens: Count | None = None
    suppress_tokens: TokenIds | None = None
    bad_words_ids: TokenSequences | None = None
    no_repeat_ngram_size: Count | None = None
    findings: tuple[Finding, ...] = ()


def read_generation_config(source: ModelSource, vocab_size: int, context: int) -> GenerationConfig:
    """Raises InputError, naming the file and the key. `context` is the model's own limit."""
    file = Config(source.read_json(GENERATION_CONFIG), GENERATION_CONFIG)
    do_sample = file.switch("do_sample")
    ends, findings = _end_tokens(file, Config(source.read_json(CONFIG)), vocab_size)

    values = _followed(file, do_sample)
    words = values.get("bad_words_ids", ())
    for key, tokens in [
        ("suppress_tokens", values.get("suppress_tokens", ())),
        *(("bad_words_ids", word) for word in words),
    ]:
        if max(tokens, default=0) >= vocab_size:
            raise invalid_config(_outside_text(key, file, max(tokens), vocab_size))
    if words:  # as in transformers, an end token alone is never a bad word
        values["bad_words_ids"] = tuple(w for w in words if len(w) > 1 or w[0] not in ends)

    if keys := list(_unfollowed(file, do_sample, context)):
        findings += (_unfollowed_finding(keys),)
    return GenerationConfig(eos_token_ids=ends, do_sample=do_sample, findings=findings, **values)


def _end_tokens(
    file: Config, model: Config, vocab_size: int
) -> tuple[tuple[int, ...], tuple[Finding, ...]]:
    key = "eos_token_id"
    where = next((each for each in (file, model) if each.has(key)), model.section("text_config"))
    listed = where.get(key, _EndTokens, ())
    ends = tuple(token for token in listed if 0 <= token < vocab_size)
    if ends == listed:
        return ends, ()
    # No error: a model that was made smaller often keeps its family's id, and runs well.
    stray = next(token for token in listed if token not in ends)
    message = f"{_outside_text(key, where, stray, vocab_size)} It will never end an answer."
    fix = "Correct the file, or name the right token with --stop-token-ids."
    return ends, (Finding.warning("end-token-unknown", message, fix, token=stray),)


def _outside_text(key: str, where: Config, token: int, vocab_size: int) -> str:
    return f"{key} in {where.filename} names token {token}; the model has {vocab_size} tokens."


def _followed(file: Config, do_sample: bool) -> dict[str, Any]:
    if file.values.get("top_p") == 0:  # transformers then keeps only the likeliest token
        file = Config({**file.values, "top_p": None, "top_k": 1}, file.filename)
    kinds = get_type_hints(GenerationConfig, include_extras=True)
    values: dict[str, Any] = {"temperature": 1.0} if do_sample else {}
    for key, name in FOLLOWED_KEYS.items():
        if file.has(key):
            value = file.get(key, kinds[name])
            if do_sample or key not in _WHEN_SAMPLING:
                values[name] = value
    return values


def _unfollowed(file: Config, do_sample: bool, context: int) -> Iterator[str]:
    for key, neutral in UNFOLLOWED_KEYS.items():
        value = file.values.get(key)
        if value in (None, [], {}, *neutral) or (key in _WHEN_SAMPLING and not do_sample):
            continue
        if key in ("max_length", "max_new_tokens") and file.count(key) >= context:
            continue
        yield key
    if file.values.get("cache_implementation") == "quantized":
        yield "cache_implementation"


def _unfollowed_finding(keys: list[str]) -> Finding:
    message = (
        f"{GENERATION_CONFIG} sets {', '.join(keys)}, which Accel does not follow, so an answer "
        "can differ from transformers'."
    )
    flags = {"max_length": "--max-tokens", "max_new_tokens": "--max-tokens"}
    flags |= {"min_length": "--min-tokens", "stop_strings": "--stop"}
    fixes = [f"For {key}, pass {flags[key]}." for key in keys if key in flags]
    fix = " ".join([*fixes, "Remove from the file what you do not need."])
    return Finding.warning("generation-config-not-followed", message, fix, keys=keys)
