import copy
import io
import logging

import pytest
import torch
import transformers
from torch import nn

import accel
from accel.integrations.modules import LowBitModule
from accel.testing.families import FAMILIES, seeded_model
from tests import tiny
from tests.plugins import registry_of, toy_backend

GREEDY = {"max_new_tokens": 8, "do_sample": False}


def convert(model, low_bit="sym_int4", **options):
    return accel.optimize_model(model, low_bit, device="cpu", **options)


def mlp(width=64):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(width, 96), nn.GELU(), nn.Linear(96, 10, bias=False))


def relative_error(actual, expected):
    return float((actual - expected).norm() / expected.norm())


@pytest.mark.parametrize("low_bit", ["sym_int4", "sym_int8", "nf4", "fp8_e4m3", "bf16"])
def test_a_plain_model_computes_with_the_formats_values(low_bit):
    oracle, x = mlp().requires_grad_(False), torch.randn(3, 5, 64)
    for layer in oracle[::2]:
        layer.weight.data = accel.quantize(layer.weight, low_bit).dequantize()
    model = convert(mlp(), low_bit)
    assert all(isinstance(layer, accel.LowBitLinear) for layer in model[::2])
    assert relative_error(model(x), oracle(x)) < 0.02
    assert relative_error(model(x.transpose(0, 1)), oracle(x).transpose(0, 1)) < 0.02
    assert model(x[:0]).shape == (0, 5, 10)


def test_layers_that_are_left_alone_are_named(caplog):
    model = nn.ModuleDict({"odd": mlp(50), "kept": mlp(), "mha": nn.MultiheadAttention(32, 2)})
    with caplog.at_level(logging.WARNING):
        convert(model, modules_to_not_convert=["kept.0"])
    converted = [name for name, each in model.named_modules() if isinstance(each, LowBitModule)]
    assert converted == ["odd.2", "kept.2"]
    assert "odd.0" in caplog.text and "mha.out_proj" in caplog.text


def test_mistakes_leave_the_model_as_it_was():
    model = mlp()
    with pytest.raises(accel.InputError, match="no module of this model"):
        convert(model, modules_to_not_convert=["lm_head"])
    model[2].weight.data[0, 0] = torch.nan
    with pytest.raises(accel.InputError, match=r"2\.weight holds NaN"):
        convert(model)
    assert type(model[0]) is nn.Linear
    with pytest.raises(accel.InputError, match="converted already"):
        convert(convert(mlp()))
    with pytest.raises(accel.InputError, match="Give it 64 features"):
        convert(mlp())(torch.ones(2, 32))


def test_falcons_linear_layers_are_converted():
    model = seeded_model("falcon", **FAMILIES["falcon-40b"][1])
    tokens = torch.tensor(tiny.prompts(9))
    expected = model(tokens).logits
    convert(model, "fp32")
    linear = [module for module in model.modules() if isinstance(module, nn.Linear)]
    assert linear and all(isinstance(module, accel.LowBitLinear) for module in linear)
    torch.testing.assert_close(model(tokens).logits, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("product", "expands"),
    [
        (nn.functional.linear, False),
        (lambda x, weight: x @ weight.T, False),
        (lambda x, weight: (weight @ x.T).T, True),
        (lambda x, weight: x @ weight[:8].T, True),
    ],
)
def test_a_model_that_reads_a_weight_itself_still_gets_the_right_answer(caplog, product, expands):
    class Reads(nn.Sequential):
        def forward(self, x):
            return product(x, self[0].weight)

    model, x = Reads(nn.Linear(64, 8)), torch.randn(2, 64)
    expected = x @ accel.quantize(model[0].weight, "sym_int4").dequantize().T
    exact = accel.Accelerator("cpu", kernel="linear=reference")
    torch.testing.assert_close(accel.optimize_model(model, device=exact)(x), expected)
    assert ("weight-expanded" in caplog.text) == expands


def test_gradients_pass_through_to_the_input():
    layer = convert(nn.Linear(64, 8, bias=False))
    x = torch.randn(2, 64, requires_grad=True)
    layer(x).sum().backward()
    torch.testing.assert_close(x.grad, layer.weight.dequantize().sum(0).expand(2, -1))


def test_state_dicts_copies_and_dtypes():
    model, x = convert(mlp()), torch.randn(2, 64)
    assert list(model.state_dict()) == ["0.bias", "0.codes", "0.scales", "2.codes", "2.scales"]
    other = convert(mlp().apply(lambda each: getattr(each, "reset_parameters", int)()))
    assert not torch.equal(other(x), model(x))
    other.load_state_dict(model.state_dict())
    stream = io.BytesIO()
    torch.save(model, stream)
    unpickled = torch.load(io.BytesIO(stream.getvalue()), weights_only=False)
    for twin in (other, copy.deepcopy(model), unpickled):
        assert torch.equal(twin(x), model(x))
    with pytest.raises(RuntimeError, match="sym_int8 here needs"):
        convert(mlp(), "sym_int8").load_state_dict(model.state_dict())

    halved = copy.deepcopy(model).to("cpu", torch.bfloat16)
    assert halved(x.bfloat16()).dtype == torch.bfloat16
    assert torch.equal(halved.state_dict()["0.scales"], model.state_dict()["0.scales"])


