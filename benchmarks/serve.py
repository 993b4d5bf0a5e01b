"""`accel serve` on loopback: throughput against `accel bench`, prefixes, schemas, a soak, limits.

guidellm is best installed in an environment of its own.
"""

from __future__ import annotations

import argparse
import contextlib
import http.client
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from harness import accel
from prometheus_client.parser import text_string_to_metric_families

CLIENTS = 16
PREFIX_TOKENS = 1000
SOAK_CLIENTS = 64
#: In the soak, one request in so many disconnects, has a prompt like no other, or calls a tool.
LEAVING, UNIQUE, CALLING = 10, 32, 20
#: And one in so many has a schema, and another asks for log-probabilities.
HELD = 5
SOAK_QUESTION = "Pick a number."
CITY = {"type": "object", "properties": {"city": {"type": "string"}, "country": {"type": "string"}}}
CITIES = {"type": "array", "items": {**CITY, "required": ["city", "country"]}, "minItems": 50}
#: Ordinary tokens in any vocabulary.
TOKEN_IDS = range(1000, 20000)
MIB = 2**20
OVERSIZE_BYTES, OVERSIZE_CLIENTS = 4_000_000, 6


class Server:
    def __init__(self, url: str, pid: int) -> None:
        self.url, self._process = url, Path(f"/proc/{pid}")

    @contextlib.contextmanager
    def memory_growth(self, label: str) -> Iterator[None]:
        """Prints how far resident memory rose above its level at the start."""

        def peak() -> int:
            return int((self._process / "status").read_text().split("VmHWM:")[1].split()[0]) * 1024

        (self._process / "clear_refs").write_text("5")  # resets the peak
        before = peak()
        yield
        print(f"{label}: +{(peak() - before) / MIB:.0f} MiB")

    @contextlib.contextmanager
    def request(self, path: str, body: object = None) -> Iterator[http.client.HTTPResponse]:
        connection = http.client.HTTPConnection(self.url.removeprefix("http://"))
        with contextlib.closing(connection):
            connection.request("POST" if body else "GET", path, json.dumps(body) if body else None)
            with connection.getresponse() as response:
                yield response

    def events(self, prompt: list[int], max_tokens: int) -> Iterator[Any]:
        body = {"prompt": prompt, "max_tokens": max_tokens, "ignore_eos": True, "stream": True}
        body |= {"temperature": 0, "stream_options": {"include_usage": True}}
        with self.request("/v1/completions", body) as response:
            for line in response:
                if line.startswith(b"data: {"):
                    yield json.loads(line.removeprefix(b"data: "))

    def metrics(self) -> dict[str, float]:
        with self.request("/metrics") as response:
            families = text_string_to_metric_families(response.read().decode())
        return {sample.name: sample.value for family in families for sample in family.samples}


@contextlib.contextmanager
def serving(*flags: object) -> Iterator[Server]:
    command = [sys.executable, "-m", "accel", "serve", *map(str, flags), "--json"]
    command += ["--device", "cpu", "--strict", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            text = ""
            while not text.endswith("\n}\n") and (line := process.stdout.readline()):
                text += line
            if "url" not in (launch := json.loads(text or "{}")):
                sys.exit("The server did not start.")
            yield Server(launch["url"], process.pid)
        finally:
            process.terminate()


def guidellm_speed(server: Server, options: argparse.Namespace) -> float:
    lengths = f"prompt_tokens={options.prompt_tokens},output_tokens={options.output_tokens}"
    arguments = {
        "backend": f"openai_http,target={server.url},request_format=/v1/completions",
        "profile": f"concurrent,streams={CLIENTS}",
        "constraint": f"max_requests,count={CLIENTS * options.rounds}",
        "data": f"synthetic_text,{lengths}",
        "output": "json,path=report.json",
    }
    command = [options.guidellm, "run", "--disable-console"]
    command += [f"--{flag}=kind={value}" for flag, value in arguments.items()]
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    environment = {**os.environ, **offline, "GUIDELLM__MAX_WORKER_PROCESSES": "1"}
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(command, env=environment, cwd=folder, check=True)
        report = json.loads(Path(folder, "report.json").read_text())
    done = report["benchmarks"][0]["requests"]["successful"]
    if len(done) < CLIENTS * options.rounds:
        sys.exit(f"Only {len(done)} requests were answered.")
    start = min(request["request_start_time"] for request in done)
    end = max(request["request_end_time"] for request in done)
    return float(sum(request["output_tokens"] for request in done) / (end - start))


def plain_speed(server: Server, options: argparse.Namespace) -> float:
    def client(number: int) -> int:
        prompt = random.Random(number).choices(TOKEN_IDS, k=options.prompt_tokens)
        *_, last = server.events(prompt, options.output_tokens)
        return int(last["usage"]["completion_tokens"])

    start = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as pool:
        tokens = sum(pool.map(client, range(CLIENTS * options.rounds)))
    return tokens / (time.perf_counter() - start)


@contextlib.contextmanager
def on_cores(part: slice | None) -> Iterator[None]:
    """Confines the processes and threads that start meanwhile. None leaves them all cores."""
    if part is None:
        yield
        return
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[part])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def throughput(options: argparse.Namespace, flags: list[str]) -> None:
    prompt, output = options.prompt_tokens, options.output_tokens
    model_cores, load_core = (slice(-1), slice(-1, None)) if options.own_core else (None, None)
    with contextlib.ExitStack() as stack:
        with on_cores(model_cores):
            server = stack.enter_context(serving(*flags))
        with on_cores(load_core):
            served = (guidellm_speed if options.guidellm else plain_speed)(server, options)
    with on_cores(model_cores):
        bench = accel(
            *("bench", *flags, "--batch-size", CLIENTS, "--runs", options.rounds),
            *("--prompt-tokens", prompt, "--output-tokens", output - 1),
        )
    decode = bench["decode_tokens_per_s"]
    whole = output / (prompt / bench["prefill_tokens_per_s"] + (output - 1) / decode)
    print(f"served                    {served:6.1f} tokens/s")
    print(f"bench, with its prefill   {whole:6.1f} tokens/s; served is {served / whole:.0%} of it")
    print(
        f"bench, decoding alone     {decode:6.1f} tokens/s; served is {served / decode:.0%} of it"
    )


