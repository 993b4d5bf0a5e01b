"""Reads rope settings, in the layout of transformers 4 or 5."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

from accel.models.config import Config, invalid_config, unsupported
from accel.models.spec import Rope

_SCALINGS = ("default", "linear", "llama3", "yarn", "longrope", "proportional")
_DEFAULT_THETA = 10_000.0
_ORIGINAL = "original_max_position_embeddings"


def rope_settings(config: Config) -> Config:
    """The rope keys, wherever in the config they stand."""
    own = config.section("rope_scaling" if config.has("rope_scaling") else "rope_parameters")
    shared = ("rope_theta", "partial_rotary_factor", "max_position_embeddings")
    settings = own.with_defaults(**{key: config.values.get(key) for key in shared})
    if config.has(_ORIGINAL):  # here, as in transformers, the outer key wins
        settings = Config({**settings.values, _ORIGINAL: config.values[_ORIGINAL]})
    return settings.with_synonyms(rope_type="type")


def read_rope(settings: Config, renamed: Mapping[str, str] | None = None) -> Rope:
    """`renamed` holds a family's older names for kinds of scaling."""
    scaling = str(settings.values.get("rope_type") or "default")
    # M-RoPE has three positions for a token, and in text they are equal.
    scaling = {"mrope": "default", **(renamed or {})}.get(scaling, scaling)
    if scaling not in _SCALINGS:
        raise unsupported(f"rope scaling {scaling!r}", *_SCALINGS)
    rope = Rope(theta=settings.number("rope_theta", _DEFAULT_THETA), scaling=scaling)
    if scaling == "default":
        return rope
    if scaling == "linear":
        return replace(rope, factor=settings.number("factor"))
    if scaling == "proportional":
        turning = settings.number("partial_rotary_factor", 1.0)
        return replace(rope, factor=settings.number("factor", 1.0), turning=turning)

    positions = settings.size("max_position_embeddings")
    original = settings.size(_ORIGINAL, positions)
    factor = settings.number("factor", positions / original)
    rope = replace(rope, factor=factor, original_positions=original)
    if scaling == "llama3":
        periods = settings.number("low_freq_factor"), settings.number("high_freq_factor")
        if periods[0] >= periods[1]:
            raise invalid_config("low_freq_factor in config.json is not below high_freq_factor.")
        return replace(rope, periods=periods)
    if scaling == "yarn":
        return _yarn(rope, settings)
    for key in ("short_mscale", "long_mscale"):
        settings.require(key)
    magnitude = math.sqrt(1 + math.log(max(factor, 1), max(original, 2)))
    return replace(
        rope,
        short_factors=settings.numbers("short_factor"),
        long_factors=settings.numbers("long_factor"),
        magnitude=settings.number("attention_factor", magnitude),
    )


def yarn_gain(factor: float, weight: float = 1.0) -> float:
    """How much YaRN sharpens attention in a context that is `factor` times as long."""
    return 1 + 0.1 * weight * math.log(max(factor, 1))


def _yarn(rope: Rope, settings: Config) -> Rope:
    magnitude = yarn_gain(rope.factor)
    if settings.values.get("mscale") and settings.values.get("mscale_all_dim"):
        rotated, whole = settings.number("mscale"), settings.number("mscale_all_dim")
        magnitude = yarn_gain(rope.factor, rotated) / yarn_gain(rope.factor, whole)
    return replace(
        rope,
        periods=(settings.number("beta_slow", 1.0), settings.number("beta_fast", 32.0)),
        truncate=settings.switch("truncate", True),
        magnitude=settings.number("attention_factor", magnitude),
    )
