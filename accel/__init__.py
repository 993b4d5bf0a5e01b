"""One LLM engine on any accelerator. Importing it imports neither torch nor transformers."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from accel.integrations.registration import register_with_transformers

if TYPE_CHECKING:
    from accel.api.accelerator import Accelerator as Accelerator
    from accel.api.accelerator import quantize as quantize
    from accel.api.async_llm import AsyncLLM as AsyncLLM
    from accel.api.async_llm import QueueFullError as QueueFullError
    from accel.api.llm import LLM as LLM
    from accel.api.machine import list_devices as list_devices
    from accel.api.machine import validate as validate
    from accel.api.paged import PagedAttention as PagedAttention
    from accel.distributed.collectives import Collectives as Collectives
    from accel.distributed.collectives import init_collectives as init_collectives
    from accel.distributed.place import Place as Place
    from accel.engine.scheduling.request import Completion as Completion
    from accel.engine.scheduling.sampling_params import SamplingParams as SamplingParams
    from accel.integrations.modules import LowBitLinear as LowBitLinear
    from accel.integrations.optimize import optimize_model as optimize_model
    from accel.integrations.quantizer import AccelConfig as AccelConfig
    from accel.integrations.saving import load_low_bit as load_low_bit
    from accel.integrations.saving import save_low_bit as save_low_bit
    from accel.settings import Settings as Settings
    from accel.spi import AccelError as AccelError
    from accel.spi import Finding as Finding
    from accel.spi import InputError as InputError
    from accel.spi import LaunchError as LaunchError
    from accel.text.messages import ToolCall as ToolCall

#: Each public name's module, which is imported when the name is first used.
_HOMES = {
    "AccelConfig": "accel.integrations.quantizer",
    "AccelError": "accel.spi",
    "Accelerator": "accel.api.accelerator",
    "AsyncLLM": "accel.api.async_llm",
    "Collectives": "accel.distributed.collectives",
    "Completion": "accel.engine.scheduling.request",
    "Finding": "accel.spi",
    "InputError": "accel.spi",
    "LLM": "accel.api.llm",
    "LaunchError": "accel.spi",
    "LowBitLinear": "accel.integrations.modules",
    "PagedAttention": "accel.api.paged",
    "Place": "accel.distributed.place",
    "QueueFullError": "accel.api.async_llm",
    "SamplingParams": "accel.engine.scheduling.sampling_params",
    "Settings": "accel.settings",
    "ToolCall": "accel.text.messages",
    "init_collectives": "accel.distributed.collectives",
    "list_devices": "accel.api.machine",
    "load_low_bit": "accel.integrations.saving",
    "optimize_model": "accel.integrations.optimize",
    "quantize": "accel.api.accelerator",
    "save_low_bit": "accel.integrations.saving",
    "validate": "accel.api.machine",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'accel' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__


register_with_transformers()
