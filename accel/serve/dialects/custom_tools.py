"""The Responses API's custom tools, whose input is free text or follows a grammar.

Open models know only functions, so such a tool is shown as one with a single string argument.
"""

from __future__ import annotations

import json
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from accel.serve.bodies import BodyPart, JsonSchema, invalid, only
from accel.text.lark_patterns import lark_pattern
from accel.text.messages import Tool

_ARGUMENT = "input"


class FreeText(BodyPart):
    type: Literal["text"]


class InputGrammar(BodyPart):
    type: Literal["grammar"]
    syntax: Literal["lark", "regex"]
    definition: str


_Format = Annotated[FreeText | InputGrammar, Field(discriminator="type"), only("text", "grammar")]


class CustomTool(BodyPart):
    labels: ClassVar = ("defer_loading",)
    neutral: ClassVar = {"allowed_callers": (["direct"],), "async": (False,)}

    type: Literal["custom"]
    name: str
    description: str = ""
    format: _Format | None = None

    def tool(self) -> Tool:
        about = f"{self.description}\n\nGive the whole input, as it is, in `{_ARGUMENT}`.".lstrip()
        if not isinstance(grammar := self.format, InputGrammar):
            return Tool(self.name, about, _parameters())
        pattern = grammar.definition
        if grammar.syntax == "lark":
            try:
                pattern = lark_pattern(grammar.definition)
            except ValueError as error:
                raise invalid("tools", f"in the grammar of {self.name}, {error}") from None
        about += f" It has to match this {grammar.syntax} grammar:\n{grammar.definition}"
        enforced = _parameters(pattern=f"^(?:{pattern})$")
        return Tool(self.name, about, _parameters(), strict=True, enforced=enforced)


def arguments_of(text: str) -> str:
    return json.dumps({_ARGUMENT: text}, ensure_ascii=False)


def input_of(arguments: str) -> str:
    return str(json.loads(arguments)[_ARGUMENT])


def _parameters(**keywords: str) -> JsonSchema:
    properties = {_ARGUMENT: {"type": "string", **keywords}}
    return {"type": "object", "properties": properties, "required": [_ARGUMENT]}
