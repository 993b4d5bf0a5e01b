"""Bad requests, limits and the key."""

import contextlib
import json

import openai
import pytest
from openai.types import completion_create_params
from openai.types.chat import completion_create_params as chat_create_params
from openai.types.shared import ErrorObject

from accel.serve.app import Api
from accel.serve.dialects.chat import ChatBody
from accel.serve.dialects.completions import CompletionBody
from accel.serve.options import ServerOptions
from accel.serve.server import HttpServer
from tests import tiny
from tests.serve.servers import HELLO, KEY, NAME, Endpoint, serving

UNSUPPORTED, INVALID, TOO_LONG = "unsupported_parameter", "invalid_value", "context_length_exceeded"
IMAGE = {"type": "image_url", "image_url": {"url": "data:,"}}


def refusal(call, **body):
    with pytest.raises(openai.BadRequestError) as caught:
        call(extra_body=body)
    error = ErrorObject.model_validate(caught.value.body)
    assert error.type == "invalid_request_error" and len(error.message) <= 1000
    return error.param, error.code


@pytest.mark.parametrize(
    ("body", "param", "code"),
    [
        ({"typical_p": 0.1}, "typical_p", UNSUPPORTED),
        ({"min_p": 2}, "min_p", INVALID),
        ({"chat_template": "{{ 1 }}"}, "chat_template", UNSUPPORTED),
        ({"stream": True, "stream_options": {"x": 1}}, "stream_options.x", UNSUPPORTED),
        ({"guided_regex": "("}, "guided_regex", "grammar-invalid"),
        ({"guided_regex": "a", "guided_choice": ["a"]}, "guided_choice", INVALID),
        ({"response_format": {"type": "json_schema"}}, "response_format", INVALID),
        ({"stream": True, "prompt_logprobs": 1}, "prompt_logprobs", INVALID),
        ({"n": 0}, "n", INVALID),
        ({"n": 65}, "n", INVALID),
        ({"n": True}, "n", INVALID),
        ({"stop": ["a"] * 17}, "stop", INVALID),
        ({"stop": "a" * 257}, "stop[0]", INVALID),
        ({"stop": ["a", ""]}, "stop[1]", INVALID),
        ({"stop_token_ids": [0] * 1025}, "stop_token_ids", INVALID),
        ({"temperature": 2.1}, "temperature", INVALID),
        ({"temperature": "1"}, "temperature", INVALID),
        ({"top_p": -1}, "top_p", INVALID),
        ({"seed": 2**64}, "seed", INVALID),
        ({"presence_penalty": 3}, "presence_penalty", INVALID),
        ({"repetition_penalty": 0}, "repetition_penalty", INVALID),
        ({"logit_bias": {"5": 101}}, "logit_bias.5", INVALID),
        ({"logit_bias": {"five": 1}}, "logit_bias.five", INVALID),
        ({"logit_bias": dict.fromkeys(map(str, range(1025)), 1)}, "logit_bias", INVALID),
        ({"logit_bias": {"258": 1}}, "logit_bias", "setting-invalid"),
        ({"cache_salt": "a" * 257}, "cache_salt", INVALID),
        ({"max_tokens": 0}, "max_tokens", INVALID),
        ({"max_tokens": 252}, "max_tokens", TOO_LONG),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_both_endpoints_name_a_bad_parameter(server, body, param, code):
    assert refusal(server.chat, **body) == refusal(server.complete, **body) == (param, code)


@pytest.mark.parametrize(
    ("body", "param", "code"),
    [
        ({"messages": []}, "messages", INVALID),
        ({"messages": None}, "messages", "missing_required_parameter"),
        ({"messages": ["Hello"]}, "messages[0]", INVALID),
        ({"messages": [{"role": "function", "content": ""}]}, "messages[0].role", INVALID),
        ({"messages": [{"role": "user", "content": [IMAGE]}]}, "messages[0].content[0]", INVALID),
        ({"messages": [{**HELLO[0], "audio": {}}]}, "messages[0].audio", UNSUPPORTED),
        ({"tools": [{"type": "custom"}]}, "tools[0]", INVALID),
        ({"tools": [{"function": {"name": "a b"}}]}, "tools", "prompt-invalid"),
        ({"tool_choice": "required"}, "tool_choice", "prompt-invalid"),
        ({"tool_choice": {"type": "function"}}, "tool_choice", INVALID),
        ({"messages": [{"role": "user", "content": "a" * 300}]}, "messages", TOO_LONG),
        ({"top_logprobs": 2}, "top_logprobs", INVALID),
        ({"logprobs": True, "top_logprobs": 21}, "top_logprobs", INVALID),
        ({"max_tokens": 2, "max_completion_tokens": 3}, "max_tokens", INVALID),
        ({"prompt": ""}, "prompt", "prompt-invalid"),
        ({"prompt": [258]}, "prompt", "prompt-invalid"),
        ({"prompt": [[1], [-1]]}, "prompt", "prompt-invalid"),
        ({"prompt": [1, "a"]}, "prompt", INVALID),
        ({"prompt": [1.5]}, "prompt", INVALID),
        ({"prompt": ["a"] * 65}, "prompt", INVALID),
        ({"prompt": ["a"] * 33, "n": 2}, "n", INVALID),
        ({"prompt": [0] * 256}, "prompt", TOO_LONG),
        ({"prompt": "a", "logprobs": 21}, "logprobs", INVALID),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_endpoint_names_its_own(server, body, param, code):
    assert refusal(server.complete if "prompt" in body else server.chat, **body) == (param, code)


def test_every_parameter_of_the_client_is_implemented_or_refused_by_name(server):
    for call, schema, params in [
        (server.chat, ChatBody, chat_create_params),
        (server.complete, CompletionBody, completion_create_params),
    ]:
        lacking = params.CompletionCreateParamsBase.__annotations__.keys() - schema.model_fields
        lacking -= set(schema.labels)
        assert lacking
        for name in lacking:
            assert refusal(call, **{name: "something"}) == (name, UNSUPPORTED)


def test_all_unsupported_parameters_are_named_at_once(server):
    body = {"messages": [{**HELLO[0], "audio": {}}], "typical_p": 0.5, "best_of": 2}
    message = server.fetch("/v1/chat/completions", body)[1]["error"]["message"]
    assert message.startswith("`typical_p`, `best_of`, `messages[0].audio` are not supported")


def test_labels_and_values_that_ask_for_nothing_change_nothing(server):
    extra = {
        **dict.fromkeys(["min_p", "min_tokens", "priority"], 0),
        **dict.fromkeys(["skip_special_tokens", "add_generation_prompt", "store"], True),
        **dict.fromkeys(["prompt_cache_retention", "request_id", "keep_alive", "verbosity"], "a"),
        "chat_template_kwargs": {},
        "echo": False,
        "best_of": 1,
        "stop": "",
        "tools": [],
        "reasoning_effort": "none",
        "metadata": {"a": "b"},
        "stream_options": {},
    }
    part = {"type": "text", "text": "Hello", "cache_control": {"type": "ephemeral"}}
    labelled = {"role": "user", "content": [part], "id": "1", "reasoning_content": ""}
    options = {"max_tokens": 5, "seed": 1}
    found = server.chat([labelled], extra_body=extra, **options)
    assert found.choices == server.chat(**options).choices


def test_an_overflow_has_the_words_that_frameworks_look_for(server):
    for body in (
        {"prompt": "a" * 300},
        {"prompt": "a" * 10**5},
        {"prompt": "a", "max_tokens": 300},
    ):
        assert "prompt is too long" in server.fetch("/v1/completions", body)[1]["error"]["message"]


def test_a_request_at_every_limit_is_answered(server):
    stop = [f"{index:256}" for index in range(16)]
    extra = {"stop_token_ids": [999] * 1024, "cache_salt": "a" * 256}
    answer = server.complete([0] * 255, n=64, max_tokens=1, stop=stop, extra_body=extra)
    assert answer.usage.completion_tokens == len(answer.choices) == 64


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"[]", b"\xff", b"[" * 10**5, b'{"prompt": "\\ud800"}', b'{"top_p": NaN}'],
    ids=range(7),
)
def test_a_body_that_is_not_a_json_object(server, body):
    status, answer = server.fetch("/v1/completions", body)
    assert (status, answer["error"]["code"]) == (400, "invalid_json")


def test_unknown_models_routes_and_methods(server):
    for call in (lambda: server.chat(model="gpt-4"), lambda: server.client.models.retrieve("x")):
        with pytest.raises(openai.NotFoundError, match=NAME) as caught:
            call()
        assert caught.value.code == "model_not_found"
    for path, status in [("/v1/rerank", 404), ("/docs", 404), ("/v1/completions", 405)]:
        found, answer = server.fetch(path)
        assert (found, ErrorObject.model_validate(answer["error"]).param) == (status, None)


def test_the_size_of_a_body(tiny_llama):
    body = json.dumps({"prompt": "Hello", "max_tokens": 1}).ljust(500).encode()
    with serving(tiny_llama, max_body_bytes=500, api_key=None) as small:
        assert small.fetch("/v1/completions", body, {})[0] == 200
        with pytest.raises(openai.APIStatusError, match="500 bytes") as caught:
            small.complete("a" * 500)
        assert caught.value.status_code == 413
        # Neither of these bodies ever ends, so the refusal cannot have waited for that.
        for headers, start in [
            ({"Content-Length": str(10**12)}, b""),
            ({"Transfer-Encoding": "chunked"}, b"1f5\r\n" + body + b" \r\n"),
        ]:
            with contextlib.closing(small.send("/v1/completions", start, headers)) as connection:
                assert connection.getresponse().status == 413


def test_a_client_that_is_still_sending_gets_its_413(server):
    with pytest.raises(openai.APIStatusError) as caught:
        server.complete("a" * 5 * 2**20)
    assert caught.value.code == "request_too_large"


def test_the_key_guards_every_route_but_health(server):
    routes = [route.path for route in Api(ServerOptions(), [NAME]).app.routes]
    assert len(routes) == 13
    for path in [*routes, "/", "/health/", "/health/../info"]:
        for given in ("", KEY, "Bearer", f"Bearer {KEY}x", f"Bearer {KEY[:-1]}", "Bearer é"):
            status, _ = server.fetch(path, headers={"Authorization": given} if given else {})
            assert status == (200 if path == "/health" else 401)
        assert server.fetch(path, {}, {"x-api-key": KEY[:-1]})[0] == (
            405 if path == "/health" else 401
        )
    assert server.fetch("/info", headers={"Authorization": f"bearer {KEY}"})[0] == 200
    assert server.fetch("/info", headers={"x-api-key": KEY})[0] == 200
    with pytest.raises(openai.AuthenticationError) as caught:
        server.client.with_options(api_key="wrong").completions.create(model=NAME, prompt="a")
    assert caught.value.code == "invalid_api_key"
    assert KEY not in repr(ServerOptions(api_key=KEY))


def test_nothing_is_ready_while_the_model_loads():
    options = ServerOptions(port=0)
    with HttpServer(Api(options, [NAME]).app, options) as http:
        loading = Endpoint(http.url)
        for status, answer in (loading.fetch("/health"), loading.fetch("/v1/completions", {})):
            assert (status, answer["error"]["code"]) == (503, "loading")
        assert loading.fetch("/metrics")[0] == 200


def test_a_chat_template_cannot_leave_its_sandbox(tmp_path):
    folder = tiny.save_llama(tmp_path)
    (folder / "chat_template.jinja").write_text("{{ messages.__class__.__mro__ }}")
    with serving(folder) as server:
        with pytest.raises(openai.BadRequestError, match="SecurityError"):
            server.chat()
        assert server.complete(max_tokens=1).usage.completion_tokens == 1


def test_a_bug_gives_a_500_and_logs_no_prompt(server, monkeypatch, caplog):
    def encode(prompt):
        raise KeyError(prompt)

    monkeypatch.setattr(server.engine.llm.engine, "encode", encode)
    secret = "my secret prompt"
    with pytest.raises(openai.InternalServerError):
        server.complete(secret)
    assert "KeyError" in caplog.text and secret not in caplog.text
