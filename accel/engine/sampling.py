"""How a request's tokens are chosen, and when it ends."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from accel.options import OptionGroup, fraction, option, real, several, switch, whole

#: Below this, dividing by the temperature overflows, and the choice is greedy in any case.
_LEAST_TEMPERATURE = 1e-5


def _stop_string(value: Any) -> str:
    if not isinstance(value, str) or not value:
        raise ValueError("text of one character or more")
    return value


@dataclass(frozen=True)
class SamplingParams(OptionGroup):
    """Temperature, top-p and top-k default to the model's generation_config.json."""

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

    def with_defaults(self, generation_config: Mapping[str, Any]) -> SamplingParams:
        """Fill in what the caller left open."""
        defaults: dict[str, Any] = {}
        if generation_config.get("do_sample"):
            defaults = {"temperature": 1.0, **generation_config}
        elif self.top_p is not None or self.top_k is not None:
            defaults = {"temperature": 1.0}  # these would mean nothing to a greedy choice
        unset = [name for name in ("temperature", "top_p", "top_k") if getattr(self, name) is None]
        return replace(self, **{name: defaults[name] for name in unset if name in defaults})

    @property
    def greedy(self) -> bool:
        return (self.temperature or 0.0) < _LEAST_TEMPERATURE
