"""Converts the linear layers and experts of any torch model. No `forward` is patched."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeVar

import torch
from torch import nn

from accel.api.accelerator import Accelerator, accelerator_for, invalid_argument
from accel.integrations.adapters import adapter_parameters, expand_saved_modules
from accel.integrations.modules import LowBitModule
from accel.integrations.origin import remember_origin
from accel.integrations.parameter import low_bit_parameters
from accel.integrations.tied import Tied, tensors_of
from accel.lowbit.formats import DENSE_DTYPES, SYM_INT8
from accel.models.precision import choose_precision, overflows_float16
from accel.settings import AUTO
from accel.spi import Finding, Format
from accel.spi.text import choices_text

_Model = TypeVar("_Model", bound=nn.Module)
#: Names in a finding, before it only counts.
_NAMES_SHOWN = 4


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
    if low_bit_parameters(model):
        message = "This model has been converted already, and a second rounding would add errors."
        raise invalid_argument(message, "Load it afresh, or move it with `model.to(...)`.")
    if any(parameter.is_meta for parameter in model.parameters()):
        message = "This model is on the meta device, so it has no values to convert."
        raise invalid_argument(message, "Load its weights first, or use accel.load_low_bit.")
    converted = [
        (tied, tied.convert(format, accelerator))
        for tied, format in choose_formats(model, low_bit, modules_to_not_convert, accelerator)
    ]
    for tied, parameter in converted:
        model = tied.install(model, parameter)
    return make_ready(model, accelerator)


def choose_formats(
    model: nn.Module, low_bit: str, kept_names: Iterable[str] | None, accelerator: Accelerator
) -> list[tuple[Tied, Format]]:
    """The weights to convert, whose values are not read. Reports those that cannot be."""
    format = accelerator.format(low_bit)
    head_format = format if format.name in DENSE_DTYPES else SYM_INT8
    head = getattr(model, "get_output_embeddings", lambda: None)()
    head_modules = set() if head is None else set(head.modules())
    kept_names, adapters = _checked_names(model, kept_names or ()), set(adapter_parameters(model))
    chosen, unsuited, foreign = [], [], []
    for tied in tensors_of(model):
        is_experts = tied.tensor.dim() == 3 and "expert" in tied.name
        is_kept = any(_within(name, kept) for name in tied.modules for kept in kept_names)
        if is_kept or tied.tensor in adapters or not (tied.is_linear or is_experts):
            continue
        is_head = tied.looked_up or not head_modules.isdisjoint(tied.modules.values())
        wanted = head_format if is_head else format
        name = list(tied.modules)[-1].removesuffix(".weight")
        if not (tied.is_stack or tied.is_swappable):
            foreign.append(name)
        elif tied.shape[1] % wanted.block_size:
            unsuited.append(name)
        else:
            chosen.append((tied, wanted))
    accelerator.report(*_left_alone(unsuited, foreign, format))
    return chosen


def make_ready(model: _Model, accelerator: Accelerator) -> _Model:
    remember_origin(model)
    expand_saved_modules(model)
    _avoid_float16(model, accelerator)
    model.to(accelerator.torch_device).eval()
    for parameter in set(model.parameters()).difference(adapter_parameters(model)):
        parameter.requires_grad_(False)
    for module in model.modules():
        if hasattr(type(module), "base_model_prefix"):
            _prepare_pretrained(module)
    return model


def _prepare_pretrained(model: Any) -> None:
    from accel.integrations.quantizer import attach

    if not (parameters := low_bit_parameters(model).values()):
        return
    if any(parameter.held.stacked for parameter in parameters):
        model.set_experts_implementation("eager")  # the others read a whole stack's values
    holders = (each for each in model.modules() if low_bit_parameters(each, recurse=False))
    attach(model, is_compileable=all(isinstance(each, LowBitModule) for each in holders))


def _avoid_float16(model: nn.Module, accelerator: Accelerator) -> None:
    """Without bfloat16, a device computes such a model in float16, which some families overflow."""
    family = getattr(getattr(model, "config", None), "model_type", "")
    is_narrowed = accelerator.compute_dtype(torch.bfloat16) == torch.float16
    is_bfloat16 = any(parameter.dtype == torch.bfloat16 for parameter in model.parameters())
    if is_narrowed and is_bfloat16 and overflows_float16(family):
        precision = choose_precision(family, "bfloat16", AUTO, None, accelerator.device)
        model.to(getattr(torch, precision.activations))
        accelerator.report(*precision.findings)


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


def _left_alone(unsuited: list[str], foreign: list[str], format: Format) -> Iterable[Finding]:
    def finding(code: str, names: list[str], why: str) -> Finding:
        shown = ", ".join(names[:_NAMES_SHOWN]) + (", ..." if len(names) > _NAMES_SHOWN else "")
        message = f"{len(names)} layers keep their weights ({shown}): {why}."
        return Finding.warning(code, message, modules=names)

    if unsuited:
        why = f"{format.name} needs a multiple of {format.block_size} input features"
        yield finding("width-unsuited-to-format", unsuited, why)
    if foreign:
        why = "they, or modules that share their weights, are of a class that Accel does not know"
        yield finding("module-not-converted", foreign, why)
