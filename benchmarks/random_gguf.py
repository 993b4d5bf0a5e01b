"""GGUF files with the shapes and types of published ones, and seeded random blocks for weights.

Speed does not depend on the values, and these models are too large to fetch for a benchmark.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy
from gguf_files import add_tokenizer, smollm2

Type = gguf.GGMLQuantizationType

#: Where a block has its float16 numbers, and values for them that give weights of about 0.02.
_SCALES = {Type.Q4_K: {0: 8e-5, 2: 6e-4}, Type.Q6_K: {208: 1.5e-5}, Type.Q8_0: {0: 3e-4}}
_MXFP4_SCALE = 120
#: A prime, so that no two rows or experts line up.
_DISTINCT_BLOCKS = 30011


class Tensor(NamedTuple):
    name: str
    type: Type
    shape: tuple[int, ...]
    #: Of a float32 tensor's values.
    mean: float = 0.0


class Model(NamedTuple):
    architecture: str
    layers: int
    width: int
    inner: int
    heads: int
    kv_heads: int
    head_dim: int
    vocabulary: int
    experts: int = 0
    top_k: int = 0


MODELS = {
    "Qwen3-4B-Q4_K_M": Model("qwen3", 36, 2560, 9728, 32, 8, 128, 151936),
    "Qwen3-30B-A3B-12-layers-Q4_K_M": Model("qwen3moe", 12, 2048, 768, 32, 4, 128, 151936, 128, 8),
    "Qwen3.5-4B-Q4_K_M": Model("qwen35", 32, 2560, 9216, 16, 4, 256, 248320),
    "gpt-oss-20b-4-layers-MXFP4": Model("gpt-oss", 4, 2880, 2880, 64, 8, 64, 201088, 32, 4),
}
_DELTA_NET = {"conv_kernel": 4, "state_size": 128, "group_count": 16, "time_step_rank": 32}
_FULL_ATTENTION_INTERVAL = 4
_MORE_KEYS: dict[str, dict[str, Any]] = {
    "qwen35": {
        **{f"ssm.{key}": value for key, value in _DELTA_NET.items()},
        "ssm.inner_size": _DELTA_NET["time_step_rank"] * _DELTA_NET["state_size"],
        "full_attention_interval": _FULL_ATTENTION_INTERVAL,
        "rope.dimension_count": 64,
        "rope.dimension_sections": [11, 11, 10, 0],
    },
    "gpt-oss": {"attention.sliding_window": 128},
}


def random_file(name: str, folder: Path) -> Path:
    path = folder / f"{name}.gguf"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        _write(MODELS[name], path.with_suffix(".partial"))
        path.with_suffix(".partial").rename(path)
    return path


def _write(model: Model, path: Path) -> None:
    writer = gguf.GGUFWriter(path, model.architecture)
    keys = {
        "block_count": model.layers,
        "context_length": 8192,
        "embedding_length": model.width,
        "feed_forward_length": model.inner,
        "attention.head_count": model.heads,
        "attention.head_count_kv": model.kv_heads,
        "attention.key_length": model.head_dim,
        "attention.value_length": model.head_dim,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "rope.freq_base": 1e6,
        **_MORE_KEYS.get(model.architecture, {}),
    }
    if model.experts:
        keys |= {"expert_count": model.experts, "expert_used_count": model.top_k}
        keys["expert_feed_forward_length"] = model.inner
    adders = {int: writer.add_uint32, float: writer.add_float32, list: writer.add_array}
    for key, value in keys.items():
        adders[type(value)](f"{model.architecture}.{key}", value)
    add_tokenizer(writer, smollm2("360M"), model.vocabulary)
    tensors = list(_tensors(model))
    for each in tensors:
        size, block_bytes = gguf.GGML_QUANT_SIZES[each.type]
        count = math.prod(each.shape) // size * block_bytes
        writer.add_tensor_info(each.name, each.shape, numpy.dtype("float32"), count, each.type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    generator = numpy.random.default_rng(0)
    for each in tensors:
        writer.write_tensor_data(_data(each, generator))
    writer.close()


def _data(tensor: Tensor, generator: numpy.random.Generator) -> numpy.ndarray:
    if tensor.type == Type.F32:
        return generator.normal(tensor.mean, 0.02, tensor.shape).astype("float32")
    size, block_bytes = gguf.GGML_QUANT_SIZES[tensor.type]
    blocks = generator.integers(0, 256, (_DISTINCT_BLOCKS, block_bytes), dtype="uint8")
    if tensor.type == Type.MXFP4:
        blocks[:, 0] = _MXFP4_SCALE
    for offset, value in _SCALES.get(tensor.type, {}).items():
        blocks[:, offset : offset + 2] = numpy.float16([value]).view("uint8")
    return numpy.resize(blocks, (math.prod(tensor.shape) // size, block_bytes))


def _tensors(model: Model) -> Iterator[Tensor]:
    is_oss, table = model.architecture == "gpt-oss", (model.vocabulary, model.width)
    usual, head = (Type.Q8_0, Type.Q8_0) if is_oss else (Type.Q4_K, Type.Q6_K)
    yield Tensor("token_embd.weight", usual if model.experts else head, table)
    yield Tensor("output_norm.weight", Type.F32, (model.width,), 1)
    if model.experts:
        yield Tensor("output.weight", head, table)
    eighth = model.layers // 8
    for layer in range(model.layers):
        # The layers in which Q4_K_M gives some matrices more bits.
        is_finer = not eighth <= layer < 7 * model.layers // 8 or (layer - eighth) % 3 == 2
        finer = head if is_finer else usual
        is_recurrent = model.architecture == "qwen35" and (layer + 1) % _FULL_ATTENTION_INTERVAL
        second = (
            "ffn_norm" if model.architecture in ("qwen3", "qwen3moe") else "post_attention_norm"
        )
        own = [
            *(
                Tensor(f"{name}.weight", Type.F32, (model.width,), 1)
                for name in ("attn_norm", second)
            ),
            *(_delta_net if is_recurrent else _attention)(model, usual, finer),
            *_mlp(model, *((Type.MXFP4, Type.MXFP4) if is_oss else (usual, finer))),
        ]
        for each in own:
            yield each._replace(name=f"blk.{layer}.{each.name}")
            if is_oss and len(each.shape) > 1:
                bias = f"blk.{layer}.{each.name.removesuffix('weight')}bias"
                yield Tensor(bias, Type.F32, each.shape[:-1])


def _attention(model: Model, usual: Type, finer: Type) -> Iterator[Tensor]:
    queries, keys = model.heads * model.head_dim, model.kv_heads * model.head_dim
    gates = queries if model.architecture == "qwen35" else 0
    yield Tensor("attn_q.weight", usual, (queries + gates, model.width))
    yield Tensor("attn_k.weight", usual, (keys, model.width))
    yield Tensor("attn_v.weight", finer, (keys, model.width))
    yield Tensor("attn_output.weight", usual, (model.width, queries))
    if model.architecture == "gpt-oss":
        yield Tensor("attn_sinks.weight", Type.F32, (model.heads,))
    else:
        yield from (Tensor(f"attn_{x}_norm.weight", Type.F32, (model.head_dim,), 1) for x in "qk")


def _delta_net(model: Model, usual: Type, finer: Type) -> Iterator[Tensor]:
    heads, size = _DELTA_NET["time_step_rank"], _DELTA_NET["state_size"]
    channels = (2 * _DELTA_NET["group_count"] + heads) * size
    yield Tensor("attn_qkv.weight", finer, (channels, model.width))
    yield Tensor("attn_gate.weight", usual, (heads * size, model.width))
    yield Tensor("ssm_conv1d.weight", Type.F32, (channels, _DELTA_NET["conv_kernel"]), 0.25)
    yield Tensor("ssm_dt.bias", Type.F32, (heads,))
    yield Tensor("ssm_a", Type.F32, (heads,), -0.5)
    yield from (Tensor(f"ssm_{x}.weight", usual, (heads, model.width)) for x in ("alpha", "beta"))
    yield Tensor("ssm_norm.weight", Type.F32, (size,), 1)
    yield Tensor("ssm_out.weight", usual, (model.width, heads * size))


def _mlp(model: Model, usual: Type, finer: Type) -> Iterator[Tensor]:
    each, suffix = ((model.experts,), "_exps") if model.experts else ((), "")
    if model.experts:
        yield Tensor("ffn_gate_inp.weight", Type.F32, (model.experts, model.width))
    for name in ("gate", "up"):
        yield Tensor(f"ffn_{name}{suffix}.weight", usual, (*each, model.inner, model.width))
    yield Tensor(f"ffn_down{suffix}.weight", finer, (*each, model.width, model.inner))
