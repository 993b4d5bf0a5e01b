"""Each family, from the file that llama.cpp's converter wrote: fixtures/make_gguf_families.py."""

import functools
import json
import zlib

import gguf
import numpy
import pytest
import torch
from gguf import GGMLQuantizationType as Type

from accel import LLM, Settings
from accel.conversion.convert import convert
from accel.models.shard import Shard
from tests.lowbit.fixtures.inputs import PROMPT
from tests.lowbit.ggml_blocks import random_blocks
from tests.lowbit.models import (
    FIXTURES,
    assert_near,
    exact_llm,
    last_logits,
    modules_of,
    refusal,
)

FOLDER = FIXTURES / "gguf" / "families"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


def assert_gives_transformers_logits(model, family):
    assert_near(last_logits(exact_llm(model)), torch.tensor(EXPECTED[family]), 1e-4)


@pytest.mark.parametrize("family", EXPECTED)
def test_each_family_gives_transformers_logits(family):
    assert_gives_transformers_logits(FOLDER / f"{family}.gguf", family)


def rewritten(path, family, tensors, values=()):
    """Through the gguf package. `tensors` changes a dictionary of arrays, or of (bytes, type)."""
    reader = gguf.GGUFReader(FOLDER / f"{family}.gguf")
    architecture = reader.fields["general.architecture"].contents()
    writer = gguf.GGUFWriter(path, architecture)
    for key, field in reader.fields.items():
        if key.startswith(f"{architecture}."):
            writer.add_key_value(key, field.contents(), field.types[0], *field.types[1:])
    for key, value in dict(values).items():
        writer.add_uint32(f"{architecture}.{key}", value)
    arrays = {tensor.name: tensor.data.astype("float32") for tensor in reader.tensors}
    tensors(arrays)
    for name, array in arrays.items():
        data, type = array if isinstance(array, tuple) else (array, None)
        writer.add_tensor(name, data, raw_dtype=type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def quantized_and_expanded(folder, family, quantize, values=()):
    """Two files with the same values: `quantize(name, array)` gives (bytes, type), or None."""

    def as_blocks(arrays):
        arrays |= {name: own for name, array in arrays.items() if (own := quantize(name, array))}

    def as_floats(arrays):
        as_blocks(arrays)
        arrays |= {k: gguf.dequantize(*v) for k, v in arrays.items() if isinstance(v, tuple)}

    return [
        rewritten(folder / f"{change.__name__}.gguf", family, change, values)
        for change in (as_blocks, as_floats)
    ]


def in_q8_0(name, array):
    if array.ndim > 1 and array.shape[-1] % 32 == 0:
        return gguf.quantize(array, Type.Q8_0), Type.Q8_0
    return None


def assert_ranks_hold_the_values_of(floats, blocks):
    for rank in range(2):
        shard = Shard(rank=rank, size=2)
        found = [modules_of(file, shard=shard, dtype="float32") for file in (blocks, floats)]
        assert all(torch.equal(own[1], found[1][module][1]) for module, own in found[0].items())


@pytest.mark.parametrize(
    "family", ["qwen3.5", "qwen3.5-moe", "qwen3-next", "falcon-40b", "deepseek-v3", "granite-4.0-h"]
)
def test_rearranged_tensors_keep_their_codes_and_convert(family, tmp_path):
    blocks, floats = quantized_and_expanded(tmp_path, family, in_q8_0)
    llm, expected = exact_llm(blocks), last_logits(exact_llm(floats))
    assert "weights-requantized" not in [finding.code for finding in llm.findings]
    assert_near(last_logits(llm), expected, 1e-5)
    convert(Settings(model=blocks, dtype="float32"), tmp_path / "out")
    assert_near(last_logits(exact_llm(tmp_path / "out")), expected, 1e-5)


def test_a_k_quants_block_that_spans_several_reordered_heads_stays_whole(tmp_path):
    """The value heads are widened from 32 to 128, which makes two blocks of two heads."""
    heads, wide, keys = 4, 128, 64

    def widened(name, array):
        draw = numpy.random.default_rng(zlib.crc32(name.encode()))
        shape = {
            "attn_qkv": (keys + heads * wide, 32),
            "attn_gate": (heads * wide, 32),
            "ssm_conv1d": (keys + heads * wide, 4),
            "ssm_norm": (wide,),
        }.get(name.split(".")[-2])
        if shape:
            return draw.normal(size=shape).astype("float32") / 5, Type.F32
        if "ssm_out" in name:
            blocks = draw.integers(0, 256, (32, 2, 144), dtype="uint8")
            blocks[..., :4] = numpy.array([1e-4, 7e-4], "float16").view("uint8")
            return blocks.reshape(32, -1), Type.Q4_K
        return None

    sizes = {"ssm.inner_size": heads * wide}
    blocks, floats = quantized_and_expanded(tmp_path, "qwen3.5-moe", widened, sizes)
    assert modules_of(blocks)["model.layers.0.linear_attn.out_proj"][0] == "q4_k"
    assert_near(last_logits(exact_llm(blocks)), last_logits(exact_llm(floats)), 1e-5)
    assert_ranks_hold_the_values_of(floats, blocks)


MIXED = ["Q4_K", "Q5_K", "Q6_K", "Q3_K", "Q2_K", "Q5_0", "Q5_1", "IQ4_NL", "IQ4_XS", "MXFP4"]


@pytest.mark.parametrize("turn", [0, *(pytest.param(n, marks=pytest.mark.full) for n in (3, 7))])
def test_a_file_that_mixes_types_runs_at_its_own_size(turn, tmp_path):
    """Queries, keys and values differ in type, and so do the experts' two products."""
    wide, narrow = 512, 32
    order = [
        "token_embd",
        "output",
        "attn_q",
        "attn_k",
        "attn_v",
        "attn_output",
        "ffn_gate_exps",
        "ffn_down_exps",
    ]

    def widened(name, array):
        draw = numpy.random.default_rng(zlib.crc32(name.encode()))
        module = name.replace("_up_", "_gate_").split(".")[-2]
        *rows, columns = (wide if size in (narrow, 8) else size for size in array.shape)
        if module not in order:
            values = draw.normal(1 - len(rows), 0.1, (*rows, columns))
            return values.astype("float32"), Type.F32
        type = MIXED[(turn + order.index(module) + 2 * name.startswith("blk.1")) % len(MIXED)]
        if module in order[:2]:
            rows = [narrow]
        elif module in ("attn_k", "attn_v"):
            rows = [2 * rows[0]]
        blocks = moderate_blocks(type)
        count = columns // gguf.GGML_QUANT_SIZES[Type[type]][0]
        return draw.choice(blocks, (*rows, count)).reshape(*rows, -1), Type[type]

    sizes = dict.fromkeys(("embedding_length", "expert_feed_forward_length"), wide)
    sizes |= {"attention.head_count": wide // 16, "attention.head_count_kv": 2}
    blocks, floats = quantized_and_expanded(tmp_path, "qwen3-vl-moe", widened, sizes)
    expected = last_logits(exact_llm(floats))
    assert_near(last_logits(exact_llm(blocks)), expected, 1e-5)
    assert_ranks_hold_the_values_of(floats, blocks)

    native = LLM(blocks, device="cpu", strict=True, max_model_len=64)
    assert torch.cosine_similarity(last_logits(native), expected, dim=0) > 0.995
    assert len({matrix.format for matrix in native.plan.layout.matrices()}) > len(order)
    assert native.plan.layout.weight_bytes < 1.05 * blocks.stat().st_size
    convert(Settings(model=blocks, dtype="float32"), tmp_path / "out")
    assert_near(last_logits(exact_llm(tmp_path / "out")), expected, 1e-5)


def with_experts(folder, family, types):
    """As `quantized_and_expanded`. The experts are 512 x 512, and have these three types."""
    wide, roles = 512, dict(zip(("gate", "up", "down"), types, strict=True))
    attends = ("attn_q.", "attn_k.", "attn_v.", "token_embd.", "output.", "ffn_gate_inp.")

    def widened(name, array):
        draw = numpy.random.default_rng(zlib.crc32(name.encode()))
        if name.endswith("_exps.weight"):
            type = roles[name.split("_")[1]]
            if type == "F32":
                return draw.normal(0, 0.03, (len(array), wide, wide)).astype("float32"), Type.F32
            count = wide // gguf.GGML_QUANT_SIZES[Type[type]][0]
            blocks = draw.choice(moderate_blocks(type), (len(array), wide, count))
            return blocks.reshape(len(array), wide, -1), Type[type]
        if "attn_output" in name:
            shape = wide, array.shape[1]
        elif any(part in name for part in attends):
            shape = len(array), wide
        else:
            shape = (wide,) if array.shape == (32,) else array.shape
        return draw.normal(2 - len(shape), 0.1, shape).astype("float32"), Type.F32

    sizes = dict.fromkeys(("embedding_length", "expert_feed_forward_length"), wide)
    return quantized_and_expanded(folder, family, widened, sizes)


@pytest.mark.parametrize(
    "types, formats",
    [
        (("Q5_K", "Q6_K", "Q4_K"), ("q5_k", "q6_k", "q4_k")),
        pytest.param(
            ("IQ4_XS", "Q5_0", "Q6_K"), ("iq4_xs", "sym_int5", "q6_k"), marks=pytest.mark.full
        ),
        pytest.param(("F32", "Q2_K", "Q3_K"), ("fp32", "q2_k", "q3_k"), marks=pytest.mark.full),
    ],
)
def test_gate_and_up_experts_each_keep_their_own_type(types, formats, tmp_path):
    blocks, floats = with_experts(tmp_path, "qwen3-vl-moe", types)
    expected = last_logits(exact_llm(floats))
    assert_near(last_logits(exact_llm(blocks)), expected, 1e-5)
    assert_ranks_hold_the_values_of(floats, blocks)

    native = LLM(blocks, device="cpu", dtype="float32", strict=True, max_model_len=64)
    assert torch.cosine_similarity(last_logits(native), expected, dim=0) > 0.995
    layout = native.plan.layout
    assert {each.formats for each in layout.problems() if each.op == "experts"} == {formats}
    assert not layout.findings()
    in_file = sum(t.n_bytes for t in gguf.GGUFReader(blocks).tensors if "_exps" in t.name)
    assert sum(matrix.bytes for matrix in layout.matrices() if matrix.experts) < 1.04 * in_file

    convert(Settings(model=blocks, dtype="float32"), tmp_path / "out")
    before, after = (modules_of(each, dtype="float32") for each in (blocks, tmp_path / "out"))
    for module, (format, values) in before.items():
        assert after[module][0] == format and torch.equal(after[module][1], values)


@pytest.mark.parametrize("family", ["qwen3-vl-moe", "gemma4-26b-a4b"])
def test_each_nvfp4_expert_has_a_scale_of_its_own(family, tmp_path):
    """Gemma 4's last product has its scale in the router's, which is the tensor of that name."""
    narrow, inner, scales = 8, 64, numpy.array([5e-4, 3e-5, 2e-3], "float32")

    def experts(as_blocks, arrays):
        for name in [name for name in arrays if name.endswith("_exps.weight")]:
            (count, rows, columns), own = arrays[name].shape, name.replace(".weight", ".scale")
            draw = numpy.random.default_rng(zlib.crc32(name.encode()))
            if "down" not in name:
                shape = count, rows * inner // narrow, columns
                arrays[name] = draw.normal(0, 0.2, shape).astype("float32")
                continue
            blocks = random_blocks("NVFP4", count * rows, inner).reshape(count, rows, -1)
            values = gguf.dequantize(blocks, Type.NVFP4) * scales[:, None, None]
            if as_blocks:
                arrays[own] = arrays.get(own, 1) * scales
                arrays[own.replace("scale", "input_scale")] = scales
            arrays[name] = (blocks, Type.NVFP4) if as_blocks else values

    sizes = {"expert_feed_forward_length": inner}
    blocks, floats = (
        rewritten(tmp_path / f"{kind}.gguf", family, functools.partial(experts, kind), sizes)
        for kind in (True, False)
    )
    assert_near(last_logits(exact_llm(blocks)), last_logits(exact_llm(floats)), 1e-5)


def test_gemma_4_with_its_queries_keys_and_values_joined(tmp_path):
    def joined(arrays):
        for layer in {name.split("attn_v")[0] for name in arrays if "attn_v.weight" in name}:
            parts = [arrays.pop(f"{layer}attn_{part}.weight") for part in "qkv"]
            arrays[f"{layer}attn_qkv.weight"] = numpy.concatenate(parts)

    path = rewritten(tmp_path / "m.gguf", "gemma4-e2b", joined)
    assert_gives_transformers_logits(path, "gemma4-e2b")


@functools.cache
def moderate_blocks(type):
    """Blocks whose values are about as large as a trained model's."""
    blocks = random_blocks(type, 8192, gguf.GGML_QUANT_SIZES[Type[type]][0])
    largest = abs(gguf.dequantize(blocks, Type[type])).max(1)
    return blocks[(largest > 0.02) & (largest < 0.1)]


def test_qwen3_5_from_before_its_projections_were_joined(tmp_path):
    def parted(arrays):
        qkv, gate = numpy.split(arrays.pop("blk.0.attn_qkv_gate.weight"), [-96])
        beta, alpha = numpy.split(arrays.pop("blk.0.ssm_beta_alpha.weight"), 2)
        parts = {"attn_qkv": qkv, "attn_gate": gate, "ssm_beta": beta, "ssm_alpha": alpha}
        arrays |= {f"blk.0.{name}.weight": part for name, part in parts.items()}

    assert_gives_transformers_logits(rewritten(tmp_path / "m.gguf", "qwen3.5", parted), "qwen3.5")


@pytest.mark.parametrize("family", ["qwen3.5", "glm-4.7-flash"])
def test_a_prediction_head_is_left_out_or_drafts(family, tmp_path):
    def with_head(arrays):
        arrays |= {k.replace("blk.1.", "blk.2."): v for k, v in arrays.items() if "blk.1." in k}
        arrays["blk.2.nextn.eh_proj.weight"] = numpy.eye(32, 64, dtype="float32")
        for norm in ("enorm", "hnorm", "shared_head_norm"):
            arrays[f"blk.2.nextn.{norm}.weight"] = numpy.ones(32, "float32")

    counts = {"block_count": 3, "nextn_predict_layers": 1}
    path = rewritten(tmp_path / "m.gguf", family, with_head, counts)
    assert_gives_transformers_logits(path, family)
    plain, drafting = exact_llm(path), exact_llm(path, speculative_config={"method": "mtp"})
    answers = (llm.generate([PROMPT], max_tokens=4, temperature=0) for llm in (plain, drafting))
    assert len({tuple(answer[0].token_ids) for answer in answers}) == 1


def test_deepseek_v2s_routing_is_refused_by_name(tmp_path):
    path = rewritten(tmp_path / "m.gguf", "deepseek-v3", lambda a: a.pop("blk.1.exp_probs_b.bias"))
    assert "softmax routing" in refusal(exact_llm, path).message
