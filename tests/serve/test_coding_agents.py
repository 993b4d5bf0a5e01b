"""What Codex and Claude Code send beyond plain tools, through the official clients."""

import json
import threading

import openai
import pytest
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

from accel.serve import answering
from tests.serve.servers import HELLO, NAME
from tests.serve.test_agents import both_ways, chat, message, respond

NOTHING = {"type": "object", "properties": {}}


def call(name):
    return f'<tool_call>\n{{"name": "{name}", "arguments": {{}}}}\n</tool_call>'


@both_ways
def test_a_tool_in_a_namespace_is_called_by_both_names(agent, prompts, streamed):
    tool = {"type": "function", "name": "get", "parameters": NOTHING, "strict": False}
    tools = [tool, {"type": "namespace", "name": "goals", "description": "Aims.", "tools": [tool]}]
    calls = respond(agent, streamed, f"{call('goals.get')}\n{call('get')}", tools=tools).output
    assert [(each.namespace, each.name) for each in calls] == [("goals", "get"), (None, "get")]
    results = [{"type": "function_call_output", "call_id": c.call_id, "output": ""} for c in calls]
    respond(agent, streamed, "Done.", [*HELLO, *calls, *results], tools=tools)
    assert "Aims." in prompts[-1] and f"{call('goals.get')}\n{call('get')}" in prompts[-1]
    with pytest.raises(openai.BadRequestError, match='web_search = "disabled"'):
        respond(agent, streamed, tools=[*tools, {"type": "web_search"}])


LINES = {"type": "grammar", "syntax": "lark", "definition": 'start: ("+" /.+/ "\\n")+'}
PATCH = '+print("é\\n")\n+\tend\n'


def custom_call(name, text):
    arguments = json.dumps({"name": name, "arguments": {"input": text}}, ensure_ascii=False)
    return f"<tool_call>\n{arguments}\n</tool_call>"


@both_ways
def test_custom_tools_take_text_and_give_results(agent, prompts, streamed):
    shell = {"type": "namespace", "name": "os", "description": ""}
    tools = [
        {"type": "custom", "name": "patch", "format": LINES},
        {**shell, "tools": [{"type": "custom", "name": "sh"}]},
    ]
    said = f"{custom_call('patch', PATCH)}\n{custom_call('os.sh', 'ls')}"
    calls = respond(agent, streamed, said, tools=tools).output
    assert [(each.type, each.namespace, each.name, each.input) for each in calls] == [
        ("custom_tool_call", None, "patch", PATCH),
        ("custom_tool_call", "os", "sh", "ls"),
    ]
    result = {"type": "custom_tool_call_output", "output": "Fine."}
    results = [{**result, "call_id": each.call_id} for each in calls]
    respond(agent, streamed, "Done.", [*HELLO, *calls, *results], tools=tools)
    assert said in prompts[-1] and prompts[-1].count("tool\nFine.") == 2
    assert json.dumps(LINES["definition"])[1:-1] in prompts[-1] and "pattern" not in prompts[-1]


def test_a_custom_tools_events_have_openais_types_and_its_input_follows_the_grammar(agent):
    form = {"type": "grammar", "syntax": "regex", "definition": r'[a-c]{3}"\n|x'}
    tools = [{"type": "custom", "name": "pick", "format": form}]
    choice = {"type": "custom", "name": "pick"}
    asked = {"model": NAME, "input": "Go.", "tools": tools, "tool_choice": choice, "stream": True}
    asked["reasoning"] = {"effort": "none"}

    def events(said, **more):
        agent.gate.say(said)
        stream = agent.client.responses.create(**asked, **more)
        return [TypeAdapter(ResponseStreamEvent).validate_python(e.to_dict()) for e in stream]

    *_, added, delta, done, item, last = events(custom_call("pick", 'abc"\n'))
    assert (added.item.input, last.response.tool_choice.to_dict()) == ("", choice)
    assert delta.delta == done.input == item.item.input == 'abc"\n'
    assert delta.item_id == done.item_id == item.item.id == last.response.output[0].id
    cut = events(custom_call("pick", "x"), max_output_tokens=44)
    assert cut[-2].type == "response.output_item.added" and not cut[-1].response.output


@pytest.mark.parametrize(
    ("syntax", "definition", "reason"),
    [("lark", 'start: "a" start?', "is recursive"), ("regex", "(?!a)b", "look-")],
)
def test_a_custom_tools_grammar_that_cannot_be_enforced_is_refused(
    agent, syntax, definition, reason
):
    form = {"type": "grammar", "syntax": syntax, "definition": definition}
    with pytest.raises(openai.BadRequestError, match=reason):
        respond(agent, False, tools=[{"type": "custom", "name": "f", "format": form}])


def test_claude_codes_system_messages_and_found_tools(agent, prompts):
    def tool(name):
        return {"name": name, "input_schema": NOTHING, "defer_loading": True}

    def system(*content, **more):
        return {"role": "system", "content": list(content), **more}

    found = [{"type": "tool_reference", "tool_name": "kept"}]
    use = {"type": "tool_use", "id": "1", "name": "kept", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "1", "content": found}
    new = {"type": "tool_definition", "definition": tool("new")}
    messages = [
        *HELLO,
        system({"type": "text", "text": "For one turn."}, clear_at="next_user_message"),
        {
            "role": "assistant",
            "content": [use],
        },
        {
            "role": "user",
            "content": [result],
        },
        system(
            {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "old"}},
            {
                "type": "tool_addition",
                "tool": new,
            },
        ),
        system(output_config={"effort": "low"}),
    ]
    label = "x-anthropic-billing-header: cc_version=2.1.0.79a; cc_entrypoint=cli;"
    blocks = [{"type": "text", "text": text} for text in (label, "Be brief.")]
    options = {"messages": messages, "system": blocks, "tools": [tool("kept"), tool("old")]}
    assert message(agent, True, call("new"), **options).content[0].name == "new"
    tools, rest = prompts[-1].removeprefix("<|start|>system\n").split("<|end|>", 1)
    assert [each["function"]["name"] for each in json.loads(tools)] == ["kept", "new"]
    assert rest.startswith("<|start|>system\nBe brief.<|end|>") and "one turn" not in rest
    assert "<|start|>tool\nThe tool kept can be called.<|end|>" in rest
    assert rest.endswith("new can now be called.<|end|><|start|>assistant\n")


@pytest.mark.parametrize(
    ("path", "body", "sign", "ask"),
    [
        ("chat/completions", {"messages": HELLO}, b": alive", chat),
        ("messages", {"messages": HELLO, "max_tokens": 9}, b"event: ping", message),
        ("responses", {"input": "a"}, b"event: response.in_progress", respond),
    ],
)
def test_a_stream_that_waits_shows_signs_of_life(agent, monkeypatch, path, body, sign, ask):
    monkeypatch.setattr(answering, "HEARTBEAT_SECONDS", 0.01)
    agent.gate.say("Hi")
    agent.gate.allow(0)
    connection = agent.send(f"/v1/{path}", {**body, "model": NAME, "stream": True})
    try:
        response = connection.getresponse()
        signs = (line for line in response if line.startswith(sign))
        assert all(next(signs) for _ in range(3))
    finally:
        agent.gate.allow()
    assert b'"H"' in response.read()
    connection.close()
    # The official clients read past them.
    agent.gate.allow(0)
    threading.Timer(0.1, agent.gate.allow).start()
    assert '"Hi"' in ask(agent, True, "Hi").model_dump_json(warnings=False)
