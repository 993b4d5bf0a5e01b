"""The real PEFT over low-bit models, against the same adapter over the same values, expanded."""

import peft
import pytest
import torch
import transformers
from torch import nn

import accel
from accel.integrations.parameter import low_bit_parameters
from tests import tiny
from tests.families import save_family
from tests.integrations.test_optimize_model import relative_error
from tests.integrations.test_pretrained import TOKENS, exact, expanded_twin, load, logits

#: A rank that sym_int4's blocks would fit.
LORA = {"r": 32, "lora_alpha": 32, "target_modules": "all-linear"}


@pytest.fixture(scope="module")
def adapter(tiny_llama, tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapter")
    torch.manual_seed(0)
    config = peft.LoraConfig(**LORA, init_lora_weights=False)
    peft.get_peft_model(load(tiny_llama), config).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def expected(tiny_llama, adapter):
    twin = expanded_twin(exact(tiny_llama, low_bit="sym_int4"), tiny_llama)
    plain, adapted = logits(twin), logits(peft.PeftModel.from_pretrained(twin, adapter))
    assert relative_error(plain, adapted) > 0.1
    return adapted


@pytest.mark.parametrize("order", ["adapter first", "PeftModel", "load_adapter"])
def test_an_adapter_keeps_its_precision(order, tiny_llama, adapter, expected, tmp_path):
    if order == "adapter first":
        model = peft.PeftModel.from_pretrained(load(tiny_llama), adapter, is_trainable=True)
        accel.optimize_model(model, device=accel.Accelerator("cpu", kernel="linear=reference"))
    elif order == "PeftModel":
        model = peft.PeftModel.from_pretrained(exact(tiny_llama, low_bit="sym_int4"), adapter)
    else:
        model = exact(tiny_llama, low_bit="sym_int4")
        model.load_adapter(adapter)
    torch.testing.assert_close(logits(model), expected, atol=1e-4, rtol=0)
    own = [each for name, each in model.named_parameters() if "lora_" in name]
    assert {(type(each), each.requires_grad) for each in own} == {
        (nn.Parameter, order == "adapter first")
    }
    model.save_pretrained(tmp_path)
    torch.testing.assert_close(peft.load_peft_weights(tmp_path), peft.load_peft_weights(adapter))


def test_an_adapter_gets_the_gradients_of_the_expanded_model(tiny_llama, adapter):
    low_bit = exact(tiny_llama)
    twin, gradients = expanded_twin(low_bit, tiny_llama), []
    for base in (peft.prepare_model_for_kbit_training(low_bit), twin):
        model = peft.PeftModel.from_pretrained(base, adapter, is_trainable=True)
        model(input_ids=TOKENS, labels=TOKENS).loss.backward()
        gradients.append({n: p.grad for n, p in model.named_parameters() if p.requires_grad})
    assert gradients[0]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


def test_what_would_change_a_low_bit_weight_is_refused(tiny_llama, adapter):
    with pytest.raises(accel.InputError, match="Merge adapters"):
        peft.PeftModel.from_pretrained(exact(tiny_llama), adapter).merge_and_unload()


def save_tied_llama(folder):
    return tiny.save_llama(folder, tie_word_embeddings=True)


def save_gpt2(folder):
    config = transformers.GPT2Config(n_embd=64, n_layer=1, n_head=2, vocab_size=tiny.VOCAB_SIZE)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    ("save", "target", "whole"),
    [
        (tiny.save_llama, "q_proj", ["lm_head"]),
        (save_tied_llama, "q_proj", ["embed_tokens", "lm_head", "mlp"]),
        (save_gpt2, "c_attn", ["c_fc"]),
        (lambda folder: save_family(folder, "qwen3-moe"), "q_proj", ["experts"]),
    ],
)
def test_modules_to_save_load_and_train_at_full_precision(save, target, whole, tmp_path):
    folder, adapter = save(tmp_path / "model"), tmp_path / "adapter"
    config = peft.LoraConfig(target_modules=[target], modules_to_save=whole)
    trained = peft.get_peft_model(load(folder), config)
    for parameter in trained.parameters():
        if parameter.requires_grad:
            parameter.data += 0.02 * torch.randn_like(parameter)
    trained.save_pretrained(adapter)

    low_bit, twin = exact(folder), load(folder)
    for name, parameter in low_bit_parameters(low_bit).items():
        values = parameter.dequantize()
        is_conv1d = save is save_gpt2 and "wte" not in name
        twin.get_parameter(name).data = (values.T if is_conv1d else values).contiguous()
    outcomes = []
    for base in (low_bit, twin):
        model = peft.PeftModel.from_pretrained(base, adapter, is_trainable=True).eval()
        output = model(input_ids=TOKENS, labels=TOKENS)
        output.loss.backward()
        gradients = {n: p.grad for n, p in model.named_parameters() if p.requires_grad}
        assert any("modules_to_save" in name for name in gradients)
        with model.disable_adapter():
            outcomes.append((output.logits, gradients, logits(model)))
    torch.testing.assert_close(*outcomes, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("order", ["second adapter", "load_adapter"])
def test_modules_to_save_attach_in_the_other_ways(order, tiny_llama, tmp_path):
    config = peft.LoraConfig(target_modules=["q_proj"], modules_to_save=["lm_head"])
    trained = peft.get_peft_model(load(tiny_llama), config)
    trained.lm_head.weight.data.normal_(std=0.1)
    trained.save_pretrained(tmp_path / "adapter")
    if order == "load_adapter":
        dense = load(tiny_llama)
        dense.load_adapter(tmp_path / "adapter")
        if not torch.equal(dense.lm_head.weight, trained.lm_head.weight):
            pytest.skip("This transformers, like 5.17, does not load modules_to_save for any model")
        model = exact(tiny_llama)
        model.load_adapter(tmp_path / "adapter", "other")
    else:
        model = peft.get_peft_model(load(tiny_llama), config)
        accel.optimize_model(model, "sym_int8", device="cpu")
        model.load_adapter(tmp_path / "adapter", "other")
    model.set_adapter("other")
    assert torch.equal(model.lm_head.weight, trained.lm_head.weight)
    assert relative_error(logits(model), logits(trained)) < 0.05


def test_a_model_saved_with_its_adapter_loads_only_with_one(tiny_llama, adapter, tmp_path):
    model, other = accel.optimize_model(load(tiny_llama), device="cpu"), load(tiny_llama)
    model.load_adapter(adapter)
    accel.save_low_bit(model, tmp_path)
    with pytest.raises(accel.InputError, match="with PEFT adapters attached"):
        load(tmp_path)
    other.add_adapter(peft.LoraConfig(**LORA))
    assert torch.equal(logits(accel.load_low_bit(other, tmp_path, device="cpu")), logits(model))
