"""Swaps the linear layers of any torch model for low-bit ones. No `forward` is patched."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar, cast

import torch
from torch import Tensor, nn

from accel.api.accelerator import Accelerator, accelerator_for, invalid_argument
from accel.integrations.matrix import LowBitMatrix
from accel.integrations.modules import LowBitEmbedding, LowBitLinear, LowBitModule
from accel.integrations.origin import remember_origin
from accel.lowbit.convert import quantize
from accel.lowbit.formats import DENSE_DTYPES, SYM_INT8
from accel.models.precision import choose_precision, overflows_float16
from accel.settings import AUTO
from accel.spi import Finding, Format, Weight
from accel.spi.text import choices_text

_Model = TypeVar("_Model", bound=nn.Module)
#: Names in a finding, before it only counts.
_NAMES_SHOWN = 4


@dataclass(frozen=True)
class Tied:
    """One weight, with every module that holds it, under each of their names."""

    modules: dict[str, nn.Module]

    @property
    def values(self) -> Tensor:
        """As `[out_features, in_features]`."""
        module = next(iter(self.modules.values()))
        weight = cast(Tensor, module.weight).detach()
        return weight.T if _is_conv1d(module) else weight

    @property
    def looked_up(self) -> bool:
        return any(isinstance(module, nn.Embedding) for module in self.modules.values())

    @property
    def is_swappable(self) -> bool:
        """Subclasses are not: they, or their parents, may do more with the weight than multiply."""
        modules = self.modules.values()
        return all(map(_is_conv1d, modules)) or all(
            _is_plain_linear(module) or (type(module) is nn.Embedding and not module.max_norm)
            for module in modules
        )


def optimize_model(
    model: _Model,
    low_bit: str = "sym_int4",
    *,
    device: str | torch.device | Accelerator = AUTO,
    modules_to_not_convert: Iterable[str] | None = None,
) -> _Model:
    """Convert a model in place, move it to the device and return it, in evaluation mode.

    A name in `modules_to_not_convert` stands for every module that has it, whole, in its dotted
    path. The output head keeps 8 bits. If conversion fails, the model is left as it was.
    """
    accelerator = accelerator_for(device)
    format = accelerator.format(low_bit)
    head_format = format if format.name in DENSE_DTYPES else SYM_INT8
    head = getattr(model, "get_output_embeddings", lambda: None)()
    if any(isinstance(module, LowBitModule) for module in model.modules()):
        message = "This model has been converted already, and a second rounding would add errors."
        raise invalid_argument(message, "Load it afresh, or move it with `model.to(...)`.")
    if any(parameter.is_meta for parameter in model.parameters()):
        message = "This model is on the meta device, so it has no values to convert."
        raise invalid_argument(message, "Load its weights first, or use accel.load_low_bit.")
    kept_names = _checked_names(model, modules_to_not_convert or ())

    matrices: list[tuple[Tied, LowBitMatrix]] = []
    unsuited, foreign = [], []
    for tied in tied_weights(model):
        name = next(name for name, module in tied.modules.items() if _is_linear(module))
        is_head = tied.looked_up or head in tied.modules.values()
        wanted = head_format if is_head else format
        if any(_within(each, kept) for each in tied.modules for kept in kept_names):
            continue
        if not tied.is_swappable:
            foreign.append(name)
        elif tied.values.shape[1] % wanted.block_size:
            unsuited.append(name)
        else:
            weight = quantize(tied.values.cpu(), wanted, f"{name}.weight")
            matrices.append((tied, bind_tied(tied, weight, accelerator)))
    accelerator.report(*_left_alone(unsuited, foreign, _stacked_experts(model, kept_names), format))
    for tied, matrix in matrices:
        model = swap(model, tied, matrix)
    remember_origin(model)
    return make_ready(model, accelerator)


def tied_weights(model: nn.Module, with_embeddings: bool = False) -> list[Tied]:
    """The weight of every linear layer and, if asked, of every embedding."""
    holders: dict[int, dict[str, nn.Module]] = {}
    for name, module in model.named_modules(remove_duplicate=False):
        for parameter in module.parameters(recurse=False):
            if parameter.dim() == 2:
                holders.setdefault(id(parameter), {})[name] = module
    return [
        tied
        for tied in map(Tied, holders.values())
        if any(map(_is_linear, tied.modules.values())) or (with_embeddings and tied.looked_up)
    ]


def bind_tied(tied: Tied, weight: Weight, accelerator: Accelerator) -> LowBitMatrix:
    return LowBitMatrix(weight, accelerator, tied.values.dtype, tied.looked_up)


def swap(model: _Model, tied: Tied, matrix: LowBitMatrix) -> _Model:
    """Returns the model, or its replacement where it is itself the linear layer."""
    swapped: dict[nn.Module, nn.Module] = {}
    for name, module in tied.modules.items():
        if module not in swapped:
            swapped[module] = (
                LowBitEmbedding(matrix, module.padding_idx)
                if isinstance(module, nn.Embedding)
                else LowBitLinear(matrix, cast(Tensor | None, module.bias))
            )
        if not name:
            return cast(_Model, swapped[module])
        model.set_submodule(name, swapped[module])
    return model


def make_ready(model: _Model, accelerator: Accelerator) -> _Model:
    _avoid_float16(model, accelerator)
    model.to(accelerator.torch_device).eval().requires_grad_(False)
    if hasattr(model, "set_attn_implementation"):
        from accel.integrations.attention import use_accel_attention

        use_accel_attention(model, accelerator)
    return model


def _avoid_float16(model: nn.Module, accelerator: Accelerator) -> None:
    """Without bfloat16, a device computes such a model in float16, which some families overflow."""
    family = getattr(getattr(model, "config", None), "model_type", "")
    is_narrowed = accelerator.compute_dtype(torch.bfloat16) == torch.float16
    is_bfloat16 = any(parameter.dtype == torch.bfloat16 for parameter in model.parameters())
    if is_narrowed and is_bfloat16 and overflows_float16(family):
        precision = choose_precision(family, "bfloat16", AUTO, None, accelerator.device)
        model.to(getattr(torch, precision.activations))
        accelerator.report(*precision.findings)


def _is_conv1d(module: nn.Module) -> bool:
    """GPT-2's linear layer, whose weight is transposed."""
    return _class_path(module) == "transformers.pytorch_utils.Conv1D"


