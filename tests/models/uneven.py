"""A model whose layers all differ, made of transformers' Llama parts.

Layer 1 reads the cache of layer 0, layer 2 has a window and heads of another size, and layer 3 has
no attention.
"""

import copy
import json
from dataclasses import replace

import torch
import transformers
from safetensors.torch import save_file
from transformers.models.llama import modeling_llama

from accel.models.families import Family, llama
from accel.testing.families import seeded_model

WINDOW, HEAD_DIM = 20, 64


def describe(config):
    spec = llama.llama(config)
    plain = spec.layers[0]
    wider = replace(plain.mixer, head_dim=HEAD_DIM, scale=HEAD_DIM**-0.5, window=WINDOW, rope=None)
    mixers = plain.mixer, replace(plain.mixer, kv_layer=0), wider, None
    return replace(spec, layers=tuple(replace(plain, mixer=mixer) for mixer in mixers))


FAMILY = {"uneven": Family("UnevenForCausalLM", describe)}


def oracle():
    model, first = seeded_model("llama", num_hidden_layers=4), {}

    def attend(module, query, key, value, mask, **options):
        if module.layer_idx == 0:
            first["kv"] = key, value
        elif module.layer_idx == 1:
            key, value = first["kv"]
        ages = torch.arange(key.shape[2])[:, None] - torch.arange(key.shape[2])
        seen = (ages >= 0) & (ages < (WINDOW if module.layer_idx == 2 else key.shape[2]))
        mask = torch.where(seen, 0.0, -torch.inf)[None, None]
        return modeling_llama.eager_attention_forward(module, query, key, value, mask, **options)

    def without_rope(module, args, options):
        ones = torch.ones(1, options["hidden_states"].shape[1], HEAD_DIM)
        return args, {**options, "position_embeddings": (ones, 0 * ones)}

    transformers.AttentionInterface.register("uneven", attend)
    model.config._attn_implementation, model.config.use_cache = "uneven", False
    wider = copy.deepcopy(model.config)
    wider.head_dim = HEAD_DIM
    layers = model.model.layers
    layers[2].self_attn = modeling_llama.LlamaAttention(wider, 2)
    layers[2].self_attn.register_forward_pre_hook(without_rope, with_kwargs=True)
    layers[3].self_attn.o_proj.weight.data.zero_()
    return model.eval()


def save(folder):
    model = oracle()
    absent = ("1.self_attn.k_proj", "1.self_attn.v_proj", "3.self_attn", "3.input_layernorm")
    tensors = {k: v for k, v in model.state_dict().items() if not any(a in k for a in absent)}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    config = {**model.config.to_dict(), "model_type": "uneven", "architectures": None}
    (folder / "config.json").write_text(json.dumps(config))
    return folder
