"""Fills a torch model from one of Accel's checkpoints, whoever named its tensors."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn, TypeVar

import torch
from torch import Tensor, nn

from accel.api.accelerator import Accelerator, dtype_name, invalid_argument
from accel.checkpoints import base
from accel.checkpoints.base import Reordered, Stored
from accel.checkpoints.naming import NUMBERED_MEMBERS
from accel.checkpoints.safetensors_files import SafetensorsCheckpoint
from accel.integrations.parameter import LowBitParameter
from accel.integrations.tied import Tied, tensors_of
from accel.lowbit.convert import quantize
from accel.lowbit.formats import DENSE_FORMATS
from accel.models.foreign.experts import join_members, member_rows, row_order
from accel.models.foreign.stand_ins import put
from accel.spi import Weight

_Model = TypeVar("_Model", bound=nn.Module)
_MEMBER = re.compile(r"(.*experts)\.(\d+)\.(\w+)\.(weight|bias)")


class AbsentTower(nn.Module):
    """In the place of a part that `accel convert` leaves out, which would otherwise be random."""

    def forward(self, *arguments: object, **options: object) -> NoReturn:
        message = "This checkpoint holds the model's text half only, so it takes no image or sound."
        raise invalid_argument(message, "Load the original with accel.AccelConfig instead.")


class Reader:
    """Making it matches the checkpoint's names to the model's, and reads no values."""

    def __init__(self, model: nn.Module, checkpoint: SafetensorsCheckpoint) -> None:
        self._checkpoint = checkpoint
        #: The stored name of each of the model's tensors; of each expert's part of a stack.
        self._keys: dict[str, str] = {}
        self._members: dict[str, dict[tuple[int, str], str]] = {}
        self.unused = list(self._match(model))
        if any(".base_layer." in key for key in self.unused):
            raise base.mismatch(
                "The checkpoint was saved with PEFT adapters attached, and this model has none.",
                "Attach the same adapters to a model, and pass that to accel.load_low_bit.",
            )
        self._untie_where_stored_apart(model)
        self._tensors = tensors_of(model)
        absent = [
            tied
            for tied in self._tensors
            if not any(name in self._keys or name in self._members for name in tied.modules)
        ]
        self._towers = tuple(self._absent_towers(model, absent))
        self._tensors = [tied for tied in self._tensors if tied not in absent]
        #: Every name of the tensors that the model needs and the checkpoint lacks.
        self.missing = [
            name for tied in absent for name in tied.modules if not name.startswith(self._towers)
        ]

    def fill(self, model: _Model, accelerator: Accelerator) -> _Model:
        """Everything is read and checked before a value of the model changes."""
        values = [(tied, self._read(tied, accelerator)) for tied in self._tensors]
        for tied, value in values:
            if not isinstance(value, LowBitParameter):
                is_parameter = isinstance(tied.tensor, nn.Parameter)
                put(model, [*tied.modules], nn.Parameter(value, False) if is_parameter else value)
        for tied, value in values:  # last, since a new module takes over the bias
            if isinstance(value, LowBitParameter):
                model = tied.install(model, value)
        for tower in self._towers:
            model.set_submodule(tower.removesuffix("."), AbsentTower())
        return model

    def _match(self, model: nn.Module) -> Iterator[str]:
        """Yields the stored names that have no place in the model."""
        names = {name for tied in tensors_of(model) for name in tied.modules}
        spellings = _spellings(model)
        for key in self._stored_names():
            candidates = spellings(key)
            if name := next((each for each in candidates if each in names), None):
                self._keys[name] = key
            elif not any(self._match_member(key, each, names) for each in candidates):
                yield key

    def _stored_names(self) -> Iterable[str]:
        """With the parts of a quantized module as one weight."""
        names = []
        for name in self._checkpoint.entries:
            module, _, ending = name.rpartition(".")
            if not name.endswith(base.CACHE_SCALES):
                is_part = ending != "bias" and self._checkpoint.stored(module)
                names.append(f"{module}.weight" if is_part else name)
        return dict.fromkeys(names)

    def _match_member(self, key: str, spelling: str, names: set[str]) -> bool:
        if not (found := _MEMBER.fullmatch(spelling)):
            return False
        experts, index, member, kind = found.groups()
        member, ending = NUMBERED_MEMBERS.get(member, member), "_bias" if kind == "bias" else ""
        for name in (f"{experts}.{member}{ending}", f"{experts}.gate_up_proj{ending}"):
            if name in names:
                self._members.setdefault(name, {})[int(index), member] = key
                return True
        return False

    def _untie_where_stored_apart(self, model: nn.Module) -> None:
        """A config may tie what the saved model did not, as flan-t5's does with its head."""
        for tied in tensors_of(model):
            for name in [name for name in tied.modules if name in self._keys][1:]:
                put(model, [name], _twin(tied.tensor))
                getattr(model, "all_tied_weights_keys", {}).pop(name, None)

    def _absent_towers(self, model: Any, absent: list[Tied]) -> Iterator[str]:
        """The outermost modules beside a multimodal model's decoder of which nothing is stored."""
        if not absent or not hasattr(getattr(model, "config", None), "text_config"):
            return
        text = {*model.get_decoder().modules(), model.get_output_embeddings()}
        stored, towers = (*self._keys, *self._members), list[str]()
        for path, module in model.named_modules():
            start = f"{path}."
            if path and module not in text and not start.startswith(tuple(towers)):
                is_needed = any(tied.name.startswith(start) for tied in absent)
                if is_needed and not any(name.startswith(start) for name in stored):
                    towers.append(start)
        yield from towers

    def _read(self, tied: Tied, accelerator: Accelerator) -> Tensor:
        if members := self._members.get(tied.name):
            return self._read_stack(tied, members, accelerator)
        key = next(self._keys[name] for name in tied.modules if name in self._keys)
        if self._stored(key):
            if tied.tensor.dim() != 2:
                raise base.mismatch(f"{key} is stored as a matrix, which {tied.name} is not.")
            return tied.bind([self._matrix(key, *tied.shape)], accelerator)
        return self._dense(key, tied.tensor.dtype, *tied.tensor.shape)

    def _read_stack(
        self, tied: Tied, members: dict[tuple[int, str], str], accelerator: Accelerator
    ) -> Tensor:
        rows, *columns = tied.shape if tied.is_stack else tied.tensor.shape[1:]
        spans, count = member_rows(tied.module, tied.name, rows), len(tied.tensor)
        if members.keys() != {(expert, member) for expert in range(count) for member in spans}:
            raise base.mismatch(f"The checkpoint's experts are not those of {tied.name}.")
        order, shape = row_order(spans), (rows // len(spans), *columns)
        experts = [[members[expert, member] for member in spans] for expert in range(count)]
        if any(map(self._stored, members.values())):
            stored = ([self._matrix(key, *shape) for key in keys] for keys in experts)
            if any(len(set(map(self._stored, keys))) > 1 for keys in experts):
                return tied.bind(itertools.chain.from_iterable(stored), accelerator, len(spans))
            return tied.bind((join_members(tied.name, each, order) for each in stored), accelerator)
        values = torch.stack(
            [
                torch.cat([self._dense(key, tied.tensor.dtype, *shape) for key in keys])[order]
                for keys in experts
            ]
        )
        return values.mT.contiguous() if tied.is_transposed else values

    def _stored(self, key: str) -> Stored | None:
        return self._checkpoint.stored(key.removesuffix(".weight"))

    def _matrix(self, key: str, rows: int, columns: int) -> Weight | Reordered:
        self._checkpoint.require({key: (rows, columns)})
        matrix = self._checkpoint.matrix(key.removesuffix(".weight"), rows, columns)
        if isinstance(matrix, Tensor):  # an expert's matrix, beside others that are quantized
            return quantize(matrix, DENSE_FORMATS[dtype_name(matrix.dtype)], key)
        return matrix

    def _dense(self, key: str, dtype: torch.dtype, *shape: int) -> Tensor:
        if dtype.is_floating_point:
            self._checkpoint.require({key: shape})
        return self._checkpoint.tensor(key).to(dtype, copy=True)


def _twin(tensor: Tensor) -> Tensor:
    """Another object, whose values are never read."""
    twin = nn.Parameter(tensor, False) if isinstance(tensor, nn.Parameter) else tensor.detach()
    vars(twin).update(vars(tensor))
    return twin


def _spellings(model: Any) -> Callable[[str], list[str]]:
    """What a stored name may be in the model, the likeliest first."""
    if not hasattr(type(model), "base_model_prefix"):
        return lambda key: [key]
    from transformers.conversion_mapping import get_model_conversion_mapping
    from transformers.core_model_loading import WeightRenaming, rename_source_key

    rules = [
        each for each in get_model_conversion_mapping(model) if isinstance(each, WeightRenaming)
    ]
    prefix = f"{model.base_model_prefix}."

    def spellings(key: str) -> list[str]:
        whole = key, rename_source_key(key, rules, [])[0]
        return [
            *whole,
            *(name for each in whole for name in (each.removeprefix(prefix), prefix + each)),
        ]

    return spellings
