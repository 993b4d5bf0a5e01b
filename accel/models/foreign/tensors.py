"""Reads a checkpoint for a transformers model, one tensor at a time and by transformers' rules."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import conversion_mapping
from transformers import core_model_loading as loading

from accel.checkpoints.base import mismatch, require_present, require_tied, unsupported
from accel.checkpoints.safetensors_files import SafetensorsCheckpoint
from accel.spi import Finding
from accel.spi.text import exception_text

#: Buffers that older checkpoints hold, and that are worked out anew.
_SAVED_BUFFERS = (r"inv_freq$", r"position_ids$", r"\.(attn|attention)\.(masked_)?bias$")


class CheckpointTensors:
    """Checkpoints name and split their tensors in other ways than the model: experts, above all.

    `wanted` has the names of each tensor to read, and `passed` the beginnings of those to leave.
    """

    def __init__(
        self,
        model: Any,
        checkpoint: SafetensorsCheckpoint,
        wanted: Sequence[Sequence[str]],
        passed: tuple[str, ...],
    ) -> None:
        self._model, self._checkpoint = model, checkpoint
        self._state = model.state_dict()
        self._first_names = {name: names[0] for names in wanted for name in names}
        #: The key of each tensor that is stored whole, and the converter of each that is not.
        self._keys: dict[str, str] = {}
        self._converters: dict[str, Any] = {}
        ignored = [*_SAVED_BUFFERS, *(model._keys_to_ignore_on_load_unexpected or ())]
        self._unused = [
            key
            for key, name in self._assign()
            if not (name.startswith(passed) or _matches(ignored, name))
        ]

    def __iter__(self) -> Iterator[tuple[str, Tensor]]:
        """Each wanted tensor under its first name. The largest come first, while there is room."""
        missing = set(self._first_names.values())
        if not self._converters:  # otherwise only converting shows what there is
            self._require(missing - self._keys.keys())
        for name in sorted(self._keys, key=lambda name: -self._state[name].numel()):
            missing.discard(name)
            yield name, self._checked(name, self._checkpoint.tensor(self._keys[name]))
        for first, converter in self._converters.items():
            for name, tensor in self._converted(first, converter):
                if self._first_names.get(name) in missing:
                    missing.remove(self._first_names[name])
                    yield self._first_names[name], self._checked(name, tensor)
        self._require(missing)
        for name in missing:
            yield name, self._initial(name)

    def findings(self) -> list[Finding]:
        if not self._unused:
            return []
        message = f"{len(self._unused)} tensors have no place in the model, and are left out."
        fix = "Use the config.json that came with these weights."
        return [Finding.warning("weights-mismatch-config", message, fix, first=self._unused[0])]

    def _assign(self) -> Iterator[tuple[str, str]]:
        """Yields the keys that are not wanted, each with its name in the model's terms."""
        rules = conversion_mapping.get_model_conversion_mapping(self._model)
        renamings = [rule for rule in rules if isinstance(rule, loading.WeightRenaming)]
        converters = [rule for rule in rules if isinstance(rule, loading.WeightConverter)]
        by_pattern = {pattern: rule for rule in converters for pattern in rule.source_patterns}
        prefix, state = self._model.base_model_prefix, self._state
        for key in sorted(self._checkpoint.entries, key=loading.dot_natural_key):
            name, pattern = loading.rename_source_key(key, renamings, converters, prefix, state)
            if name not in state and key in state:
                name, pattern = key, None
            if name not in self._first_names:
                yield key, name
            elif pattern is not None:
                if name not in self._converters:
                    self._converters[name] = copy.deepcopy(by_pattern[pattern])
                read: Callable[[], Tensor] = partial(self._checkpoint.tensor, key)
                self._converters[name].add_tensor(name, key, pattern, read)
            elif (earlier := self._keys.setdefault(self._first_names[name], key)) != key:
                require_tied((earlier, key), map(self._checkpoint.tensor, (earlier, key)))

    def _converted(self, name: str, converter: Any) -> Iterator[tuple[str, Tensor]]:
        try:
            tensors = converter.convert(name, model=self._model, config=self._model.config)
        except (RuntimeError, ValueError, KeyError) as error:
            raise mismatch(f"The parts of {name} do not fit: {exception_text(error)}") from error
        while tensors:
            name, tensor = tensors.popitem()
            yield name, tensor[0] if isinstance(tensor, list) else tensor

    def _checked(self, name: str, tensor: Tensor) -> Tensor:
        like = self._state[name]
        if like.is_floating_point() and not (tensor.is_floating_point() and tensor.itemsize > 1):
            raise unsupported(f"{tensor.dtype} ({name})")
        if tensor.shape != like.shape:
            shapes = f"{list(tensor.shape)}; the config implies {list(like.shape)}"
            raise mismatch(f"{name} in the checkpoint is {shapes}.")
        return tensor

    def _require(self, missing: Iterable[str]) -> None:
        optional = self._model._keys_to_ignore_on_load_missing or ()
        require_present(sorted(name for name in missing if not _matches(optional, name)))

    def _initial(self, name: str) -> Tensor:
        """A tensor that the model computes itself, such as a table of sines."""
        path, _, attribute = name.rpartition(".")
        if not self._state[name].is_meta:
            return torch.as_tensor(self._state[name])
        module = copy.copy(self._model.get_submodule(path))
        module._parameters = {
            key: None if each is None else torch.zeros(each.shape)
            for key, each in module._parameters.items()
        }
        self._model._init_weights(module)
        return torch.as_tensor(getattr(module, attribute))


def _matches(patterns: Iterable[str], name: str) -> bool:
    return any(re.search(pattern, name) for pattern in patterns)
