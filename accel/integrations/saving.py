"""Saves and loads converted torch models, in the checkpoint format of `accel convert`."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator, Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import Any, cast

import torch
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from accel.api.accelerator import (
    Accelerator,
    accelerator_for,
    dtype_name,
    invalid_argument,
)
from accel.checkpoints.atomic import new_folder
from accel.checkpoints.base import mismatch, require_present
from accel.checkpoints.destination import Destination, refuse_gguf_name
from accel.checkpoints.filenames import CONFIG
from accel.checkpoints.safetensors_files import SafetensorsCheckpoint
from accel.checkpoints.schemes import CONFIG_KEY, OWN_METHOD, recognise
from accel.checkpoints.source import ModelSource, open_model
from accel.checkpoints.writer import Item, write_checkpoint
from accel.integrations.optimize import make_ready
from accel.integrations.origin import origin_files, remember_origin
from accel.integrations.parameter import LowBitParameter, Matrices, low_bit_parameters
from accel.integrations.reading import Reader
from accel.integrations.tied import Tied, tensors_of
from accel.lowbit.formats import DENSE_DTYPES
from accel.models.foreign.experts import member_rows
from accel.settings import AUTO
from accel.spi import Weight


def save_low_bit(
    model: nn.Module, folder: str | PathLike[str], *, tokenizer: Any = None, overwrite: bool = False
) -> None:
    """Write a model that `optimize_model` converted. The folder appears whole, or not at all.

    With its tokenizer, a model of a family that the engine knows also opens in `accel run`.
    `overwrite` replaces a folder that holds a model and nothing else, but never one that this
    model was loaded from.
    """
    refuse_gguf_name(Path(folder))
    if not low_bit_parameters(model):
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
            write_checkpoint(staged, config, items_of(model))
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
    reader = Reader(model, checkpoint)
    require_present(reader.missing)
    if reader.unused:
        raise mismatch(f"{source.name} holds {reader.unused[0]}, which has no place in the model.")
    saved = {tied.tensor for tied in tensors_of(model)}
    if lost := [name for name, each in model.named_buffers() if each.is_meta and each not in saved]:
        message = f"{lost[0]} is on the meta device, and checkpoints do not hold that buffer."
        raise invalid_argument(message, "Pass None for the model, or give it real buffers.")
    model = reader.fill(model, accelerator)
    remember_origin(model, source.folder)
    return make_ready(model, accelerator)


def is_own_checkpoint(config: Mapping[str, Any]) -> bool:
    return bool((config.get(CONFIG_KEY) or {}).get("quant_method") == OWN_METHOD)


def saved_class(config: Mapping[str, Any]) -> str:
    """The name of the checkpoint's class in transformers. A GGUF file names none."""
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    decoder = MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(config.get("model_type", ""), "")
    return str((config.get("architectures") or [decoder])[0])


def items_of(model: nn.Module) -> Iterator[Item]:
    """Each weight once, under its first name. Experts are apart, as the engine reads them."""
    for tied in tensors_of(model):
        if not isinstance(parameter := tied.tensor, LowBitParameter):
            yield tied.name, parameter
        elif all(matrix.format.name in DENSE_DTYPES for matrix in parameter.held.each):
            # Stored as if it had not been converted.
            values = parameter.dequantize().to(getattr(torch, DENSE_DTYPES[parameter.format.name]))
            yield tied.name, values.T if getattr(tied.module, "_was_transposed", False) else values
        elif not tied.is_stack:
            yield tied.name, parameter.held.each[0].stored()
        else:
            yield from _experts_of(tied, parameter.held)


def _experts_of(tied: Tied, held: Matrices) -> Iterator[Item]:
    experts = tied.name.rpartition(".")[0]
    members = member_rows(tied.module, tied.name, tied.shape[0])
    for index in range(held.count):
        stored = [cast(Weight, matrix.stored()) for matrix in held.of_expert(index)]
        if len(stored) == 1:
            stored = [stored[0].take_rows(rows) for rows in members.values()]
        for member, weight in zip(members, stored, strict=True):
            yield f"{experts}.{index}.{member}.weight", weight


def _empty_model(source: ModelSource) -> nn.Module:
    """The folder's transformers model, with real buffers and its parameters on the meta device."""
    import transformers

    values = {key: value for key, value in source.read_json(CONFIG).items() if key != CONFIG_KEY}
    kind = getattr(transformers, saved_class(values), None)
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
