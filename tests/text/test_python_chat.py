"""`accel.LLM`'s batches and chats, and the terminal's."""

import json
import re

import pydantic
import pytest
from prompt_toolkit.application import create_app_session
from prompt_toolkit.input import create_pipe_input

import accel
from accel.cli.options import PromptOptions
from accel.cli.terminal import chat
from accel.cli.transcript import Transcript, WordWrapper
from tests.serve.servers import HELLO, Gate

OTHER = [{"role": "user", "content": [{"type": "text", "text": "Bye"}]}]


@pytest.fixture(scope="module")
def llm(tiny_agent):
    with accel.LLM(tiny_agent, device="cpu", threads=1, max_model_len=600) as llm:
        yield llm


def test_a_batch_gives_what_each_gives_alone(llm):
    params = [accel.SamplingParams(max_tokens=n, temperature=1, seed=n) for n in (3, 5)]
    alone = [
        llm.chat(messages, each, seed=each.seed + at).token_ids
        for messages, each in zip([HELLO, OTHER], params, strict=True)
        for at in range(2)
    ]
    assert [each.token_ids for each in llm.chat([HELLO, OTHER], params, n=2)] == alone
    prompts = [llm.chat_prompt(HELLO), llm.chat_prompt(OTHER)]
    found = llm.generate(prompts, sampling_params=params, n=2, prompt_logprobs=0)
    assert [each.token_ids for each in found] == alone and alone[0] != alone[1]
    assert len(found[0].prompt_logprobs) == len(prompts[0]) - 1


def test_an_error_gives_the_prompts_index(llm):
    for call in (lambda: llm.generate(["a", ""]), lambda: llm.chat([HELLO, [{"role": "user"}]])):
        with pytest.raises(accel.InputError, match="Prompt 1: ") as caught:
            call()
        assert caught.value.findings[0].evidence["prompt_index"] == 1
    with pytest.raises(accel.InputError, match="one for each prompt"):
        llm.generate(["a", "b"], [accel.SamplingParams()])


def test_an_answer_has_only_the_keys_of_its_pydantic_model(llm, monkeypatch):
    class Mood(pydantic.BaseModel):
        good: bool

    monkeypatch.setattr(llm.engine, "executor", llm.engine.executor)
    Gate(llm.engine).say('{"good": true, "why": 1}')
    assert llm.chat(HELLO, json_schema=Mood).text == '{"good": true}'


def test_a_function_as_a_tool(llm, monkeypatch):
    def add(a: int, b: int):
        """Adds.

        Args:
            a: One number.
            b: The other.
        """

    monkeypatch.setattr(llm.engine, "executor", llm.engine.executor)
    gate = Gate(llm.engine)
    say = '<think>Sum.</think>So:<tool_call>\n{"name": "add", "arguments": {"a": 1, "b": 2}}\n'
    gate.say(say + "</tool_call>")
    reply = llm.chat(HELLO, tools=[add])
    [call] = reply.tool_calls
    assert (reply.reasoning, reply.text, call.name) == ("Sum.", "So:", "add")
    assert json.loads(call.arguments) == {"a": 1, "b": 2}
    gate.say("<think>Done.</think>It is 3.")
    stream = llm.stream([*HELLO, reply.message, {"role": "tool", "content": "3"}])
    assert "".join(stream) == stream.completion.text == "It is 3."
    assert call.arguments in llm.engine.tokenizer.decode(stream.completion.prompt_token_ids)


def test_the_terminal_takes_a_paste_as_one_turn_and_drops_old_turns(llm, capsys):
    unthinking = llm.engine.tokenizer.encode("\n<think>")
    params = accel.SamplingParams(regex="ok", suppress_tokens=unthinking)
    transcript = Transcript(llm, PromptOptions(), params)
    paste = "\x1b[200~one\ntwo\n/clear\x1b[201~\r"
    typed = ["gone\r", "/clear\r", "/help\r", "x" * 300, "\r", "y" * 700, "\r", "z" * 300, "\r"]
    with create_pipe_input() as keys, create_app_session(input=keys):
        keys.send_text("".join([*typed, paste, "\x04"]))
        chat(llm, transcript)
    assert [turn[0]["content"] for turn in transcript.turns] == ["z" * 300, "one\ntwo\n/clear"]
    said = capsys.readouterr().err
    for once in ("kernels:", "Alt-Enter", "the oldest turn is dropped", "prompt-too-long"):
        assert said.count(once) == 1


@pytest.mark.parametrize("size", [1, 3, 99])
def test_lines_break_between_words(size):
    text, out = "It enters a so-called\n\n  def indented(): 你好世界你好世界\n", []
    wrapper = WordWrapper(out.append, 12)
    for piece in re.findall(f"(?s).{{1,{size}}}", text):
        wrapper.feed(piece)
    assert "".join(out) == "It enters a\nso-called\n\n  def\nindented():\n你好世界你好\n世界\n"
