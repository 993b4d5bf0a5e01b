"""Tokens that a model names outside tokenizer.json."""

import json

import pytest
import transformers

from accel.checkpoints.source import open_model
from accel.text.tokenizer_files import load_tokenizer
from tests import tiny

MESSAGES = [{"role": "user", "content": "hi"}]
CONFIG = {
    "tokenizer_class": "PreTrainedTokenizerFast",
    "chat_template": "{{ bos_token }}<|turn|> {{ messages[0].content }}{{ eos_token }}\n",
}
NAMED = {"bos_token": "<|start|>", "eos_token": {"content": "<|end|>"}}
LISTED = {
    "256": {"content": "<|start|>", "special": True, "normalized": False},
    "257": {"content": "<|end|>", "special": True, "normalized": False, "lstrip": True},
    "258": {"content": "<|turn|>", "special": True, "normalized": False, "rstrip": True},
}


@pytest.mark.parametrize(
    "files",
    [
        {"tokenizer_config.json": CONFIG, "special_tokens_map.json": NAMED},
        {
            "tokenizer_config.json": {
                **CONFIG,
                "eos_token": "<|end|>",
                "added_tokens_decoder": LISTED,
            }
        },
    ],
)
def test_prompts_are_those_of_transformers(tmp_path, files):
    tiny.byte_tokenizer().save(str(tmp_path / "tokenizer.json"))
    for name, content in {"config.json": {}, **files}.items():
        (tmp_path / name).write_text(json.dumps(content))
    tokenizer = load_tokenizer(open_model(str(tmp_path)))
    oracle = transformers.AutoTokenizer.from_pretrained(tmp_path)
    expected = oracle.apply_chat_template(MESSAGES, add_generation_prompt=True, return_dict=True)
    assert tokenizer.encode_chat(MESSAGES) == expected["input_ids"]
    assert tokenizer.encode("a <|end|>") == oracle.encode("a <|end|>")
    assert tokenizer.eos_token_id == oracle.eos_token_id
