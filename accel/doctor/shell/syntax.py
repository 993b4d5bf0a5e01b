"""Groups a script's tokens into statements."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from accel.doctor.shell.tokens import NEWLINE, ShellSyntaxError, ShellToken, tokenize

_SEPARATORS = (NEWLINE, ";", "&")
_CASE_ENDS = (";;", ";&", ";;&")
_CLOSING_WORDS = ("then", "elif", "else", "fi", "do", "done", "esac", "}")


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


def parse(text: str, line: int = 1) -> Iterator[Statement]:
    """The statements, one at a time, so that those before a syntax error count, as in a shell."""
    parser = _Parser(tokenize(text, line), line)
    yield from parser.statements(until=("",))


class _Parser:
    def __init__(self, tokens: Iterator[ShellToken], line: int) -> None:
        self._tokens = tokens
        self._line = line
        self._ahead: ShellToken | None = None

    @property
    def _next(self) -> ShellToken:
        """The token not yet taken. Its text is empty at the end of the script."""
        if self._ahead is None:
            self._ahead = next(self._tokens, ShellToken("", self._line, is_word=False))
            self._line = self._ahead.line
        return self._ahead

    def _take(self, *expected: str) -> ShellToken:
        token = self._next
        if not token.text or (expected and token.text not in expected):
            raise self._unexpected()
        self._ahead = None
        return token

    def _unexpected(self) -> ShellSyntaxError:
        what = repr(self._next.text) if self._next.text else "end of the file"
        return ShellSyntaxError(f"unexpected {what}", self._next.line)

    def _skip(self, *texts: str) -> None:
        while self._next.text in texts:
            self._take()

    def statements(self, until: tuple[str, ...]) -> Iterator[Statement]:
        self._skip(*_SEPARATORS)
        while self._next.text not in until:
            yield self._chain()
            self._skip(*_SEPARATORS)

    def _block(self, *until: str) -> Block:
        return tuple(self.statements(until))

    def _block_to(self, end: str) -> Block:
        block = self._block(end)
        self._take(end)
        return block

    def _chain(self) -> Statement:
        statement = self._pipeline()
        while self._next.text in ("&&", "||"):
            on_success = self._take().text == "&&"
            self._skip(NEWLINE)
            statement = Chain(statement, self._pipeline(), on_success)
        return statement

    def _pipeline(self) -> Statement:
        stages = [self._statement()]
        while self._next.text in ("|", "|&"):
            self._take()
            self._skip(NEWLINE)
            stages.append(self._statement())
        return stages[0] if len(stages) == 1 else CommandGroup(tuple(stages), subshell=True)

    def _statement(self) -> Statement:
        if self._next.text in _CLOSING_WORDS or not (self._next.is_word or self._next.text == "("):
            if self._next.text in _SEPARATORS:  # nothing but a redirection
                return CommandGroup(())
            raise self._unexpected()
        first = self._take()
        match first.text:
            case "!":
                return Negation(self._pipeline())
            case "(":
                return CommandGroup(self._block_to(")"), subshell=True)
            case "{":
                return CommandGroup(self._block_to("}"))
            case "if":
                return self._condition(first.line)
            case "for" | "select" | "while" | "until":
                return self._loop(first)
            case "case":
                return self._case(first.line)
            case "function":
                return self._function(self._take().text)
        if self._next.text == "(":
            return self._function(first.text)
        words = [first]
        while self._next.is_word:
            words.append(self._take())
        return ShellCommand(tuple(words))

    def _condition(self, line: int) -> Condition:
        test = self._block_to("then")
        then = self._block("elif", "else", "fi")
        ending = self._take()
        if ending.text == "elif":
            return Condition(test, then, (self._condition(ending.line),), line)
        return Condition(test, then, self._block_to("fi") if ending.text == "else" else (), line)

    def _loop(self, keyword: ShellToken) -> Maybe:
        counter = self._take().text if keyword.text in ("for", "select") else ""
        while self._take().text != "do":
            pass
        return Maybe((self._block_to("done"),), keyword.line, counter)

    def _case(self, line: int) -> Maybe:
        self._take()
        self._skip(NEWLINE)
        self._take("in")
        arms = []
        self._skip(NEWLINE)
        while self._next.text != "esac":
            while self._take().text != ")":
                pass
            arms.append(self._block("esac", *_CASE_ENDS))
            self._skip(NEWLINE, *_CASE_ENDS)
        self._take()
        return Maybe(tuple(arms), line)

    def _function(self, name: str) -> Function:
        if self._next.text == "(":
            self._take()
            self._take(")")
        self._skip(NEWLINE)
        return Function(name, self._statement())
