"""Writes a SmolLM2 model as GGUF, with the gguf package's quantizers, for every engine to share."""

from __future__ import annotations

import json
from pathlib import Path

import gguf
from huggingface_hub import snapshot_download
from safetensors import safe_open
from torch import Tensor

Type = gguf.GGMLQuantizationType


def gguf_file(size: str, kind: str, folder: Path) -> Path:
    """SmolLM2 of a size such as 360M, as F16, Q8_0 or Q4_0. Q4_0 keeps its head at Q8_0."""
    path = folder / f"{size}-{kind}.gguf"
    if not path.exists():
        name = f"HuggingFaceTB/SmolLM2-{size}-Instruct"
        source = Path(snapshot_download(name, allow_patterns=["*.json", "model.safetensors"]))
        folder.mkdir(parents=True, exist_ok=True)
        _write(source, Type[kind], path.with_suffix(".partial"))
        path.with_suffix(".partial").rename(path)
    return path


def _write(source: Path, kind: Type, path: Path) -> None:
    config = json.loads((source / "config.json").read_text())
    head_dim = config["hidden_size"] // config["num_attention_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{kind.name}"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(head_dim)
    _add_tokenizer(writer, source)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    with safe_open(source / "model.safetensors", "pt") as tensors:
        for name in tensors.keys():  # noqa: SIM118 (it is no dict)
            values, own = tensors.get_tensor(name).float(), kind
            if "q_proj" in name or "k_proj" in name:
                values = _interleaved(values, head_dim)
            if values.ndim == 1:
                own = Type.F32
            elif "embed_tokens" in name and kind == Type.Q4_0:
                own = Type.Q8_0
            stored = gguf.quantize(values.numpy(), own)
            writer.add_tensor(names.get_name(name, (".weight",)), stored, raw_dtype=own)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _interleaved(rows: Tensor, head_dim: int) -> Tensor:
    """llama.cpp rotates neighbouring values, where transformers rotates a head's two halves."""
    return rows.unflatten(0, (-1, 2, head_dim // 2)).transpose(1, 2).reshape(rows.shape)


def _add_tokenizer(writer: gguf.GGUFWriter, source: Path) -> None:
    tokenizer = json.loads((source / "tokenizer.json").read_text())
    ids, special = tokenizer["model"]["vocab"], {each["id"] for each in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(ids, key=ids.get))
    types = (gguf.TokenType.NORMAL, gguf.TokenType.CONTROL)
    writer.add_token_types([types[token in special] for token in range(len(ids))])
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer)
