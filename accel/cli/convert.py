"""`accel convert`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from accel.cli.flags import JsonFlag
from accel.cli.options import ConvertSettings, ModelArgument, with_options
from accel.cli.output import print_findings, print_json, printable
from accel.cli.stages import stage_bar
from accel.conversion.options import Conversion
from accel.spi.text import size_text

_Out = Annotated[
    str | None, typer.Argument(metavar="OUT", help="The folder to write.", show_default=False)
]


@with_options
def command(
    *,
    model_name: ModelArgument = None,
    out: _Out = None,
    settings: ConvertSettings,
    how: Conversion,
    as_json: JsonFlag = False,
) -> None:
    """Save a model with low-bit weights, which then loads on any backend without converting.

    Example: accel convert HuggingFaceTB/SmolLM2-360M-Instruct smol-int4 --calibration auto
    """
    if not out:
        raise typer.BadParameter("give the model, and then the folder to write.")
    from accel.conversion.convert import convert

    with stage_bar() as progress:
        done = convert(settings, Path(out), how, progress=progress)
    print_findings(done.findings)
    if as_json:
        print_json({k: v for k, v in vars(done).items() if k != "findings"}, done.findings)
        return
    sizes = sorted(done.bytes_by_format.items(), key=lambda item: -item[1])
    parts = ", ".join(f"{size_text(size)} {name}" for name, size in sizes)
    calibrated = f", calibrated on {done.calibration_tokens} tokens" if how.calibration else ""
    print(printable(f"Wrote {done.folder}: {size_text(done.bytes)} ({parts}){calibrated}."))