def prefix(options: argparse.Namespace, flags: list[str]) -> None:
    draw = random.Random(0)

    def first_token_seconds(start: list[int]) -> float:
        prompt = start + draw.choices(TOKEN_IDS, k=options.prompt_tokens)
        began = time.perf_counter()
        next(server.events(prompt, max_tokens=1))
        return time.perf_counter() - began

    with serving(*flags) as server:
        starts = [draw.choices(TOKEN_IDS, k=PREFIX_TOKENS) for _ in range(options.rounds)]
        new, repeated = (statistics.median(map(first_token_seconds, starts)) for _ in range(2))
    print(f"first token after {new:.3f} s, and {repeated:.3f} s repeated: {new / repeated:.1f}x")


def schema(options: argparse.Namespace, flags: list[str]) -> None:
    """Pairs of one answer with the schema and one without, each as long, and without drafts."""
    question = {"role": "user", "content": "List 50 European cities as JSON, with their countries."}
    body = {"messages": [question], "temperature": 0, "max_tokens": options.output_tokens}

    def speed(more: dict[str, Any]) -> float:
        before = server.metrics()
        with server.request("/v1/chat/completions", body | more) as response:
            assert json.load(response)["usage"]["completion_tokens"] == options.output_tokens
        count, seconds = (
            server.metrics()[name] - before[name]
            for name in (f"accel_time_between_tokens_seconds_{part}" for part in ("count", "sum"))
        )
        return count / seconds

    with serving(*flags, "--speculative-config", '{"method": "off"}') as server:
        kinds = [{"ignore_eos": True}, {"guided_json": CITIES}]
        _, *pairs = [list(map(speed, kinds)) for _ in range(1 + options.rounds)]
    free, held = (statistics.median(each) for each in zip(*pairs, strict=True))
    costs = sorted(1 - with_schema / without for without, with_schema in pairs)
    print(f"{free:.1f} tokens/s free, {held:.1f} with the schema")
    print(f"cost: median {statistics.median(costs):.1%}, from {costs[0]:.1%} to {costs[-1]:.1%}")


