"""Writes a SmolLM2 model as GGUF, with the gguf package's quantizers, for every engine to share."""

from __future__ import annotations

import json
from pathlib import Path

import gguf
import torch
from harness import run
from huggingface_hub import snapshot_download
from safetensors import safe_open
from torch import Tensor

Type = gguf.GGMLQuantizationType


def smollm2(size: str) -> Path:
    name = f"HuggingFaceTB/SmolLM2-{size}-Instruct"
    return Path(snapshot_download(name, allow_patterns=["*.json", "model.safetensors"]))


def gguf_file(size: str, kind: str, folder: Path, llama_quantize: Path | None = None) -> Path:
    """SmolLM2 of a size such as 360M, as BF16, F16, Q8_0 or Q4_0, whose head stays Q8_0.

    With `llama_quantize` it is any kind that this program writes.
    """
    path = folder / f"{size}-{kind}.gguf"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial").absolute()
        if llama_quantize:
            run(llama_quantize, gguf_file(size, "BF16", folder), partial, kind)
        else:
            _write(smollm2(size), Type[kind], partial)
        partial.rename(path)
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
    add_tokenizer(writer, source, config["vocab_size"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    with safe_open(source / "model.safetensors", "pt") as tensors:
        for name in tensors.keys():  # noqa: SIM118 (it is no dict)
            values, own = tensors.get_tensor(name), kind
            if "q_proj" in name or "k_proj" in name:
                values = _interleaved(values, head_dim)
            if values.ndim == 1:
                own = Type.F32
            elif "embed_tokens" in name and kind == Type.Q4_0:
                own = Type.Q8_0
            if own == Type.BF16:
                stored = values.bfloat16().view(torch.uint8).numpy()
            else:
                stored = gguf.quantize(values.float().numpy(), own)
            writer.add_tensor(names.get_name(name, (".weight",)), stored, raw_dtype=own)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _interleaved(rows: Tensor, head_dim: int) -> Tensor:
    """llama.cpp rotates neighbouring values, where transformers rotates a head's two halves."""
    return rows.unflatten(0, (-1, 2, head_dim // 2)).transpose(1, 2).reshape(rows.shape)


def add_tokenizer(writer: gguf.GGUFWriter, source: Path, size: int) -> None:
    """SmolLM2's, filled up to `size` with unused tokens."""
    tokenizer = json.loads((source / "tokenizer.json").read_text())
    ids, special = tokenizer["model"]["vocab"], {each["id"] for each in tokenizer["added_tokens"]}
    unused = [f"[PAD{token}]" for token in range(len(ids), size)]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(ids, key=ids.get) + unused)
    types = (gguf.TokenType.NORMAL, gguf.TokenType.CONTROL)
    used = [types[token in special] for token in range(len(ids))]
    writer.add_token_types(used + [gguf.TokenType.UNUSED] * len(unused))
    gguf.SpecialVocab(source, load_merges=True).add_to_gguf(writer)
