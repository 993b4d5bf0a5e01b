"""Small seeded models, written and run by transformers, which is the tests' oracle."""

import random

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from accel.testing.families import VOCAB_SIZE as VOCAB_SIZE
from accel.testing.families import auto_class, seeded_model

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SPECIAL_TOKENS = ["<|start|>", "<|end|>"]
TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)


def byte_tokenizer():
    """One token for each byte, so that every non-ASCII character spans several."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({char: index for index, char in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL_TOKENS)
    return tokenizer


def save_llama(folder, **overrides):
    return save_model(folder, "llama", **overrides)


def save_model(
    folder, model_type, /, dtype=torch.float32, max_shard_size="1GB", seed=0, **overrides
):
    """Write a model with a tokenizer. `overrides` are those of `seeded_model`."""
    model = seeded_model(model_type, seed, **overrides)
    model.to(dtype).save_pretrained(folder, max_shard_size=max_shard_size)
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=byte_tokenizer(), eos_token="<|end|>", chat_template=TEMPLATE
    ).save_pretrained(folder)
    return folder


def prompts(*lengths, seed=0):
    draw = random.Random(seed)
    return [[draw.randrange(256) for _ in range(length)] for length in lengths]


def load_oracle(folder):
    model_type = transformers.AutoConfig.from_pretrained(folder).model_type
    # Eager attention, because transformers' faster kinds leave out soft-capping.
    return (
        auto_class(model_type)
        .from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
        .eval()
    )


def oracle_logits(oracle, completion):
    """transformers' logits at each of the completion's generated tokens."""
    tokens = torch.tensor([completion.prompt_token_ids + completion.token_ids[:-1]])
    with torch.no_grad():
        return oracle(tokens).logits[0, len(completion.prompt_token_ids) - 1 :]


def assert_matches_transformers(llm, folder, lengths=(12, 45), max_tokens=6, atol=1e-4):
    """The engine's greedy tokens and logits are those of transformers in float32."""
    oracle = load_oracle(folder)
    completions = llm.generate(
        prompts(*lengths), max_tokens=max_tokens, temperature=0, ignore_eos=True, return_logits=True
    )
    assert len(completions) == len(lengths)
    for completion in completions:
        expected = oracle_logits(oracle, completion)
        torch.testing.assert_close(torch.stack(completion.logits), expected, atol=atol, rtol=0)
        assert completion.token_ids == expected.argmax(-1).tolist()
