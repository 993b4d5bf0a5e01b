"""Large and expert models on dummy weights: python benchmarks/models.py mistral|experts"""

import argparse
import json
import tempfile
from pathlib import Path

from harness import accel

GIGA = 1e9
MISTRAL_7B = {
    "model_type": "mistral",
    "dtype": "bfloat16",
    "vocab_size": 32_000,
    "hidden_size": 4096,
    "intermediate_size": 14_336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "max_position_embeddings": 32_768,
}
#: Eight of Qwen3-30B-A3B's layers, with a small vocabulary so that the experts dominate.
EXPERTS = {
    "model_type": "qwen3_moe",
    "dtype": "bfloat16",
    "vocab_size": 4096,
    "hidden_size": 2048,
    "intermediate_size": 6144,
    "moe_intermediate_size": 768,
    "num_hidden_layers": 8,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "head_dim": 128,
    "max_position_embeddings": 32_768,
}
#: Experts in a layer, and how many a token chooses.
EXPERT_COUNTS = ((8, 8), (64, 8), (64, 16))


def bench(config: dict, prompt_tokens: int, output_tokens: int, runs: int) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(config))
        return accel(
            *("bench", folder, "--load-format", "dummy", "--low-bit", "sym_int4"),
            *("--max-model-len", 2048, "--runs", runs),
            *("--prompt-tokens", prompt_tokens, "--output-tokens", output_tokens),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("which", choices=("mistral", "experts"))
    parser.add_argument("--prompt-tokens", type=int, default=16)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()

    if args.which == "mistral":
        result = bench(MISTRAL_7B, args.prompt_tokens, 16, args.runs)
        print(
            f"Mistral-7B: peak {result['peak_host_bytes'] / GIGA:.2f} GB; "
            f"prefill {result['prefill_tokens_per_s']:.1f} and decode "
            f"{result['decode_tokens_per_s']:.2f} tokens/s, {result['roofline_share']:.0%} of "
            f"{result['bandwidth_bytes_per_s'] / GIGA:.1f} GB/s"
        )
        return
    for experts, chosen in EXPERT_COUNTS:
        config = {**EXPERTS, "num_experts": experts, "num_experts_per_tok": chosen}
        result = bench(config, args.prompt_tokens, 64, args.runs)
        print(
            f"{chosen} of {experts} experts: {result['weight_bytes'] / GIGA:.2f} GB of weights, "
            f"{1e3 / result['decode_tokens_per_s']:.1f} ms a token"
        )


if __name__ == "__main__":
    main()
