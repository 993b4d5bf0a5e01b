"""How a request's tokens are chosen, and when it ends."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, Final

from pydantic import AfterValidator, BeforeValidator, Field, StrictStr

from accel.models.generation_config import (
    FOLLOWED_KEYS,
    GenerationConfig,
    MinP,
    RepetitionPenalty,
    Temperature,
    TokenIds,
    TokenSequences,
    TopK,
)
from accel.options import OptionGroup, build, option
from accel.text.grammar import OutputFormat, grammar_error
from accel.values import (
    Count,
    JsonObject,
    PositiveCount,
    Several,
    Share,
    Switch,
    Whole,
    expected,
    real,
    whole,
)

#: Below this, dividing by the temperature overflows, and the choice is greedy in any case.
_LEAST_TEMPERATURE = 1e-5
MOST_LOGPROBS = 20
_MOST_BIAS = 100
_FORMATS: Final = ("json_schema", "regex", "choice", "grammar")


def _bias_pairs(value: Any) -> Any:
    """From a mapping, from pairs, or from texts such as 504=-100."""
    entries = [value] if isinstance(value, str) else value
    entries = entries.items() if isinstance(entries, Mapping) else entries
    if not isinstance(entries, Iterable):
        return value
    return [entry.split("=") if isinstance(entry, str) else entry for entry in entries]


Penalty = Annotated[float, real(-2, 2)]
Bias = Annotated[float, real(-_MOST_BIAS, _MOST_BIAS)]
TopCount = Annotated[int, whole(0, MOST_LOGPROBS)]
_SomeText = Annotated[StrictStr, Field(min_length=1), expected("text of one character or more")]
_LogitBias = Annotated[
    tuple[tuple[Count, Bias], ...],
    BeforeValidator(_bias_pairs),
    AfterValidator(lambda pairs: tuple(dict(pairs).items())),
    expected(f"token ids, each with a bias from -{_MOST_BIAS} to {_MOST_BIAS}"),
]


@dataclass(frozen=True)
class SamplingParams(OptionGroup):
    """What `generation_config.json` can set defaults to None, which is the model's own value."""

    max_tokens: PositiveCount = option(512, "Generate at most this many tokens.")
    temperature: Temperature | None = option(
        None, "0 is greedy. Default: the model's own, or else greedy.", "T"
    )
    top_p: Share | None = option(
        None, "Sample from the likeliest tokens that make up this share.", "P"
    )
    top_k: TopK | None = option(
        None, "Sample from this many of the likeliest tokens; 0 or -1 for all.", "K"
    )
    seed: Whole | None = option(None, "Makes sampling repeatable.")
    stop: Several[_SomeText] = option((), "Stop before this text.", "TEXT", repeats=True)
    stop_token_ids: TokenIds = option((), "Stop at this token.", "ID", repeats=True)
    ignore_eos: Switch = option(False, "Go on past the model's end-of-text tokens.")
    presence_penalty: Penalty = option(
        0.0, "Taken once from the logit of each token generated so far.", "X"
    )
    frequency_penalty: Penalty = option(
        0.0, "Taken from a token's logit for each time it was generated.", "X"
    )
    repetition_penalty: RepetitionPenalty | None = option(
        None, "Scales down the logits of all tokens so far; 1 for none.", "X"
    )
    logit_bias: _LogitBias = option((), "Add this to a token's logit.", "ID=BIAS", repeats=True)
    logprobs: TopCount | None = option(
        None, "Report each token's log-probability, and this many of the likeliest."
    )
    min_p: MinP | None = option(
        None, "Sample from tokens with at least this share of the top probability; 0 for all.", "P"
    )
    min_tokens: Count | None = option(None, "Generate this many tokens before an end token.")
    suppress_tokens: TokenIds | None = option(
        None, "Never generate this token.", "ID", repeats=True
    )
    bad_words_ids: TokenSequences | None = option(
        None, "Never generate these tokens in a row.", "ID,ID", repeats=True
    )
    no_repeat_ngram_size: Count | None = option(
        None, "Never repeat a run of this many tokens; 0 for no such rule."
    )
    json_schema: JsonObject | None = option(None, "Answer in JSON of this schema.", "JSON")
    regex: _SomeText | None = option(None, "Answer with a match of this.", "REGEX")
    choice: Several[_SomeText] = option((), "Answer with one of these.", "TEXT", repeats=True)
    grammar: _SomeText | None = option(None, "Answer in this Lark or GBNF grammar.", "TEXT")

    @property
    def output_format(self) -> OutputFormat | None:
        """Raises InputError if several are set."""
        given = [OutputFormat(kind, value) for kind in _FORMATS if (value := getattr(self, kind))]
        if len(given) > 1:
            raise grammar_error(f"`{given[0].kind}` is set too", given[1].kind)
        return given[0] if given else None

    def with_defaults(self, model: GenerationConfig) -> SamplingParams:
        """Fill in what the caller left open. What the model leaves open too stays None."""
        defaults = {name: getattr(model, name) for name in FOLLOWED_KEYS.values()}
        if not model.do_sample and (self.top_p, self.top_k, self.min_p) != (None, None, None):
            # These would mean nothing to a greedy choice.
            defaults["temperature"] = 1.0
        unset = [name for name in defaults if getattr(self, name) is None]
        return replace(self, **{name: defaults[name] for name in unset})

    def changed(self, **values: Any) -> SamplingParams:
        """A copy with these fields. An unknown name gets a suggestion."""
        return build(SamplingParams, {**vars(self), **values}) if values else self

    def variants(self, n: int) -> list[SamplingParams]:
        """For `n` answers to one prompt, which a seed must not make alike."""
        if (seed := self.seed) is None:
            return [self] * n
        # Away from zero, because -1 and 1 draw the same.
        return [self.changed(seed=seed - at if seed < 0 else seed + at) for at in range(n)]

    def tokens_outside(self, vocab_size: int) -> Iterator[tuple[str, int]]:
        """Each token whose logit is to be changed and that the model lacks, after its field."""
        named = {
            "logit_bias": (token for token, _ in self.logit_bias),
            "suppress_tokens": self.suppress_tokens or (),
            "bad_words_ids": (token for word in self.bad_words_ids or () for token in word),
        }
        return (
            (name, token) for name, ids in named.items() for token in ids if token >= vocab_size
        )

    @property
    def greedy(self) -> bool:
        return (self.temperature or 0.0) < _LEAST_TEMPERATURE
