"""Peak resident memory of `accel run`, from conversion to the end of a full context.

The figure is the kernel's own high-water mark for the child process.
"""

from __future__ import annotations

import argparse
import resource

from harness import accel, peak_bytes

#: One token in the usual vocabularies. The run reports the real count.
WORD = " the"
OUTPUT_TOKENS = 16


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--low-bit", default="sym_int4")
    parser.add_argument("--context", type=int, default=2048)
    options = parser.parse_args()

    result = accel(
        *("run", options.model, WORD * (options.context - OUTPUT_TOKENS), "--raw"),
        *("--low-bit", options.low_bit, "--max-model-len", options.context),
        *("--max-tokens", OUTPUT_TOKENS, "--ignore-eos"),
    )
    tokens = result["prompt_tokens"] + len(result["token_ids"])
    peak = peak_bytes(resource.RUSAGE_CHILDREN)
    print(f"peak resident memory {peak / 1e9:.2f} GB, with {tokens} tokens in the context")


if __name__ == "__main__":
    main()
