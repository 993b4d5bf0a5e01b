"""The statements of a script, as far as following it needs them."""

from __future__ import annotations

from dataclasses import dataclass


class ShellSyntaxError(Exception):
    """Reading cannot go on."""

    def __init__(self, reason: str, line: int = 0) -> None:
        super().__init__(reason)
        self.line = line


@dataclass(frozen=True)
class ShellToken:
    """A word, with its quotes."""

    text: str
    line: int
    #: The words between the brackets of `NAME=(...)`.
    items: tuple[ShellToken, ...] | None = None


@dataclass(frozen=True)
class ShellCommand:
    words: tuple[ShellToken, ...]


@dataclass(frozen=True)
class CommandGroup:
    body: Block
    #: A subshell's variables end with it.
    subshell: bool = False


@dataclass(frozen=True)
class Chain:
    """`first && second`, or with `on_success` false, `first || second`."""

    first: Statement
    second: Statement
    on_success: bool


@dataclass(frozen=True)
class Condition:
    test: Block
    then: Block
    otherwise: Block
    line: int


@dataclass(frozen=True)
class Maybe:
    """A loop's body, or the arms of a `case`: any one of them may run, or none."""

    bodies: tuple[Block, ...]
    line: int
    #: The variable of a `for` loop.
    counter: str = ""


@dataclass(frozen=True)
class Function:
    name: str
    body: Statement


@dataclass(frozen=True)
class Negation:
    body: Statement


Statement = ShellCommand | CommandGroup | Chain | Condition | Maybe | Function | Negation
Block = tuple[Statement, ...]
