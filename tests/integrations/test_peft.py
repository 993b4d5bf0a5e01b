"""The real PEFT over low-bit models, against the same adapter over the same values, expanded."""

import peft
import pytest
import torch
from torch import nn

import accel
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


def test_what_would_change_a_low_bit_weight_is_refused(tiny_llama, adapter, tmp_path, caplog):
    with pytest.raises(accel.InputError, match="Merge adapters"):
        peft.PeftModel.from_pretrained(exact(tiny_llama), adapter).merge_and_unload()
    config = peft.LoraConfig(target_modules=["q_proj"], modules_to_save=["lm_head"])
    peft.get_peft_model(load(tiny_llama), config).save_pretrained(tmp_path)
    with pytest.raises(KeyError, match="lm_head"):
        peft.PeftModel.from_pretrained(exact(tiny_llama), tmp_path, is_trainable=True)
    assert "modules_to_not_convert" in caplog.text
