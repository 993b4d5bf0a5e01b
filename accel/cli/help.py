"""Lays out `--help`: an example that can be pasted, and the flags under headings."""

from __future__ import annotations

import inspect
from collections import defaultdict
from typing import Any

from typer.core import TyperCommand, TyperGroup

_EXAMPLE = "Example: "


def summary(doc: str | None) -> str:
    return inspect.cleandoc(doc or "").partition("\n\n")[0]


def _write_description(text: str | None, formatter: Any) -> None:
    for paragraph in inspect.cleandoc(text or "").split("\n\n"):
        if paragraph.startswith(_EXAMPLE):
            with formatter.section("Example"):
                formatter.write(f"  {paragraph.removeprefix(_EXAMPLE)}\n")
        else:
            formatter.write_paragraph()
            formatter.write_text(paragraph)


class Group(TyperGroup):
    def format_help_text(self, ctx: Any, formatter: Any) -> None:
        _write_description(self.help, formatter)


class Command(TyperCommand):
    def format_help_text(self, ctx: Any, formatter: Any) -> None:
        _write_description(self.help, formatter)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
        for parameter in self.get_params(ctx):
            record = parameter.get_help_record(ctx)
            if record is None:
                continue
            names, meaning = record
            if parameter.param_type_name == "argument":
                sections["Arguments"].append((parameter.metavar or names, meaning))
            else:
                heading = getattr(parameter, "rich_help_panel", None) or "Options"
                # A switch's opposite is worth its room only where the switch is on by default.
                if "Default: on" not in meaning:
                    names = names.partition(" / ")[0]
                sections[heading].append((names, meaning))
        for heading in sorted(sections, key=lambda heading: heading != "Arguments"):
            with formatter.section(heading):
                formatter.write_dl(sections[heading])
