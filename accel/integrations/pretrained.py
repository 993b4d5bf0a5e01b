"""What the quantizer does within `from_pretrained` and `save_pretrained`."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from accel.api.accelerator import Accelerator, invalid_argument
from accel.checkpoints.base import require_present, require_shape
from accel.checkpoints.destination import Destination, real_path
from accel.checkpoints.safetensors_files import SafetensorsCheckpoint
from accel.checkpoints.schemes import CONFIG_KEY, recognise
from accel.checkpoints.writer import Contents, checksums
from accel.integrations.optimize import choose_formats, make_ready
from accel.integrations.origin import origin_files
from accel.integrations.parameter import LowBitParameter
from accel.integrations.reading import Reader
from accel.integrations.saving import items_of, saved_class
from accel.integrations.tied import Tied, tensors_of
from accel.models.foreign.stand_ins import put
from accel.settings import AUTO
from accel.spi import Finding


def device_of(device_map: str | Mapping[str, Any] | None) -> str:
    """The one device that a `device_map` stands for."""
    if device_map is None:
        return "cpu"
    if isinstance(device_map, str):  # transformers has made a dict of a device's name
        return AUTO
    places = set(device_map.values())
    if len(places) != 1 or "disk" in places:
        message = f"A low-bit model runs on one device, not on {sorted(map(str, places))}."
        fix = "Name one in device_map. accel.LLM splits a model over several."
        raise invalid_argument(message, fix)
    return str(torch.device(*places))


def begin_load(model: Any, config: Any, device: str, files: Sequence[str] | None) -> Load:
    """`model` is on the meta device, which is also torch's default just now."""
    for target, source in model.all_tied_weights_keys.items():
        put(model, [target], model.get_parameter_or_buffer(source))
    with torch.device("cpu"):
        accelerator = Accelerator(device)
        if not hasattr(config, "format_version"):
            return _Conversion(model, config, accelerator)
        if not files:
            raise invalid_argument("A low-bit model is read from files.", "Name its folder.")
        scheme = recognise({CONFIG_KEY: config.to_dict()})
        checkpoint = SafetensorsCheckpoint(map(Path, files), scheme, accelerator.formats)
        return _Reading(model, checkpoint, accelerator)


class _Conversion:
    """Converts each weight as transformers reads it, for which it acts as a conversion op."""

    def __init__(self, model: Any, config: Any, accelerator: Accelerator) -> None:
        self._accelerator = accelerator
        chosen = choose_formats(model, config.low_bit, config.modules_to_not_convert, accelerator)
        self._chosen = {name: each for each in chosen for name in each[0].modules}

    def converts(self, name: str) -> bool:
        return name in self._chosen

    def convert(self, tensors: Mapping[str, Any], **context: Any) -> dict[str, Any]:
        converted = dict(tensors)
        for name in filter(self.converts, tensors):
            tied, format = self._chosen[name]
            values = tensors[name][0] if isinstance(tensors[name], list) else tensors[name]
            # transformers leaves the shape of a weight that is converted unchecked.
            require_shape(name, Path("the checkpoint"), values.shape, tied.tensor.shape)
            converted[name] = Tied(values, tied.modules).convert(format, self._accelerator)
        return converted

    def finish(self, model: Any) -> Any:
        for tied in tensors_of(model):
            if isinstance(tied.tensor, LowBitParameter):
                tied.install(model, tied.tensor)
        return make_ready(model, self._accelerator)


class _Reading:
    """Reads one of our checkpoints, with its checks. transformers makes only what that lacks."""

    def __init__(
        self, model: Any, checkpoint: SafetensorsCheckpoint, accelerator: Accelerator
    ) -> None:
        self._accelerator = accelerator
        self._hold_places(model)
        self._reader = reader = Reader(model, checkpoint)
        require_present([name for name in reader.missing if not _may_be_new(model, name)])
        if reader.unused:
            message = (
                f"{len(reader.unused)} tensors, such as {reader.unused[0]}, have no place in "
                f"{type(model).__name__}, and are left out."
            )
            accelerator.report(Finding.warning("weights-mismatch-config", message))

        def keep_missing(module: nn.Module, state: dict[str, Tensor], *rest: object) -> None:
            for name in state.keys() - reader.missing:
                del state[name]

        self._hook = model.register_state_dict_post_hook(keep_missing)
        self._ignored = model._keys_to_ignore_on_load_unexpected
        model._keys_to_ignore_on_load_unexpected = type(self._ignored or set())([".*"])

    @staticmethod
    def _hold_places(model: Any) -> None:
        """With tensors that take no memory, and that transformers does not initialize."""
        dtypes = model._get_dtype_plan(model.dtype)
        for tied in tensors_of(model):
            planned = (each for name, each in dtypes.items() if re.search(name, tied.name))
            dtype = next(planned, tied.tensor.dtype)
            blank = torch.zeros((), dtype=dtype).expand(tied.tensor.shape)
            blank = nn.Parameter(blank, False) if isinstance(tied.tensor, nn.Parameter) else blank
            vars(blank)["_is_hf_initialized"] = True
            put(model, [*tied.modules], blank)

    def converts(self, name: str) -> bool:
        return False

    def finish(self, model: Any) -> Any:
        self._hook.remove()
        model._keys_to_ignore_on_load_unexpected = self._ignored
        return make_ready(self._reader.fill(model, self._accelerator), self._accelerator)


Load = _Conversion | _Reading


def _may_be_new(model: Any, name: str) -> bool:
    """A tensor that the model computes itself, or the head for another task than the saved one."""
    if any(re.search(each, name) for each in model._keys_to_ignore_on_load_missing or ()):
        return True
    is_head = model.base_model is not model and not name.startswith(f"{model.base_model_prefix}.")
    return is_head and type(model).__name__ != saved_class(model.config.to_dict())


def refuse_origin(model: Any, folder: str | PathLike[str]) -> None:
    """`save_pretrained` replaces the files that are directly in the folder, and no deeper ones."""
    place = real_path(folder)
    inputs = [path for module in model.modules() for path in origin_files(module)]
    at_risk = [path for path in inputs if place not in real_path(path.parent).parents]
    Destination(Path(folder), inputs=at_risk).require_apart(place)


def stored_form(model: Any) -> tuple[dict[str, Tensor], dict[str, str], dict[str, Any]]:
    """The tensors to save, their files' metadata, and the config's section."""
    contents, state = Contents(), dict[str, Tensor]()
    for name, item in items_of(model):
        state |= contents.add(name, item)
    # transformers would rename the tensors afterwards, and not the section or the checksums.
    model._weight_conversions = []
    return state, checksums(state), contents.section()
