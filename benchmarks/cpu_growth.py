"""The CPU backend with ten times the prompt, ten times the queue, and too many threads."""

from __future__ import annotations

import argparse
import os
import random
import time

from harness import accel as command
from harness import peak_bytes

import accel

MEGA = 1e6
PROMPTS = (512, 5120)
QUEUES = (128, 1280)


def prompt(model: str) -> None:
    for tokens in PROMPTS:
        sizes = ("--prompt-tokens", tokens, "--output-tokens", 1, "--runs", 1)
        result = command("bench", model, "--low-bit", "sym_int4", *sizes)
        seconds, peak = tokens / result["prefill_tokens_per_s"], result["peak_host_bytes"] / MEGA
        print(f"a prompt of {tokens} tokens: {seconds:.2f} s, peak {peak:.0f} MB")


def queue(model: str) -> None:
    draw = random.Random(0)
    with accel.LLM(model, device="cpu", low_bit="sym_int4", enable_prefix_caching=False) as llm:
        for count in QUEUES:
            prompts = [draw.choices(range(llm.engine.vocab_size), k=4) for _ in range(count)]
            start = time.perf_counter()
            llm.generate(prompts, max_tokens=4, ignore_eos=True)
            seconds = time.perf_counter() - start
            print(f"{count} requests at once: {seconds:.2f} s, peak {peak_bytes() / MEGA:.0f} MB")


def threads(model: str) -> None:
    cores = len(os.sched_getaffinity(0))
    for count in (cores, 2 * cores, 8 * cores):
        sizes = ("--prompt-tokens", 128, "--output-tokens", 64)
        result = command("bench", model, "--low-bit", "sym_int4", "--threads", count, *sizes)
        print(
            f"{count} threads on {cores} cores: prefill {result['prefill_tokens_per_s']:.0f}, "
            f"decode {result['decode_tokens_per_s']:.0f} tokens/s"
        )


def main() -> None:
    parts = {part.__name__: part for part in (prompt, queue, threads)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options.model)


if __name__ == "__main__":
    main()
