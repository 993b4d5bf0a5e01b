"""`accel serve` as a process: its flags, its log, its signals and its workers."""

import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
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


def workers_of(process):
    """Their process ids, whichever thread started them."""
    lists = Path(f"/proc/{process.pid}/task").glob("*/children")
    return [int(pid) for children in lists for pid in children.read_text().split()]


def assert_answers_like(server, llm):
    """Under load, with prefix hits, a penalty and logprobs."""
    start = tiny.prompts(70, seed=1)[0]
    prompts = [start + rest for rest in tiny.prompts(0, 5, 30)] + tiny.prompts(9)
    options = {"temperature": 0, "max_tokens": 8, "frequency_penalty": 0.5, "logprobs": 1}
    with ThreadPoolExecutor(len(prompts)) as pool:
        answers = list(pool.map(lambda prompt: server.complete(prompt, **options), prompts))
    for answer, expected in zip(answers, llm.generate(prompts, **options), strict=True):
        [choice] = answer.choices
        assert choice.text == expected.text
        logprobs = [each.logprob for each in expected.logprobs]
        assert choice.logprobs.token_logprobs == pytest.approx(logprobs, abs=0.01)
    assert server.metric("prefix_hit_tokens_total") == 2 * 64


def test_the_flags_of_an_ipex_llm_launch_serve_on_two_ranks(roomy_llama, tmp_path):
    flags = (
        f"--served-model-name {NAME} --port 0 --model {roomy_llama} --trust-remote-code "
        "--gpu-memory-utilization 0.95 --device cpu --dtype float16 --enforce-eager "
        "--load-in-low-bit fp8 --max-model-len 2048 --max-num-batched-tokens 4000 "
        "--tensor-parallel-size 2"
    )
    with launched(tmp_path / "log", *flags.split()) as server:
        alone = accel.LLM(roomy_llama, device="cpu", dtype="float16", low_bit="fp8")
        assert_answers_like(server, alone)
        info = server.fetch("/info")[1]
        assert "remote-code-not-run" in [finding["code"] for finding in info["findings"]]
        assert (info["max_model_len"], info["limits"]["max_num_batched_tokens"]) == (2048, 4000)

        # A worker dies while the server is idle.
        workers = workers_of(server.process)
        assert len(workers) == 2 and server.fetch("/health")[0] == 200
        os.kill(workers[1], signal.SIGKILL)
        wait_until(lambda: server.fetch("/health")[0] == 503)
    assert server.process.returncode == 1
    assert not any(Path(f"/proc/{pid}").exists() for pid in workers)
    assert (tmp_path / "log").read_text().count("[worker-failed]") == 1


def test_a_pipeline_serves_until_a_stage_dies(roomy_llama, tmp_path):
    flags = [*PLAIN, "--pipeline-parallel-size", 2, "--max-num-batched-tokens", 40]
    with launched(tmp_path / "log", roomy_llama, *flags) as server:
        assert_answers_like(server, accel.LLM(roomy_llama, device="cpu"))
        endless = server.chat(**LETTERS)
        next(endless)
        os.kill(workers_of(server.process)[0], signal.SIGKILL)
        with pytest.raises(openai.APIError, match="killed"):
            list(endless)
        assert server.fetch("/health")[0] == 503
        with pytest.raises(openai.InternalServerError, match="killed"):
            server.complete()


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
