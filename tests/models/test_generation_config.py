"""generation_config.json is checked, and each key that changes the answer is followed or named."""

import json
import shutil

import pytest
import transformers

import accel
from accel.checkpoints.source import open_model
from accel.models.generation_config import (
    FOLLOWED_KEYS,
    UNFOLLOWED_KEYS,
    read_generation_config,
)
from tests import tiny

VOCAB_SIZE, CONTEXT = 100, 4096


@pytest.fixture
def read(tmp_path):
    def read(generation, **config):
        (tmp_path / "config.json").write_text(json.dumps(config))
        (tmp_path / "generation_config.json").write_text(json.dumps(generation))
        return read_generation_config(open_model(str(tmp_path)), VOCAB_SIZE, CONTEXT)

    return read


@pytest.mark.parametrize(
    ("file", "given", "filled"),
    [
        ({}, {}, {}),
        ({"do_sample": "false", "temperature": 0.7, "top_k": 5, "min_p": 0.1}, {}, {}),
        ({"do_sample": True, "temperature": None}, {}, {"temperature": 1}),
        ({"do_sample": True, "top_k": 20.0}, {}, {"temperature": 1, "top_k": 20}),
        ({"do_sample": True, "top_p": 0}, {}, {"temperature": 1, "top_k": 1}),
        ({"do_sample": True, "min_p": 0.1}, {"temperature": 2}, {"min_p": 0.1}),
        ({"temperature": 0.5}, {"min_p": 0.1}, {"temperature": 1}),
        ({"repetition_penalty": 1.1}, {}, {"repetition_penalty": 1.1}),
        ({"repetition_penalty": 1.1}, {"repetition_penalty": 1}, {}),
        ({"min_new_tokens": 3}, {}, {"min_tokens": 3}),
        ({"no_repeat_ngram_size": 2}, {}, {"no_repeat_ngram_size": 2}),
        ({"suppress_tokens": [0, 99]}, {}, {"suppress_tokens": (0, 99)}),
        ({"suppress_tokens": [0, 99]}, {"suppress_tokens": []}, {}),
        ({"bad_words_ids": [[7], [7, 8]], "eos_token_id": 7}, {}, {"bad_words_ids": ((7, 8),)}),
    ],
)
def test_the_models_values_fill_what_a_request_leaves_open(read, file, given, filled):
    params = accel.SamplingParams(**given).with_defaults(read(file))
    assert params == accel.SamplingParams(**given, **filled)


def test_end_tokens(read):
    assert read({"eos_token_id": "66"}, eos_token_id=1).eos_token_ids == (66,)
    assert read({"eos_token_id": None}, eos_token_id=[0, 2]).eos_token_ids == (0, 2)
    assert read({}, text_config={"eos_token_id": 3}).eos_token_ids == (3,)
    partly = read({"eos_token_id": [5, VOCAB_SIZE]})
    assert partly.eos_token_ids == (5,)
    assert "eos_token_id in generation_config.json names token 100" in partly.findings[0].message
    with pytest.raises(accel.InputError, match=r"eos_token_id in config\.json"):
        read({}, eos_token_id="</s>")


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("do_sample", "maybe"),
        ("eos_token_id", [[2]]),
        ("eos_token_id", True),
        ("temperature", -1),
        ("top_k", 20.5),
        ("min_p", 2),
        ("min_new_tokens", "some"),
        ("suppress_tokens", [VOCAB_SIZE]),
        ("suppress_tokens", [-1]),
        ("bad_words_ids", [1, 2]),
        ("bad_words_ids", [[]]),
        ("bad_words_ids", [[1, VOCAB_SIZE]]),
    ],
)
def test_a_bad_value_is_refused_with_its_file_and_key(read, key, value):
    with pytest.raises(accel.InputError, match=rf"{key} in generation_config\.json") as caught:
        read({key: value})
    assert caught.value.findings[0].code == "model-config-invalid"


@pytest.mark.parametrize(
    ("file", "named"),
    [
        (transformers.GenerationConfig._get_default_generation_params(), []),
        ({"typical_p": 0.9, "max_length": CONTEXT, "begin_suppress_tokens": []}, []),
        ({"typical_p": 0.9, "do_sample": True}, ["typical_p"]),
        ({"num_beams": 4, "max_new_tokens": 64}, ["max_new_tokens", "num_beams"]),
        ({"forced_bos_token_id": 0}, ["forced_bos_token_id"]),
        ({"cache_implementation": "hybrid"}, []),
        ({"cache_implementation": "quantized"}, ["cache_implementation"]),
    ],
)
def test_a_key_that_asks_for_something_else_is_named(read, file, named):
    assert [key for finding in read(file).findings for key in finding.evidence["keys"]] == named


def test_every_key_of_transformers_is_followed_named_or_harmless():
    read_apart = "do_sample eos_token_id cache_implementation"
    only_with_beams = "early_stopping length_penalty diversity_penalty num_beam_groups low_memory"
    only_speed = """use_cache cache_config max_cache_len compile_config disable_compile use_mtp
        continuous_batching_config prefill_chunk_size prompt_lookup_num_tokens speculation_type
        max_matching_ngram_size target_lookbehind"""
    same_tokens = """renormalize_logits remove_invalid_values return_dict_in_generate pad_token_id
        bos_token_id decoder_start_token_id transformers_version"""
    known = {*FOLLOWED_KEYS, *UNFOLLOWED_KEYS}
    known |= set(f"{read_apart} {only_with_beams} {only_speed} {same_tokens}".split())
    others = vars(transformers.GenerationConfig()).keys() - known
    assert [k for k in others if not k.startswith(("_", "output_")) and "assistant" not in k] == []


@pytest.mark.parametrize("command", [["plan"], ["doctor", "--no-rehearse"], ["run", "--raw"]])
def test_commands_report_on_the_file(cli, tiny_llama, tmp_path, command):
    model = shutil.copytree(tiny_llama, tmp_path / "model")
    arguments = [*command, model, *["hi"] * (command[0] == "run"), "--device", "cpu", "--json"]
    for file, status, code in [
        ({"num_beams": 4}, 0, "generation-config-not-followed"),
        ({"top_k": "many"}, 2, "model-config-invalid"),
    ]:
        (model / "generation_config.json").write_text(json.dumps(file))
        outcome = cli(*arguments)
        assert outcome.status == status
        assert code in [finding["code"] for finding in outcome.json["findings"]]


@pytest.mark.parametrize("flag", ["--suppress-tokens=999", "--bad-words-ids=1,999"])
def test_a_request_cannot_ban_a_token_that_the_model_lacks(cli, tiny_llama, flag):
    outcome = cli("run", tiny_llama, "hi", "--device", "cpu", flag)
    assert (outcome.status, "names token 999" in outcome.err) == (2, True)


def test_the_transformers_route_reads_the_file_too(cli, tmp_path):
    config = transformers.GPT2Config(n_layer=1, n_embd=64, n_head=2, vocab_size=258, n_positions=64)
    transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path)
    transformers.PreTrainedTokenizerFast(tokenizer_object=tiny.byte_tokenizer()).save_pretrained(
        tmp_path
    )
    for file, status, code in [
        ({"num_beams": 4, "max_new_tokens": "8"}, 0, "generation-config-not-followed"),
        ({"suppress_tokens": [258]}, 2, "model-config-invalid"),
    ]:
        (tmp_path / "generation_config.json").write_text(json.dumps(file))
        outcome = cli("run", tmp_path, "hi", "--raw", "--max-tokens=2", "--device=cpu", "--json")
        assert outcome.status == status
        assert code in [finding["code"] for finding in outcome.json["findings"]]
