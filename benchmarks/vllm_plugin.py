"""`vllm serve` with and without examples/accel-vllm: python benchmarks/vllm_plugin.py [VLLM FLAGS]

Run it in an environment that has vLLM, Accel and the example.
"""

import argparse
import socket
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack

import openai
import psutil

METHODS = {"vLLM": [], "accel_sym_int4": ["--quantization", "accel_sym_int4"]}
PROMPT_TOKENS, BATCH = 256, 8


def start(model: str, flags: list[str], stack: ExitStack) -> tuple[psutil.Popen, openai.OpenAI]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", model, *flags]
    command += ["--host", "127.0.0.1", "--port", str(port), "--no-enable-prefix-caching"]
    server = psutil.Popen(command, stdin=subprocess.DEVNULL, stdout=sys.stderr)
    stack.callback(stop, server)
    return server, openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none")


def stop(server: psutil.Popen) -> None:
    if server.poll() is None:
        for process in (*server.children(recursive=True), server):
            process.kill()


def wait_until_ready(server: psutil.Popen, client: openai.OpenAI) -> None:
    while server.poll() is None:
        try:
            client.models.list()
            return
        except openai.APIConnectionError:
            time.sleep(1)
    sys.exit("vLLM did not start.")


def speeds(client: openai.OpenAI, model: str, tokens: int) -> tuple[float, float, float]:
    """Tokens a second: decoding one sequence, decoding a batch, and reading a prompt."""

    def seconds(prompts: list[list[int]], count: int) -> float:
        begun = time.perf_counter()
        client.completions.create(
            model=model,
            prompt=prompts,
            max_tokens=count,
            temperature=0,
            extra_body={"ignore_eos": True},
        )
        return time.perf_counter() - begun

    def decode(sequences: int) -> float:
        prompts = [[100 + index] for index in range(sequences)]
        return sequences * tokens / (seconds(prompts, tokens + 1) - seconds(prompts, 1))

    return decode(1), decode(BATCH), PROMPT_TOKENS / seconds([list(range(PROMPT_TOKENS))], 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--tokens", type=int, default=24)
    parser.add_argument("--turns", type=int, default=3)
    args, flags = parser.parse_known_args()
    with ExitStack() as stack:
        servers = [start(args.model, [*own, *flags], stack) for own in METHODS.values()]
        for name, (server, client) in zip(METHODS, servers, strict=True):
            wait_until_ready(server, client)
            speeds(client, args.model, 2)
            asked = {"prompt": "The capital of France is", "max_tokens": 8, "temperature": 0}
            answer = client.completions.create(model=args.model, **asked).choices[0].text
            print(f"{name}: {answer!r}", flush=True)
        turns = [
            [speeds(client, args.model, args.tokens) for _, client in servers]
            for _ in range(args.turns)
        ]
    print(f"{'tokens/s':16}{'decode':>10}{f'batch of {BATCH}':>12}{'prompt':>10}")
    for name, own in zip(METHODS, zip(*turns, strict=True), strict=True):
        one, batch, prompt = map(statistics.median, zip(*own, strict=True))
        print(f"{name:16}{one:10.1f}{batch:12.1f}{prompt:10.0f}")


if __name__ == "__main__":
    main()
