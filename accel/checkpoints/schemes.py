"""Recognises a safetensors checkpoint's quantization from its config alone."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from accel.checkpoints.base import Stored, mismatch, unsupported
from accel.checkpoints.naming import AS_STORED, Naming, first_expert
from accel.spi import Finding, InputError, lazy

CONFIG_KEY = "quantization_config"
#: Accel's own `quant_method`, and the newest layout that this release writes and reads.
OWN_METHOD = "accel"
FORMAT_VERSION = 2
MODELOPT_METHOD = "modelopt"
#: As `kv_cache_scheme`, it says that there are scales for an fp8 cache.
STATIC_CACHE = "static"
#: The tensor of a module in Accel's own checkpoints that holds `Reordered.order`.
COLUMN_ORDER = "column_order"

Section = Mapping[str, Any]
_EMBEDDINGS = ("embed_tokens", "embed_tokens_per_layer", "word_embeddings")


class Rule(NamedTuple):
    """How the modules in whose names the pattern is found are held; None for floating point."""

    pattern: re.Pattern[str]
    stored: Stored | None


@dataclass(frozen=True, kw_only=True, eq=False)
class Scheme:
    """One library's way to store matrices. The default is plain floating point."""

    label: str = "safetensors"
    usual: Stored | None = None
    #: A module that has a tensor with one of these endings is quantized.
    markers: tuple[str, ...] = ()
    #: The endings of the other tensors that such a module may have.
    parts: tuple[str, ...] = ()
    #: `decode(tensors, stored, rows, columns)` gives a quantized module's matrix.
    decode: Callable[..., Any] | None = None
    #: The config's exceptions to `usual`. The first that matches a module counts.
    rules: tuple[Rule, ...] = ()
    #: Accel's own checkpoints list every quantized module.
    listed: Mapping[str, Stored] | None = field(default=None, repr=False)
    naming: Naming = AS_STORED
    has_cache_scales: bool = False

    def named(self, naming: Naming) -> Scheme:
        """The same for a model that knows its tensors by other names than the files may."""
        listed = self.listed and {naming.usual(name): each for name, each in self.listed.items()}
        naming = replace(naming, stacks=(*naming.stacks, *self.naming.stacks))
        return replace(self, listed=listed, naming=naming)

    def stored(self, module: str) -> Stored | None:
        """What the config says. Where the files are at hand, their headers have the last word."""
        if self.listed is not None:
            return self.listed.get(module)
        return None if module.endswith(_EMBEDDINGS) else next(self._matches(module), self.usual)

    def planned(self, module: str) -> Stored | None:
        return self.stored(first_expert(module))

    def quantized(self, module: str) -> Stored | None:
        """How a module is held whose tensors show that it is quantized."""
        has_other_kinds = any(rule.stored for rule in self.rules)
        return next(filter(None, self._matches(module) if has_other_kinds else ()), self.usual)

    def _matches(self, module: str) -> Iterator[Stored | None]:
        names = [module, *self.naming.others(module)]
        return (rule.stored for rule in self.rules if any(map(rule.pattern.search, names)))


def section_of(config: Mapping[str, Any]) -> Any:
    """What a config.json says about quantization, if anything."""
    return config.get(CONFIG_KEY) or config.get("compression_config")


def recognise(config: Mapping[str, Any]) -> Scheme:
    """The scheme that a config.json describes. Any other than these is refused by name."""
    section = section_of(config)
    if not section:
        return Scheme()
    try:
        # bitsandbytes' oldest configs do not name their method.
        method = section.get("quant_method", "bitsandbytes" if "load_in_8bit" in section else None)
        if method is None and "quant_algo" in section:  # nor do some of ModelOpt's
            method = MODELOPT_METHOD
        if method not in _METHODS:
            raise unsupported(f"quant_method {method!r}")
        return replace(_METHODS[method](section), has_cache_scales=_has_cache_scales(section))
    except InputError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError, re.error) as error:
        raise mismatch(f"{CONFIG_KEY} in config.json is malformed: {error!r}.") from None


def _has_cache_scales(section: Section) -> bool:
    """Only a fixed scale for all of a layer's keys, and one for its values, can be used."""
    nested = section.get("quantization")  # as in hf_quant_config.json
    if (nested if isinstance(nested, Mapping) else section).get("kv_cache_quant_algo") == "FP8":
        return True
    cache = section.get("kv_cache_scheme")
    if not isinstance(cache, Mapping):
        return cache in (STATIC_CACHE, "FP8")
    is_fixed = not cache.get("dynamic") and cache.get("strategy") in (None, "tensor")
    return is_fixed and (cache.get("type"), cache.get("num_bits")) == ("float", 8)


def _own(section: Section) -> Scheme:
    version = section["format_version"]
    if version not in range(1, FORMAT_VERSION + 1):
        message = f"The checkpoint has format version {version}; Accel reads 1 to {FORMAT_VERSION}."
        fix = "Upgrade Accel, or convert the model again."
        raise InputError(Finding.error("checkpoint-version-unsupported", message, fix))
    groups = section.get("scattered_groups", {})
    return Scheme(
        label="Accel",
        usual=Stored(section["low_bit"]) if section["modules"] else None,
        decode=decoder("own"),
        listed={
            module: Stored(format, scattered_groups=int(groups.get(module, 0)))
            for format, modules in section["modules"].items()
            for module in modules
        },
    )


def decoder(name: str) -> Callable[..., Any]:
    return lazy(f"accel.checkpoints.decoders:{name}")


def _library(name: str) -> Callable[[Section], Scheme]:
    return lazy(f"accel.checkpoints.libraries.{name}")


_METHODS: Mapping[str, Callable[[Section], Scheme]] = {
    OWN_METHOD: _own,
    "gptq": _library("integers:gptq"),
    "awq": _library("integers:awq"),
    **dict.fromkeys(("auto-round", "intel/auto-round"), _library("integers:autoround")),
    "compressed-tensors": _library("compressed:compressed_tensors"),
    "fp8": _library("floats:fp8"),
    "mxfp4": _library("floats:mxfp4"),
    "bitsandbytes": _library("floats:bitsandbytes"),
    MODELOPT_METHOD: _library("floats:modelopt"),
}
