"""The options of `accel convert` and `accel verify`. Importing this does not import torch."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

from accel.options import OptionGroup, byte_count, option, switch, text, whole


def _path(value: Any) -> str:
    return text(os.fspath(value) if isinstance(value, os.PathLike) else value)


@dataclass(frozen=True)
class Conversion(OptionGroup):
    """How a model is converted, beyond its format."""

    calibration: str | None = option(
        None, _path, "A text file to calibrate on, or auto: the model writes its own.", "FILE|auto"
    )
    calibration_tokens: int = option(8192, whole(16), "Tokens to calibrate on.")
    max_size: int | None = option(
        None, byte_count, "Pick each layer's format so that the folder fits, such as 270MB.", "SIZE"
    )
    overwrite: bool = option(False, switch, "Replace a model that is already in OUT.")


@dataclass(frozen=True)
class Comparison(OptionGroup):
    """What a model is measured on, and against."""

    text: str | None = option(
        None, _path, "A text file to measure on. Default: Python's language reference.", "FILE"
    )
    tokens: int = option(1024, whole(2), "Tokens to measure on.")
    reference: str | None = option(
        None, _path, "The full-precision model, where MODEL is already quantized.", "MODEL"
    )
