"""Starts the driver as torch would, with libcuda's own `cuInit`. It creates no context."""

from __future__ import annotations

import contextlib
import ctypes
import os
from typing import Any

_CAPABILITY_MAJOR = 75
_CAPABILITY_MINOR = 76
_NAME_BYTES = 256
_UUID_BYTES = 16
_UUID_GROUPS = ((0, 4), (4, 6), (6, 8), (8, 10), (10, 16))


class _CallFailed(Exception):
    """The driver lacks a function, or answered with an error."""


class _SymbolInfo(ctypes.Structure):
    """The `Dl_info` that `dladdr` fills."""

    _fields_ = (
        ("file", ctypes.c_char_p),
        ("base", ctypes.c_void_p),
        ("symbol", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
    )


def probe(facts: dict[str, Any]) -> dict[str, Any]:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        return {"load_error": str(error), "init": None}
    found: dict[str, Any] = {
        **_loaded_copy(driver, facts["nvidia"]["libcuda_copies"]),
        "init": driver.cuInit(0),
        "visible_devices": os.environ.get("CUDA_VISIBLE_DEVICES"),
        "cuda": None,
        "devices": None,
    }
    with contextlib.suppress(_CallFailed):
        version = _integer(driver, "cuDriverGetVersion")
        found["cuda"] = f"{version // 1000}.{version % 1000 // 10}" if version else None
    if found["init"] == 0:
        with contextlib.suppress(_CallFailed):
            count = _integer(driver, "cuDeviceGetCount")
            handles = [_integer(driver, "cuDeviceGet", ordinal) for ordinal in range(count)]
            found["devices"] = [_device(driver, handle, handles) for handle in handles]
    return found


def _loaded_copy(driver: ctypes.CDLL, copies: list[dict[str, Any]]) -> dict[str, Any]:
    info = _SymbolInfo()
    ctypes.CDLL("libdl.so.2").dladdr(driver.cuInit, ctypes.byref(info))
    path = os.fsdecode(info.file)
    known = (copy for copy in copies if os.path.realpath(copy["path"]) == os.path.realpath(path))
    return next(known, {"path": path, "folder": path.rpartition("/")[0]})


def _call(driver: ctypes.CDLL, function: str, *arguments: Any) -> None:
    if not hasattr(driver, function) or getattr(driver, function)(*arguments) != 0:
        raise _CallFailed(function)


def _integer(driver: ctypes.CDLL, function: str, *arguments: int) -> int:
    result = ctypes.c_int()
    _call(driver, function, ctypes.byref(result), *arguments)
    return result.value


def _device(driver: ctypes.CDLL, handle: int, handles: list[int]) -> dict[str, Any]:
    name, identity = map(ctypes.create_string_buffer, (_NAME_BYTES, _UUID_BYTES))
    memory = ctypes.c_size_t()
    _call(driver, "cuDeviceGetName", name, _NAME_BYTES, handle)
    _call(driver, "cuDeviceTotalMem_v2", ctypes.byref(memory), handle)
    # The second version tells the instances of a card in MIG mode apart.
    _call(driver, "cuDeviceGetUuid_v2", identity, handle)
    return {
        "name": name.value.decode(errors="replace"),
        "uuid": "-".join(identity.raw[start:end].hex() for start, end in _UUID_GROUPS),
        "total_memory": memory.value,
        "capability": [
            _integer(driver, "cuDeviceGetAttribute", attribute, handle)
            for attribute in (_CAPABILITY_MAJOR, _CAPABILITY_MINOR)
        ],
        "peers": [
            ordinal
            for ordinal, other in enumerate(handles)
            if other != handle and _integer(driver, "cuDeviceCanAccessPeer", handle, other)
        ],
    }
