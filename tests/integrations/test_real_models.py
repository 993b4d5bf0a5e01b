"""optimize_model on published models of four kinds, and the programs that build on it."""

import copy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from transformers.pytorch_utils import Conv1D

import accel
from tests import tiny

GPT2 = "openai-community/gpt2"
GREEDY = {"max_new_tokens": 4, "do_sample": False}


def rounded(model):
    """A copy, still all transformers' own, whose linear layers hold the 8-bit values."""
    oracle = copy.deepcopy(model)
    for module in oracle.modules():
        if isinstance(module, torch.nn.Linear):
            module.weight.data = accel.quantize(module.weight, "sym_int8").dequantize()
        elif isinstance(module, Conv1D):
            module.weight.data = accel.quantize(module.weight.T, "sym_int8").dequantize().T
    return oracle


def check_at_8_bits(model, inputs, tmp_path):
    """Returns the converted model, saved and loaded again on the native kernels."""
    asked = {**inputs, **GREEDY, "output_logits": True, "return_dict_in_generate": True}
    expected = rounded(model).generate(**asked)
    # The native product also rounds activations, which can tip a near tie.
    accel.optimize_model(
        model, "sym_int8", device=accel.Accelerator("cpu", kernel="linear=reference")
    )
    assert not any(type(module) in (torch.nn.Linear, Conv1D) for module in model.modules())
    exact = model.generate(**asked)
    assert torch.equal(exact["sequences"], expected["sequences"])
    torch.testing.assert_close(exact["logits"], expected["logits"], atol=1e-3, rtol=0)

    accel.save_low_bit(model, tmp_path)
    native = accel.load_low_bit(None, tmp_path, device=accel.Accelerator("cpu", strict=True))
    first = native.generate(**asked)["logits"][0].log_softmax(-1)
    wanted = expected["logits"][0].log_softmax(-1)
    assert (wanted.exp() * (wanted - first)).sum(-1).max() < 0.05
    return native


@pytest.mark.parametrize("name", [tiny.SMOL, GPT2])
def test_decoders_on_a_padded_batch(name, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    prompts = ["1, 2, 3, 4, 5, 6,", "Monday, Tuesday, Wednesday,"]
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    inputs = tokenizer(prompts, return_tensors="pt", padding=True)
    model = check_at_8_bits(model, inputs, tmp_path)
    pipeline = transformers.pipeline("text-generation", model, tokenizer=tokenizer, device="cpu")
    assert "Thursday" in pipeline(prompts[1], **GREEDY)[0]["generated_text"]


def test_flan_t5(tmp_path):
    name = "google/flan-t5-small"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    inputs = tokenizer("Translate to German: My name is Anna.", return_tensors="pt")
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
    check_at_8_bits(model, inputs, tmp_path)


def test_whisper(tmp_path):
    name = "openai/whisper-tiny"
    tone = torch.sin(torch.arange(16_000) * 0.17).numpy()
    extract = transformers.AutoFeatureExtractor.from_pretrained(name)
    inputs = {**extract(tone, sampling_rate=16_000, return_tensors="pt"), "language": "en"}
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    check_at_8_bits(model, inputs, tmp_path)


def test_accel_run_takes_a_family_that_the_engine_lacks_through_transformers(cli):
    prompt = "The capital of France is"
    outcome = cli("run", GPT2, prompt, "--device", "cpu", "--max-tokens", 4, "--strict", "--json")
    assert "transformers-fallback" in outcome.codes and "slower" in outcome.err
    inputs = transformers.AutoTokenizer.from_pretrained(GPT2)(prompt, return_tensors="pt")
    expected = tiny.load_oracle(GPT2).generate(**inputs, **GREEDY)
    assert outcome.json["token_ids"] == expected[0, -4:].tolist()
    assert outcome.json["kernels"].keys() >= {"linear", "attention"}
    assert cli("run", GPT2, prompt, "--tensor-parallel-size", 2).status == 2


def test_the_serving_loop_example_gives_the_tokens_of_transformers(tiny_llama):
    prompts = ["one", "a prompt that is longer than one block of the cache", "three"]
    example = Path(__file__).parents[2] / "examples" / "serving_loop.py"
    flags = ["--model", tiny_llama, "--device", "cpu", "--low-bit", "fp32", "--max-tokens", "4"]
    command = [sys.executable, example, *flags, *prompts]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout

    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_llama)
    oracle = tiny.load_oracle(tiny_llama)
    outputs = (oracle.generate(**tokenizer(p, return_tensors="pt"), **GREEDY) for p in prompts)
    assert set(printed.splitlines()) == {repr(tokenizer.decode(output[0])) for output in outputs}
