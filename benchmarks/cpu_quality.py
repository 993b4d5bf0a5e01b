"""KL from the 16-bit model, for Accel and for llama.cpp, on the same GGUF files and tokens.

llama-perplexity saves its tokens and its distributions over the second half of each chunk of the
text. The 16-bit file's are the base for both engines.
"""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy
import torch
from harness import run
from torch import Tensor

import accel

CHUNK_TOKENS = 512
MAGIC_BYTES = 8
#: A saved row opens with two float32 values, in four of its 16-bit cells.
HEADER_CELLS = 4
#: llama.cpp saves nothing finer below this log-probability, and leaves such tokens out of its KL.
LEAST_LOG_PROBABILITY = -16


def peer_pass(options: argparse.Namespace, gguf: Path) -> tuple[list[list[int]], Tensor]:
    """The chunks' tokens, and the log-probabilities at each scored position."""
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "logits")
        run(
            *(options.llama_perplexity, "-m", gguf, "-f", options.text, "-t", options.threads),
            *("-c", CHUNK_TOKENS, "--chunks", options.chunks, "--kl-divergence-base", saved),
        )
        with saved.open("rb") as file:
            file.seek(MAGIC_BYTES)
            length, vocabulary, chunks = map(int, numpy.fromfile(file, numpy.int32, 3))
            tokens = numpy.fromfile(file, numpy.int32, chunks * length).reshape(chunks, length)
            cells = HEADER_CELLS + vocabulary + vocabulary % 2
            rows = numpy.fromfile(file, numpy.uint16).reshape(-1, cells)
    step, least = numpy.hsplit(rows[:, :HEADER_CELLS].copy().view(numpy.float32), 2)
    codes = rows[:, HEADER_CELLS : HEADER_CELLS + vocabulary]
    return tokens.tolist(), torch.from_numpy(codes * step + least)


def accel_pass(model: Path, chunks: list[list[int]], **settings: Any) -> Tensor:
    """The log-probabilities at the positions that llama-perplexity scores."""
    rows = []
    with accel.LLM(model, device="cpu", strict=True, **settings) as llm:
        for chunk in chunks:
            # The prefix cache makes each longer prompt cheap.
            for end in range(len(chunk) // 2 + 1, len(chunk)):
                (answer,) = llm.generate([chunk[:end]], max_tokens=1, return_logits=True)
                rows += answer.logits
    return torch.stack(rows).double().log_softmax(-1)


def floored(exact: Tensor) -> Tensor:
    """With the same floor as the peer's saved rows."""
    return exact.clamp(min=exact.amax(-1, keepdim=True) + LEAST_LOG_PROBABILITY)


def divergence(base: Tensor, other: Tensor) -> float:
    terms = base.exp() * (base - other) * (base > LEAST_LOG_PROBABILITY)
    return float(terms.sum(-1).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_perplexity", type=Path)
    parser.add_argument("text", type=Path)
    parser.add_argument("base", type=Path, help="The 16-bit GGUF file.")
    parser.add_argument("ggufs", nargs="+", type=Path, metavar="GGUF")
    parser.add_argument("--chunks", type=int, default=2)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()

    chunks, base = peer_pass(options, options.base)
    for gguf in options.ggufs:
        theirs = divergence(base, peer_pass(options, gguf)[1])
        ours = divergence(base, floored(accel_pass(gguf, chunks, threads=options.threads)))
        print(
            f"{gguf.stem}: KL over {len(base)} tokens: Accel {ours:.5f}, llama.cpp {theirs:.5f} "
            f"({ours / theirs - 1:+.1%})"
        )


if __name__ == "__main__":
    main()
