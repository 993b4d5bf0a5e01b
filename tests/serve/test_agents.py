"""Tools, reasoning and schemas on each route, through the official clients.

The weights are random. `gate.say` steers the sampler to a reply, and all else is real.
"""

import json
from typing import Literal

import anthropic
import openai
import pydantic
import pytest

from tests.serve.servers import HELLO, NAME


class Weather(pydantic.BaseModel):
    city: str = pydantic.Field(max_length=8)
    unit: Literal["C", "F"]


SCHEMA = Weather.model_json_schema()
FUNCTION = {"name": "weather", "description": "Looks outside.", "parameters": SCHEMA}
CHAT_TOOLS = [{"type": "function", "function": FUNCTION}]
RESPONSES_TOOLS = [{"type": "function", **FUNCTION}]
ANTHROPIC_TOOLS = [{"name": "weather", "description": "Looks outside.", "input_schema": SCHEMA}]
OSLO, NIMES = {"city": "Oslo", "unit": "C"}, {"city": "Nîmes", "unit": "F"}
CALLS = "\n".join(
    f"<tool_call>\n{json.dumps({'name': 'weather', 'arguments': each}, ensure_ascii=False)}"
    "\n</tool_call>"
    for each in (OSLO, NIMES)
)
THOUGHT = "<think>\nTwo towns.\n</think>\n\n"
REPLY = f"{THOUGHT}I will look.\n{CALLS}"
#: So many tokens end inside the second call's arguments. A tag is one, and so is each other byte.
CUT = len(REPLY.encode()) - 65
THINKING = {"type": "enabled", "budget_tokens": 1024}
#: What the model is asked after that reply and the tools' results, whichever API brings them.
FOLLOW_UP = (
    f"<|start|>user\nHello<|end|><|start|>assistant\n{THOUGHT}I will look.{CALLS}<|end|>"
    "<|start|>tool\ncold<|end|><|start|>tool\nhot<|end|><|start|>assistant\n"
)


def chat(agent, streamed, say=REPLY, messages=HELLO, **options):
    agent.gate.say(say)
    if not streamed:
        return agent.chat(messages, **options).choices[0]
    with agent.client.chat.completions.stream(model=NAME, messages=messages, **options) as stream:
        list(stream)
        return stream.current_completion_snapshot.choices[0]


def respond(agent, streamed, say=REPLY, given="Hello", **options):
    agent.gate.say(say)
    if not streamed:
        return agent.client.responses.create(model=NAME, input=given, **options)
    with agent.client.responses.stream(model=NAME, input=given, **options) as stream:
        events = list(stream)
    assert [event.sequence_number for event in events] == list(range(len(events)))
    response = events[-1].response
    done = [event.item for event in events if event.type == "response.output_item.done"]
    assert [item.id for item in done] == [item.id for item in response.output]
    deltas = [event.delta for event in events if event.type == "response.output_text.delta"]
    assert "".join(deltas) == response.output_text
    return response


def message(agent, streamed, say=REPLY, **options):
    agent.gate.say(say)
    options = {"model": NAME, "max_tokens": 4096, "messages": HELLO, **options}
    if not streamed:
        return agent.anthropic.messages.create(**options)
    with agent.anthropic.messages.stream(**options) as stream:
        return stream.get_final_message()


both_ways = pytest.mark.parametrize("streamed", [False, True])


@both_ways
def test_chat_calls_tools_and_takes_their_results(agent, prompts, streamed):
    choice = chat(agent, streamed, tools=CHAT_TOOLS)
    reply = choice.message
    assert (reply.reasoning_content, reply.content) == ("Two towns.", "I will look.")
    assert [json.loads(call.function.arguments) for call in reply.tool_calls] == [OSLO, NIMES]
    assert choice.finish_reason == "tool_calls"
    results = [
        {"role": "tool", "tool_call_id": call.id, "content": text}
        for call, text in zip(reply.tool_calls, ["cold", "hot"], strict=True)
    ]
    choice = chat(agent, streamed, "Mixed.", [*HELLO, reply, *results], tools=CHAT_TOOLS)
    assert (choice.message.content, choice.finish_reason) == ("Mixed.", "stop")
    assert prompts[-1].endswith(FOLLOW_UP) and json.dumps(SCHEMA) in prompts[-1]


