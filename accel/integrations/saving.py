"""Saves and loads converted torch models, in the checkpoint format of `accel convert`."""

from __future__ import annotations

import copy
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from accel.api.accelerator import (
    Accelerator,
    accelerator_for,
    dtype_name,
    invalid_argument,
)
from accel.checkpoints.atomic import new_folder
from accel.checkpoints.base import mismatch
from accel.checkpoints.destination import Destination, refuse_gguf_name
from accel.checkpoints.safetensors_files import SafetensorsCheckpoint
from accel.checkpoints.schemes import CONFIG_KEY, OWN_METHOD, recognise
from accel.checkpoints.source import CONFIG, ModelSource, open_model
from accel.checkpoints.writer import Item, write_checkpoint
from accel.integrations.modules import LowBitModule
from accel.integrations.optimize import bind_tied, make_ready, swap, tied_weights
from accel.integrations.origin import origin_files, remember_origin
from accel.settings import AUTO
from accel.spi import Weight


def save_low_bit(
    model: nn.Module, folder: str | PathLike[str], *, tokenizer: Any = None, overwrite: bool = False
) -> None:
    """Write a model that `optimize_model` converted. The folder appears whole, or not at all.

    With its tokenizer, a model of a family that the engine knows also opens in `accel run`, unless
    it has experts or a vision tower, whose tensors transformers renames. `overwrite` replaces a
    folder that holds a model and nothing else, but never one that this model was loaded from.
    """
    refuse_gguf_name(Path(folder))
    if not any(isinstance(module, LowBitModule) for module in model.modules()):
        raise invalid_argument("This model has no low-bit layer.", "Call optimize_model first.")
    config: dict[str, Any] = {}
    if hasattr(model, "save_pretrained"):
        pretrained: Any = model
        config = pretrained.config.to_diff_dict()
        config |= {"architectures": [type(model).__name__], "dtype": dtype_name(pretrained.dtype)}
    inputs = [path for part in (*model.modules(), tokenizer) for path in origin_files(part)]
    # Only a tokenizer knows its files' names, so it writes them before the folder is judged.
    with tempfile.TemporaryDirectory() as scratch:
        for companion in (getattr(model, "generation_config", None), tokenizer):
            if companion is not None:
                companion.save_pretrained(scratch)
        files = filter(Path.is_file, Path(scratch).rglob("*"))
        names = [str(path.relative_to(scratch)) for path in files]
        with new_folder(Destination(Path(folder), overwrite, inputs, names)) as staged:
            write_checkpoint(staged, config, _items(model))
            for name in names:
                (staged / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(Path(scratch, name), staged / name)


def load_low_bit(
    model: nn.Module | None,
    folder: str | PathLike[str],
    *,
    device: str | torch.device | Accelerator = AUTO,
) -> Any:
    """Fill a model from what `save_low_bit` wrote, with no second quantization, and return it.

    The model's own values are not read, so its parameters may be on the meta device. With None, a
    transformers model is built from the folder's config, and never exists at full precision.
    """
    accelerator, source = accelerator_for(device), open_model(fspath(folder))
    config = source.read_json(CONFIG)
    if not is_own_checkpoint(config):
        message = f"{source.name} was not written by save_low_bit or `accel convert`."
        raise invalid_argument(message, "Load it as usual, and call optimize_model.")
    checkpoint = SafetensorsCheckpoint(
        source.weight_files(), recognise(config), accelerator.formats
    )
    model = _empty_model(source) if model is None else model

    _untie_where_stored_apart(model, checkpoint)
    # Everything is read and checked before a value of the model changes.
    matrices, shapes = [], {}
    for tied in tied_weights(model, with_embeddings=True):  # `accel convert` quantizes those too
        if name := next(filter(checkpoint.stored, tied.modules), None):
            shapes[f"{name}.weight"] = rows, columns = tuple(tied.values.shape)
            weight = checkpoint.matrix(name, rows, columns)
            if not isinstance(weight, Weight) or not tied.is_swappable:
                raise mismatch(f"{name} is stored in a way that only the engine can run.")
            matrices.append((tied, bind_tied(tied, weight, accelerator)))
    swapped = {f"{name}.weight" for tied, _ in matrices for name in tied.modules}
    tensors = {
        next((name for name in names if name in checkpoint.entries), names[0]): tensor
        for tensor, names in _state(model).items()
        if not swapped.issuperset(names)
    }
    shapes |= {name: tuple(tensor.shape) for name, tensor in tensors.items()}
    checkpoint.require({n: shapes[n] for n, t in tensors.items() if t.is_floating_point()})
    checkpoint.refuse_unused(shapes, lambda name: False)
    values = {name: checkpoint.tensor(name).to(t.dtype, copy=True) for name, t in tensors.items()}
    saved = set(tensors.values())
    if lost := [name for name, each in model.named_buffers() if each.is_meta and each not in saved]:
        message = f"{lost[0]} is on the meta device, and checkpoints do not hold that buffer."
        raise invalid_argument(message, "Pass None for the model, or give it real buffers.")

    for name, tensor in tensors.items():
        is_parameter = isinstance(tensor, nn.Parameter)
        value = nn.Parameter(values[name], requires_grad=False) if is_parameter else values[name]
        torch.utils.swap_tensors(tensor, value)
    for tied, matrix in matrices:
        model = swap(model, tied, matrix)
    remember_origin(model, source.folder)
    return make_ready(model, accelerator)


def is_own_checkpoint(config: Mapping[str, Any]) -> bool:
    return bool((config.get(CONFIG_KEY) or {}).get("quant_method") == OWN_METHOD)


def _untie_where_stored_apart(model: nn.Module, checkpoint: SafetensorsCheckpoint) -> None:
    """A config may tie what the saved model did not, as flan-t5's does with its head."""

    def is_stored(name: str) -> bool:
        return name in checkpoint.entries or bool(checkpoint.stored(name.removesuffix(".weight")))

    for tensor, names in _state(model).items():
        for name in list(filter(is_stored, names))[1:]:
            owner, _, attribute = name.rpartition(".")
            setattr(model.get_submodule(owner), attribute, copy.deepcopy(tensor))


def _state(model: nn.Module) -> dict[Tensor, list[str]]:
    """Each tensor of the state dict, with its names; a tied one has several."""
    names: dict[Tensor, list[str]] = {}
    for name, tensor in model.state_dict(keep_vars=True).items():
        names.setdefault(tensor, []).append(name)
    return names


def _items(model: nn.Module) -> Iterator[Item]:
    """Each weight once, under its first name."""
    seen: set[int] = set()
    for prefix, module in model.named_modules():
        own: dict[str, Any] = dict(module.named_parameters(recurse=False))
        for name, buffer in module.named_buffers(recurse=False):
            if name not in module._non_persistent_buffers_set:
                own[name] = buffer
        if isinstance(module, LowBitModule):
            own["weight"] = module.weight
        for name, value in own.items():
            if id(value) not in seen:
                seen.add(id(value))
                item = value if isinstance(value, Tensor) else value.portable()
                yield f"{prefix}.{name}".lstrip("."), item


def _empty_model(source: ModelSource) -> nn.Module:
    """The folder's transformers model, with real buffers and its parameters on the meta device."""
    import transformers

    values = {key: value for key, value in source.read_json(CONFIG).items() if key != CONFIG_KEY}
    kind = getattr(transformers, (values.get("architectures") or [""])[0], None)
    if not (isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel)):
        message = f"{source.name} does not hold a model that transformers can build."
        raise invalid_argument(message, "Build the model yourself, and pass it in place of None.")
    pretrained: Any = kind

    def to_meta(module: nn.Module, name: str, parameter: nn.Parameter) -> nn.Parameter:
        return parameter if parameter.is_meta else nn.Parameter(parameter.to("meta"), False)

    config = pretrained.config_class.from_dict(values)
    # torch documents that the hook may return a replacement, though its annotation says None.
    with register_module_parameter_registration_hook(to_meta):  # type: ignore[arg-type]
        model = pretrained._from_config(config)
    if generation := source.read_json("generation_config.json"):
        model.generation_config = transformers.GenerationConfig.from_dict(generation)
    built: nn.Module = model
    return built
