"""Conversations as agents send them, in templates that refuse or drop some of their turns."""

import re

import pytest

from accel import InputError
from accel.text.messages import Chat, ChatMessage, Tool, ToolCall
from tests.text.families import FAMILIES, Model

HERMES = FAMILIES["hermes"]
CALL = ToolCall("a1b2c3d4e", "f", "{}")
TOOLS = [Tool("f")]
HISTORY = [
    ChatMessage("system", "S0"),
    ChatMessage("system", "S1"),
    ChatMessage("user", "U0"),
    ChatMessage("user", "U1"),
    ChatMessage("system", "S2"),
    ChatMessage("assistant", "A0", tool_calls=(CALL,)),
    ChatMessage("tool", "T0", tool_call_id=CALL.id),
    ChatMessage("system", "S3"),
    ChatMessage("user", "U2"),
    ChatMessage("assistant", "A1"),
    ChatMessage("system", "S4"),
    ChatMessage("user", "U3"),
]
LATER_SYSTEM = "m.role == 'system' and not loop.first"
RAISE, DROP = "{{ raise_exception('no') }}", "{% continue %}"


def rendered(model, messages, **options):
    return model.tokenizer.decode(model.format.encode(Chat(messages, **options), None), False)


def after(role, before):
    return f"m.role == '{role}' and loop.previtem and loop.previtem.role == '{before}'"


@pytest.mark.parametrize(
    ("condition", "action", "roles"),
    [
        pytest.param("false", RAISE, "ssuusatsuasu", id="takes all"),
        pytest.param(LATER_SYSTEM, RAISE, "suuatuauu", id="as Qwen3.5"),
        pytest.param(LATER_SYSTEM, DROP, "suuatuauu", id="as gpt-oss"),
        pytest.param(after("system", "tool"), RAISE, "suuatuauu", id="as Mistral Medium"),
        pytest.param(
            f"m.role == 'system' or {after('user', 'user')} or {after('user', 'tool')}",
            RAISE,
            "uatau",
            id="as Gemma 2",
        ),
    ],
)
def test_every_message_is_shown_in_its_place(condition, action, roles):
    loop = "{% for m in messages %}"
    template = HERMES.template.replace(loop, f"{loop}{{% if {condition} %}}{action}{{% endif %}}")
    model = Model(template, HERMES.tags.split())
    text = rendered(model, HISTORY, tools=TOOLS)
    assert re.findall(r"[SUAT]\d", text) == [message.content for message in HISTORY]
    assert "".join(re.findall(r"<\|start\|>(.)", text)) == f"s{roles}a"
    assert text.startswith(rendered(model, HISTORY[:5], tools=TOOLS))  # so it is found cached


def test_gemma_4_goes_on_after_a_remark_and_a_call():
    """Its template would write the remark after the result, and end the model's turn."""
    text = rendered(Model.of("gemma4"), [HISTORY[2], *HISTORY[5:7]])
    assert "<|channel>thought\nA0\n<channel|><|tool_call>" in text and text.count("A0") == 1


def test_an_effort_that_the_template_refuses_becomes_the_nearest():
    known = "reasoning_effort | default('low') in ['low', 'medium', 'xhigh']"
    model = Model(f"{{{{ reasoning_effort if {known} else raise_exception('no') }}}}", [])
    given = ["minimal", "low", "medium", "high", "max"]
    found = [rendered(model, HISTORY[2:3], reasoning_effort=effort) for effort in given]
    assert found == ["low", "low", "medium", "xhigh", "xhigh"]


def test_a_given_template_that_does_not_compile_is_refused_at_once():
    with pytest.raises(InputError, match="TemplateSyntaxError"):
        Model("{% for %}", [], chat_template="{% for %}")