def test_to_moves_the_weights_to_another_backends_device():
    from tests.plugins import toy_device
    from tests.support.strict_device import TORCH_DEVICE, StrictDevice

    strict = StrictDevice()
    card = toy_backend("card", [toy_device("card", torch_device=TORCH_DEVICE)])
    host = accel.Accelerator("toy", registry=registry_of(backends=[toy_backend(), card]))
    model, x = accel.optimize_model(mlp(), device=host), torch.randn(2, 64)
    expected = model(x)
    with strict.context(card), torch.no_grad():
        model.to(TORCH_DEVICE)
        assert model[0].weight.device == torch.device(TORCH_DEVICE)
        torch.testing.assert_close(model(x.to(TORCH_DEVICE)).cpu(), expected)


@pytest.fixture(scope="module")
def tied(tmp_path_factory):
    return tiny.save_llama(tmp_path_factory.mktemp("tied"), tie_word_embeddings=True)


def pretrained(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder)


def test_tied_weights_stay_tied_at_8_bits(tied):
    model = convert(pretrained(tied))
    assert model.lm_head.weight is model.get_input_embeddings().weight
    assert model.lm_head.weight.format.name == "sym_int8"
    kept = convert(pretrained(tied), modules_to_not_convert=["lm_head"])
    assert kept.lm_head.weight is kept.get_input_embeddings().weight
    assert type(kept.lm_head.weight) is nn.Parameter


@pytest.mark.parametrize("token_id", [-1, tiny.VOCAB_SIZE, 2**32])
def test_a_token_outside_the_vocabulary_is_refused(tied, token_id):
    with pytest.raises(accel.InputError, match="outside the embedding's 258 rows"):
        convert(pretrained(tied))(torch.tensor([[1, token_id]]))


@pytest.mark.parametrize("options", [{}, {"num_beams": 2}, {"cache_implementation": "static"}])
@pytest.mark.parametrize("padding", [0, 4])
def test_generate_gives_the_unconverted_models_results(tied, padding, options):
    """fp32 changes no weight, so any difference would be the kernels'."""
    inputs = {"input_ids": torch.tensor(tiny.prompts(40, 40)), "attention_mask": torch.ones(2, 40)}
    inputs["attention_mask"][0, :padding] = 0
    asked = {**inputs, **GREEDY, **options, "output_logits": True, "return_dict_in_generate": True}
    accelerator = accel.Accelerator("cpu", strict=True)
    model = accel.optimize_model(pretrained(tied), "fp32", device=accelerator)
    actual, expected = model.generate(**asked), pretrained(tied).generate(**asked)
    assert torch.equal(actual.sequences, expected.sequences)
    torch.testing.assert_close(actual.logits, expected.logits, atol=1e-4, rtol=0)


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.full)])
def test_torch_compile_makes_one_graph(tied, backend):
    model, tokens = convert(pretrained(tied), "fp16"), torch.tensor(tiny.prompts(9))
    compiled = torch.compile(model, backend=backend, fullgraph=True)
    torch.testing.assert_close(compiled(tokens).logits, model(tokens).logits, atol=1e-4, rtol=0)


def test_saved_weights_load_unchanged_here_and_in_the_engine(tied, tmp_path):
    model, tokens = convert(pretrained(tied)), torch.tensor(tiny.prompts(9))
    tokenizer = transformers.AutoTokenizer.from_pretrained(tied)
    accel.save_low_bit(model, tmp_path / "out", tokenizer=tokenizer)
    with pytest.raises(accel.InputError, match="already holds"):
        accel.save_low_bit(model, tmp_path / "out")
    expected = model(tokens).logits
    for empty in (None, transformers.LlamaForCausalLM(pretrained(tied).config)):
        loaded = accel.load_low_bit(empty, tmp_path / "out", device="cpu")
        assert torch.equal(loaded(tokens).logits, expected)
        assert loaded.lm_head.weight is loaded.get_input_embeddings().weight

    llm = accel.LLM(tmp_path / "out", device="cpu")
    logits = llm.generate(tokens.tolist(), max_tokens=1, return_logits=True)[0].logits[0]
    assert relative_error(logits, expected[0, -1]) < 0.02


def test_what_convert_wrote_loads_with_an_embedding_of_its_own(cli, tiny_llama, tmp_path):
    assert cli("convert", tiny_llama, tmp_path, "--low-bit", "sym_int8").status == 0
    loaded, tokens = accel.load_low_bit(None, tmp_path, device="cpu"), torch.tensor(tiny.prompts(9))
    assert loaded.lm_head.weight is not loaded.get_input_embeddings().weight
    expected = pretrained(tiny_llama)(tokens).logits.detach()
    assert relative_error(loaded(tokens).logits, expected) < 0.05


def test_a_plain_model_loads_from_the_meta_device_and_another_is_refused(tmp_path):
    model, x = convert(nn.Sequential(mlp(), nn.BatchNorm1d(10))), torch.randn(2, 64)
    accel.save_low_bit(model, tmp_path)
    with torch.device("meta"):
        empty, other = nn.Sequential(mlp(), nn.BatchNorm1d(10)), nn.Sequential(mlp())
    assert torch.equal(accel.load_low_bit(empty, tmp_path, device="cpu")(x), model(x))
    with pytest.raises(accel.InputError, match="no place in the model"):
        accel.load_low_bit(other, tmp_path, device="cpu")
    assert type(other[0][0]) is nn.Linear


def test_plain_fp8_is_e4m3():
    layer = nn.Linear(64, 8)
    weight = accel.quantize(layer.weight, "fp8")
    expected = (layer.weight.detach() / weight.parts["scales"][:, None]).to(torch.float8_e4m3fn)
    assert torch.equal(weight.parts["codes"], expected.view(torch.uint8))
    assert convert(layer, "fp8").weight.format.name == "fp8_e4m3"
