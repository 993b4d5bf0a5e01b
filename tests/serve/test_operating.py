"""The access log, request ids, latency, CORS, TLS, and other servers' launch lines."""

import contextlib
import http.client
import logging
import shlex
import shutil
import ssl
import subprocess
from urllib.parse import urlsplit

import openai
import pytest

from accel import InputError, Settings
from accel.cli.own_launch import parsed_options
from accel.doctor.scripts import read_script
from accel.serve.app import Api
from accel.serve.options import ServerOptions
from accel.serve.server import HttpServer
from tests.serve.servers import KEY, NAME, Endpoint, launched, wait_until


def test_the_log_has_each_request_by_its_id_and_no_prompt_or_key(server, caplog):
    caplog.set_level(logging.INFO, "accel.serve.access")
    answer = server.complete("my secret", max_tokens=2, extra_body={"ignore_eos": True})
    with pytest.raises(openai.BadRequestError) as caught:
        server.complete("my secret", temperature=9, extra_headers={"X-Request-Id": "mine-1"})
    server.fetch(f"/my%20secret?key={KEY}", headers={"X-Request-Id": "my secret"})
    server.fetch("/v1/completions", {"prompt": "a", "my secret": 1})
    server.fetch("/health")
    wait_until(lambda: len(caplog.messages) >= 4)
    log = "\n".join(caplog.messages)
    assert "127.0.0.1 POST /v1/completions 200 " in log and " GET - 401 " in log
    assert f"id={answer._request_id} prompt_tokens=9 output_tokens=2" in log
    assert caught.value.request_id == "mine-1"
    assert "id=mine-1 error=invalid_value param=temperature" in log
    assert "secret" not in log and KEY not in log and "health" not in log


def test_queue_and_end_to_end_latency(server):
    names = ["queue_seconds_count", "request_seconds_count", "queue_seconds_sum"]
    before = list(map(server.metric, names))
    server.complete(n=3, max_tokens=2)
    wait_until(lambda: server.metric(names[1]) == before[1] + 1)
    assert server.metric(names[0]) == before[0] + 3 and server.metric(names[2]) > before[2]


@pytest.mark.parametrize("allowed", [(), ['["https://a.example/"]']])
def test_cors_is_only_for_the_origins_given(allowed):
    options = ServerOptions(port=0, api_key=KEY, allowed_origins=allowed)
    with HttpServer(Api(options, [NAME]).app, options) as server:
        for origin in ("https://a.example", "https://b.example"):
            connection = http.client.HTTPConnection(urlsplit(server.url).netloc)
            with contextlib.closing(connection):
                headers = {"Origin": origin, "Access-Control-Request-Method": "POST"}
                connection.request("OPTIONS", "/v1/responses", headers=headers)
                granted = connection.getresponse().getheader("access-control-allow-origin")
            assert granted == (origin if allowed and "a.ex" in origin else None)
        assert Endpoint(server.url).fetch("/info", headers={"Origin": origin})[0] == 401


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_tls(tmp_path):
    chain, key = tmp_path / "chain.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=a -addext"
    files = ["subjectAltName=IP:127.0.0.1", "-out", chain, "-keyout", key]
    subprocess.run([*command.split(), *files], check=True, capture_output=True)
    for bad in ({"ssl_certfile": chain}, {"ssl_keyfile": key}, {"ssl_certfile": tmp_path / "no"}):
        with pytest.raises(InputError, match="Cannot serve HTTPS"):
            HttpServer(None, ServerOptions(port=0, **bad))
    options = ServerOptions(port=0, ssl_certfile=chain, ssl_keyfile=key)
    with HttpServer(Api(options, [NAME]).app, options) as server:
        url, trust = urlsplit(server.url), ssl.create_default_context(cafile=chain)
        with contextlib.closing(http.client.HTTPSConnection(url.netloc, context=trust)) as link:
            link.request("GET", "/metrics")
            assert (url.scheme, link.getresponse().status) == ("https", 200)


@pytest.mark.parametrize(
    ("line", "own"),
    [
        ("M --block-size 8 --disable-async-output-proc --port 1", "M --port 1"),
        ("--enable-reasoning M --reasoning_parser=qwen3", "M --reasoning-parser qwen3"),
        ("M --gpu-memory-util=0.9 -q fp8", "M --gpu-memory-utilization 0.9 --low-bit fp8"),
        ("M --quantization gptq_marlin --max-model-len -1 -tp 2", "M -tp 2"),
        ("M --served-model-name a b", "M --served-model-name=a --served-model-name=b"),
        ("--served-model-name a M", "--served-model-name=a M"),
        ("M --tokenizer_mode mistral --load_format mistral --api-key --x", "M --api-key --x"),
        ("M -O3 -cc.mode=1 --limit-mm-per-prompt.image 0 --port 1", "M --port 1"),
        ("M --no-enable-chunked-prefill --disable-uvicorn-access-log", "M --no-access-log"),
    ],
)
def test_launch_lines_of_other_servers(line, own):
    def options(text):
        given = parsed_options(["serve", *text.split()], {})
        return [each for each in given if isinstance(each, Settings | ServerOptions)]

    assert options(line) == options(own) != options("M")


def test_flags_that_would_change_the_answers_are_refused_together(cli):
    line = "M --enable-lora --lora-modules a=b c=d --cpu-offload-gb 4 --tokenizer T --prot 1"
    line += " --passed-over a --speculative-config.method mtp"
    outcome = cli("serve", *line.split(), "--json")
    assert (outcome.status, outcome.codes) == (2, ["usage"])
    assert "--enable-lora, --lora-modules, --cpu-offload-gb 4, --tokenizer, --prot" in outcome.out
    assert ", --passed-over, --speculative-config.method" in outcome.out


@pytest.mark.parametrize("program", ["vllm serve", "python -m vllm.entrypoints.openai.api_server"])
def test_the_doctor_says_what_a_vllm_script_would_lack(tmp_path, program):
    (tmp_path / "a.sh").write_text(f"{program} --model M --block-size 16 --enable-lora")
    with pytest.raises(InputError, match=r"option: --enable-lora\."):
        parsed_options(read_script(tmp_path / "a.sh").own_arguments, {})


def test_ipex_llms_launch_line_starts_with_one_notice(tiny_llama, tmp_path):
    template = tmp_path / "own.jinja"
    template.write_bytes(b"\xef\xbb\xbf{{ word }}{{ messages[0].content }}")
    line = """--served-model-name org/tiny --port 0 --trust-remote-code --block-size 8
        --gpu-memory-utilization 0.95 --device cpu --dtype float16 --enforce-eager
        --load-in-low-bit fp8 --max-model-len 200 --max-num-batched-tokens 3000 --max-num-seqs 256
        --tensor-parallel-size 1 --disable-async-output-proc --threads 1
        --enable-auto-tool-choice --tool-call-parser hermes
        --default-chat-template-kwargs '{"word": "abc"}'"""
    arguments = ["--model", tiny_llama, "--chat-template", template, *shlex.split(line)]
    with launched(tmp_path / "log", *arguments) as server:
        assert server.chat(max_tokens=1).usage.prompt_tokens == len("abcHello")
    [notice] = [each for each in server.launch["findings"] if each["code"] == "flags-passed-over"]
    assert "--block-size, --disable-async-output-proc, --enable-auto" in notice["message"]
    assert "POST /v1/chat/completions 200" in (tmp_path / "log").read_text()
