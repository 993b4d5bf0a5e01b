"""How a request's tokens are chosen, and when it ends."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from accel.options import OptionGroup, Parser, build, fraction, option, real, several, switch, whole

#: Below this, dividing by the temperature overflows, and the choice is greedy in any case.
_LEAST_TEMPERATURE = 1e-5
MOST_LOGPROBS = 20
MOST_BIAS = 100
_FROM_THE_MODEL = ("temperature", "top_p", "top_k", "repetition_penalty")


def _stop_string(value: Any) -> str:
    if not isinstance(value, str) or not value:
        raise ValueError("text of one character or more")
    return value


def _between(least: float, most: float) -> Parser:
    return real(f"a number from {least} to {most}", lambda number: least <= number <= most)


def _logprobs(value: Any) -> int:
    count: int = whole(0)(value)
    if count > MOST_LOGPROBS:
        raise ValueError(f"{MOST_LOGPROBS} or less")
    return count


def _logit_bias(value: Any) -> tuple[tuple[int, float], ...]:
    """From a mapping, from pairs, or from texts such as 504=-100."""
    token_id, bias = whole(0), _between(-MOST_BIAS, MOST_BIAS)
    try:
        entries = [value] if isinstance(value, str) else value
        entries = entries.items() if isinstance(entries, Mapping) else entries
        pairs = (entry.split("=") if isinstance(entry, str) else entry for entry in entries)
        return tuple({token_id(key): bias(amount) for key, amount in pairs}.items())
    except (TypeError, ValueError):
        raise ValueError(f"token ids, each with a bias from -{MOST_BIAS} to {MOST_BIAS}") from None


@dataclass(frozen=True)
class SamplingParams(OptionGroup):
    """Temperature, top-p, top-k and the repetition penalty default to the model's own."""

    max_tokens: int = option(512, whole(1), "Generate at most this many tokens.")
    temperature: float | None = option(
        None,
        real("a number, 0 or more", lambda number: number >= 0),
        "0 is greedy. Default: the model's own, or else greedy.",
        "T",
    )
    top_p: float | None = option(
        None, fraction, "Sample from the likeliest tokens that make up this share.", "P"
    )
    top_k: int | None = option(
        None, whole(-1), "Sample from this many of the likeliest tokens; 0 or -1 for all.", "K"
    )
    seed: int | None = option(None, whole(), "Makes sampling repeatable.")
    stop: tuple[str, ...] = option(
        (), several(_stop_string), "Stop before this text.", "TEXT", repeats=True
    )
    stop_token_ids: tuple[int, ...] = option(
        (), several(whole(0)), "Stop at this token.", "ID", repeats=True
    )
    ignore_eos: bool = option(False, switch, "Go on past the model's end-of-text tokens.")
    presence_penalty: float = option(
        0.0, _between(-2, 2), "Taken once from the logit of each token generated so far.", "X"
    )
    frequency_penalty: float = option(
        0.0, _between(-2, 2), "Taken from a token's logit for each time it was generated.", "X"
    )
    repetition_penalty: float | None = option(
        None, _between(0.01, 100), "Scales down the logits of all tokens so far; 1 for none.", "X"
    )
    logit_bias: tuple[tuple[int, float], ...] = option(
        (), _logit_bias, "Add this to a token's logit.", "ID=BIAS", repeats=True
    )
    logprobs: int | None = option(
        None, _logprobs, "Report each token's log-probability, and this many of the likeliest."
    )

    def with_defaults(self, generation_config: Mapping[str, Any]) -> SamplingParams:
        """Fill in what the caller left open."""
        defaults: dict[str, Any] = {}
        if generation_config.get("do_sample"):
            defaults = {"temperature": 1.0, **generation_config}
        elif self.top_p is not None or self.top_k is not None:
            defaults = {"temperature": 1.0}  # these would mean nothing to a greedy choice
        defaults["repetition_penalty"] = generation_config.get("repetition_penalty")
        unset = [name for name in _FROM_THE_MODEL if getattr(self, name) is None]
        return replace(self, **{name: defaults[name] for name in unset if name in defaults})

    def changed(self, **values: Any) -> SamplingParams:
        """A copy with these fields. An unknown name gets a suggestion."""
        return build(SamplingParams, {**vars(self), **values}) if values else self

    @property
    def greedy(self) -> bool:
        return (self.temperature or 0.0) < _LEAST_TEMPERATURE
