"""Flags for the commands that take no launch settings too, and so start without importing them."""

from typing import Annotated

import typer

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object on stdout.")]
DisabledPlugins = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME",
        envvar="ACCEL_DISABLE_PLUGIN",
        show_envvar=False,
        help="Do not load this plugin.",
    ),
]
