"""A Lark grammar as a regex, against llguidance's own reading of the grammar."""

import json
import random

import pytest

from accel.serve.dialects.custom_tools import CustomTool
from accel.text.grammar import OutputFormat
from accel.text.lark_patterns import _COMMON, lark_pattern
from accel.text.messages import Chat, ChatMessage, ToolCall
from tests.text.test_replies import ASK, allows, every_model, model_of, read, written

EDITS = r"""
start: "BEGIN" LF edit+ "END" LF?  // a comment
?edit: "file " /(.+)/ LF line* -> changed
    | "drop \"\\/$" ["!"] LF
line: ("+" | "-") /(.*)/ LF
%import common.LF
"""
GRAMMARS = [
    EDITS,
    'start: "é#//"i ("a".."c")~2..3 X{2} "\\x41"{,2}\nX: /[x\\/]y/i | "|"',
    'start: (INT "," WORD ".")~20\n%import common (INT, WORD)\n%ignore " "\n%ignore "_"',
    *(f"start: {name}\n%import common.{name}" for name in _COMMON),
]


@pytest.mark.parametrize("source", GRAMMARS, ids=range(len(GRAMMARS)))
def test_the_regex_allows_the_same_bytes_as_the_grammar(source):
    model, draw = model_of("hermes"), random.Random(0)
    forms = OutputFormat("grammar", source), OutputFormat("regex", lark_pattern(source))
    theirs, ours = (model.grammars.guide(form.grammar()) for form in forms)
    [newline] = model.tokenizer.encode("\n")
    for _ in range(8):
        text = []
        while len(text) < 60 and not set(text[-1:]) & set(model.ends):
            mask = ours.mask(text)
            assert mask == theirs.mask(text), model.tokenizer.decode(text)
            allowed = [t for t in range(model.tokenizer.size) if mask[t // 8] >> t % 8 & 1]
            ends_line = newline in allowed and draw.random() < 0.3
            text.append(newline if ends_line else draw.choice(allowed))


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ('start: "(" start? ")"', "start is recursive"),
        ("start: other", "does not define other"),
        ('start: "a") | ("b"', "brackets"),
        ('start: "a"\nstart: "b"', "new rule"),
        ('start: "a" & "b"', "stray &"),
        ("%import python.NAME", "cannot be imported"),
        ("".join(f"r{n}: r{n + 1} r{n + 1}\n" for n in range(40)) + 'r40: "a"\nstart: r0', "over"),
        ("".join(f"r{n}: r{n + 1}\n" for n in range(2000)) + "start: r0", "too deeply"),
        # Each of these takes hours if its time is quadratic.
        ("start: other" + "\n" * 10**6, "does not define other"),
        ("start: " + '"\\' * 500_000, '" is not closed'),
        ("start: " + "/\\" * 500_000, "/ is not closed"),
    ],
    ids=range(11),
)
def test_a_grammar_that_has_no_such_regex_is_refused(source, reason):
    with pytest.raises(ValueError, match=reason):
        lark_pattern(source)


@every_model
def test_a_custom_tools_grammar_holds_in_every_format(name, with_tags):
    form = {"type": "grammar", "syntax": "lark", "definition": EDITS}
    model = model_of(name, with_tags)
    chat = Chat([ASK], [CustomTool(type="custom", name="edit", format=form).tool()])
    prompt = model.format.prompt(chat, None, None)

    def allowed(text):
        call = ToolCall("1", "edit", json.dumps({"input": text}))
        reply = written(model, chat, ChatMessage("assistant", tool_calls=(call,)))
        if found := allows(model, prompt, reply):
            assert read(prompt, reply)[2] == [("edit", {"input": text})]
        return found

    text = 'BEGIN\nfile a é.py\n+\tprint("\\n")\n-\ndrop "\\/$\nEND'
    assert allowed(text) and allowed(text + "\n")
    assert not any(map(allowed, [text[:-1], text.replace("+", ""), f" {text}", text + "\n\n"]))
