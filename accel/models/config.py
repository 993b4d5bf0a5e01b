"""The checked reading of config.json: a bad or unimplemented value is refused by name."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Annotated, Any

from accel.spi import DTYPE_BYTES, Finding, InputError
from accel.values import Count, PositiveCount, PositiveNumber, Several, Switch, Text, one_of, parse

_Dtype = Annotated[str, one_of(*DTYPE_BYTES)]
_ACTIVATIONS = {
    "silu": "silu",
    "swish": "silu",
    "gelu": "gelu",
    "gelu_new": "gelu-tanh",
    "gelu_pytorch_tanh": "gelu-tanh",
    "relu2": "squared-relu",
}
WINDOWED, UNWINDOWED = "sliding_attention", "full_attention"
#: A layer with recurrent state.
LINEAR = "linear_attention"


class Config:
    """config.json or another of a model's JSON files, or an object in it."""

    def __init__(self, values: Mapping[str, Any], filename: str = "config.json") -> None:
        self.values = values
        self.filename = filename

    def with_defaults(self, **defaults: Any) -> Config:
        """Fill in absent keys, as transformers does for this family. A null stays null."""
        return Config({**defaults, **self.values}, self.filename)

    def with_synonyms(self, **others: str) -> Config:
        """Fill in absent or null keys from their other spellings."""
        known = {
            key: self.values[other]
            for key, other in others.items()
            if self.has(other) and not self.has(key)
        }
        return Config({**self.values, **known}, self.filename)

    def section(self, key: str) -> Config:
        values = self.values.get(key) or {}
        if not isinstance(values, dict):
            raise invalid_config(f"{key} in {self.filename} is {values!r}, not an object.")
        return Config(values, self.filename)

    def has(self, key: str) -> bool:
        return self.values.get(key) is not None

    def get(self, key: str, kind: Any, default: Any = None) -> Any:
        """A value of a type from `accel.values`. With no default it is required; null is absent."""
        value = self.values.get(key)
        if value is None:
            if default is None:
                raise invalid_config(f"{self.filename} has no {key}.")
            return default
        try:
            return parse(kind, value)
        except ValueError as error:
            raise invalid_config(f"{key} in {self.filename} is {value!r}, not {error}.") from None

    def size(self, key: str, default: int | None = None) -> int:
        return int(self.get(key, PositiveCount, default))

    def count(self, key: str, default: int | None = None) -> int:
        return int(self.get(key, Count, default))

    def number(self, key: str, default: float | None = None) -> float:
        return float(self.get(key, PositiveNumber, default))

    def numbers(self, key: str) -> tuple[float, ...]:
        return tuple(self.get(key, Several[PositiveNumber]))

    def switch(self, key: str, default: bool = False) -> bool:
        return bool(self.get(key, Switch, default))

    def optional_size(self, key: str) -> int | None:
        return self.size(key) if self.has(key) else None

    def optional_number(self, key: str) -> float | None:
        return self.number(key) if self.has(key) else None

    def require(self, key: str, *supported: Any) -> None:
        """Refuse an option that would change the arithmetic in a way that is not implemented."""
        if self.has(key) and self.values[key] not in supported:
            raise unsupported(f"{key} = {self.values[key]!r}", *supported)

    def stored_dtype(self, default: str = "float32") -> str:
        named = self.with_synonyms(dtype="torch_dtype")
        return str(named.get("dtype", _Dtype, default))

    def activation(self, key: str, default: str) -> str:
        self.require(key, *_ACTIVATIONS)
        return _ACTIVATIONS[self.values.get(key) or default]

    def windowed_layers(self, otherwise: Callable[[int], bool]) -> frozenset[int]:
        """The layers that `layer_types` gives a window, or else those that `otherwise` picks."""
        if kinds := self.layer_kinds("layer_types", WINDOWED, UNWINDOWED):
            return frozenset(index for index, kind in enumerate(kinds) if kind == WINDOWED)
        return frozenset(filter(otherwise, range(self.size("num_hidden_layers"))))

    def layer_kinds(self, key: str, *known: str) -> tuple[str, ...]:
        """A list with one of these words for each layer; empty where the config has none."""
        if not self.has(key):
            return ()
        kinds, layers = self.get(key, Several[Text]), self.size("num_hidden_layers")
        if len(kinds) != layers:
            raise invalid_config(f"{key} lists {len(kinds)} of {layers} layers.")
        if unknown := set(kinds) - set(known):
            raise unsupported(f"{min(unknown)} in {key}", *known)
        return tuple(kinds)


def invalid_config(message: str) -> InputError:
    fix = "Correct the file, or download it again."
    return InputError(Finding.error("model-config-invalid", message, fix))


def unsupported(what: str, *supported: Any) -> InputError:
    message = f"config.json asks for {what}, which Accel does not implement."
    known = f"Supported: {', '.join(map(str, supported))}." if supported else "Use another model."
    return InputError(Finding.error("model-option-unsupported", message, known))
