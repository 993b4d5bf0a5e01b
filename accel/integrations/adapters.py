"""Keeps what PEFT adds to a model at full precision. PEFT is never imported."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import torch
from torch import nn
from torch.nn.modules.module import register_module_module_registration_hook

from accel.integrations.modules import LowBitEmbedding, LowBitLinear
from accel.integrations.parameter import LowBitParameter
from accel.integrations.tied import tensors_of
from accel.models.foreign.stand_ins import put

#: The child in which PEFT's wrapper holds each adapter's own copy of a module.
_COPIES = "modules_to_save"
_HOLDS_COPIES = "_accel_holds_copies"


def adapter_parameters(model: nn.Module) -> Iterator[nn.Parameter]:
    """What PEFT has added. Its layers name their own children."""
    for module in model.modules():
        own = (*getattr(type(module), "adapter_layer_names", ()), "prompt_encoder")
        for name, child in module.named_children():
            if name in own:
                yield from child.parameters()


def expand_saved_modules(model: nn.Module) -> None:
    """From now on, an adapter's copy of a converted module is dense, to be loaded and trained."""
    _watch_registrations()
    for module in model.modules():
        for name, child in module.named_children():
            _note_holder(name, child)


@functools.cache
def _watch_registrations() -> None:
    """PEFT copies a module without telling it why, so only the copy's new parent shows that."""
    # torch documents that the hook may return a replacement, though its annotation says None.
    register_module_module_registration_hook(_on_registration)  # type: ignore[arg-type]


def _on_registration(parent: nn.Module, name: str, child: nn.Module | None) -> nn.Module | None:
    _note_holder(name, child)
    # torch.compile runs through this hook when a model slices its layers; 2.8 cannot trace `vars`.
    holds_copies = isinstance(parent, nn.ModuleDict) and hasattr(parent, _HOLDS_COPIES)
    return _expanded(child) if child is not None and holds_copies else None


def _note_holder(name: str, child: nn.Module | None) -> None:
    if name == _COPIES and isinstance(child, nn.ModuleDict):
        setattr(child, _HOLDS_COPIES, True)


def _expanded(copy: nn.Module) -> nn.Module:
    """The module as it was before its conversion, with the rounded values."""
    root = nn.Sequential(copy)  # so that it can be replaced like any module within it
    for tied in tensors_of(root):
        if not isinstance(tied.tensor, LowBitParameter):
            continue
        values = tied.tensor.dequantize()
        if getattr(tied.module, "_was_transposed", False):
            values = values.T
        for name, module in tied.modules.items():
            with torch.device("meta"):
                root.set_submodule(name.rpartition(".")[0], _dense_module(module))
        put(root, [*tied.modules], nn.Parameter(values.contiguous(), requires_grad=False))
    return root[0]


def _dense_module(module: nn.Module) -> nn.Module:
    """With its weight still to be put in. A module that kept its own class stays."""
    if isinstance(module, LowBitEmbedding):
        return nn.Embedding(module.num_embeddings, module.embedding_dim, module.padding_idx)
    if not isinstance(module, LowBitLinear):
        return module
    dense: nn.Module
    if module._was_transposed:
        from transformers.pytorch_utils import Conv1D

        dense = Conv1D(module.out_features, module.in_features)
    else:
        dense = nn.Linear(module.in_features, module.out_features)
    dense.register_parameter("bias", module.bias)
    return dense
