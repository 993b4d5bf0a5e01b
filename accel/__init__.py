"""One LLM engine on any accelerator. Importing it does not import torch."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from accel.distributed.collectives import Collectives as Collectives
    from accel.distributed.collectives import init_collectives as init_collectives
    from accel.distributed.place import Place as Place
    from accel.engine.async_llm import AsyncLLM as AsyncLLM
    from accel.engine.async_llm import QueueFullError as QueueFullError
    from accel.engine.llm import LLM as LLM
    from accel.engine.request import Completion as Completion
    from accel.engine.sampling import SamplingParams as SamplingParams
    from accel.integrations.accelerator import Accelerator as Accelerator
    from accel.integrations.accelerator import quantize as quantize
    from accel.integrations.machine import list_devices as list_devices
    from accel.integrations.machine import validate as validate
    from accel.integrations.modules import LowBitLinear as LowBitLinear
    from accel.integrations.optimize import optimize_model as optimize_model
    from accel.integrations.paged import PagedAttention as PagedAttention
    from accel.integrations.saving import load_low_bit as load_low_bit
    from accel.integrations.saving import save_low_bit as save_low_bit
    from accel.settings import Settings as Settings
    from accel.spi import AccelError as AccelError
    from accel.spi import Finding as Finding
    from accel.spi import InputError as InputError
    from accel.spi import LaunchError as LaunchError

#: Each public name's module, which is imported when the name is first used.
_HOMES = {
    "AccelError": "accel.spi",
    "Accelerator": "accel.integrations.accelerator",
    "AsyncLLM": "accel.engine.async_llm",
    "Collectives": "accel.distributed.collectives",
    "Completion": "accel.engine.request",
    "Finding": "accel.spi",
    "InputError": "accel.spi",
    "LLM": "accel.engine.llm",
    "LaunchError": "accel.spi",
    "LowBitLinear": "accel.integrations.modules",
    "PagedAttention": "accel.integrations.paged",
    "Place": "accel.distributed.place",
    "QueueFullError": "accel.engine.async_llm",
    "SamplingParams": "accel.engine.sampling",
    "Settings": "accel.settings",
    "init_collectives": "accel.distributed.collectives",
    "list_devices": "accel.integrations.machine",
    "load_low_bit": "accel.integrations.saving",
    "optimize_model": "accel.integrations.optimize",
    "quantize": "accel.integrations.accelerator",
    "save_low_bit": "accel.integrations.saving",
    "validate": "accel.integrations.machine",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'accel' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
