"""Real servers on loopback, in this process or as `accel serve`, and the official client."""

import contextlib
import functools
import http.client
import json
import subprocess
import sys
import threading
import time
from urllib.parse import urlsplit

import anthropic
import openai
from prometheus_client.parser import text_string_to_metric_families

import accel
from accel.serve.app import Api
from accel.serve.options import ServerOptions
from accel.serve.server import HttpServer

NAME = "org/tiny"
KEY = "sk-test-7f3a9c"
HELLO = [{"role": "user", "content": "Hello"}]
#: How long anything may take before a test counts it as hung.
PATIENCE = 60


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)


class Endpoint:
    def __init__(self, url):
        self.url = url
        self.client = openai.OpenAI(
            base_url=f"{url}/v1",
            api_key=KEY,
            max_retries=0,
            timeout=PATIENCE,
            http_client=openai.DefaultHttpxClient(trust_env=False),
            _strict_response_validation=True,  # every answer has to be of the client's own types
        )

    @functools.cached_property
    def anthropic(self):
        return anthropic.Anthropic(
            base_url=self.url,
            api_key=KEY,
            max_retries=0,
            timeout=PATIENCE,
            http_client=anthropic.DefaultHttpxClient(trust_env=False),
            _strict_response_validation=True,
        )

    def chat(self, messages=HELLO, **options):
        return self.client.chat.completions.create(**{"model": NAME, **options}, messages=messages)

    def complete(self, prompt="Hello", **options):
        return self.client.completions.create(**{"model": NAME, **options}, prompt=prompt)

    def send(self, path, body=None, headers=None):
        """The connection, with a request sent on it."""
        connection = http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=PATIENCE)
        body = json.dumps(body) if isinstance(body, dict) else body
        headers = {"Authorization": f"Bearer {KEY}"} if headers is None else headers
        connection.request("GET" if body is None else "POST", path, body, headers)
        return connection

    def fetch(self, path, body=None, headers=None):
        """The status, and the body as JSON if it is that."""
        with contextlib.closing(self.send(path, body, headers)) as connection:
            response = connection.getresponse()
            text = response.read().decode()
        is_json = response.getheader("content-type") == "application/json"
        return response.status, json.loads(text) if is_json else text

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.fetch("/metrics")[1])
        samples = [sample for family in families for sample in family.samples]
        return sum(s.value for s in samples if s.name == f"accel_{name}" and s.labels == labels)


class Gate:
    """Stands between an engine and its executor, so that a test decides when steps happen."""

    def __init__(self, engine):
        self._executor, engine.executor = engine.executor, self
        self._changed = threading.Condition()
        self._allowed = float("inf")
        self.waiting = False
        #: Raised by the next steps, one each.
        self.failures = []
        self._tokenizer = engine.tokenizer if engine.has_tokenizer else None
        self._script, self._first = None, None

    def say(self, text):
        """Make the next request's model want to say this. A grammar can still overrule it."""
        self._script, self._first = self._tokenizer.encode(text + "<|end|>"), None

    def _steer(self, chunk):
        for row, metadata in enumerate(chunk.samples):
            position = chunk.first_position + len(chunk.token_ids) - len(chunk.samples) + row
            self._first = position if self._first is None else self._first
            wanted = self._script[position - self._first :][:1]
            metadata.bias_ids, metadata.bias_values = wanted, [1000.0] * len(wanted)

    def __getattr__(self, name):
        return getattr(self._executor, name)

    def allow(self, steps=float("inf")):
        with self._changed:
            self._allowed, self.waiting = steps, False
            self._changed.notify()

    def step(self, count=1):
        """Let this many steps pass, and wait until the next one stands at the gate."""
        self.allow(count)
        wait_until(lambda: self.waiting)

    def submit(self, chunks):
        with self._changed:
            while not self._allowed:
                self.waiting = True
                self._changed.wait()
            self._allowed -= 1
        if self.failures:
            raise self.failures.pop(0)
        if self._script:
            self._steer(chunks[-1])
        return self._executor.submit(chunks)


@contextlib.contextmanager
def serving(folder, settings=None, **options):
    """An endpoint that also has the `engine` and its `gate`."""
    options = ServerOptions(**{"port": 0, "api_key": KEY, **options})
    api = Api(options, [NAME, "alias"])
    llm = accel.LLM(folder, device="cpu", threads=1, **(settings or {}))
    engine = accel.AsyncLLM(llm, max_queued=options.max_queued)
    with HttpServer(api.app, options) as server, contextlib.closing(engine):
        api.open(engine, {}, [])
        endpoint = Endpoint(server.url)
        endpoint.engine, endpoint.gate = engine, Gate(llm.engine)
        try:
            yield endpoint
        finally:
            endpoint.gate.allow()
            endpoint.client.close()


@contextlib.contextmanager
def launched(log, *arguments):
    """`accel serve` once it is ready: an endpoint that also has the `process` and its `launch`."""
    command = [sys.executable, "-m", "accel", "serve", *map(str, arguments), "--json"]
    with (
        log.open("w") as stderr,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr, text=True) as process,
    ):
        try:
            launch = json.loads("".join(iter_until(process.stdout, "}\n")))
            assert "url" in launch, log.read_text()
            endpoint = Endpoint(launch["url"])
            endpoint.process, endpoint.launch = process, launch
            with endpoint.client:
                yield endpoint
        finally:
            process.terminate()
            try:
                process.wait(PATIENCE)
            finally:
                process.kill()


def iter_until(lines, last):
    for line in lines:
        yield line
        if line == last:
            return
