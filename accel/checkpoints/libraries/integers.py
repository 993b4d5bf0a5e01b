"""GPTQ, AWQ and AutoRound: integers in groups, packed into words."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import partial

from accel.checkpoints.base import Stored, unsupported
from accel.checkpoints.libraries.rules import HEAD, each_named, named, starting
from accel.checkpoints.schemes import Rule, Scheme, Section, decoder
from accel.lowbit import formats

_WIDE_GROUP = 128
#: By bits and symmetry: the format for groups of 128 or their multiples, and for the others.
_FORMATS = {
    (4, True): (formats.SYM_INT4_G128, formats.SYM_INT4),
    (4, False): (formats.ASYM_INT4_G128, formats.ASYM_INT4),
    (8, True): (formats.SYM_INT8_G128, formats.SYM_INT8),
    (8, False): (formats.ASYM_INT8_G128, None),
}
_UNQUANTIZED_BITS = 16
_OTHER_PACKINGS = "marlin|mlx|llm_compressor"
_PLAIN_NAME = re.compile(r"[\w.]+")


def grouped(
    label: str, bits: int, group_size: int, symmetric: bool, scattered: bool = False
) -> Stored:
    """A group size below 1 stands for whole rows."""
    if (bits, bool(symmetric)) not in _FORMATS:
        raise unsupported(f"{bits}-bit {label}")
    group_size = max(group_size, 0)
    if group_size % formats.BLOCK_SIZE:
        raise unsupported(f"{label} in groups of {group_size}")
    if (bits, symmetric, group_size) == (8, True, 0):
        return Stored(formats.INT8_ROW.name)
    format = _FORMATS[bits, bool(symmetric)][group_size % _WIDE_GROUP != 0]
    if format is None:
        kind = f"int8 with zero points in groups of {group_size}"
        return Stored(formats.SYM_INT8.name, kind, group_size=group_size)
    return Stored(format.name, scattered_groups=group_size * scattered, group_size=group_size)


def gptq(section: Section) -> Scheme:
    layout = str(section.get("checkpoint_format") or section.get("format") or "gptq").lower()
    if section.get("is_marlin_format"):
        layout = "marlin"
    if layout not in ("gptq", "gptq_v2"):
        raise unsupported(f"GPTQ in the {layout} layout")
    for key in ("rotation", "adapter"):  # each needs work beside the product
        if section.get(key):
            raise unsupported(f"GPTQ with {key} = {section[key]!r}")
    zero_points = "as-is" if layout == "gptq_v2" else "each-less-one"
    writer = f"{(section.get('meta') or {}).get('quantizer')} {section.get('provider')}"
    if layout == "gptq" and re.search("gptqmodel|auto-round", writer):
        zero_points = "word-less-ones"

    def kind(own: Section) -> Stored:
        own = {"group_size": -1, "sym": True, **section, **own}
        return grouped(
            "GPTQ", own["bits"], own["group_size"], own["sym"], bool(own.get("desc_act"))
        )

    rules = [*named([] if section.get(HEAD) else [HEAD])]
    if only := section.get("modules_in_block_to_quantize"):
        endings = "|".join(re.escape(name) for group in only for name in group)
        rules.append(starting(f"(?!.*({endings})$)"))
    return Scheme(
        label="GPTQ",
        usual=kind({}),
        markers=("qweight",),
        parts=("qzeros", "scales", "g_idx"),
        decode=partial(decoder("gptq"), zero_points=zero_points),
        rules=(*rules, *_dynamic_rules(section, kind)),
    )


def awq(section: Section) -> Scheme:
    layout = str(section.get("version") or section.get("format") or "gemm").lower()
    if section.get("backend") == "llm-awq":
        layout = "llm-awq"
    if layout != "gemm":
        raise unsupported(f"AWQ in the {layout} layout")

    def kind(own: Section) -> Stored:
        own = {"bits": 4, "group_size": -1, **section, **own}
        if own["bits"] != 4:
            raise unsupported(f"{own['bits']}-bit AWQ")
        # A symmetric file has zero points too, all in the middle of the codes. Older GPTQModel
        # keeps GPTQ's `sym` beside `zero_point`, so a file is symmetric only if neither denies it.
        is_symmetric = own.get("sym", "zero_point" in own) and not own.get("zero_point")
        return grouped("AWQ", 4, own["group_size"], is_symmetric)

    skipped = named([HEAD, *(section.get("modules_to_not_convert") or ())])
    return Scheme(
        label="AWQ",
        usual=kind({}),
        markers=("qweight",),
        parts=("qzeros", "scales"),
        decode=decoder("awq"),
        rules=(*skipped, *_dynamic_rules(section, kind)),
    )


def _dynamic_rules(section: Section, kind: Callable[[Section], Stored]) -> Iterator[Rule]:
    """GPTQModel's exceptions: "-:" leaves modules out, and "+:" or nothing changes settings."""
    dynamic = section.get("dynamic") or {}
    yield from (starting(key[2:]) for key in dynamic if key.startswith("-:"))
    for key, own in dynamic.items():
        if not key.startswith("-:"):
            yield starting(key.removeprefix("+:"), kind(own))


def autoround(section: Section) -> Scheme:
    """It packs as GPTQ or AWQ does, and any module may have settings of its own."""
    label = "AutoRound"
    packing = str(section.get("packing_format") or section.get("backend") or "auto")
    packing = "auto_gptq" if packing == "auto" else packing
    if re.search(_OTHER_PACKINGS, packing) or not re.search("auto_round|gptq|awq", packing):
        raise unsupported(f"{label} in the {packing} layout")
    if section.get("rotation_config") or section.get("spinquant_config"):
        raise unsupported(f"{label} with rotation")

    def kind(own: Section) -> Stored | None:
        own = {"sym": True, **section, **{k: v for k, v in own.items() if v is not None}}
        if own["bits"] >= _UNQUANTIZED_BITS:
            return None
        if not str(own.get("data_type", "int")).startswith("int"):
            raise unsupported(f"{label} {own['data_type']}")
        if "awq" in packing and own["bits"] != 4:
            raise unsupported(f"{own['bits']}-bit {label} in AWQ's layout")
        return grouped(label, own["bits"], own["group_size"], own["sym"])

    kinds = {key: kind(own) for key, own in (section.get("extra_config") or {}).items()}
    plain = {key: own for key, own in kinds.items() if _PLAIN_NAME.fullmatch(key)}
    less_one = "gptq" in packing and "gptqmodel" not in packing
    as_gptq = partial(decoder("gptq"), zero_points="word-less-ones" if less_one else "as-is")
    return Scheme(
        label=label,
        usual=kind({}),
        markers=("qweight",),
        parts=("qzeros", "scales", "g_idx"),
        decode=decoder("awq") if "awq" in packing else as_gptq,
        rules=(
            *each_named(plain),
            *(Rule(re.compile(key), own) for key, own in kinds.items() if key not in plain),
            *named([HEAD, *(section.get("modules_to_not_convert") or ())]),
        ),
    )
