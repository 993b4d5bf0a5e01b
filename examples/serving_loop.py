"""A serving loop with its own model code, cache and scheduler, on Accel's public API alone.

python examples/serving_loop.py --device auto "The capital of France is" "Water boils at"
"""

import argparse
from collections import deque
from dataclasses import dataclass, field

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from transformers.models.llama.modeling_llama import apply_rotary_pos_emb

import accel

BLOCKS = 64
MOST_RUNNING = 2


@dataclass
class Request:
    tokens: list[int]
    end: int
    cached: int = 0
    blocks: list[int] = field(default_factory=list)


class Model:
    """A Llama over a paged cache. transformers only holds the weights."""

    def __init__(self, name, accelerator, low_bit):
        dtype = accelerator.compute_dtype(torch.bfloat16)
        llama = AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
        self.llama = accel.optimize_model(llama, low_bit, device=accelerator)
        config = llama.config
        sizes = config.num_attention_heads, config.num_key_value_heads, config.head_dim
        self.attention = accel.PagedAttention(*sizes, device=accelerator, dtype=dtype)
        new_cache = self.attention.new_cache
        self.caches = [(new_cache(BLOCKS), new_cache(BLOCKS)) for _ in llama.model.layers]

    @torch.no_grad()
    def next_tokens(self, requests):
        """One step over all the tokens that are not in the cache yet."""
        decoder, head_dim = self.llama.model, self.llama.config.head_dim
        new = [request.tokens[request.cached :] for request in requests]
        counts = [len(tokens) for tokens in new]
        lengths = [len(request.tokens) for request in requests]
        batch = self.attention.batch(counts, lengths, [request.blocks for request in requests])
        token_ids = [token for tokens in new for token in tokens]
        x = decoder.embed_tokens(torch.tensor(token_ids, device=self.llama.device))
        cos, sin = decoder.rotary_emb(x, batch.positions[None])
        for layer, cache in zip(decoder.layers, self.caches, strict=True):
            attend, normed = layer.self_attn, layer.input_layernorm(x)
            query, key, value = (
                project(normed).unflatten(1, (-1, head_dim))
                for project in (attend.q_proj, attend.k_proj, attend.v_proj)
            )
            query, key = apply_rotary_pos_emb(query, key, cos[0], sin[0])
            x = x + attend.o_proj(self.attention(query, key, value, *cache, batch).flatten(1))
            x = x + layer.mlp(layer.post_attention_layernorm(x))
        last = torch.stack([rows[-1] for rows in x.split(counts)])
        return self.llama.lm_head(decoder.norm(last)).argmax(-1).tolist()


def serve(model, waiting, eos):
    """Yields each request as it ends. The next one joins as soon as there is room."""
    free, running = list(range(BLOCKS)), []
    while waiting or running:
        while waiting and len(running) < MOST_RUNNING:
            needed = -(-waiting[0].end // model.attention.block_size)
            if needed > BLOCKS:
                raise SystemExit(f"A request of {waiting[0].end} tokens does not fit the cache.")
            if needed > len(free):
                break
            running.append(waiting.popleft())
            running[-1].blocks, free = free[:needed], free[needed:]
        for request, token in zip(list(running), model.next_tokens(running), strict=True):
            request.cached = len(request.tokens)
            request.tokens.append(token)
            if token == eos or len(request.tokens) == request.end:
                running.remove(request)
                free += request.blocks
                yield request


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompts", nargs="+")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--low-bit", default="sym_int8")
    parser.add_argument("--max-tokens", type=int, default=16)
    args = parser.parse_args()

    model = Model(args.model, accel.Accelerator(args.device), args.low_bit)
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    prompts = tokenizer(args.prompts)["input_ids"]
    waiting = deque(Request(tokens, len(tokens) + args.max_tokens) for tokens in prompts)
    for request in serve(model, waiting, tokenizer.eos_token_id):
        print(repr(tokenizer.decode(request.tokens)))


if __name__ == "__main__":
    main()
