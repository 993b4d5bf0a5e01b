"""A model's parameters, each with the modules that share it, and how one becomes low-bit."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

from torch import Tensor, nn

from accel.api.accelerator import Accelerator
from accel.checkpoints.base import Reordered
from accel.integrations.matrix import LowBitMatrix
from accel.integrations.modules import LowBitEmbedding, LowBitLinear
from accel.integrations.parameter import LowBitParameter, Matrices, keep_parts_in_state
from accel.lowbit.convert import quantize
from accel.models.foreign.experts import is_interleaved
from accel.models.foreign.stand_ins import put
from accel.spi import Format, Weight

_Model = TypeVar("_Model", bound=nn.Module)


@dataclass(frozen=True, eq=False)
class Tied:
    """One tensor, with the module that holds it under each of its names."""

    tensor: Tensor
    modules: dict[str, nn.Module]

    @property
    def name(self) -> str:
        return next(iter(self.modules))

    @property
    def module(self) -> nn.Module:
        return self.modules[self.name]

    @property
    def is_linear(self) -> bool:
        return self.tensor.dim() == 2 and any(
            isinstance(module, nn.Linear) or _is_conv1d(module) for module in self.modules.values()
        )

    @property
    def is_stack(self) -> bool:
        """It is all of a layer's experts, in a module with transformers' experts interface."""
        is_matrices = self.tensor.dim() == 3 and self.name.endswith("_proj")
        return is_matrices and hasattr(self.module, "is_transposed")

    @property
    def is_transposed(self) -> bool:
        return bool(self.module.is_transposed) if self.is_stack else _is_conv1d(self.module)

    @property
    def shape(self) -> tuple[int, int]:
        """Of each matrix, as `[out_features, in_features]`."""
        rows, columns = self.tensor.shape[-2:]
        return (columns, rows) if self.is_transposed else (rows, columns)

    @property
    def looked_up(self) -> bool:
        return any(isinstance(module, nn.Embedding) for module in self.modules.values())

    @property
    def is_swappable(self) -> bool:
        """Subclasses are not: they, or their parents, may do more with the weight than multiply."""
        modules = self.modules.values()
        return all(map(_is_conv1d, modules)) or all(map(_is_plain, modules))

    def convert(self, format: Format, accelerator: Accelerator) -> LowBitParameter:
        matrices = self.tensor.detach().mT if self.is_transposed else self.tensor.detach()
        each = matrices if self.is_stack else [matrices]
        return self.bind((quantize(one.cpu(), format, self.name) for one in each), accelerator)

    def bind(
        self, weights: Iterable[Weight | Reordered], accelerator: Accelerator, members: int = 1
    ) -> LowBitParameter:
        """Each expert has `members` of the weights."""
        dtype, looked_up = self.tensor.dtype, self.looked_up
        matrices = [LowBitMatrix(weight, accelerator, dtype, looked_up) for weight in weights]
        interleaved = is_interleaved(self.module)
        held = Matrices(matrices, self.is_stack, self.is_transposed, members, interleaved)
        return LowBitParameter.over(held)

    def install(self, model: _Model, parameter: LowBitParameter) -> _Model:
        """Returns the model, or its replacement where it is itself the linear layer."""
        swapped: dict[nn.Module, nn.Module] = {}
        for name, module in self.modules.items():
            if not (_is_plain(module) or _is_conv1d(module)):
                # It keeps its own forward, whose products and lookups the parameter takes over.
                keep_parts_in_state(module)
                put(model, [name], parameter)
                continue
            if module not in swapped:
                swapped[module] = _low_bit_module(module, parameter)
            if name == "weight":
                return swapped[module]  # type: ignore[return-value]
            model.set_submodule(name.removesuffix(".weight"), swapped[module])
        return model


def tensors_of(model: nn.Module) -> list[Tied]:
    """The parameters, and the buffers that a checkpoint holds."""
    found: dict[int, Tied] = {}
    for path, module in model.named_modules(remove_duplicate=False):
        for name, tensor in (*module._parameters.items(), *module._buffers.items()):
            if tensor is not None and name not in module._non_persistent_buffers_set:
                tied = found.setdefault(id(tensor), Tied(tensor, {}))
                tied.modules[f"{path}.{name}".lstrip(".")] = module
    return list(found.values())


def _low_bit_module(module: nn.Module, parameter: LowBitParameter) -> nn.Module:
    if isinstance(module, nn.Embedding):
        return LowBitEmbedding(parameter, module.padding_idx)
    if _is_conv1d(module):
        parameter = LowBitParameter.over(Matrices(parameter.held.each))
    linear = LowBitLinear(parameter, module._parameters.get("bias"))
    linear._was_transposed = _is_conv1d(module)
    return linear


def _is_conv1d(module: nn.Module) -> bool:
    """GPT-2's linear layer, whose weight is transposed."""
    return _class_path(module) == "transformers.pytorch_utils.Conv1D"


def _is_plain(module: nn.Module) -> bool:
    """Falcon's subclass only spells the same product differently."""
    if type(module) is nn.Embedding:
        return not module.max_norm
    falcons = "transformers.models.falcon.modeling_falcon.FalconLinear"
    return type(module) is nn.Linear or _class_path(module) == falcons


def _class_path(module: nn.Module) -> str:
    # By name, so that a plain torch model does not cause transformers to be imported.
    return f"{type(module).__module__}.{type(module).__qualname__}"
