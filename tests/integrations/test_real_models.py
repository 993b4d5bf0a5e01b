"""optimize_model on published models of four kinds, each against itself unconverted."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers

import accel
from tests import tiny

GPT2 = "openai-community/gpt2"
GREEDY = {"max_new_tokens": 8, "do_sample": False}


def assert_8_bits_keep_the_answer(model, inputs, tmp_path):
    asked = {**inputs, **GREEDY, "output_logits": True, "return_dict_in_generate": True}
    expected = model.generate(**asked)
    accel.optimize_model(model, "sym_int8", device="cpu")
    linear = torch.nn.Linear | transformers.pytorch_utils.Conv1D
    assert not any(isinstance(module, linear) for module in model.modules())
    actual = model.generate(**asked)
    assert torch.equal(actual["sequences"], expected["sequences"])
    first, wanted = actual["logits"][0].log_softmax(-1), expected["logits"][0].log_softmax(-1)
    assert (wanted.exp() * (wanted - first)).sum(-1).max() < 0.05

    accel.save_low_bit(model, tmp_path)
    loaded = accel.load_low_bit(None, tmp_path, device="cpu").generate(**asked)
    assert torch.equal(loaded["logits"][0], actual["logits"][0])


@pytest.mark.parametrize("name", [tiny.SMOL, GPT2])
def test_decoders_on_a_padded_batch(name, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    prompts = ["1, 2, 3, 4, 5, 6,", "Monday, Tuesday, Wednesday,"]
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    inputs = tokenizer(prompts, return_tensors="pt", padding=True)
    assert_8_bits_keep_the_answer(model, inputs, tmp_path)
    pipeline = transformers.pipeline("text-generation", model, tokenizer=tokenizer, device="cpu")
    assert "Thursday" in pipeline(prompts[1], **GREEDY)[0]["generated_text"]


def test_flan_t5(tmp_path):
    name = "google/flan-t5-small"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    inputs = tokenizer("Translate to German: My name is Anna.", return_tensors="pt")
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
    assert_8_bits_keep_the_answer(model, inputs, tmp_path)


def test_whisper(tmp_path):
    name = "openai/whisper-tiny"
    tone = torch.sin(torch.arange(16_000) * 0.17).numpy()
    extract = transformers.AutoFeatureExtractor.from_pretrained(name)
    inputs = {**extract(tone, sampling_rate=16_000, return_tensors="pt"), "language": "en"}
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    assert_8_bits_keep_the_answer(model, inputs, tmp_path)


def test_accel_run_takes_a_family_that_the_engine_lacks_through_transformers(cli):
    prompt = "The capital of France is"
    outcome = cli("run", GPT2, prompt, "--device", "cpu", "--max-tokens", 8, "--strict", "--json")
    assert "transformers-fallback" in outcome.codes and "slower" in outcome.err
    inputs = transformers.AutoTokenizer.from_pretrained(GPT2)(prompt, return_tensors="pt")
    expected = tiny.load_oracle(GPT2).generate(**inputs, **GREEDY)
    assert outcome.json["token_ids"] == expected[0, -8:].tolist()
    assert outcome.json["kernels"].keys() >= {"linear", "attention"}
    assert cli("run", GPT2, prompt, "--tensor-parallel-size", 2).status == 2


def test_the_serving_loop_example_gives_the_tokens_of_transformers(tiny_llama):
    prompts = ["one", "a prompt that is longer than one block of the cache", "three"]
    example = Path(__file__).parents[2] / "examples" / "serving_loop.py"
    flags = ["--model", tiny_llama, "--device", "cpu", "--low-bit", "fp32", "--max-tokens", "8"]
    command = [sys.executable, example, *flags, *prompts]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout

    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_llama)
    oracle = tiny.load_oracle(tiny_llama)
    outputs = (oracle.generate(**tokenizer(p, return_tensors="pt"), **GREEDY) for p in prompts)
    assert set(printed.splitlines()) == {repr(tokenizer.decode(output[0])) for output in outputs}
