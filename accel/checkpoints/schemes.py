"""Recognises a safetensors checkpoint's quantization from its config alone."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from accel.checkpoints.base import Stored, mismatch, unsupported
from accel.checkpoints.naming import AS_STORED, Naming
from accel.lowbit.formats import ASYM_INT4, BLOCK_SIZE, FP8_BLOCK, FP8_E4M3, NF4, SYM_INT4
from accel.spi import Finding, InputError, lazy

CONFIG_KEY = "quantization_config"
#: Accel's own `quant_method`, and the newest layout that this release writes and reads.
OWN_METHOD = "accel"
FORMAT_VERSION = 1
MODELOPT_METHOD = "modelopt"
#: The tensor of a module in Accel's own checkpoints that holds `Reordered.order`.
COLUMN_ORDER = "column_order"

Section = Mapping[str, Any]
_HEAD = "lm_head"
_EMBEDDINGS = ("embed_tokens", "embed_tokens_per_layer", "word_embeddings")
_DECODERS = "accel.checkpoints.decoders"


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
    #: Patterns for the modules that the config says were left alone.
    skipped: tuple[re.Pattern[str], ...] = ()
    #: Accel's own checkpoints list every quantized module.
    listed: Mapping[str, Stored] | None = field(default=None, repr=False)
    naming: Naming = AS_STORED

    def named(self, naming: Naming) -> Scheme:
        """The same for a model that knows its tensors by other names than the files may."""
        listed = self.listed and {naming.usual(name): each for name, each in self.listed.items()}
        return replace(self, listed=listed, naming=naming)

    def stored(self, module: str) -> Stored | None:
        """What the config says. Where the files are at hand, their headers have the last word."""
        if self.listed is not None:
            return self.listed.get(module)
        names = [module, *self.naming.others(module)]
        skipped = (each.search(name) for each in self.skipped for name in names)
        return None if module.endswith(_EMBEDDINGS) or any(skipped) else self.usual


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
        return _METHODS[method](section)
    except InputError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError, re.error) as error:
        raise mismatch(f"{CONFIG_KEY} in config.json is malformed: {error!r}.") from None


def _own(section: Section) -> Scheme:
    version = section["format_version"]
    if version != FORMAT_VERSION:
        message = (
            f"This checkpoint has format version {version}; this Accel reads {FORMAT_VERSION}."
        )
        fix = "Upgrade Accel, or convert the model again."
        raise InputError(Finding.error("checkpoint-version-unsupported", message, fix))
    groups = section.get("scattered_groups", {})
    return Scheme(
        label="Accel",
        usual=Stored(section["low_bit"]) if section["modules"] else None,
        decode=lazy(f"{_DECODERS}:own"),
        listed={
            module: Stored(format, scattered_groups=int(groups.get(module, 0)))
            for format, modules in section["modules"].items()
            for module in modules
        },
    )


def _gptq(section: Section) -> Scheme:
    layout = str(section.get("checkpoint_format") or section.get("format") or "gptq").lower()
    if section.get("is_marlin_format"):
        layout = "marlin"
    if layout not in ("gptq", "gptq_v2"):
        raise unsupported(f"GPTQ in the {layout} layout")
    for key in ("rotation", "adapter"):  # each needs work beside the product
        if section.get(key):
            raise unsupported(f"GPTQ with {key} = {section[key]!r}")
    dynamic = section.get("dynamic") or {}
    for pattern, own in dynamic.items():
        if not pattern.startswith("-:") and own.get("bits", section["bits"]) != section["bits"]:
            raise unsupported(f"GPTQ with {own['bits']} bits for {pattern}")
    zero_points = "as-is" if layout == "gptq_v2" else "each-less-one"
    if layout == "gptq" and "gptqmodel" in str((section.get("meta") or {}).get("quantizer")):
        zero_points = "word-less-ones"
    stored = _int4(
        "GPTQ",
        section["bits"],
        section.get("group_size", -1),
        symmetric=section.get("sym", True),
        scattered=bool(section.get("desc_act")),
    )
    skipped = [key[2:] for key in dynamic if key.startswith("-:")]
    if only := section.get("modules_in_block_to_quantize"):
        endings = "|".join(re.escape(name) for group in only for name in group)
        skipped.append(f"(?!.*({endings})$)")
    return Scheme(
        label="GPTQ",
        usual=stored,
        markers=("qweight",),
        parts=("qzeros", "scales", "g_idx"),
        decode=partial(lazy(f"{_DECODERS}:gptq"), zero_points=zero_points),
        skipped=(
            *(re.compile(f"^(?:{pattern})") for pattern in skipped),
            *_named([] if section.get(_HEAD) else [_HEAD]),
        ),
    )


def _awq(section: Section) -> Scheme:
    layout = str(section.get("version") or section.get("format") or "gemm").lower()
    if section.get("backend") == "llm-awq":
        layout = "llm-awq"
    if layout != "gemm" or not section.get("zero_point", True):
        raise unsupported(f"AWQ in the {layout} layout" if layout != "gemm" else "symmetric AWQ")
    return Scheme(
        label="AWQ",
        usual=_int4("AWQ", section.get("bits", 4), section.get("group_size", -1), symmetric=False),
        markers=("qweight",),
        parts=("qzeros", "scales"),
        decode=lazy(f"{_DECODERS}:awq"),
        skipped=_named([_HEAD, *(section.get("modules_to_not_convert") or ())]),
    )


def _compressed_tensors(section: Section) -> Scheme:
    label = "compressed-tensors"
    if (section.get("sparsity_config") or {}).get("format", "dense") != "dense":
        raise unsupported(f"sparse {label}")
    if section.get("transform_config"):
        raise unsupported(f"{label} with transforms")
    kinds = {
        _compressed_group(group.get("format") or section.get("format"), group["weights"])
        for group in section["config_groups"].values()
    }
    if len(kinds) != 1:
        raise unsupported(f"{label} with {len(kinds)} kinds of weights")
    stored, decode = kinds.pop()
    ignored = section.get("ignore") or ()
    return Scheme(
        label=label,
        usual=stored,
        markers=("weight_scale",),
        parts=("weight_packed", "weight_shape", "weight_zero_point", "weight_g_idx"),
        decode=decode,
        skipped=(
            *(re.compile(f"^(?:{name[3:]})") for name in ignored if name.startswith("re:")),
            *_named(name for name in ignored if not name.startswith("re:")),
        ),
    )


@dataclass(frozen=True)
class _Fp8Decoder:
    #: The rows and columns that share a scale; None where whole rows do.
    block: tuple[int, ...] | None

    def __call__(self, *arguments: Any) -> Any:
        return lazy(f"{_DECODERS}:fp8")(*arguments, block=self.block)


_decode_packed = lazy(f"{_DECODERS}:compressed_int4")


def _compressed_group(layout: str | None, weights: Section) -> tuple[Stored, Callable[..., Any]]:
    kind, bits, strategy = weights["type"], weights["num_bits"], weights.get("strategy")
    symmetric = weights.get("symmetric", True)
    if (kind, layout) == ("int", "pack-quantized") and strategy in ("group", "channel"):
        scattered = weights.get("actorder") in (True, "group", "dynamic")
        group_size = weights.get("group_size") or -1
        return _int4("compressed-tensors", bits, group_size, symmetric, scattered), _decode_packed
    plain = layout in ("float-quantized", "naive-quantized")
    if (kind, bits) == ("float", 8) and plain and symmetric:
        if strategy in ("tensor", "channel"):
            return _fp8_kind(None)
        if strategy == "block":
            return _fp8_kind(weights["block_structure"])
    raise unsupported(f"compressed-tensors {layout} ({kind}{bits}, by {strategy})")


def _fp8(section: Section) -> Scheme:
    if section.get("fmt", "e4m3") != "e4m3":
        raise unsupported(f"fp8 {section['fmt']}")
    stored, decode = _fp8_kind(section.get("weight_block_size"))
    skipped = section.get("modules_to_not_convert") or section.get("ignored_layers") or ()
    return Scheme(
        label="fp8",
        usual=stored,
        markers=("weight_scale_inv", "weight_scale"),
        decode=decode,
        skipped=_named([_HEAD, *skipped]),
    )


def _fp8_kind(block: Iterable[int] | None) -> tuple[Stored, _Fp8Decoder]:
    if block is None:
        return Stored(FP8_E4M3.name), _Fp8Decoder(None)
    rows, columns = map(int, block)
    if min(rows, columns) < 1 or columns % FP8_BLOCK.block_size:
        raise unsupported(f"fp8 in blocks of {rows} x {columns}")
    return Stored(FP8_BLOCK.name), _Fp8Decoder((rows, columns))


def _bitsandbytes(section: Section) -> Scheme:
    if not (section.get("load_in_4bit") or section.get("_load_in_4bit")):
        raise unsupported("bitsandbytes int8")
    if (kind := section.get("bnb_4bit_quant_type", "fp4")) != "nf4":
        raise unsupported(f"bitsandbytes {kind}")
    return Scheme(
        label="bitsandbytes",
        usual=Stored(NF4.name),
        markers=("weight.absmax",),
        parts=(
            "weight.quant_map",
            "weight.quant_state.bitsandbytes__nf4",
            "weight.nested_absmax",
            "weight.nested_quant_map",
        ),
        decode=lazy(f"{_DECODERS}:bitsandbytes"),
        skipped=_named(section.get("llm_int8_skip_modules") or [_HEAD]),
    )


def _modelopt(section: Section) -> Scheme:
    nested = section.get("quantization")  # as in hf_quant_config.json
    settings = nested if isinstance(nested, Mapping) else section
    algorithm = settings.get("quant_algo", "of an unnamed kind")
    if algorithm is None:  # only the cache has scales, which are left unused
        return Scheme()
    raise unsupported(f"NVIDIA ModelOpt {algorithm}")


def _int4(
    label: str, bits: int, group_size: int, symmetric: bool, scattered: bool = False
) -> Stored:
    """A group size below 1 stands for whole rows."""
    if bits != 4:
        raise unsupported(f"{bits}-bit {label}")
    if group_size > 0 and group_size % BLOCK_SIZE:
        raise unsupported(f"{label} in groups of {group_size}")
    format = SYM_INT4 if symmetric else ASYM_INT4
    return Stored(format.name, scattered_groups=max(group_size, 0) if scattered else 0)


def _named(names: Iterable[str]) -> tuple[re.Pattern[str], ...]:
    """A pattern for the modules that have one of these names as whole parts of theirs."""
    either = "|".join(map(re.escape, names))
    return (re.compile(rf"(^|\.)({either})($|\.)"),) if either else ()


_METHODS: Mapping[str, Callable[[Section], Scheme]] = {
    OWN_METHOD: _own,
    "gptq": _gptq,
    "awq": _awq,
    "compressed-tensors": _compressed_tensors,
    "fp8": _fp8,
    "bitsandbytes": _bitsandbytes,
    MODELOPT_METHOD: _modelopt,
}
