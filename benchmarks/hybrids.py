"""A hybrid at Qwen3.5-4B's shapes, on dummy sym_int4 weights: python benchmarks/hybrids.py

Decoding after a short and a long prompt, and the time to the first token of a history that is
sent again with a new turn.
"""

import argparse
import itertools
import json
import random
import statistics
import tempfile
import time
from pathlib import Path

from harness import peak_bytes

import accel
from accel.bench.roofline import step_bytes
from accel.engine.runner.bandwidth import device_bandwidth

GIGA = 1e9
QWEN3_5_4B = {
    "model_type": "qwen3_5_text",
    "dtype": "bfloat16",
    "vocab_size": 248_320,
    "hidden_size": 2560,
    "intermediate_size": 9216,
    "num_hidden_layers": 32,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
    "max_position_embeddings": 262_144,
    "tie_word_embeddings": True,
}
SHORT, HISTORY, LONG = 100, 4000, 8000
#: The tokens of the turn that follows the history.
TURN = 50
DECODE_STEPS, ROUNDS = 8, 5


def answer(llm: accel.LLM, prompt: list[int], steps: int = 0) -> tuple[float, list[float]]:
    """The seconds to the first token, and those of each decode step after it."""
    engine = llm.engine
    params = accel.SamplingParams(max_tokens=steps + 1, temperature=0, ignore_eos=True)
    times = [time.perf_counter()]
    request = engine.add(prompt, params)
    while engine.busy:
        known = len(request.token_ids)
        engine.step()
        if len(request.token_ids) > known:
            times.append(time.perf_counter())
    if request.failure:
        raise accel.AccelError(request.failure)
    first, *others = (later - earlier for earlier, later in itertools.pairwise(times))
    return first, others


def time_history(llm: accel.LLM, tokens: list[int]) -> None:
    cold, _ = answer(llm, tokens[:HISTORY])
    warm, _ = answer(llm, tokens[: HISTORY + TURN])
    print(
        f"First token: {cold:.1f} s after {HISTORY} tokens ({HISTORY / cold:.0f} tokens/s), "
        f"{warm:.2f} s after the same and {TURN} more: {cold / warm:.0f}x sooner",
        flush=True,
    )


def time_decoding(llm: accel.LLM, prompts: list[list[int]]) -> None:
    """The prompts are cached and then take turns, so that a change of load meets them all."""
    for prompt in prompts:
        answer(llm, prompt)
    steps: dict[int, list[float]] = {len(prompt): [] for prompt in prompts}
    bandwidths = []
    for _ in range(ROUNDS):
        bandwidths.append(device_bandwidth(llm.plan))
        for prompt in prompts:
            steps[len(prompt)] += answer(llm, prompt, DECODE_STEPS)[1]
    bandwidth = statistics.median(bandwidths)
    speeds = {length: 1 / statistics.median(times) for length, times in steps.items()}
    for length, speed in speeds.items():
        share = speed * step_bytes(llm.plan.layout, 1, length) / bandwidth
        print(
            f"Decoding after {length} tokens: {speed:.2f} tokens/s, {share:.0%} of "
            f"{bandwidth / GIGA:.1f} GB/s, {speed / speeds[SHORT]:.0%} of the speed after {SHORT}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    shrink = "divide the layers and the vocabulary by this, which keeps a step's proportions"
    parser.add_argument("--shrink", type=int, choices=(1, 2, 4, 8), default=1, help=shrink)
    parser.add_argument("--short", action="store_true", help="only decode after the short prompt")
    args = parser.parse_args()
    sizes = {key: QWEN3_5_4B[key] // args.shrink for key in ("num_hidden_layers", "vocab_size")}
    config = {**QWEN3_5_4B, **sizes}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(config))
        settings = {"device": "cpu", "strict": True, "max_model_len": LONG + 2 * DECODE_STEPS}
        with accel.LLM(folder, load_format="dummy", low_bit="sym_int4", **settings) as llm:
            tokens = random.Random(0).choices(range(llm.engine.vocab_size), k=SHORT + LONG)
            short, long = tokens[:SHORT], tokens[SHORT:]
            answer(llm, short, steps=1)  # touches every weight
            if not args.short:
                time_history(llm, long)
            time_decoding(llm, [short] if args.short else [short, long])
    print(f"Peak memory: {peak_bytes() / GIGA:.2f} GB")


if __name__ == "__main__":
    main()
