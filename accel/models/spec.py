"""A model's architecture as plain numbers, and the checked reading of config.json."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from accel import options
from accel.spi import DTYPE_BYTES, Finding, InputError
from accel.spi.text import choices_text

_positive = options.real("a number above 0", lambda number: number > 0)

#: The parameters of each kind of rope scaling.
ROPE_SCALINGS: Mapping[str, tuple[str, ...]] = {
    "default": (),
    "linear": ("factor",),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"),
}


@dataclass(frozen=True)
class Rope:
    theta: float
    scaling: str = "default"
    parameters: Mapping[str, float] = field(default_factory=dict, hash=False)


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """All that the decoder and the planner need to know about a model."""

    family: str
    vocab_size: int
    hidden_size: int
    intermediate_size: int
    layers: int
    heads: int
    kv_heads: int
    head_dim: int
    max_positions: int
    norm_eps: float
    rope: Rope
    tied_embeddings: bool
    attention_bias: bool
    mlp_bias: bool
    stored_dtype: str


class Config:
    """config.json, or an object in it, read so that a bad value is refused by name."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = values

    def get(self, key: str, parse: options.Parser, default: Any = None) -> Any:
        """A parsed value. Without a default the key is required; null counts as absent."""
        value = self.values.get(key)
        if value is None:
            if default is None:
                raise invalid_config(f"config.json has no {key}.")
            return default
        try:
            return parse(value)
        except ValueError as error:
            raise invalid_config(f"{key} in config.json is {value!r}, not {error}.") from None

    def size(self, key: str, default: int | None = None) -> int:
        return int(self.get(key, options.whole(1), default))

    def number(self, key: str, default: float | None = None) -> float:
        return float(self.get(key, _positive, default))

    def switch(self, key: str, default: bool) -> bool:
        return bool(self.get(key, options.switch, default))

    def require(self, key: str, *supported: Any) -> None:
        """Refuse an option that would change the arithmetic in a way that is not implemented."""
        value = self.values.get(key)
        if value is not None and value not in supported:
            known = f"Supported: {', '.join(map(str, supported))}." if supported else ""
            raise _unsupported(f"{key} = {value!r}", known)

    def stored_dtype(self) -> str:
        key = "dtype" if self.values.get("dtype") else "torch_dtype"
        return str(self.get(key, options.one_of(*DTYPE_BYTES), "float32"))

    def rope(self, default_theta: float) -> Rope:
        """Rope settings, in the layout of transformers 4 or 5."""
        given = self.values.get("rope_scaling") or self.values.get("rope_parameters") or {}
        if not isinstance(given, dict):
            raise invalid_config(f"The rope settings in config.json are {given!r}, not an object.")
        settings = Config(given)
        for scope in (self, settings):
            scope.require("partial_rotary_factor", 1)
        scaling = str(given.get("rope_type") or given.get("type") or "default")
        if scaling not in ROPE_SCALINGS:
            raise _unsupported(f"rope scaling {scaling!r}", choices_text(scaling, ROPE_SCALINGS))
        return Rope(
            theta=settings.number("rope_theta", self.number("rope_theta", default_theta)),
            scaling=scaling,
            parameters={key: settings.number(key) for key in ROPE_SCALINGS[scaling]},
        )


def invalid_config(message: str) -> InputError:
    fix = "Correct the file, or download it again."
    return InputError(Finding.error("model-config-invalid", message, fix))


def _unsupported(what: str, fix: str) -> InputError:
    message = f"config.json asks for {what}, which Accel does not implement."
    return InputError(Finding.error("model-option-unsupported", message, fix))