def soak(options: argparse.Namespace, flags: list[str]) -> None:
    start = random.Random(-1).choices(TOKEN_IDS, k=32)
    memory: list[float] = []

    def answer(path: str, body: dict[str, Any]) -> Any:
        with server.request(path, {**body, "temperature": 0}) as response:
            return json.load(response)

    def is_answered(number: int, draw: random.Random, prompt: list[int]) -> bool:
        chat = {"messages": [{"role": "user", "content": SOAK_QUESTION}], "max_tokens": 40}
        if number % CALLING == 1:
            arguments = {"properties": {"n": {"enum": [1, 2]}}, "required": ["n"]}
            tool = {"name": "pick", "input_schema": arguments}
            call = {"tools": [tool], "tool_choice": {"type": "tool", "name": "pick"}}
            return answer("/v1/messages", chat | call)["content"][0]["input"]["n"] in (1, 2)
        if number % HELD == 3:  # so many schemas that compiled ones are evicted
            held = {"prompt": prompt, "guided_json": {"enum": [number % 100, number % 7]}}
            found = json.loads(answer("/v1/completions", held)["choices"][0]["text"])
            return found in (number % 100, number % 7)
        length = draw.randint(2, 3)
        if number % HELD == 2:
            scored = {"prompt": prompt, "max_tokens": length, "ignore_eos": True, "logprobs": 5}
            [choice] = answer("/v1/completions", scored)["choices"]
            return len(choice["logprobs"]["top_logprobs"]) == length
        usage = [event["usage"] for event in server.events(prompt, length) if event.get("usage")]
        return bool(usage) and usage[0]["completion_tokens"] == length

    def client(number: int) -> str:
        draw = random.Random(number)
        own = draw.choices(TOKEN_IDS, k=draw.randint(1, 2))
        prompt = (start if number % UNIQUE else draw.choices(TOKEN_IDS, k=len(start))) + own
        if number % (options.requests // 10) == 0:
            memory.append(server.metrics()["process_resident_memory_bytes"])
        if number % LEAVING == 0:
            return "left" if "choices" in next(server.events(prompt, 1000), {}) else "lost"
        try:
            return "answered" if is_answered(number, draw, prompt) else "lost"
        except (OSError, LookupError, ValueError):
            return "lost"

    # Few kept prefixes, so that most of the run evicts them.
    with serving(*flags, "--prefix-cache-tokens", 1024) as server:
        with ThreadPoolExecutor(SOAK_CLIENTS) as pool:
            outcomes = Counter(pool.map(client, range(1, options.requests + 1)))
        time.sleep(2)  # for the step that finds the last client gone
        metrics = server.metrics()
    print(", ".join(f"{outcomes[kind]} {kind}" for kind in ("answered", "left", "lost")))
    print(f"{metrics['accel_kv_blocks_used']:.0f} KV blocks still in use")
    print("resident MiB after each tenth:", *(f"{size / MIB:.0f}" for size in memory))


def oversize(options: argparse.Namespace, flags: list[str]) -> None:
    def filled(unit: Any) -> Any:
        return unit * (OVERSIZE_BYTES // (len(json.dumps(unit * 2)) - len(json.dumps(unit))))

    def chat(text: str) -> dict[str, Any]:
        return {"messages": [{"role": "user", "content": text}]}

    def status(body: dict[str, Any]) -> int:
        path = "/v1/chat/completions" if "messages" in body else "/v1/completions"
        with server.request(path, body) as response:
            return response.status

    prose = filled("The quick brown fox jumps over the lazy dog. ")
    bodies = {
        "digits": {"prompt": filled("1 ")},
        "prose": {"prompt": prose},
        "token ids": {"prompt": filled([1000])},
        "a message": chat(prose),
        "quoted markers": chat(filled("<|im_end|>")),
        "many messages": {"messages": filled(chat("a")["messages"])},
    }
    small = {"prompt": "Hello", "max_tokens": 2}
    for name, body in bodies.items():
        with serving(*flags) as server, ThreadPoolExecutor(OVERSIZE_CLIENTS) as pool:
            status(small)
            with server.memory_growth(name):
                refusals = [pool.submit(status, body) for _ in range(OVERSIZE_CLIENTS)]
                slowest = 0.0
                while not all(refusal.done() for refusal in refusals):
                    start = time.perf_counter()
                    assert status(small) == http.client.OK
                    slowest = max(slowest, time.perf_counter() - start)
            statuses = {refusal.result() for refusal in refusals}
            print(f"  status {statuses}; the slowest small request took {slowest:.2f} s")


def reply(options: argparse.Namespace, flags: list[str]) -> None:
    body = {"messages": [{"role": "user", "content": "Hello"}], "ignore_eos": True, "n": CLIENTS}
    body |= {"max_tokens": options.output_tokens}
    scored = {"logprobs": True, "top_logprobs": 20}
    for name, more in {"whole": scored, "unread stream": {**scored, "stream": True}}.items():
        with serving(*flags, "--no-enable-prefix-caching") as server:
            with server.request("/v1/chat/completions", body) as response:
                response.read()  # commits the KV cache's pages
            label = f"{name} of {CLIENTS * options.output_tokens} tokens"
            with (
                server.memory_growth(label),
                server.request("/v1/chat/completions", body | more) as response,
            ):
                time.sleep(1)
                while server.metrics()["accel_sequences_running"]:
                    time.sleep(1)
                while response.read(MIB):
                    pass


def main() -> None:
    benchmarks = {
        benchmark.__name__: benchmark
        for benchmark in (throughput, prefix, schema, soak, oversize, reply)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--low-bit", default="sym_int4")
    parser.add_argument("--guidellm", help="its executable; without it, plain streaming clients")
    parser.add_argument("--own-core", action="store_true", help="keep one core for the clients")
    parser.add_argument("--prompt-tokens", type=int, default=16, help="besides any prefix")
    parser.add_argument("--output-tokens", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--requests", type=int, default=2000, help="in the soak")
    options, more = parser.parse_known_args()
    benchmarks[options.benchmark](options, [options.model, "--low-bit", options.low_bit, *more])


if __name__ == "__main__":
    main()
