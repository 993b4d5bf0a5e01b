"""Asks the OpenCL loader for Intel's GPUs. That loads all vendors' drivers, so a child does."""

from __future__ import annotations

import ctypes
import sys
from ctypes import byref, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any

_LOADER = "libOpenCL.so.1"
_INTEL = 0x8086
_DEVICE_TYPE_GPU = 1 << 2
_DEVICE_VENDOR_ID = 0x1001
_MOST_HANDLES = 64


def probe() -> dict[str, Any]:
    # torch's wheel brings a loader, and oneDNN uses that one.
    own = Path(sys.prefix, "lib", _LOADER)
    try:
        loader = ctypes.CDLL(str(own) if own.exists() else _LOADER)
    except OSError as error:
        return {"error": str(error), "gpus": 0}

    def handles(function: str, *owner: object) -> list[c_void_p]:
        """With nothing to list, these calls fail."""
        found, count = (c_void_p * _MOST_HANDLES)(), c_uint32()
        failed = getattr(loader, function)(*owner, _MOST_HANDLES, found, byref(count))
        return [] if failed else [c_void_p(handle) for handle in found[: count.value]]

    def is_intels(device: c_void_p) -> bool:
        vendor = c_uint32()
        size = c_size_t(ctypes.sizeof(vendor))
        loader.clGetDeviceInfo(device, _DEVICE_VENDOR_ID, size, byref(vendor), None)
        return vendor.value == _INTEL

    gpus = [
        device
        for platform in handles("clGetPlatformIDs")
        for device in handles("clGetDeviceIDs", platform, c_uint64(_DEVICE_TYPE_GPU))
    ]
    return {"error": None, "gpus": sum(map(is_intels, gpus))}
