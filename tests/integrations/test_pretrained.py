"""Accel as a quantizer: transformers' own loading, saving, batching and serving."""

import copy
import json
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import openai
import psutil
import pytest
import torch
import transformers
from safetensors.torch import load_file
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from transformers import AutoModelForCausalLM

import accel
from accel.checkpoints.base import Reordered
from accel.checkpoints.writer import write_checkpoint
from accel.integrations.parameter import LowBitParameter, low_bit_parameters
from accel.integrations.saving import items_of
from accel.spi import Weight
from accel.testing.families import FAMILIES, WRAPPERS, auto_class
from tests import tiny
from tests.families import each_family, save_family
from tests.integrations.test_optimize_model import GREEDY, relative_error

TOKENS = torch.tensor(tiny.prompts(9))
UP = "model.layers.0.mlp.up_proj"
load = AutoModelForCausalLM.from_pretrained


def logits(model):
    with torch.no_grad():
        return model(input_ids=TOKENS).logits


def exact(folder, kind=AutoModelForCausalLM, low_bit="sym_int8"):
    """Converted, on a kernel that does not round activations."""
    reference = accel.Accelerator("cpu", kernel="linear=reference")
    return accel.optimize_model(kind.from_pretrained(folder), low_bit, device=reference)


def expanded_twin(model, folder, kind=AutoModelForCausalLM):
    """All transformers' own, with the converted model's values."""
    twin, converted = kind.from_pretrained(folder), low_bit_parameters(model)
    for name, parameter in twin.named_parameters():
        if name in converted:
            parameter.data = converted[name].dequantize().contiguous()
    return twin


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return tiny.save_llama(tmp_path_factory.mktemp("original"), tie_word_embeddings=True)


@pytest.fixture(scope="module")
def optimized(original):
    return accel.optimize_model(load(original), device="cpu")


