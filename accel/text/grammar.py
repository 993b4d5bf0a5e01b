"""Holds an answer to a JSON schema, a regex or a grammar, with llguidance's token masks."""

from __future__ import annotations

import functools
import json
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from accel.spi import Finding, InputError

if TYPE_CHECKING:
    from llguidance import LLMatcher

    from accel.text.tokenizer import Tokenizer

MOST_GRAMMAR_BYTES = 2**20
ANY_TEXT = "TEXT: /(?s:.*)/"
_COMPILED_KEPT = 16
_PATTERNS_KEPT = 1024
_LONGEST_REASON = 400
#: With free whitespace, a small model can write it until it runs out of tokens.
_ONE_LINE = {"whitespace_flexible": False, "item_separator": ", ?", "key_separator": ": ?"}


class OutputFormat(NamedTuple):
    """What an answer has to match. `kind` is the field of `SamplingParams` that it came from."""

    kind: Literal["json_schema", "regex", "choice", "grammar"]
    value: Any

    def definition(self) -> dict[str, Any]:
        """As one of the grammars that llguidance takes."""
        from llguidance.gbnf_to_lark import any_to_lark

        if self.kind == "json_schema":
            return {"json_schema": one_line_schema(json.loads(self.value))}
        if self.kind == "regex":
            return {"lark_grammar": f"start: {lark_regex(self.value)}"}
        if self.kind == "choice":
            choices = " | ".join(json.dumps(each, ensure_ascii=False) for each in self.value)
            return {"lark_grammar": f"start: CHOICE\nCHOICE: {choices}"}
        require_size(len(self.value), self.kind)
        try:
            return {"lark_grammar": any_to_lark(self.value)}
        except Exception as error:  # the converter raises plain Exception
            raise grammar_error(f"it is neither Lark nor GBNF: {error}", self.kind) from None

    def grammar(self) -> Grammar:
        return Grammar.of([self.definition()], self.kind)


class Grammar(NamedTuple):
    #: llguidance's own JSON.
    source: str
    #: The setting to blame if it does not compile.
    setting: str
    #: Tokens that end the answer, beside the model's own.
    end_token_ids: tuple[int, ...] = ()

    @classmethod
    def of(
        cls, definitions: Sequence[Mapping[str, Any]], setting: str, ends: tuple[int, ...] = ()
    ) -> Grammar:
        """The first definition is the root."""
        return cls(json.dumps({"grammars": definitions}, ensure_ascii=False), setting, ends)


def one_line_schema(schema: Mapping[str, Any], lenient: bool = False) -> dict[str, Any]:
    """With `lenient`, keywords that llguidance lacks are passed over, and not refused."""
    options = {**_ONE_LINE, "coerce_one_of": True, "lenient": lenient}
    # Otherwise a model that begins to escape an accent is forced into a control character.
    options["json_allow_general_unicode_escapes"] = True
    return {**schema, "x-guidance": options}


def lark_regex(pattern: str) -> str:
    """As in JSON Schema, the classes of digits and of word characters are ASCII."""
    from llguidance import regex_to_lark

    return f"/{regex_to_lark(pattern, 'dw')}/"


def lark_search(pattern: str) -> str:
    """The texts in which a schema's `pattern` is found. It needs the terminal `ANY_TEXT`."""
    inner = pattern.removeprefix("^")
    ends = inner.endswith("$") and not inner.endswith(r"\$")
    found = lark_regex(inner[:-1] if ends else inner)
    return f"{'TEXT' if inner == pattern else ''} {found} {'' if ends else 'TEXT'}"


@functools.lru_cache(_PATTERNS_KEPT)
def can_enforce(pattern: str) -> bool:
    """llguidance has no look-around and no back-references, which generated schemas often use."""
    from llguidance import LLMatcher

    grammar = f"start: FOUND\nFOUND: {lark_search(pattern)}\n{ANY_TEXT}"
    return not LLMatcher.validate_grammar(grammar)


