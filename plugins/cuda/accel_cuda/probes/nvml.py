"""Asks NVML, which lists every card whatever CUDA_VISIBLE_DEVICES says and knows free memory."""

from __future__ import annotations

import contextlib
from typing import Any

import pynvml


def probe() -> dict[str, Any]:
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        return {"error": error.value, "error_text": str(error), "driver": None, "cards": []}
    return {
        "error": None,
        "driver": _ask(pynvml.nvmlSystemGetDriverVersion),
        "cards": [_card(index) for index in range(count)],
    }


def _ask(query: Any, *arguments: Any) -> Any:
    """The answer, or None: many queries are not supported on some card, driver or permission."""
    with contextlib.suppress(pynvml.NVMLError):
        return query(*arguments)
    return None


def _card(index: int) -> dict[str, Any]:
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    except pynvml.NVMLError as error:
        return {"index": index, "error": str(error)}
    capability = _ask(pynvml.nvmlDeviceGetCudaComputeCapability, handle)
    mig_mode = _ask(pynvml.nvmlDeviceGetMigMode, handle)
    in_mig_mode = bool(mig_mode and mig_mode[0] == pynvml.NVML_DEVICE_MIG_ENABLE)
    return {
        "index": index,
        **_identity_and_memory(handle),
        "capability": capability and list(capability),
        "mig_instances": _mig_instances(handle) if in_mig_mode else None,
    }


def _mig_instances(card: Any) -> list[dict[str, Any]]:
    slots = range(_ask(pynvml.nvmlDeviceGetMaxMigDeviceCount, card) or 0)
    handles = (_ask(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, card, slot) for slot in slots)
    return [_identity_and_memory(handle) for handle in handles if handle is not None]


def _identity_and_memory(handle: Any) -> dict[str, Any]:
    memory = _ask(pynvml.nvmlDeviceGetMemoryInfo, handle)
    return {
        "name": _ask(pynvml.nvmlDeviceGetName, handle),
        "uuid": _ask(pynvml.nvmlDeviceGetUUID, handle),
        "total_memory": memory.total if memory else None,
        "free_memory": memory.free if memory else None,
    }
