"""The KL from float32 that bfloat16 costs, in Accel and in transformers."""

from __future__ import annotations

import argparse
from pathlib import Path

import torch
from cpu_quality import CHUNK_TOKENS, accel_pass
from gguf_files import smollm2
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer


def transformers_pass(folder: Path, chunk: list[int], dtype: torch.dtype) -> Tensor:
    """At the positions that `accel_pass` scores."""
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
    with torch.inference_mode():
        logits = model(torch.tensor([chunk])).logits[0, len(chunk) // 2 : -1]
    return logits.double().log_softmax(-1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--size", default="360M", help="Of SmolLM2.")
    options = parser.parse_args()

    folder, text = smollm2(options.size), options.text.read_text()[: 10 * CHUNK_TOKENS]
    chunk = AutoTokenizer.from_pretrained(folder).encode(text)[:CHUNK_TOKENS]
    base = transformers_pass(folder, chunk, torch.float32)
    others = {
        "transformers, bfloat16": transformers_pass(folder, chunk, torch.bfloat16),
        "Accel": accel_pass(folder, [chunk]),
        "Accel, float32": accel_pass(folder, [chunk], dtype="float32"),
    }
    for name, other in others.items():
        kl = (base.exp() * (base - other)).sum(-1).mean()
        print(f"{name}: KL {kl:.2g} over {len(base)} tokens")


if __name__ == "__main__":
    main()
