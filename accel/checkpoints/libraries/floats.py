"""Small floats: fp8, ModelOpt's fp8 and NVFP4, gpt-oss's MXFP4, and bitsandbytes' NF4."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial

from accel.checkpoints.base import Stored, unsupported
from accel.checkpoints.libraries.rules import HEAD, NO_OTHERS, commonest, each_named, named
from accel.checkpoints.naming import STACKED_MEMBERS, Naming, expert_stack
from accel.checkpoints.schemes import Scheme, Section, decoder
from accel.lowbit.formats import FP8_BLOCK, FP8_E4M3, MXFP4, NF4, NVFP4

#: They differ in how they round activations, which here keep 16 bits.
_MODELOPT_FORMATS = {
    **dict.fromkeys(("FP8", "FP8_PER_CHANNEL_PER_TOKEN"), FP8_E4M3),
    **dict.fromkeys(("NVFP4", "W4A16_NVFP4"), NVFP4),
}
NVFP4_GROUP = 16
#: It stores each expert apart, except gpt-oss's, whose scales are stacked as their codes are.
_MODELOPT_STACKS = tuple(
    expert_stack(
        f"{stored}_weight_scale",
        *(f"{own}.weight_scale" for own in members),
        interleaved=True,
        transposed=True,
    )
    for stored, *members in STACKED_MEMBERS
)


def fp8(section: Section) -> Scheme:
    if section.get("fmt", "e4m3") not in ("e4m3", "float8_e4m3fn"):
        raise unsupported(f"fp8 {section['fmt']}")
    block = fp8_block(section.get("weight_block_size"))
    skipped = section.get("modules_to_not_convert") or section.get("ignored_layers") or ()
    return Scheme(
        label="fp8",
        usual=Stored((FP8_BLOCK if block else FP8_E4M3).name),
        markers=("weight_scale_inv", "weight_scale"),
        decode=partial(decoder("fp8"), block=block),
        rules=tuple(named([HEAD, *skipped])),
    )


def fp8_block(block: Iterable[int] | None) -> tuple[int, int] | None:
    """The rows and columns that share a scale; None where whole rows do."""
    if block is None:
        return None
    rows, columns = map(int, block)
    if min(rows, columns) < 1 or columns % FP8_BLOCK.block_size:
        raise unsupported(f"fp8 in blocks of {rows} x {columns}")
    return rows, columns


def modelopt(section: Section) -> Scheme:
    nested = section.get("quantization")  # as in hf_quant_config.json
    settings = nested if isinstance(nested, Mapping) else section
    algorithm = settings.get("quant_algo", "of an unnamed kind")
    if algorithm is None:  # only the cache has scales
        return Scheme()
    # Its first releases listed no exceptions, and always left the head alone.
    rules = [*named(settings.get("exclude_modules", settings.get("ignore", [HEAD])) or ())]
    if algorithm == "MIXED_PRECISION":
        kinds = {name: _modelopt_kind(own) for name, own in settings["quantized_layers"].items()}
        usual = commonest(kinds.values())
        rules += [*each_named(kinds), NO_OTHERS]
    else:
        usual = _modelopt_kind({**settings, "quant_algo": algorithm})
    return Scheme(
        label="ModelOpt",
        usual=usual,
        markers=("weight_scale",),
        parts=("weight_scale_2",),
        decode=decoder("modelopt"),
        rules=tuple(rules),
        naming=Naming(stacks=_MODELOPT_STACKS),
    )


def _modelopt_kind(settings: Section) -> Stored:
    algorithm, group_size = settings["quant_algo"], settings.get("group_size") or NVFP4_GROUP
    if algorithm not in _MODELOPT_FORMATS:
        raise unsupported(f"NVIDIA ModelOpt {algorithm}")
    if _MODELOPT_FORMATS[algorithm] is NVFP4 and group_size != NVFP4_GROUP:
        raise unsupported(f"NVIDIA ModelOpt {algorithm} in groups of {group_size}")
    return Stored(_MODELOPT_FORMATS[algorithm].name)


def mxfp4(section: Section) -> Scheme:
    """Only the routed experts, whose codes and scales are each one tensor for a layer."""
    stacks = [
        expert_stack(f"{stored}_{part}", *(f"{own}.{part}" for own in members), interleaved=True)
        for stored, *members in STACKED_MEMBERS
        for part in ("blocks", "scales")
    ]
    kind, skipped = Stored(MXFP4.name), section.get("modules_to_not_convert") or ()
    return Scheme(
        label="MXFP4",
        usual=kind,
        markers=("blocks",),
        parts=("scales",),
        decode=decoder("mxfp4"),
        rules=(*named(skipped), *named(["experts"], kind), NO_OTHERS),
        naming=Naming(stacks=tuple(stacks)),
    )


def bitsandbytes(section: Section) -> Scheme:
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
        decode=decoder("bitsandbytes"),
        rules=tuple(named(section.get("llm_int8_skip_modules") or [HEAD])),
    )