@pytest.fixture(scope="module")
def saved(original, optimized, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    optimized.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(original).save_pretrained(folder)
    return folder


def test_save_pretrained_writes_what_all_three_loaders_read(optimized, saved):
    loaded, report = load(saved, output_loading_info=True)
    assert not any(report.values())
    for model in (loaded, accel.load_low_bit(None, saved, device="cpu")):
        assert torch.equal(logits(model), logits(optimized))
        assert model.lm_head.weight is model.get_input_embeddings().weight
    llm = accel.LLM(saved, device="cpu")
    last = llm.generate(TOKENS.tolist(), max_tokens=1, return_logits=True)[0].logits[0]
    assert relative_error(last, logits(optimized)[0, -1]) < 0.02


def test_saving_again_in_shards_keeps_the_values_and_other_files(optimized, saved, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    load(saved).save_pretrained(tmp_path, max_shard_size="40KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    assert torch.equal(logits(load(tmp_path, device_map="cpu")), logits(optimized))
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    "converted",
    [
        lambda name: accel.optimize_model(load(name), device="cpu"),
        lambda name: load(name, quantization_config=accel.AccelConfig()),
    ],
    ids=["optimize_model", "AccelConfig"],
)
def test_save_pretrained_never_replaces_the_original(original, converted, tmp_path, monkeypatch):
    folder = shutil.copytree(original, tmp_path / "model")
    (tmp_path / "link").symlink_to(folder)
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    monkeypatch.chdir(tmp_path)
    model = converted("model")
    monkeypatch.chdir(folder)
    for name in (folder, ".", "../link/"):
        with pytest.raises(accel.InputError, match="part of the input"):
            model.save_pretrained(name)
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before
    for name in (tmp_path, "int4", "int4"):  # above it, below it, and over an earlier save
        model.save_pretrained(save_directory=name)
        assert torch.equal(logits(load(name)), logits(model))


def test_converting_while_loading_holds_no_dense_matrix(original, optimized):
    dense = []

    def note(module, name, parameter):
        if parameter.dim() == 2 and not (parameter.is_meta or type(parameter) is LowBitParameter):
            dense.append(module)

    with register_module_parameter_registration_hook(note):
        model = load(original, quantization_config=accel.AccelConfig("sym_int4"))
        assert not dense
        load(original)
        assert dense
    assert torch.equal(logits(model), logits(optimized))
    assert model.half().dtype == torch.float16 == logits(model).dtype
    kept = accel.AccelConfig("sym_int8", modules_to_not_convert="up_proj")
    assert type(load(original, quantization_config=kept).get_submodule(UP)) is nn.Linear


def test_parameters_are_counted_and_weighed(original, optimized, saved):
    dense = load(original)
    for options in ({}, {"exclude_embeddings": True}):
        assert optimized.num_parameters(**options) == dense.num_parameters(**options)
    stored = sum(each.nbytes for each in load_file(saved / "model.safetensors").values())
    assert optimized.get_memory_footprint(return_buffers=False) == pytest.approx(stored, abs=20)


def test_generate_batch_gives_the_tokens_of_generate(original):
    model, prompts = exact(original), tiny.prompts(5, 17, 9)
    config = transformers.ContinuousBatchingConfig(num_blocks=16, max_batch_tokens=64)
    answers = model.generate_batch(
        prompts,
        transformers.GenerationConfig(**GREEDY, eos_token_id=tiny.VOCAB_SIZE - 1),
        continuous_batching_config=config,
        progress_bar=False,
    )
    assert len(answers) == len(prompts)
    for answer in answers.values():
        expected = model.generate(torch.tensor([answer.prompt_ids]), **GREEDY)
        assert answer.prompt_ids + answer.generated_tokens == expected[0].tolist()


@pytest.mark.parametrize("writer", ["save_pretrained", "save_low_bit", "convert"])
def test_without_accel_the_folder_is_refused(
    writer, cli, original, optimized, tmp_path, monkeypatch
):
    if writer == "convert":
        assert cli("convert", original, tmp_path).status == 0
    elif writer == "save_low_bit":
        accel.save_low_bit(optimized, tmp_path)
    else:
        optimized.save_pretrained(tmp_path)
    assert torch.equal(logits(load(tmp_path)), logits(optimized))
    monkeypatch.delitem(transformers.quantizers.auto.AUTO_QUANTIZATION_CONFIG_MAPPING, "accel")
    for kind in (AutoModelForCausalLM, transformers.AutoModel):
        with pytest.raises(RuntimeError, match="mismatched"):
            kind.from_pretrained(tmp_path)


def test_a_folder_of_the_first_format_version_opens():
    folder = Path(__file__).parents[1] / "lowbit" / "fixtures" / "version-1"
    model = load(folder, dtype=torch.float32)
    expected = load_file(folder / "expected.safetensors")
    del expected["logits"]
    for module, rows in expected.items():
        assert torch.equal(model.get_submodule(module).weight.dequantize()[:2], rows)


def test_what_the_first_release_of_save_low_bit_wrote_opens():
    """A Mixtral with its experts unconverted, and its logits then. Never to be written again."""
    folder = Path(__file__).with_name("fixtures") / "version-1"
    expected = load_file(folder / "expected.safetensors")
    for model in (load(folder), accel.load_low_bit(None, folder, device="cpu")):
        assert relative_error(model(expected["tokens"]).logits, expected["logits"]) < 0.02


def test_damage_is_refused(saved, tmp_path):
    folder = shutil.copytree(saved, tmp_path / "copy")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({**config, "tie_word_embeddings": False}))
    with pytest.raises(accel.InputError, match=r"lacks lm_head\.weight"):
        load(folder)
    (folder / "config.json").write_text(json.dumps(config))
    data = bytearray((folder / "model.safetensors").read_bytes())
    data[-9] ^= 1
    (folder / "model.safetensors").write_bytes(data)
    with pytest.raises(accel.InputError, match="damaged"):
        load(folder)
    with pytest.raises(accel.InputError, match="one device"):
        load(saved, device_map={"model": "cpu", "lm_head": "disk"})


def test_another_tasks_class_gets_the_body_and_a_new_head(optimized, saved):
    kind = transformers.AutoModelForSequenceClassification
    model, report = kind.from_pretrained(saved, output_loading_info=True)
    assert set(report["missing_keys"]) == {"score.weight"} and model.score.weight.std() > 0
    expected = optimized.model(TOKENS).last_hidden_state
    for body in (model.model, transformers.AutoModel.from_pretrained(saved)):
        assert torch.equal(body(TOKENS).last_hidden_state, expected)


def test_columns_in_act_order_load_and_save(tmp_path):
    values, order = torch.randn(8, 64), torch.randperm(64).int()
    weight = accel.quantize(values[:, order], "sym_int8")
    write_checkpoint(tmp_path, {}, [("0.weight", Reordered(weight, order, 32))])
    for folder in (tmp_path, tmp_path / "again"):
        model = accel.load_low_bit(nn.Sequential(nn.Linear(64, 8, False)), folder, device="cpu")
        assert relative_error(model(torch.eye(64)).T, values) < 0.02
        assert relative_error(model[0].weight.dequantize(), values) < 0.02
        accel.save_low_bit(model, folder / "again")


@pytest.mark.parametrize("family", ["mixtral", "gpt-oss", "qwen3-moe"])
def test_stacked_experts_convert_and_reload(family, tmp_path, caplog):
    folder = save_family(tmp_path / "original", family)
    model = exact(folder)
    stacks = [each for name, each in model.named_parameters() if each.dim() == 3]
    assert stacks and all(isinstance(each, LowBitParameter) for each in stacks)
    expected = logits(expanded_twin(model, folder))
    torch.testing.assert_close(logits(model), expected, atol=1e-3, rtol=0)

    model.save_pretrained(tmp_path / "saved")
    on_load = load(folder, quantization_config=accel.AccelConfig("sym_int8"))
    reloaded = load(tmp_path / "saved")
    reloaded.load_state_dict(reloaded.state_dict())
    for other in (on_load, reloaded):
        assert_same_values(other, model)
    assert torch.equal(logits(on_load), logits(reloaded))
    assert "weight-expanded" not in caplog.text


@pytest.mark.parametrize("family, gate", [("gpt-oss", "sym_int4"), ("qwen3-moe", "fp32")])
def test_gate_and_up_experts_in_two_formats(family, gate, tmp_path, caplog):
    """The first has its gate and up rows in turn, and biases. The second has them in halves."""
    folder, mixed = save_family(tmp_path / "original", family), tmp_path / "mixed"
    twin, items = load(folder), dict(items_of(exact(folder)))
    for name in [name for name in items if ".experts." in name and "gate_proj" in name]:
        items[name] = accel.quantize(items[name].dequantize(), gate)
    for name, parameter in twin.named_parameters():
        if isinstance(items.get(name), Weight):
            parameter.data = items[name].dequantize()
        elif parameter.dim() == 3:
            start, _, stack = name.rpartition(".")
            members = ("gate_proj", "up_proj") if "gate" in stack else (stack,)
            for expert, matrix in enumerate(parameter.data):
                own = [items[f"{start}.{expert}.{each}.weight"].dequantize() for each in members]
                in_turn = torch.stack(own, 1).flatten(0, 1).T
                matrix.copy_(in_turn if family == "gpt-oss" else torch.cat(own))
    shutil.copytree(folder, mixed)
    write_checkpoint(mixed, json.loads((folder / "config.json").read_text()), items.items())

    reference = accel.Accelerator("cpu", kernel="linear=reference")
    model = accel.load_low_bit(None, mixed, device=reference)
    torch.testing.assert_close(logits(model), logits(twin), atol=1e-3, rtol=0)
    assert "weight-expanded" not in caplog.text
    for name, parameter in low_bit_parameters(model).items():
        assert torch.equal(parameter.dequantize(), twin.get_parameter(name))
    assert_same_in_engine(mixed, twin)

    model.save_pretrained(tmp_path / "saved")
    reloaded = load(tmp_path / "saved")
    reloaded.load_state_dict(model.state_dict())
    assert_same_values(load(tmp_path / "saved"), model)
    assert_same_values(copy.deepcopy(reloaded), model)


def assert_same_in_engine(folder, model):
    ops = ["linear", "experts"] if "experts" in str(model) else ["linear"]
    llm = accel.LLM(folder, device="cpu", kernel=[f"{op}=reference" for op in ops])
    last = llm.generate(TOKENS.tolist(), max_tokens=1, return_logits=True)[0].logits[0]
    assert relative_error(last, logits(model)[0, -1]) < 1e-3


@each_family("mixtral", "lfm2.5-moe", "granite-4.0-h")
def test_what_transformers_saved_has_its_logits_in_the_engine(family, tmp_path):
    folder, kind = save_family(tmp_path / "original", family), auto_class(FAMILIES[family][0])
    model = exact(folder, kind)
    model.save_pretrained(tmp_path / "saved")
    transformers.AutoTokenizer.from_pretrained(folder).save_pretrained(tmp_path / "saved")
    assert_same_in_engine(tmp_path / "saved", model)
    assert_same_values(kind.from_pretrained(tmp_path / "saved"), model)


@pytest.mark.parametrize("kept", [[], ["experts"]])
def test_save_low_bit_of_renamed_experts_opens_in_the_engine(kept, tmp_path):
    folder = save_family(tmp_path / "original", "mixtral")
    reference = accel.Accelerator("cpu", kernel="linear=reference")
    model = accel.optimize_model(load(folder), device=reference, modules_to_not_convert=kept)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    accel.save_low_bit(model, tmp_path / "saved", tokenizer=tokenizer)
    assert_same_in_engine(tmp_path / "saved", model)


def assert_same_values(model, other):
    actual, expected = model.state_dict(), other.state_dict()
    assert actual.keys() == expected.keys()
    assert all(torch.equal(actual[name], expected[name]) for name in expected)


@each_family("gemma4-26b-a4b")
def test_what_convert_wrote_has_the_originals_values(family, cli, tmp_path):
    folder, kind = save_family(tmp_path / "original", family), auto_class(FAMILIES[family][0])
    assert cli("convert", folder, tmp_path / "out", "--low-bit", "sym_int8").status == 0
    model, original = kind.from_pretrained(tmp_path / "out"), kind.from_pretrained(folder)
    for name, parameter in model.named_parameters():
        values = parameter.dequantize() if isinstance(parameter, LowBitParameter) else parameter
        assert relative_error(values, original.get_parameter(name).detach()) < 0.01, name
    # A rounding can tip a router's choice, and with it one token's logits.
    expected = logits(expanded_twin(model, folder, kind))
    assert ((logits(model) - expected).norm(dim=-1) / expected.norm(dim=-1)).median() < 0.1
    if WRAPPERS.get(FAMILIES[family][0], {}).get("vision_config"):
        towers = [each for each in model.modules() if type(each).__name__ == "AbsentTower"]
        with pytest.raises(accel.InputError, match="text half only"):
            towers[0](torch.ones(1))


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_importing_accel_imports_neither_torch_nor_transformers():
    code = "import sys, accel; print({'torch', 'transformers'} & set(sys.modules))"
    assert python(code).stdout == "set()\n"


@pytest.mark.full
@pytest.mark.parametrize(
    "imports",
    ["accel, transformers", "transformers.modeling_utils, accel", "transformers"],
)
def test_either_order_of_imports_loads_and_neither_fails(imports, optimized, saved):
    outcome = python(
        f"import {imports}, torch\n"
        f"model = transformers.AutoModelForCausalLM.from_pretrained({str(saved)!r})\n"
        f"print(model(torch.tensor({TOKENS.tolist()})).logits.argmax(-1).tolist())"
    )
    if "accel" in imports:
        assert json.loads(outcome.stdout) == logits(optimized).argmax(-1).tolist()
    else:
        assert outcome.returncode and "got accel" in outcome.stderr


@pytest.mark.full
@pytest.mark.parametrize("flags", [[], ["--continuous-batching", "--cb-num-blocks", "16"]])
def test_transformers_serve(flags, original, optimized, saved):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    serve = ["serve", saved, "--host", "127.0.0.1", "--port", str(port), "--device", "cpu"]
    client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none", max_retries=0)
    messages = [{"role": "user", "content": "Hello"}]
    with subprocess.Popen([sys.executable, "-m", "accel.transformers", *serve, *flags]) as server:
        try:
            while not is_listening(port):
                assert server.poll() is None
                time.sleep(0.2)
            answer = client.chat.completions.create(
                model=str(saved), messages=messages, max_tokens=8, temperature=0
            )
        finally:
            for process in (*psutil.Process(server.pid).children(recursive=True), server):
                process.kill()
    tokenizer = transformers.AutoTokenizer.from_pretrained(original)
    inputs = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_tensors="pt"
    )
    tokens = optimized.generate(**inputs, **GREEDY)[0, inputs["input_ids"].shape[1] :]
    assert answer.choices[0].message.content == tokenizer.decode(tokens, skip_special_tokens=True)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
