"""The format that each of ggml's types is held in."""

from __future__ import annotations

from accel.checkpoints.base import Stored
from accel.lowbit import formats

FLOAT_TYPES = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}
#: The types whose codes and scales a format has.
EXACT_TYPES = {
    "Q4_0": formats.SYM_INT4,
    "Q4_1": formats.ASYM_INT4,
    "Q5_0": formats.SYM_INT5,
    "Q5_1": formats.ASYM_INT5,
    "Q8_0": formats.SYM_INT8,
    "Q2_K": formats.Q2_K,
    "Q3_K": formats.Q3_K,
    "Q4_K": formats.Q4_K,
    "Q5_K": formats.Q5_K,
    "Q6_K": formats.Q6_K,
    "IQ4_NL": formats.IQ4_NL,
    "IQ4_XS": formats.IQ4_XS,
    "MXFP4": formats.MXFP4,
    "NVFP4": formats.NVFP4,
    "F8_E4M3": formats.FP8_E4M3,
}
#: A matrix of these types may have one more factor, in a tensor of its own. This part takes it.
SCALED_PARTS = {"NVFP4": "row_scales", "F8_E4M3": "scales"}
#: The others are rounded again, to a format whose own error is under a third of theirs, and so
#: adds about a twentieth to it. Ternary values need levels on both sides of an exact zero.
_ROUNDED_TYPES = {
    **dict.fromkeys(("IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S"), formats.Q4_K),
    **dict.fromkeys(("IQ3_XXS", "IQ3_S"), formats.Q5_K),
    **dict.fromkeys(("TQ1_0", "TQ2_0"), formats.NVFP4),
}


def stored_as(type: str) -> Stored | None:
    if type in FLOAT_TYPES:
        return None
    if type in EXACT_TYPES:
        return Stored(EXACT_TYPES[type].name)
    return Stored(_ROUNDED_TYPES.get(type, formats.SYM_INT8).name, foreign=type)
