"""What healthy servers log, in lines made up after their formats."""

import pytest

from tests.explain.support import codes, explain

READY = "INFO:     Application startup complete.\n"
DOWN = READY + "INFO:     Shutting down\nINFO:     Application shutdown complete.\n"
DRAINED = READY + "Gracefully exiting... remaining number of requests 0\n"
LISTENING = "main: server is listening on http://127.0.0.1:8080\n"
SERVING = "Serving org/small, tiny at http://127.0.0.1:8000/v1\n"
ACCESS = "2026-12-29T12:00:00+0000 127.0.0.1 POST /v1/completions {} 0.002s id=req_5f error={}\n"
OUT_OF_MEMORY = "RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB"
TOO_LONG = "ERROR [chat.py:9] ValueError: This model's maximum context length is 4096 tokens.\n"
REFUSED = 'INFO:     10.0.0.2:4410 - "POST /v1/completions HTTP/1.1" 400 Bad Request\n'
INTERRUPTED = """\
Traceback (most recent call last):
  File "/usr/lib/python3.12/asyncio/runners.py", line 118, in run
asyncio.exceptions.CancelledError

During handling of the above exception, another exception occurred:

Traceback (most recent call last):
  File "/usr/lib/python3.12/asyncio/runners.py", line 123, in run
    raise KeyboardInterrupt()
KeyboardInterrupt
"""


@pytest.mark.parametrize(
    "log",
    [
        DOWN + INTERRUPTED,
        DOWN + "Terminated\n",
        DOWN + "vllm-1 exited with code 143\n",
        DOWN + "vllm.service: Main process exited, code=killed, status=15/TERM\n",
        DRAINED + "Killed\n",
        LISTENING + "cleaning up before exit...\nReceived second interrupt, terminating.\n",
        LISTENING + "Unauthorized: Invalid API Key\n",
        "> hi\nHello!\nInterrupted by user\n",
        "Couldn't find '/root/.ollama/id_ed25519'. Generating new private key.\n",
        READY + REFUSED,
        ACCESS.format(503, "unavailable") + SERVING,
        SERVING + ACCESS.format(400, "invalid_value param=temperature"),
        SERVING + ACCESS.format(200, "disconnected"),
        SERVING + "Finishing open requests, for up to 30 s. Another signal stops at once.\n",
        READY + "Abort request rid=abc\n",
        READY + f"INFO Generated response c-1: output: 'It says {OUT_OF_MEMORY}', finish: stop\n",
        READY + f"Finish: obj=Input(text='SIGSEGV?'), out={{'text': '{OUT_OF_MEMORY}'}}\n",
        READY + f"INFO request 1: prompt: \"f('a', 'b') gives {OUT_OF_MEMORY}\", params: 1\n",
        READY + f"INFO request 1: prompt: '{'word ' * 4000}{OUT_OF_MEMORY}', params: 1\n" * 9,
        "Prompt: 'Hello', Generated text: ' I cannot find my keys'\n",
    ],
    ids=lambda log: log[-30:],
)
def test_ordinary_events_give_no_warning(log):
    assert codes(log) == ["no-failure-found"]


@pytest.mark.parametrize(
    ("log", "first"),
    [
        (READY + "Killed\n", "host-memory-exhausted"),
        (DRAINED + "INFO loading\n" * 9 + "Killed\n", "host-memory-exhausted"),
        (INTERRUPTED, "killed-from-outside"),
        (DOWN + "Segmentation fault (core dumped)\n", "engine-bug"),
        (DOWN + INTERRUPTED.replace("CancelledError", "TimeoutError: x"), "cause-unknown"),
        (f'{{"content":"hi"}} {TOO_LONG}', "prompt-too-long"),
        (f'prompt="hi" error="{TOO_LONG}', "prompt-too-long"),
        (f"prompt: 'hi' {TOO_LONG}", "prompt-too-long"),
        (TOO_LONG + REFUSED, "prompt-too-long"),
        (READY + TOO_LONG + REFUSED + "RuntimeError: it broke\n", "prompt-too-long"),
        (READY + TOO_LONG + "Segmentation fault\n" + REFUSED, "prompt-too-long"),
        (READY + OUT_OF_MEMORY + "\n" + REFUSED, "activations-do-not-fit"),
    ],
    ids=lambda log: log[-30:],
)
def test_a_failure_beside_them_is_still_an_error(log, first):
    finding = explain(log).findings[0]
    assert (finding.code, finding.severity) == (first, "error")


@pytest.mark.parametrize(
    "log",
    [
        READY + TOO_LONG + REFUSED,
        LISTENING + "error: the request exceeds the available context size\n"
        "srv  log_server_r: request: POST /v1/completions 127.0.0.1 400\n",
    ],
    ids=["uvicorn", "llama.cpp"],
)
def test_the_reason_for_a_refused_request_is_a_warning(log):
    (finding,) = explain(log).findings
    assert (finding.code, finding.severity) == ("prompt-too-long", "warning")


@pytest.mark.parametrize("status", [200, 500])
def test_a_request_on_which_accel_failed_is_not_called_healthy(status):
    assert explain(SERVING + ACCESS.format(status, "unexpected-error")).verdict == "cannot-tell"
