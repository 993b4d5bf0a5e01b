"""What Accel costs and gains as a library: python benchmarks/frameworks.py"""

import argparse
import statistics
import subprocess
import sys
import time
import timeit

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import accel
from accel.registry.plugins import load_registry
from accel.spi import NormProblem

CALLS = 20_000
IMPORT = "import time; t = time.perf_counter(); import accel; print(time.perf_counter() - t)"


def import_seconds() -> float:
    runs = (subprocess.check_output([sys.executable, "-c", IMPORT]) for _ in range(5))
    return statistics.median(map(float, runs))


def binding_seconds(accelerator: accel.Accelerator) -> tuple[float, float]:
    """One call of a small op: bound through Accel, and straight from the plugin."""
    problem, scale = NormProblem(dtype="float32", width=64, eps=1e-5), torch.ones(64)
    kernel = load_registry().ranked_kernels(accelerator.device.backend, problem.op)[0]
    ops = accelerator.bind(problem, scale), kernel.bind(problem, accelerator.device, scale)
    x, out = torch.ones(1, 64), torch.empty(1, 64)
    turns = [
        [timeit.timeit(lambda op=op: op(x, None, out), number=CALLS) for op in ops]
        for _ in range(5)
    ]
    bound, direct = (min(seconds) / CALLS for seconds in zip(*turns, strict=True))
    return bound, direct


def decode_speed(model: torch.nn.Module, inputs: dict, tokens: int) -> float:
    def seconds(count: int) -> float:
        start = time.perf_counter()
        model.generate(**inputs, min_new_tokens=count, max_new_tokens=count, do_sample=False)
        return time.perf_counter() - start

    return tokens / (seconds(tokens + 1) - seconds(1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--turns", type=int, default=5)
    args = parser.parse_args()

    accelerator = accel.Accelerator("cpu")
    print(f"import accel: {import_seconds() * 1e3:.1f} ms")
    bound, direct = binding_seconds(accelerator)
    print(f"a bound kernel: {bound * 1e6:.2f} us a call; directly: {direct * 1e6:.2f} us")

    def load(dtype: str) -> torch.nn.Module:
        return AutoModelForCausalLM.from_pretrained(args.model, dtype=getattr(torch, dtype))

    models = {f"transformers {dtype}": load(dtype) for dtype in ("float32", "bfloat16", "float16")}
    for dtype in ("float32", "bfloat16"):
        models[f"sym_int4, {dtype}"] = accel.optimize_model(load(dtype), device=accelerator)
    # One token, since only decoding is timed and 16-bit prefill is very slow on many CPUs.
    inputs = AutoTokenizer.from_pretrained(args.model)("Why", return_tensors="pt")
    for model in models.values():
        decode_speed(model, inputs, 2)
    turns = [
        [decode_speed(model, inputs, args.tokens) for model in models.values()]
        for _ in range(args.turns)
    ]
    for name, speeds in zip(models, zip(*turns, strict=True), strict=True):
        print(f"{name:22} {statistics.median(speeds):6.1f} tokens/s")


if __name__ == "__main__":
    main()
