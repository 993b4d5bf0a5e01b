"""A checkpoint with only tokenizer.model, as Llama 2's and Mistral's were first published."""

import json
import random

import pytest
import sentencepiece

from accel.checkpoints.source import open_model
from accel.text.detokenizer import Detokenizer
from accel.text.tokenizer_files import load_tokenizer

WORDS = ["the", "sky", "is", "blue", "because", "light", "scatters", "more", "when", "short"]


@pytest.fixture(scope="module")
def tokenizers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sentencepiece")
    draw = random.Random(0)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(" ".join(draw.choices(WORDS, k=8)) for _ in range(200)),
        model_prefix=folder / "tokenizer",
        model_type="bpe",
        vocab_size=320,
        byte_fallback=True,
        normalization_rule_name="identity",
        minloglevel=2,
    )
    (folder / "config.json").write_text(json.dumps({"model_type": "llama"}))
    config = {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True, "eos_token": "</s>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    oracle = sentencepiece.SentencePieceProcessor(str(folder / "tokenizer.model"))
    return load_tokenizer(open_model(str(folder))), oracle


def test_tokens_are_those_of_sentencepiece(tokenizers):
    tokenizer, oracle = tokenizers
    text = "the sky is blue, 日本 🙂"
    assert tokenizer.encode(text) == oracle.encode(text, add_bos=True)
    assert tokenizer.eos_token_id == oracle.eos_id()


@pytest.mark.parametrize("prompt", ["the sky", "the 日本語"])
@pytest.mark.parametrize("answer", [" is blue 日本 🙂🙂 light", "é日 sky"])
def test_a_stream_keeps_spaces_and_whole_characters(tokenizers, prompt, answer):
    tokenizer, oracle = tokenizers
    before, whole = oracle.encode(prompt), oracle.encode(prompt + answer)
    stream = Detokenizer(tokenizer.decode, before, ())
    assert "".join(map(stream.push, whole[len(before) :])) + stream.finish() == answer
