"""Accel's turn in a round of cpu_speed.py: loads a model once, and prints each workload's speed."""

from __future__ import annotations

import json
import sys

import accel
from accel.bench.roofline import read_bandwidth, step_bytes
from accel.bench.speed import Workload, measure_speed


def main(model: str, threads: str, workloads: str) -> None:
    figures = []
    # Random weights repeat themselves, so drafts would flatter the speed of decoding.
    settings = {"device": "cpu", "strict": True, "speculative_config": {"method": "off"}}
    with accel.LLM(model, threads=int(threads), **settings) as llm:
        for prompt, output, sequences in json.loads(workloads):
            speed = measure_speed(
                llm.engine, Workload(max(1, prompt), max(1, output), sequences, 1)
            )
            if not output:
                figures.append([speed.prefill_tokens_per_s, None])
                continue
            steps = speed.decode_tokens_per_s / sequences
            read = step_bytes(llm.plan.layout, sequences, speed.context_tokens) * steps
            workload = sequences, speed.context_tokens
            share = read / read_bandwidth(llm.plan, llm.engine.executor, *workload)
            figures.append([speed.decode_tokens_per_s, share])
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
