"""Turns tree-sitter's parse of a script into statements. Words keep their quotes."""

from __future__ import annotations

import functools
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator

import tree_sitter_bash
from tree_sitter import Language, Node, Parser, Query, QueryCursor

from accel.doctor.shell.syntax import (
    Block,
    Chain,
    CommandGroup,
    Condition,
    Function,
    Maybe,
    Negation,
    ShellCommand,
    ShellSyntaxError,
    ShellToken,
    Statement,
)

_COMMANDS = ("command", "declaration_command", "unset_command", "variable_assignments")
_REDIRECTS = ("file_redirect", "heredoc_redirect", "herestring_redirect")
_TEST_PARTS = ("test_command", "unary_expression", "binary_expression", "parenthesized_expression")
#: The grammar takes an escaped blank, and a continuation inside a word, for the end of the word.
_ESCAPE = re.compile(rb"(?P<joins>(?:\\\n)+)|\\(?P<blank>[ \t])|\\.", re.DOTALL)
#: It also takes a # in the operand of =~ for the start of a comment.
_REGEX_OPERAND = re.compile(rb" =~ \S+")
#: And it has no `! { ...; }`, so the ! is hidden from it and looked for afterwards.
_NEGATED_GROUP = re.compile(rb"(?<![^\s;&|(])!(?= \{\s)")
#: The time to parse one command grows with the square of their number.
_MOST_PIPES = 10_000
_WORD_ENDS = b" \t\n;&|()<>"


@functools.cache
def _language() -> Language:
    return Language(tree_sitter_bash.language())


def parse(text: str) -> Iterator[Statement]:
    """The statements, one at a time, so that those before a syntax error count, as in a shell."""
    source = text.encode(errors="replace") + b"\n"
    if source.count(b"|") + source.count(b"<<") > _MOST_PIPES:
        raise ShellSyntaxError(f"it has more than {_MOST_PIPES} pipes and here-documents", 1)
    plain = _REGEX_OPERAND.sub(lambda found: found[0].replace(b"#", b"_"), source)
    plain = _NEGATED_GROUP.sub(b" ", plain)
    root = Parser(_language()).parse(plain).root_node
    if (masked := _masked(plain, root)) != plain:
        root = Parser(_language()).parse(masked).root_node
    return _Reader(source).statements(root.children)


def _masked(source: bytes, root: Node) -> bytes:
    """The text with those escapes as letters or blanks, and every offset unchanged."""
    if b"\\" not in source:
        return source
    query = Query(_language(), "[(comment) (heredoc_body)] @plain")
    plain = QueryCursor(query).captures(root).get("plain", ())
    plain_ends = {node.end_byte for node in plain}

    def mask(escape: re.Match[bytes]) -> bytes:
        start, end = escape.span()
        if escape["blank"]:
            return b"__"
        if not escape["joins"] or {start + 1, end} & plain_ends:
            return escape[0]
        is_in_word = start and source[start - 1] not in _WORD_ENDS
        goes_on = source[end : end + 1] not in _WORD_ENDS
        return (b"_" if is_in_word and goes_on else b" ") * (end - start)

    return _ESCAPE.sub(mask, source)


