"""compressed-tensors, in which each group of modules may have a kind of its own."""

from __future__ import annotations

from functools import partial

from accel.checkpoints.base import Stored, unsupported
from accel.checkpoints.libraries.floats import NVFP4_GROUP, fp8_block
from accel.checkpoints.libraries.integers import grouped
from accel.checkpoints.libraries.rules import NO_OTHERS, commonest, each_named, named, starting
from accel.checkpoints.naming import STACKED_MEMBERS, Naming, expert_stack
from accel.checkpoints.schemes import Scheme, Section, decoder
from accel.lowbit.formats import BLOCK_SIZE, FP8_BLOCK, FP8_E4M3, MXFP4, NVFP4

_LABEL = "compressed-tensors"
_REGEX = "re:"
_FP4_FORMATS = {
    ("nvfp4-pack-quantized", NVFP4_GROUP): NVFP4,
    ("mxfp4-pack-quantized", BLOCK_SIZE): MXFP4,
}
#: Some exports keep transformers' one tensor for all of a layer's experts.
_STACKS = tuple(
    expert_stack(f"{stored}_{part}", *(f"{own}.weight_{part}" for own in members))
    for stored, *members in STACKED_MEMBERS
    for part in ("packed", "scale")
)


def compressed_tensors(section: Section) -> Scheme:
    if (section.get("sparsity_config") or {}).get("format", "dense") != "dense":
        raise unsupported(f"sparse {_LABEL}")
    if section.get("transform_config"):
        raise unsupported(f"{_LABEL} with transforms")
    # A group without weights only rounds activations.
    groups = [each for each in (section.get("config_groups") or {}).values() if each["weights"]]
    if not groups:
        return Scheme()
    blocks = {fp8_block(group["weights"].get("block_structure")) for group in groups} - {None}
    if len(blocks) > 1:
        raise unsupported(f"{_LABEL} with {len(blocks)} sizes of fp8 block")
    kinds = {
        target: _kind(group.get("format") or section.get("format"), group["weights"])
        for group in groups
        for target in group["targets"]
    }
    # A target is a module's name, a pattern or a class, and the most specific one counts.
    patterns = {name: kind for name, kind in kinds.items() if name.startswith(_REGEX)}
    classes = {name: kind for name, kind in kinds.items() if name[:1].isupper()}
    names = {name: kind for name, kind in kinds.items() if name not in patterns | classes}
    ignored = section.get("ignore") or ()
    return Scheme(
        label=_LABEL,
        usual=classes.get("Linear") or commonest(kinds.values()),
        markers=("weight_scale",),
        parts=(
            "weight_packed",
            "weight_shape",
            "weight_zero_point",
            "weight_g_idx",
            "weight_global_scale",
        ),
        decode=partial(decoder("compressed"), block=next(iter(blocks), None)),
        rules=(
            *(starting(name.removeprefix(_REGEX)) for name in ignored if name.startswith(_REGEX)),
            *named(name for name in ignored if not name.startswith(_REGEX)),
            *each_named(names),
            *(starting(name.removeprefix(_REGEX), kind) for name, kind in patterns.items()),
            *([] if classes else [NO_OTHERS]),
        ),
        naming=Naming(stacks=_STACKS),
    )


def _kind(layout: str | None, weights: Section) -> Stored:
    kind, bits, strategy = weights["type"], weights["num_bits"], weights.get("strategy")
    symmetric, group_size = weights.get("symmetric", True), weights.get("group_size") or -1
    is_packed = layout == "pack-quantized"
    is_bytes = bits == 8 and layout in ("float-quantized", "int-quantized", "naive-quantized")
    if kind == "int" and (is_packed or is_bytes) and strategy in ("group", "channel", "tensor"):
        scattered = weights.get("actorder") in (True, "group", "dynamic")
        return grouped(_LABEL, bits, group_size, symmetric, scattered)
    if kind == "float" and symmetric:
        if is_bytes and strategy in ("tensor", "channel", "block"):
            return Stored((FP8_BLOCK if strategy == "block" else FP8_E4M3).name)
        if format := _FP4_FORMATS.get((str(layout), group_size)):
            return Stored(format.name)
    raise unsupported(f"{_LABEL} {layout} ({kind}{bits}, by {strategy})")