class GrammarCompiler:
    """Compiles grammars for one vocabulary. Safe in any thread, and compiling releases the GIL."""

    def __init__(
        self, tokenizer: Tokenizer, vocab_size: int, end_token_ids: Collection[int]
    ) -> None:
        self._tokenizer, self._vocab_size = tokenizer, vocab_size
        self._end_token_ids = end_token_ids
        self.vocabulary = functools.cache(self._vocabulary)
        self._compiled = functools.lru_cache(_COMPILED_KEPT)(self._compile)

    def guide(self, grammar: Grammar) -> Guide:
        """Raises InputError for a grammar that is invalid or too large."""
        require_size(len(grammar.source), grammar.setting)
        return Guide(self._compiled(grammar))

    def _vocabulary(self, more_ends: tuple[int, ...]) -> Any:
        """It takes a second or two for a large one, and holds the GIL."""
        import llguidance

        size = max(self._vocab_size, self._tokenizer.size)
        ends = sorted(token for token in {*self._end_token_ids, *more_ends} if token < size)
        try:
            if not ends:
                raise ValueError("it has no end-of-text token")
            return llguidance.LLTokenizer(self._tokenizer.to_json(), size, ends)
        except ValueError as error:
            message = f"This model's tokenizer cannot be held to a grammar: {error}."
            fix = "Leave out tools and structured output."
            raise InputError(Finding.error("grammar-invalid", message, fix)) from None

    def _compile(self, grammar: Grammar) -> LLMatcher:
        import llguidance

        limits = llguidance.LLParserLimits(verbose_errors=False)
        vocabulary = self.vocabulary(grammar.end_token_ids)
        matcher = llguidance.LLMatcher(vocabulary, grammar.source, log_level=0, limits=limits)
        matcher.compute_bitmask()  # some grammars pass their limits only here
        if matcher.is_error():
            raise grammar_error(matcher.get_error(), grammar.setting)
        return matcher


class Guide:
    """The tokens that may follow an answer's start. It may be asked about any start, in any order.

    So a rejected draft, a preemption or an interrupt needs no word to it.
    """

    def __init__(self, start: LLMatcher) -> None:
        self._start = start
        #: None while it is being moved, so that an interrupt there leads to a new one.
        self._matcher: LLMatcher | None = None
        self._consumed: list[int] = []
        #: An answer's start after which the grammar passed a limit, and which limit.
        self._stuck: tuple[list[int], str] | None = None

    def mask(self, answer: list[int]) -> bytes | None:
        """One bit for each token, lowest first. None after a token that the grammar forbids."""
        matcher, self._matcher = self._matcher, None
        if matcher is None:
            matcher, self._consumed = self._start.deep_copy(), []
        shared = min(len(answer), len(self._consumed))
        while answer[:shared] != self._consumed[:shared]:
            shared -= 1
        if shared < len(self._consumed):
            matcher.rollback(len(self._consumed) - shared)
        taken = shared + matcher.try_consume_tokens(answer[shared:])
        self._consumed = answer[:taken]
        mask = matcher.compute_bitmask() if taken == len(answer) else None
        if matcher.is_error():  # which is final
            if self._stuck is None or answer[: len(self._stuck[0])] != self._stuck[0]:
                self._stuck = list(answer), matcher.get_error()
            return None
        self._matcher = matcher
        return mask

    def failure(self, token_ids: list[int], start: int) -> Finding | None:
        """Why the answer, which is `token_ids` from `start` on, cannot go on, if it cannot."""
        if self._stuck is None or self._stuck[0] != token_ids[start:]:
            return None
        message = f"The grammar is too complex to follow any further: {_brief(self._stuck[1])}."
        return Finding.error("grammar-invalid", message, "Simplify it.")


def grammar_error(reason: str, setting: str) -> InputError:
    message = f"The answer cannot be held to `{setting}`: {_brief(reason)}."
    fix = "Correct or simplify it."
    return InputError(Finding.error("grammar-invalid", message, fix, setting=setting))


def _brief(reason: str) -> str:
    return " ".join(reason[:_LONGEST_REASON].removesuffix("<non-verbose/>").split()).rstrip(".")


def require_size(size: int, setting: str) -> None:
    if size > MOST_GRAMMAR_BYTES:
        raise grammar_error(f"it is over {MOST_GRAMMAR_BYTES} characters", setting)
