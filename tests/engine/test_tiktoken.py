"""Kimi's tiktoken.model, against tiktoken."""

import base64
import json

import pytest
import tiktoken
from tokenizers import trainers
from transformers.convert_slow_tokenizer import bytes_to_unicode

import accel
from accel.checkpoints.gguf.pretokenizers import KIMI
from accel.checkpoints.source import ModelSource
from accel.text.tokenizer_files import load_tokenizer
from tests import tiny

TEXTS = [
    "Hello, World! It's 12345 o'clock; they'VE camelCased HTTPServer.\r\n\n  indented\ttext   ",
    "月之暗面Kimi模型，你好世界。カタカナ и кириллица, naïve café 🙂🙂",  # noqa: RUF001
    "aaaaaaa the then there other  <|im_end|> there",
]


@pytest.fixture
def ranks(tmp_path):
    trained = tiny.byte_tokenizer()
    characters = bytes_to_unicode()
    trainer = trainers.BpeTrainer(vocab_size=380, initial_alphabet=list(characters.values()))
    trained.train_from_iterator([text.replace("<|im_end|>", "") for text in TEXTS], trainer)
    byte_of = {character: byte for byte, character in characters.items()}
    vocab = trained.get_vocab(with_added_tokens=False)
    ranks = {bytes(map(byte_of.get, token)): rank for token, rank in vocab.items()}
    lines = [base64.b64encode(token) + b" %d\n" % rank for token, rank in sorted(ranks.items())]
    (tmp_path / "tiktoken.model").write_bytes(b"".join(lines))
    config = {
        "tokenizer_class": "TikTokenTokenizer",
        "auto_map": {"AutoTokenizer": ["tokenization_kimi.TikTokenTokenizer", None]},
        "added_tokens_decoder": {len(ranks) + 2: {"content": "<|im_end|>", "special": True}},
    }
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    (tmp_path / "tokenization_kimi.py").write_text("raise SystemExit('this must not run')")
    return ranks


def test_the_ids_are_those_of_tiktoken(tmp_path, ranks):
    special = {"<|im_end|>": len(ranks) + 2}
    oracle = tiktoken.Encoding("kimi", pat_str=KIMI, mergeable_ranks=ranks, special_tokens=special)
    source = ModelSource("kimi", tmp_path)
    tokenizer = load_tokenizer(source)
    for text in (*TEXTS, *(text[::-1] for text in TEXTS)):
        ids = tokenizer.encode(text)
        assert ids == oracle.encode(text, allowed_special="all")
        assert tokenizer.decode(ids) == text.replace("<|im_end|>", "")
    assert len(tokenizer.encode(TEXTS[0])) < len(TEXTS[0]) / 2
    assert "tiktoken.model" in source.companions()


def test_a_cut_file_is_refused(tmp_path, ranks):
    path = tmp_path / "tiktoken.model"
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:300]))
    with pytest.raises(accel.InputError, match=r"tiktoken\.model.*missing"):
        load_tokenizer(ModelSource("kimi", tmp_path))