@both_ways
def test_responses_call_tools_and_take_their_results(agent, prompts, streamed):
    response = respond(agent, streamed, tools=RESPONSES_TOOLS)
    thought, _, *calls = response.output
    assert (thought.content[0].text, response.output_text) == ("Two towns.", "I will look.")
    assert [json.loads(call.arguments) for call in calls] == [OSLO, NIMES]
    assert 12 <= response.usage.output_tokens_details.reasoning_tokens <= 14
    results = [
        {"type": "function_call_output", "call_id": call.call_id, "output": text}
        for call, text in zip(calls, ["cold", "hot"], strict=True)
    ]
    history = [*HELLO, *response.output, *results]
    response = respond(agent, streamed, "Mixed.", history, instructions="Be brief.")
    assert (response.output_text, response.status) == ("Mixed.", "completed")
    assert prompts[-1] == f"<|start|>system\nBe brief.<|end|>{FOLLOW_UP}"


@both_ways
def test_messages_call_tools_and_take_their_results(agent, prompts, streamed):
    reply = message(agent, streamed, tools=ANTHROPIC_TOOLS, thinking=THINKING)
    thought, text, *calls = reply.content
    assert (thought.thinking, text.text) == ("Two towns.", "I will look.")
    assert ([call.input for call in calls], reply.stop_reason) == ([OSLO, NIMES], "tool_use")
    results = [
        {"type": "tool_result", "tool_use_id": call.id, "content": text}
        for call, text in zip(calls, ["cold", "hot"], strict=True)
    ]
    turns = [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
    options = {"messages": [*HELLO, *turns], "system": "Be brief.", "tools": ANTHROPIC_TOOLS}
    reply = message(agent, streamed, f"{THOUGHT}Mixed.", **options)
    assert ([each.text for each in reply.content], reply.stop_reason) == (["Mixed."], "end_turn")
    assert prompts[-1].endswith(f"Be brief.<|end|>{FOLLOW_UP}")
    counted = agent.anthropic.messages.count_tokens(model=NAME, **options).input_tokens
    assert counted == reply.usage.input_tokens + reply.usage.cache_read_input_tokens


@both_ways
def test_a_call_that_is_cut_off_is_never_whole(agent, streamed):
    choice = chat(agent, streamed, tools=CHAT_TOOLS, max_tokens=CUT)
    assert (choice.finish_reason, len(choice.message.tool_calls)) == ("length", 1 + streamed)
    assert chat(agent, streamed, tools=CHAT_TOOLS, stop="Nî").finish_reason == "length"
    response = respond(agent, streamed, tools=RESPONSES_TOOLS, max_output_tokens=CUT)
    assert (response.status, len(response.output)) == ("incomplete", 3)
    reply = message(agent, streamed, tools=ANTHROPIC_TOOLS, max_tokens=CUT)
    assert (reply.stop_reason, len(reply.content)) == ("max_tokens", 2 + streamed)


def test_a_model_that_would_write_a_bad_call_writes_a_good_one(agent):
    wrong = '<tool_call>\n{"name": "whether", "arguments": {"town": 5'
    named = {"type": "function", "function": {"name": "weather"}}
    for say, options in [
        (wrong, {"parallel_tool_calls": False}),
        ("No.", {"tool_choice": "required", "parallel_tool_calls": False}),
        (f"{THOUGHT}{CALLS}", {"tool_choice": named}),
    ]:
        choice = chat(agent, False, say, tools=CHAT_TOOLS, seed=1, temperature=0, **options)
        [call] = choice.message.tool_calls
        Weather.model_validate_json(call.function.arguments)
    choice = chat(agent, False, tools=CHAT_TOOLS, tool_choice="none", max_tokens=90)
    assert choice.message.tool_calls is None and "<tool_call>" not in choice.message.content


def test_each_client_parses_an_answer_to_its_schema_after_the_reasoning(agent):
    say, client = f'{THOUGHT}{{"city": "Oslo", "unit": "K', agent.client
    agent.gate.say(say)
    reply = client.chat.completions.parse(model=NAME, messages=HELLO, response_format=Weather)
    assert reply.choices[0].message.parsed.city == "Oslo"
    assert reply.choices[0].message.reasoning == "Two towns."
    agent.gate.say(say)
    assert client.responses.parse(model=NAME, input="a", text_format=Weather).output_parsed.unit
    agent.gate.say(say)
    options = {"max_tokens": 200, "messages": HELLO, "output_format": Weather}
    assert agent.anthropic.messages.parse(model=NAME, **options).parsed_output.city == "Oslo"
    choice = chat(agent, False, '{"a": [1]} and so on', response_format={"type": "json_object"})
    assert json.loads(choice.message.content) == {"a": [1]}
    for extra in ({"guided_choice": ["yes"]}, {"structured_outputs": {"regex": "yes"}}):
        assert chat(agent, True, f"{THOUGHT}no", extra_body=extra).message.content == "yes"


@pytest.mark.parametrize(
    "schema",
    [{"type": "thing"}, {"enum": [f"{n:99}" for n in range(20_000)]}, {"not": {"type": "null"}}],
    ids=["invalid", "large", "unenforceable"],
)
def test_a_bad_schema_is_a_400_that_names_its_parameter(agent, schema):
    form = {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}
    with pytest.raises(openai.BadRequestError) as caught:
        agent.chat(response_format=form)
    assert (caught.value.param, caught.value.code) == ("response_format", "grammar-invalid")


def test_only_a_strict_tool_is_refused_for_a_keyword_that_cannot_be_enforced(agent):
    def tools(strict):
        schema = {"properties": {"a": {"type": "array", "uniqueItems": True}}}
        return [{"function": {"name": "f", "parameters": schema, "strict": strict}}]

    assert chat(agent, False, "Hi", tools=tools(False)).message.content == "Hi"
    with pytest.raises(openai.BadRequestError, match="uniqueItems"):
        agent.chat(tools=tools(True))


def test_a_prefilled_turn_and_a_stop_sequence(agent, prompts):
    begun = [*HELLO, {"role": "assistant", "content": "It is"}]
    reply = message(agent, True, " cold. Very.", messages=begun, stop_sequences=["x", "."])
    assert (reply.content[0].text, reply.stop_sequence) == (" cold", ".")
    extra = {"continue_final_message": True, "add_generation_prompt": False}
    assert chat(agent, False, " hot", begun, extra_body=extra).message.content == " hot"
    assert all(prompt.endswith("<|start|>assistant\nIt is") for prompt in prompts)


def test_each_api_fails_in_its_own_shape(agent):
    with pytest.raises(anthropic.AuthenticationError) as caught:
        agent.anthropic.with_options(api_key="wrong").messages.count_tokens(model=NAME, messages=[])
    assert caught.value.body["error"]["type"] == "authentication_error"
    image = {"type": "image", "source": {"type": "base64", "data": ""}}
    with pytest.raises(anthropic.BadRequestError, match=r"messages\[0\].content\[0\].*'image'"):
        message(agent, False, messages=[{"role": "user", "content": [image]}])
    with pytest.raises(openai.BadRequestError, match="nothing is stored"):
        respond(agent, False, previous_response_id="resp_1")
    with pytest.raises(openai.BadRequestError, match="web_search"):
        respond(agent, False, tools=[{"type": "web_search"}])
    agent.gate.failures += [RuntimeError("broken")]
    with pytest.raises(anthropic.APIStatusError, match="broken"):
        message(agent, True)
    agent.gate.say("")
    agent.chat()  # once the engine has tried itself out again
    agent.gate.failures += [RuntimeError("broken")]
    *_, last = agent.client.responses.create(model=NAME, input="a", stream=True)
    assert last.type == "response.failed" and "broken" in last.response.error.message