class _Reader:
    def __init__(self, source: bytes) -> None:
        self._source = source
        # Masking hides line breaks from the tree, so its rows cannot be used.
        self._line_ends = [found.start() for found in re.finditer(b"\n", source)]

    def _line(self, node: Node) -> int:
        return min(bisect_left(self._line_ends, node.start_byte) + 1, len(self._line_ends))

    def _token(self, first: Node, last: Node | None = None) -> ShellToken:
        text = self._source[first.start_byte : (last or first).end_byte].decode(errors="replace")
        is_array = first.type == "variable_assignment" and first.children[-1].type == "array"
        items = self._words(first.children[-1].children[1:-1]) if is_array else None
        return ShellToken(text, self._line(first), items)

    def _words(self, nodes: Iterable[Node]) -> tuple[ShellToken, ...]:
        """Nodes that touch are one word."""
        spans: list[list[Node]] = []
        for node in nodes:
            if node.type == "comment" or node.start_byte == node.end_byte:
                continue
            if spans and spans[-1][1].end_byte == node.start_byte:
                spans[-1][1] = node
            else:
                spans.append([node, node])
        return tuple(self._token(first, last) for first, last in spans)

    def statements(self, nodes: Iterable[Node]) -> Iterator[Statement]:
        for node in nodes:
            if node.is_missing:
                raise ShellSyntaxError(f"a closing {node.type} is missing", self._line(node))
            if node.is_named and node.type != "comment":
                yield self._statement(node)

    def _block(self, nodes: Iterable[Node]) -> Block:
        return tuple(self.statements(nodes))

    def _statement(self, node: Node, more: tuple[Node, ...] = ()) -> Statement:
        """`more` are words that follow a redirection, and belong to the last command."""
        children, line = node.children, self._line(node)
        match node.type:
            case kind if kind in _COMMANDS:
                words = self._words([*(c for c in children if c.type not in _REDIRECTS), *more])
                return ShellCommand(words) if words else CommandGroup(())
            case "variable_assignment":
                return ShellCommand((self._token(node),))
            case "test_command":
                return ShellCommand(tuple(map(self._token, _test_words(node))))
            case "redirected_statement":
                return self._redirected(node)
            case "list" | "pipeline" if len(parts := _parts(node)) > 1:
                *firsts, last = parts
                before, end = self._block(firsts), self._statement(last, more)
                if node.type == "pipeline":
                    return CommandGroup((*before, end), subshell=True)
                return Chain(before[0], end, any(child.type == "&&" for child in children))
            case "negated_command":
                return Negation(self._statement(children[-1], more))
            case "compound_statement" if children[0].type == "((":
                return ShellCommand((ShellToken("((", line),))
            case "compound_statement" if _NEGATED_GROUP.match(self._source, node.start_byte - 2):
                return Negation(CommandGroup(self._block(children)))
            case "compound_statement" | "subshell" | "do_group":
                return CommandGroup(self._block(children), subshell=node.type == "subshell")
            case "if_statement":
                return self._condition(children)
            case "for_statement" | "c_style_for_statement" | "while_statement":
                counter = node.child_by_field_name("variable")
                name = self._token(counter).text if counter else ""
                return Maybe((self._block(node.children_by_field_name("body")),), line, name)
            case "case_statement":
                arms = (child.children for child in children if child.type == "case_item")
                return Maybe(tuple(self._block(_split(arm, ")")[1]) for arm in arms), line)
            case "function_definition":
                (named,), body = (node.children_by_field_name(part) for part in ("name", "body"))
                return Function(self._token(named).text, CommandGroup(self._block(body)))
        raise ShellSyntaxError("its syntax is not understood", line)

    def _redirected(self, node: Node) -> Statement:
        redirects = [child for child in node.children if child.type in _REDIRECTS]
        more = [word for r in redirects for word in r.children_by_field_name("destination")[1:]]
        more += [word for r in redirects for word in r.children_by_field_name("argument")]
        body = node.child_by_field_name("body")
        statement = self._statement(body, tuple(more)) if body else CommandGroup(())
        # What follows `<<END` on its line is kept inside the redirection.
        for redirect in redirects:
            piped = [part for c in redirect.children if c.type == "pipeline" for part in _parts(c)]
            if piped:
                statement = CommandGroup((statement, *self._block(piped)), subshell=True)
            if right := redirect.child_by_field_name("right"):
                on_success = any(child.type == "&&" for child in redirect.children)
                statement = Chain(statement, self._statement(right), on_success)
        return statement

    def _condition(self, nodes: list[Node], later: tuple[Node, ...] = ()) -> Condition:
        test, rest = _split(nodes, "then")
        clauses = (*(n for n in rest if n.type in ("elif_clause", "else_clause")), *later)
        then = self._block(n for n in rest if n.type not in ("elif_clause", "else_clause"))
        otherwise: Block = ()
        if clauses and clauses[0].type == "elif_clause":
            otherwise = (self._condition(clauses[0].children, clauses[1:]),)
        elif clauses:
            otherwise = self._block(clauses[0].children)
        return Condition(self._block(test), then, otherwise, self._line(nodes[0]))


def _parts(node: Node) -> list[Node]:
    return [child for child in node.named_children if child.type != "comment"]


def _split(nodes: list[Node], keyword: str) -> tuple[list[Node], list[Node]]:
    at = next((place for place, node in enumerate(nodes) if node.type == keyword), len(nodes))
    return nodes[:at], nodes[at + 1 :]


def _test_words(node: Node) -> Iterator[Node]:
    for child in node.children:
        yield from _test_words(child) if child.type in _TEST_PARTS else [child]
