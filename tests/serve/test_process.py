"""`accel serve` as a process: its flags, its log, its signals and its workers."""

import os
import signal
import socket
from pathlib import Path
from urllib.parse import urlsplit

import openai
import pytest

import accel
from tests import tiny
from tests.serve.servers import KEY, NAME, PATIENCE, launched, wait_until

PLAIN = ["--device", "cpu", "--port", 0, "--served-model-name", NAME, "--threads", 1]
#: Each token is a letter, so that each is a chunk.
LETTERS = {"logit_bias": {"64": 100}, "stream": True}


@pytest.fixture(scope="module")
def roomy_llama(tmp_path_factory):
    """With a context that an answer takes long to fill."""
    return tiny.save_llama(tmp_path_factory.mktemp("roomy"), max_position_embeddings=2**16)


def refuses_connections(url):
    address = urlsplit(url)
    with socket.socket() as probe:
        return probe.connect_ex((address.hostname, address.port)) != 0


def test_sigterm_drains_and_the_log_holds_no_prompt_or_key(roomy_llama, tmp_path, monkeypatch):
    monkeypatch.setenv("ACCEL_API_KEY", KEY)
    log = tmp_path / "log"
    with launched(log, roomy_llama, *PLAIN, "--debug") as server:
        assert server.url.startswith("http://127.0.0.1:")
        assert server.fetch(f"/info?key={KEY}", headers={})[0] == 401
        info = server.fetch("/info")[1]
        assert (info["device"], info["kernels"]["attention"]) == ("cpu", "native")
        with pytest.raises(openai.BadRequestError):
            server.complete("confidential", temperature=9)

        question = [{"role": "user", "content": "confidential"}]
        short = server.chat(question, max_tokens=400, **LETTERS)
        endless = server.chat(question, **LETTERS)
        server.process.terminate()
        wait_until(lambda: refuses_connections(server.url))
        assert "".join(chunk.choices[0].delta.content for chunk in short) == "a" * 400
        assert server.process.poll() is None

        server.process.terminate()
        with pytest.raises(openai.APIError, match="shut down"):
            list(endless)
        assert server.process.wait(PATIENCE) == 0
    assert "Serving" in log.read_text()
    assert not any(word in log.read_text() for word in (KEY, "confidential", "Traceback"))


def test_an_occupied_port_is_reported_before_the_model_is_looked_at(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        outcome = cli("serve", "./no/such/model", "--port", taken.getsockname()[1], "--json")
    assert (outcome.status, outcome.codes) == (3, ["port-in-use"])


@pytest.mark.parametrize(
    ("flags", "code"),
    [(["--port", 65536], "setting-invalid"), (["--host", "a..b"], "host-invalid")],
)
def test_a_bad_address(cli, tiny_llama, flags, code):
    outcome = cli("serve", tiny_llama, *flags, "--json")
    assert (outcome.status, outcome.codes) == (2, [code])


def test_a_launch_that_fails_gives_its_port_back(cli):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    assert cli("serve", "./no/such/model", "--device", "cpu", "--port", port).status == 2
    socket.create_server(("127.0.0.1", port)).close()
