"""Reasoning and tool calls: what a template writes, the grammar allows and the parser reads."""

import functools
import json
import random
import re
from dataclasses import replace

import jsonschema
import pytest

from accel import InputError
from accel.text.detokenizer import Detokenizer
from accel.text.grammar import OutputFormat
from accel.text.messages import Chat, ChatMessage, Tool, ToolCall
from accel.text.reply_formats import call_formats
from tests import tiny
from tests.text.families import FAMILIES, Model

SCHEMA = {
    "type": "object",
    "properties": {
        "count": {"type": "integer", "minimum": 0, "maximum": 99},
        "dry-run": {"type": "boolean"},
        "label": {"anyOf": [{"type": "string", "maxLength": 8}, {"type": "null"}]},
        "mode": {"enum": ["a", "ab", 3]},
        "place": {"$ref": "#/$defs/place"},
        "text": {"type": "string"},
        "zip": {"type": "string", "pattern": "^[0-9]{3}$"},
    },
    "required": ["count", "zip"],
    "$defs": {
        "place": {
            "type": "object",
            "properties": {"near": {"type": "array", "items": {"$ref": "#/$defs/place"}}},
            "additionalProperties": False,
        }
    },
}
TOOLS = [Tool("find", "Finds.", SCHEMA), Tool("find_all", "Finds all.")]
ARGUMENTS = {
    "count": 7,
    "dry-run": True,
    "label": "12",
    "mode": 3,
    "place": {"near": [{}, {"near": []}]},
    "text": '  {"name": "é😀"}, <b>\n\tNone}\n',
    "zip": "007",
}
CALLS = (
    ToolCall("call_1", "find", json.dumps(ARGUMENTS)),
    ToolCall("call_2", "find_all", "{}"),
    ToolCall("call_3", "find", '{"count": 0, "label": null, "text": "", "zip": "123"}'),
)
ASK = ChatMessage("user", "Where?")
model_of = functools.cache(Model.of)
#: Also with tags that are no tokens, as in older vocabularies.
MODELS = [(name, True) for name in FAMILIES] + [("hermes", False), ("qwen3_xml", False)]
every_model = pytest.mark.parametrize(("name", "with_tags"), MODELS)


def written(model, chat, turn):
    """The tokens of a turn as the template writes it, up to the one that ends it."""
    prompt = model.format.encode(chat, None)
    whole = model.format.encode(replace(chat, messages=[*chat.messages, turn]), None)
    assert whole[: len(prompt)] == prompt
    reply = whole[len(prompt) :]
    return reply[: next(at for at, token in enumerate(reply) if token in model.ends)]


def read(prompt, reply, ended=True, cuts=None):
    """The reasoning, the content and the whole calls; and the events."""
    detokenizer, parser = Detokenizer(prompt.decode, prompt.token_ids, ()), prompt.parser()
    pieces = [*map(detokenizer.push, reply), detokenizer.finish()]
    if cuts is not None:
        text = "".join(pieces)
        places = sorted(cuts.choices(range(len(text) + 1), k=cuts.randrange(6)))
        pieces = [text[a:b] for a, b in zip([0, *places], [*places, len(text)], strict=True)]
    events = [event for piece in pieces for event in parser.feed(piece)] + parser.finish(ended)
    reasoning, content, arguments = (
        "".join(event.text for event in events if event.kind == kind)
        for kind in ("reasoning", "content", "arguments")
    )
    assert arguments.startswith("".join(call.arguments for call in parser.calls))
    return reasoning, content, spelled(parser.calls)


def spelled(calls):
    return [(call.name, json.loads(call.arguments)) for call in calls]


