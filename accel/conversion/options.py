"""The options of `accel convert` and `accel verify`. Importing this does not import torch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

from accel.options import OptionGroup, option
from accel.values import (
    ByteCount,
    PathText,
    Switch,
    whole,
)


@dataclass(frozen=True)
class Conversion(OptionGroup):
    """How a model is converted, beyond its format."""

    calibration: PathText | None = option(
        None, "A text file to calibrate on, or auto: the model writes its own.", "FILE|auto"
    )
    calibration_tokens: Annotated[int, whole(16)] = option(8192, "Tokens to calibrate on.")
    max_size: ByteCount | None = option(
        None, "Pick each layer's format so that the folder fits, such as 270MB.", "SIZE"
    )
    overwrite: Switch = option(False, "Replace a model that is already in OUT.")


@dataclass(frozen=True)
class Comparison(OptionGroup):
    """What a model is measured on, and against."""

    text: PathText | None = option(
        None, "A text file to measure on. Default: Python's language reference.", "FILE"
    )
    tokens: Annotated[int, whole(2)] = option(1024, "Tokens to measure on.")
    reference: PathText | None = option(
        None, "The full-precision model, where MODEL is already quantized.", "MODEL"
    )