def _is_plain_linear(module: nn.Module) -> bool:
    """Falcon's subclass only spells the same product differently."""
    falcons = "transformers.models.falcon.modeling_falcon.FalconLinear"
    return type(module) is nn.Linear or _class_path(module) == falcons


def _class_path(module: nn.Module) -> str:
    # By name, so that a plain torch model does not cause transformers to be imported.
    return f"{type(module).__module__}.{type(module).__qualname__}"


def _stacked_experts(model: nn.Module, kept_names: list[str]) -> list[str]:
    """transformers 5 holds all of a layer's experts in one tensor, and not in linear layers."""
    return [
        name
        for name, parameter in model.named_parameters()
        if parameter.dim() == 3 and "expert" in name
        if not any(_within(name, kept) for kept in kept_names)
    ]


def _is_linear(module: nn.Module) -> bool:
    return isinstance(module, nn.Linear) or _is_conv1d(module)


def _within(path: str, name: str) -> bool:
    return f".{name}." in f".{path}."


def _checked_names(model: nn.Module, names: Iterable[str]) -> list[str]:
    names = [names] if isinstance(names, str) else list(names)
    paths = [path for path, _ in model.named_modules(remove_duplicate=False) if path]
    for name in names:
        if not any(_within(path, name) for path in paths):
            known = {part for path in paths for part in path.split(".") if not part.isdigit()}
            message = f"modules_to_not_convert names {name!r}, which is no module of this model."
            raise invalid_argument(message, choices_text(name, sorted(known)))
    return names


def _left_alone(
    unsuited: list[str], foreign: list[str], experts: list[str], format: Format
) -> Iterable[Finding]:
    def finding(code: str, names: list[str], why: str) -> Finding:
        shown = ", ".join(names[:_NAMES_SHOWN]) + (", ..." if len(names) > _NAMES_SHOWN else "")
        message = f"{len(names)} layers keep their weights ({shown}): {why}."
        return Finding.warning(code, message, modules=names)

    if unsuited:
        why = f"{format.name} needs a multiple of {format.block_size} input features"
        yield finding("width-unsuited-to-format", unsuited, why)
    if foreign:
        why = "they, or modules that share their weights, are not plain Linear or Embedding"
        yield finding("module-not-converted", foreign, why)
    if experts:
        why = "they are stacks of experts, which only the engine (accel.LLM) converts"
        yield finding("module-not-converted", experts, why)