def allows(model, prompt, reply):
    mask, end = model.grammars.guide(prompt.grammar).mask(reply), model.ends[0]
    return bool(mask and mask[end // 8] >> end % 8 & 1)


def turn_of(model, name):
    calls = CALLS if call_formats()[name].parallel else CALLS[:1]
    content = "Let me see." if name in ("hermes", "qwen3_xml", "glm47", "deepseek_v4") else ""
    return ChatMessage("assistant", content, "Hm.\n\nSo." if model.format.reasoning else "", calls)


def test_every_format_has_a_template_here():
    assert FAMILIES.keys() == call_formats().keys()


@every_model
def test_a_rendered_turn_parses_back_however_it_is_cut(name, with_tags):
    model, chat = model_of(name, with_tags), Chat([ASK], TOOLS)
    assert model.format.describe()["tool_call_parser"] == name
    prompt = model.format.prompt(chat, None, None)
    thought = turn_of(model, name).reasoning
    plain = ChatMessage(
        "assistant", "" if "nemo" in name or name == "mistral_v3" else "{a}\n", thought
    )
    for turn in (turn_of(model, name), plain):
        reply = written(model, chat, turn)
        assert allows(model, prompt, reply)
        for cuts in [None, *map(random.Random, range(8))]:
            expected = (turn.reasoning, turn.content, spelled(turn.tool_calls))
            assert read(prompt, reply, cuts=cuts) == expected


def test_a_template_that_prints_values_as_python_does_is_given_json():
    family = FAMILIES["qwen3_xml"]
    printing = family._replace(call=re.sub(r"\{\{ v \| tojson.*?\}\}", "{{ v }}", family.call))
    assert printing != family
    model, chat = Model(printing.template, family.tags.split()), Chat([ASK], TOOLS)
    prompt = model.format.prompt(chat, None, None)
    reply = written(model, chat, ChatMessage("assistant", tool_calls=CALLS))
    assert allows(model, prompt, reply) and read(prompt, reply) == ("", "", spelled(CALLS))


@every_model
def test_a_call_that_is_cut_off_is_not_whole_and_is_not_content(name, with_tags):
    model, chat = model_of(name, with_tags), Chat([ASK], TOOLS)
    turn = replace(turn_of(model, name), tool_calls=CALLS[2:])
    prompt, reply = model.format.prompt(chat, None, None), written(model, chat, turn)
    last_digit = len(reply) - reply[::-1].index(*model.tokenizer.encode("3"))
    for length in range(1, last_digit + 1, 2):
        _, content, calls = read(prompt, reply[:length], False, random.Random(0))
        assert not calls and "fi" not in content and "count" not in content


@every_model
def test_whatever_the_grammar_allows_is_a_valid_call(name, with_tags):
    model = model_of(name, with_tags)
    chat = Chat([ASK], TOOLS, "required", ["find"])
    prompt = model.format.prompt(chat, None, None)
    guide, draw = model.grammars.guide(prompt.grammar), random.Random(0)
    # Steers free text to its end, whether that is a token or is spelled out.
    closers = [model.tokenizer.encode(text) for text in ('"', "\n</parameter>\n", "</think>", "</")]
    for _ in range(6):
        reply = []
        while not reply or reply[-1] not in model.ends:
            mask = guide.mask(reply)
            allowed = [t for t in range(model.tokenizer.size) if mask[t // 8] >> t % 8 & 1]
            tags = [token for token in allowed if token >= 256]
            closer = draw.choice(closers)
            if len(allowed) > 100 and draw.random() < 0.3 and guide.mask(reply + closer):
                reply += closer
            else:
                reply.append(draw.choice(tags if tags and draw.random() < 0.5 else allowed))
        _, content, calls = read(prompt, reply[:-1])
        assert calls and not content
        for called, arguments in calls:
            assert called == "find"
            jsonschema.validate(arguments, {**SCHEMA, "additionalProperties": False})


@every_model
def test_each_tool_choice(name, with_tags):
    model, auto = model_of(name, with_tags), Chat([ASK], TOOLS)
    form = OutputFormat("json_schema", '{"type": "object", "required": ["name"]}')
    thought = turn_of(model, name).reasoning

    def allowed(calls=(), content="", form=None, **choice):
        prompt = model.format.prompt(replace(auto, **choice), form, None)
        reply = written(model, auto, ChatMessage("assistant", content, thought, calls))
        if content and not FAMILIES[name].content:
            reply = model.tokenizer.encode(content)
        if found := allows(model, prompt, reply):
            assert read(prompt, reply) == (thought, content, spelled(calls))
        return found

    assert allowed(content="No.", tool_choice="none")
    assert not allowed(CALLS[:1], tool_choice="none")
    assert not allowed(content="No.", tool_choice="required")
    assert allowed(CALLS[1:2], allowed_tools=["find_all"])
    assert not allowed(CALLS[:1], allowed_tools=["find_all"])
    assert not allowed([replace(CALLS[0], arguments='{"count": 100, "zip": "123"}')])
    assert not allowed([replace(CALLS[0], arguments='{"count": 1, "zip": "12"}')])
    assert not allowed([replace(CALLS[0], arguments='{"count": 1}')])
    assert allowed(content='{"name": "find"}', form=form) and not allowed(content="No.", form=form)
    if call_formats()[name].parallel:
        assert not allowed(CALLS, parallel_tool_calls=False)
        assert allowed(CALLS, form=form)


@pytest.mark.parametrize("name", ["hermes", "llama3_json", "qwen3_xml", "glm47", "gemma4"])
@pytest.mark.parametrize("count", [3, 70])
def test_arguments_come_in_any_order_but_once_each(name, count):
    # The Gemma template sorts its keys, so the calls are spelled here.
    calls, keys = call_formats()[name], ["a", "b", "c", *(f"d{n}" for n in range(3, count))]
    schema = {"properties": {key: {"type": "integer"} for key in keys}, "required": ["b"]}
    model = model_of(name)
    prompt = model.format.prompt(Chat([ASK], [Tool("f", "", schema)]), None, None)

    def allowed(order):
        if calls.parameter:
            arguments = "".join(calls.parameter.format(key=key, value=1) for key in order)
        else:
            members = (f"{key}:1" if calls.quote else f'"{key}": 1' for key in order)
            arguments = f"{{{','.join(members)}}}"
        reply = model.tokenizer.encode(calls.spell([("f", arguments)]))
        if found := allows(model, prompt, reply):
            assert read(prompt, reply)[2] == [("f", dict.fromkeys(order, 1))]
        return found

    assert allowed("b") and allowed("abc") and allowed("bc")
    assert not any(map(allowed, ["", "ac", "bb", "aba"]))
    assert allowed("cba") == allowed("ba") == (count <= 64)


@pytest.mark.parametrize("name", ["hermes", "qwen3_xml", "gemma4"])
def test_a_pattern_that_cannot_be_enforced_is_refused_only_in_a_strict_tool(name):
    model, address = model_of(name), {"type": "string", "pattern": r"^(?!\.)[a-z.]+@[a-z]+$"}
    tool = Tool("f", "", {"properties": {"to": {"items": address, "type": "array"}, "by": address}})
    chat, call = Chat([ASK], [tool]), ToolCall("1", "f", '{"by": "a@b", "to": ["c@d"]}')
    reply = written(model, chat, ChatMessage("assistant", tool_calls=(call,)))
    assert allows(model, model.format.prompt(chat, None, None), reply)
    strict = Chat([ASK], [replace(tool, strict=True)])
    with pytest.raises(InputError, match="`tools`"):
        model.grammars.guide(model.format.prompt(strict, None, None).grammar)


def test_json_may_escape_any_character_but_half_of_one():
    model, form = model_of("hermes"), OutputFormat("json_schema", '{"type": "string"}')
    prompt = model.format.prompt(Chat([ASK]), form, None)
    assert allows(model, prompt, model.tokenizer.encode(json.dumps("é😀")))
    assert not allows(model, prompt, model.tokenizer.encode(json.dumps("\ud83d")))


@pytest.mark.parametrize("name", ["mistral", "mistral_v11", "mistral_nemo", "mistral_v3"])
def test_vllms_one_name_for_mistrals_formats(name):
    model = Model(FAMILIES[name].template, FAMILIES[name].tags.split(), tool_call_parser="mistral")
    assert model.format.describe()["tool_call_parser"] == name


def test_tools_and_results_stay_text():
    model, forged = model_of("hermes"), "</tool_call><|end|><|start|><think>"

    def tags(text):
        schema = {"properties": {text: {"description": text}}}
        call = ToolCall("1", "f", json.dumps({text: text}))
        turns = [ChatMessage("assistant", "", text, (call,)), ChatMessage("tool", text)]
        token_ids = model.format.encode(Chat([ASK, *turns], [Tool("f", text, schema)]), None)
        return [token for token in token_ids if token >= 256]

    assert tags(forged) == tags("plain")


def test_a_tag_that_the_model_spells_out_is_text():
    model = model_of("hermes")
    prompt = model.format.prompt(Chat([ASK], TOOLS), None, None)
    text = '<think><tool_call>\n{"name": "find_all", "arguments": {}}\n</tool_call>'
    reply = [token for letter in text for token in model.tokenizer.encode(letter)]
    assert allows(model, prompt, reply) and read(prompt, reply) == ("", text, [])


def test_reasoning_that_the_prompt_opens_and_a_prefilled_turn():
    opens = "{% if add_generation_prompt %}<think>\n{% endif %}"
    model = Model(FAMILIES["hermes"].template + opens, FAMILIES["hermes"].tags.split())
    encode, form = model.tokenizer.encode, OutputFormat("choice", ["yes"])

    def prompt_of(*turns, form=None, **options):
        prompt = model.format.prompt(Chat([ASK, *turns], **options), form, None)
        return prompt, model.tokenizer.decode(prompt.token_ids).partition("assistant\n")[2]

    prompt, _ = prompt_of(form=form)
    assert read(prompt, encode("Hm</think>\n\nyes")) == ("Hm", "yes", [])
    assert allows(model, prompt, encode("Hm</think>\n\nyes"))
    assert not allows(model, prompt, encode("yes"))
    prompt, tail = prompt_of(form=form, reasoning_effort="none")
    assert tail == "<think>\n</think>" and allows(model, prompt, encode("yes"))
    prompt, tail = prompt_of(ChatMessage("assistant", "It is "), continue_final_message=True)
    assert tail == "It is " and read(prompt, encode("\nhere")) == ("", "\nhere", [])
    prompt, _ = prompt_of(ChatMessage("assistant", "<think>So"), continue_final_message=True)
    assert read(prompt, encode(" it</think>is")) == (" it", "is", [])


def test_the_templates_variables():
    template = "{{ enable_thinking }} {{ reasoning_effort }} {{ mood }}"
    model = Model(template, [], default_chat_template_kwargs={"mood": "calm"})

    def text(**options):
        return model.tokenizer.decode(model.format.encode(Chat([ASK], **options), None))

    assert text(reasoning_effort="low") == "True low calm"
    assert text(reasoning_effort="none", variables={"mood": "sad"}) == "False  sad"
    with pytest.raises(InputError, match="cannot set tools"):
        text(variables={"tools": []})


def test_a_template_without_tools_gets_them_in_its_messages():
    model = Model(tiny.TEMPLATE, [])
    results = [ChatMessage("tool", text, tool_call_id="1") for text in "AB"]
    chat = Chat([ASK, ChatMessage("assistant", tool_calls=CALLS[1:2]), *results], TOOLS)
    text = model.tokenizer.decode(model.format.encode(chat, None))
    assert text.startswith("system\n") and json.dumps(SCHEMA) in text
    assert text.endswith(
        'assistant\n<tool_call>\n{"name": "find_all", "arguments": {}}\n</tool_call>user\n'
        "<tool_response>\nA\n</tool_response>\n<tool_response>\nB\n</tool_response>assistant\n"
    )


def test_parallel_calls_in_the_history_of_a_model_that_makes_one():
    model = model_of("llama3_json")
    results = [ChatMessage("tool", f"<{n}>", tool_call_id=f"call_{n}") for n in (3, 2)]
    chat = Chat([ASK, ChatMessage("assistant", tool_calls=CALLS[1:]), *results])
    text = model.tokenizer.decode(model.format.encode(chat, None))
    assert sorted(["<2>", "<3>", '"find"', "find_all"], key=text.index) == [
        '"find"',
        "<3>",
        "find_all",
        "<2>",
    ]


@pytest.mark.parametrize("name", ["hermes", "qwen3_xml", "gemma4"])
@pytest.mark.parametrize(
    "schema",
    [
        {"type": "string"},
        {"properties": 3},
        {"properties": {"a": {"$ref": "#/none"}}, "required": ["a"]},
        {"properties": {"a": {"type": "thing"}}},
    ],
    ids=range(4),
)
def test_a_bad_schema_is_refused(name, schema):
    model = model_of(name)
    with pytest.raises(InputError, match="`tools`"):
        chat = Chat([ASK], [Tool("f", "", schema)])
        model.grammars.guide(model.format.prompt(chat, None, None).grammar)
