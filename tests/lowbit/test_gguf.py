"""GGUF files that llama.cpp's converter wrote (see fixtures/make_gguf.py), or the gguf package."""

import json
import random
import shutil

import gguf
import pytest
import tokenizers
import torch
from gguf import GGMLQuantizationType as Type
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

from accel.checkpoints.gguf.choice import gguf_models
from accel.checkpoints.gguf.config import read_config
from accel.checkpoints.gguf.header import Header, read_header
from accel.checkpoints.gguf.tokenizer import build_tokenizer, generation_config
from accel.checkpoints.source import open_model
from accel.conversion.convert import convert
from accel.settings import Settings
from accel.spi import InputError
from accel.text.tokenizer_files import load_tokenizer
from tests import tiny
from tests.lowbit.fixtures.inputs import KEPT_ROWS, TEXTS
from tests.lowbit.models import (
    FIXTURES,
    assert_near,
    exact_llm,
    last_logits,
    modules_of,
    on_host,
    refusal,
)

LLAMA = FIXTURES / "gguf" / "llama.gguf"
EXPECTED = json.loads((FIXTURES / "gguf" / "expected.json").read_text())


def rewritten(path, type=Type.F16, values=None, extra=(), **options):
    """The Llama fixture, through the gguf package, with other types or metadata."""
    reader = gguf.GGUFReader(LLAMA)
    values = {"general.architecture": "llama", **(values or {})}
    writer = gguf.GGUFWriter(path, values.pop("general.architecture"), **options)
    for key, field in reader.fields.items():
        if key.startswith(("llama.", "tokenizer.")):
            value = values.pop(key, field.contents())
            writer.add_key_value(key, value, field.types[0], *field.types[1:])
    for key, value in values.items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for tensor in reader.tensors:
        own = type if tensor.data.ndim > 1 else Type.F32
        data = gguf.quantize(tensor.data.astype("float32"), own)
        writer.add_tensor(tensor.name, data, raw_dtype=own)
    for name in extra:
        writer.add_tensor(name, torch.ones(32).numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def as_the_package_reads(path, name):
    tensor = next(each for each in gguf.GGUFReader(path).tensors if each.name == name)
    return torch.tensor(gguf.dequantize(tensor.data, tensor.tensor_type))


@pytest.mark.parametrize("family", EXPECTED["logits"])
def test_each_architecture_gives_transformers_logits(family):
    logits = last_logits(exact_llm(FIXTURES / "gguf" / f"{family}.gguf"))
    assert_near(logits[:32], torch.tensor(EXPECTED["logits"][family]), 1e-4)


@pytest.mark.parametrize(
    "type, format",
    [
        (Type.Q4_0, "sym_int4"),
        (Type.Q4_1, "asym_int4"),
        (Type.Q5_0, "sym_int5"),
        (Type.Q5_1, "asym_int5"),
        (Type.MXFP4, "mxfp4"),
        (Type.Q8_0, "sym_int8"),
        (Type.F16, "fp16"),
        (Type.BF16, "bf16"),
    ],
)
def test_these_types_keep_their_values_exactly(type, format, tmp_path):
    path = rewritten(tmp_path / "model.gguf", type)
    found = modules_of(path)
    assert {name for name, _ in found.values()} == {format}
    assert not on_host(path)[0].findings()
    assert torch.equal(found["lm_head"][1], as_the_package_reads(path, "output.weight"))
    interleaved = as_the_package_reads(path, "blk.1.attn_k.weight")
    halves = torch.cat((interleaved[::2], interleaved[1::2]))
    assert torch.equal(found["model.layers.1.self_attn.k_proj"][1], halves)


@pytest.mark.parametrize(
    "asked, format, share", [("sym_int8", "sym_int8", 0.005), ("nf4", "nf4", 0.2)]
)
def test_another_format_can_be_asked_for_and_its_size_is_stated(asked, format, share, tmp_path):
    path = rewritten(tmp_path / "model.gguf", Type.Q5_1)
    name, values = modules_of(path, low_bit=asked)["model.layers.0.mlp.up_proj"]
    assert name == format
    assert_near(values, as_the_package_reads(path, "blk.0.ffn_up.weight"), share)
    (finding,) = on_host(path, low_bit=asked)[0].findings()
    assert "stored as asym_int5" in finding.message and "KiB" in finding.message


def test_nvfp4_and_fp8_from_modelopt_keep_their_values_and_their_cache_scales(tmp_path):
    original, path = FIXTURES / "modelopt-mixed", FIXTURES / "gguf" / "modelopt-mixed.gguf"
    expected = load_file(original / "expected.safetensors")
    convert(Settings(model=path), tmp_path / "out")
    for model in (path, tmp_path / "out"):
        found = modules_of(model)
        assert {format for format, _ in found.values()} == {"nvfp4", "fp8_e4m3", "fp16"}
        for module, (format, values) in found.items():
            assert format == "fp16" or torch.equal(values[KEPT_ROWS], expected[module])
        assert_near(last_logits(exact_llm(model)), expected["logits"], 2e-3)

    scales = load_file(original / "model.safetensors")
    layout, _ = on_host(path, kv_cache_dtype="fp8")
    used = [name for name in layout.tensor_shapes() if name.endswith("_scale")]
    assert len(used) == 2
    for name, own in zip(sorted(used), ("k_proj.k_scale", "v_proj.v_scale"), strict=True):
        for model in (path, tmp_path / "out"):
            scale = open_model(str(model)).checkpoint().tensor(name)
            assert scale == scales[f"model.layers.0.self_attn.{own}"]


def test_a_file_in_several_parts(tmp_path):
    rewritten(tmp_path / "model.gguf", split_max_tensors=12)
    first, *_, last = sorted(tmp_path.iterdir())
    assert torch.equal(modules_of(first)["lm_head"][1], modules_of(LLAMA)["lm_head"][1])
    renamed = shutil.copy(first, tmp_path / "renamed.gguf")
    assert "1 of 3" in refusal(on_host, renamed).message
    last.unlink()
    assert last.name in refusal(on_host, first).message


def test_sentencepiece_vocabularies_give_sentencepieces_tokens():
    tokenizer = load_tokenizer(open_model(str(LLAMA)))
    assert [tokenizer.encode(text) for text in TEXTS] == EXPECTED["tokens"]
    assert [tokenizer.decode(tokens) for tokens in EXPECTED["tokens"]] == TEXTS


def test_byte_level_vocabularies_give_the_published_tokenizers_tokens(tmp_path):
    published = hf_hub_download(tiny.SMOL, "tokenizer.json")
    oracle = tokenizers.Tokenizer.from_file(published)
    model = json.loads(oracle.to_str())["model"]
    tokens, special = (
        sorted(model["vocab"], key=model["vocab"].get),
        oracle.get_added_tokens_decoder(),
    )
    values = {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "smollm",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [3 if index in special else 1 for index in range(len(tokens))],
        "tokenizer.ggml.merges": [" ".join(merge) for merge in model["merges"]],
        "tokenizer.chat_template": "<|im_start|>{{ messages[0].content }}{{ eos_token }}",
    }
    tokenizer = load_tokenizer(open_model(str(rewritten(tmp_path / "m.gguf", values=values))))
    for text in (*TEXTS, "It's 1999,  don't\t\n\n  stop<|im_end|> x=3.14"):
        assert tokenizer.encode(text) == oracle.encode(text).ids
    chat = tokenizer.encode_chat([{"role": "user", "content": "Hi"}])
    assert chat == oracle.encode("<|im_start|>Hi<|im_end|>").ids


def vocabulary(**values):
    named = {f"tokenizer.ggml.{key}": value for key, value in values.items()}
    return Header(LLAMA, named, {})


@pytest.mark.parametrize(
    "name, words",
    [
        ("gpt-4o", ["I'm", " Mc", "Donald's", " ", "123", "45", ".\n/", "HTTPServer"]),
        ("qwen35", ["I", "'M", " ", "1", "2", " हिन्दी", "!\n", "x"]),
        ("kimi-k2", ["漢字", "It's", " Mc", "Donald", "漢", "123", "4", ".\n", "/x"]),
        ("deepseek-v3", ["a", ".b", " ", "123", "4", "漢かな", " ?!\n", "McDonald"]),
        ("falcon", ["it", "'", "s", " ", "123", "45", "+=", " x"]),
    ],
)
def test_each_pre_tokenizer_cuts_words_in_its_own_way(name, words):
    tokenizer, text = (
        build_tokenizer(vocabulary(model="gpt2", pre=name, tokens=["a"])),
        "".join(words),
    )
    cuts = tokenizer.pre_tokenizer.pre_tokenize_str(text)
    assert [text[start:end] for _, (start, end) in cuts] == words


def test_gemma_4_merges_across_words_and_always_begins_with_its_start_token():
    tokens = ["<unk>", "<bos>", "<0xC3>", "<0xA9>", "a", "▁", "\n", "\n\n", "a▁", "a▁a"]
    merges = ["\n \n", "a ▁", "a▁ a"]
    values = {"tokens": tokens, "merges": merges, "bos_token_id": 1, "add_bos_token": False}
    tokenizer = build_tokenizer(vocabulary(model="gemma4", **values))
    assert tokenizer.encode("a a\n\né").ids == [1, 9, 7, 2, 3]
    assert tokenizer.decode([5, 9, 7, 2, 3]) == " a a\n\né"


@pytest.mark.parametrize(
    "tokens, ends",
    [
        (["<|return|>", "<|end|>", "<|call|>"], [0, 2]),  # gpt-oss answers after its <|end|>
        (["<|endoftext|>", "<|end|>"], [0, 1]),
        (["<eos>", "</s>", "<turn|>", "<|tool_response>"], [0, 2, 3]),
        (["<turn|>", "</s>", "<eos>"], [0, 2]),  # as unsloth's files of Gemma 4 have it
    ],
)
def test_the_tokens_that_end_a_turn(tokens, ends):
    assert generation_config(vocabulary(tokens=tokens, eos_token_id=0))["eos_token_id"] == ends


def test_markers_and_padding_decode_to_nothing_however_the_converter_typed_them():
    kinds = gguf.TokenType
    types = {
        "<turn|>": kinds.CONTROL,
        "<eos>": kinds.NORMAL,
        "<|channel>": kinds.USER_DEFINED,
        "<think>": kinds.USER_DEFINED,
        "a": kinds.NORMAL,
        "[PAD5]": kinds.UNUSED,
    }
    values = {"tokens": list(types), "token_type": list(types.values()), "eos_token_id": 0}
    tokenizer = build_tokenizer(vocabulary(model="gemma4", **values))
    assert tokenizer.decode(range(6)) == "<think>a"
    assert tokenizer.encode("<eos>a").ids == [1, 4]


def test_the_files_sampling_defaults_are_followed(tmp_path):
    sampling = {"temp": 0.5, "top_k": 20, "top_p": 0.75, "min_p": 0.125, "penalty_repeat": 1.25}
    values = {f"general.sampling.{key}": value for key, value in sampling.items()}
    values["tokenizer.ggml.suppress_tokens"] = [7, 9]
    own = exact_llm(rewritten(tmp_path / "m.gguf", values=values)).plan.generation_config
    assert own.do_sample and own.suppress_tokens == (7, 9)
    found = own.temperature, own.top_k, own.top_p, own.min_p, own.repetition_penalty
    assert found == tuple(sampling.values())
    assert "do_sample" not in generation_config(read_header([LLAMA]))


def test_float16_tensors_among_quantized_ones_leave_a_model_in_bfloat16():
    header = read_header([FIXTURES / "gguf" / "families" / "gpt-oss.gguf"])
    assert read_config(header)["dtype"] == "float16"
    experts = "blk.0.ffn_down_exps.weight"
    header.tensors[experts] = header.tensors[experts]._replace(type="MXFP4")
    assert read_config(header)["dtype"] == "bfloat16"


def test_files_that_accompany_a_model_are_not_taken_for_one():
    models = ["gemma-4-Q8_0.gguf", "MTP/Qwen3.6-Q8_0.gguf", "Qwen3.6-MTP-Q4_0.gguf"]
    others = ["MTP/gemma-4-F16-MTP.gguf", "mtp-gemma-4.gguf", "x/mmproj-F16.gguf", "m-imatrix.gguf"]
    assert gguf_models(dict.fromkeys(models + others, 1)).keys() == set(models)


@pytest.mark.parametrize("architecture", ["phi3", "llama"])
def test_only_phi_3s_special_tokens_swallow_the_space_after_them(architecture):
    values = read_header([LLAMA]).values | {"general.architecture": architecture}
    encode = build_tokenizer(Header(LLAMA, values, {})).encode
    assert (encode("</s>\nthe").ids == encode("</s>the").ids) == (architecture == "phi3")
    assert encode("<s>\nthe").ids != encode("<s>the").ids


def test_the_first_gemma_2_files_have_a_window_that_they_do_not_name():
    header = read_header([FIXTURES / "gguf" / "gemma2.gguf"])
    del header.values["gemma2.attention.sliding_window"]
    assert read_config(header)["sliding_window"] == 4096


def test_it_converts_to_a_folder_with_its_tokenizer(tmp_path):
    path = rewritten(tmp_path / "model.gguf", Type.Q4_1)
    convert(Settings(model=path), tmp_path / "out")
    before, after = exact_llm(path), exact_llm(tmp_path / "out")
    assert torch.equal(last_logits(before), last_logits(after))
    assert after.engine.tokenizer.encode(TEXTS[2]) == EXPECTED["tokens"][2]


@pytest.mark.parametrize(
    "changes, says",
    [
        ({"values": {"general.architecture": "mamba"}}, "mamba"),
        ({"values": {"general.architecture": "clip"}}, "not a model but its vision"),
        ({"values": {"prism.hadamard.version": 1}}, "Hadamard"),
        ({"values": {"tokenizer.ggml.model": "t5"}}, "t5 tokenizer"),
        ({"values": {"tokenizer.ggml.model": "gpt2", "tokenizer.ggml.pre": "poro"}}, "poro"),
        ({"values": {"llama.rope.freq_base": 1e4}}, "rope_freqs"),
        ({"values": {"llama.block_count": 3}}, "lacks blk.2."),
        ({"values": {"llama.attention.causal": False}}, "is_causal"),
        ({"extra": ["blk.0.attn_sinks.weight"]}, "attn_sinks"),
    ],
)
def test_what_cannot_be_run_is_refused_by_name(changes, says, tmp_path):
    assert says in refusal(exact_llm, rewritten(tmp_path / "model.gguf", **changes)).message


@pytest.mark.parametrize("kept", [0, 3, 30, 2000, -40])
def test_a_cut_file_is_refused(kept, tmp_path):
    (tmp_path / "cut.gguf").write_bytes(LLAMA.read_bytes()[:kept])
    finding = refusal(open_model, str(tmp_path / "cut.gguf"))
    assert finding.code == "model-file-damaged" and "cut.gguf" in finding.message


def test_a_damaged_header_never_crashes_and_never_moves_a_tensor(tmp_path):
    whole, path, generator = LLAMA.read_bytes(), tmp_path / "m.gguf", random.Random(0)
    places = sorted(info.offset for info in read_header([LLAMA]).tensors.values())
    refused = 0
    for _ in range(200):
        changed = bytearray(whole)
        changed[generator.choice([1, -1]) * generator.randrange(1500) % places[0]] ^= 0x20
        path.write_bytes(changed)
        try:
            load_tokenizer(open_model(str(path)))
        except InputError:
            refused += 1
        else:
            assert sorted(info.offset for info in read_header([path]).tensors.values()) == places
    assert refused > 50
