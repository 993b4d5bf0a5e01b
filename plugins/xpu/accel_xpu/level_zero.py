"""Asks the Level Zero loader for its GPUs. A driver can crash or hang, so this runs in a child.

The driver itself applies ZE_AFFINITY_MASK and ZE_FLAT_DEVICE_HIERARCHY to what it reports.
"""

from __future__ import annotations

import contextlib
import ctypes
import uuid
from collections.abc import Callable
from ctypes import byref, c_char, c_uint8, c_uint32, c_uint64, c_void_p
from typing import Any, ClassVar

from accel_xpu.cards import INTEL

LOADER = "libze_loader.so.1"
GPU_DRIVER = "libze_intel_gpu.so.1"

_INIT_GPU_ONLY = 1
_DEVICE_TYPE_GPU = 1
_DEVICE_INTEGRATED = 1 << 0
_MODULE_FP16 = 1 << 0
_MODULE_FP64 = 1 << 1
_DOT_PRODUCT_DPAS = 1 << 1
_NAME = c_char * 256
_UUID = c_uint8 * 16


class _Properties(ctypes.Structure):
    """How each structure in ze_api.h begins: its type, and a link to an extension of it."""

    STYPE: ClassVar[int]
    _fields_: ClassVar[Any] = (("stype", c_uint32), ("next", c_void_p))

    def __init__(self, extension: _Properties | None = None) -> None:
        super().__init__(self.STYPE, ctypes.addressof(extension) if extension else None)


class _Driver(_Properties):
    STYPE = 0x1
    _fields_ = (("uuid", _UUID), ("version", c_uint32))


class _Device(_Properties):
    STYPE = 0x3
    _fields_ = (
        *((name, c_uint32) for name in ("type", "vendor", "id", "flags", "tile", "clock")),
        ("largest_allocation", c_uint64),
        *((name, c_uint32) for name in ("contexts", "priority", "threads_per_eu", "simd_width")),
        *((name, c_uint32) for name in ("eus_per_subslice", "subslices_per_slice", "slices")),
        ("timer_resolution", c_uint64),
        ("timestamp_bits", c_uint32 * 2),
        ("uuid", _UUID),
        ("name", _NAME),
    )


class _Module(_Properties):
    STYPE = 0x5
    _fields_ = (
        ("spirv_version", c_uint32),
        ("flags", c_uint32),
        ("rounding_flags", c_uint32 * 3),
        ("buffer_sizes", c_uint32 * 2),
        ("kernel_uuid", _UUID),
    )


class _Memory(_Properties):
    STYPE = 0x7
    _fields_ = (
        *((name, c_uint32) for name in ("flags", "clock", "bus_width")),
        ("size", c_uint64),
        ("name", _NAME),
    )


class _DotProduct(_Properties):
    """Intel's extension of the module properties. DPAS is the instruction of the XMX units."""

    STYPE = 0x30013
    _fields_ = (("flags", c_uint32),)


class _UsableMemory(_Properties):
    """An extension of the device properties. An older driver leaves it at 0."""

    STYPE = 0x20041
    _fields_ = (("size", c_uint64),)


class _CallFailed(Exception):
    pass


def probe() -> dict[str, Any]:
    """The GPUs in the loader's order; with none, how far the loader and the driver got."""
    found: dict[str, Any] = {"loader_error": None, "driver_error": None, "error": None, "gpus": []}
    try:
        loader = ctypes.CDLL(LOADER)
    except OSError as error:
        return found | {"loader_error": str(error)}
    found["has_zes_init"] = hasattr(loader, "zesInit")

    def call(function: str, *arguments: object) -> None:
        if status := getattr(loader, function)(*arguments):
            raise _CallFailed(f"{function} returned {status:#x}")

    try:
        call("zeInit", _INIT_GPU_ONLY)
    except _CallFailed as failure:
        # The loader gives one status for a missing driver and for a driver without a device.
        return found | {"error": str(failure), "driver_error": _load_error(GPU_DRIVER)}
    try:
        return found | {"gpus": _gpus(call)}
    except _CallFailed as failure:
        return found | {"error": str(failure)}


def _load_error(library: str) -> str | None:
    try:
        ctypes.CDLL(library)
    except OSError as error:
        return str(error)
    return None


def _listed(call: Callable[..., None], function: str, blank: Any, *owner: c_void_p) -> list[Any]:
    """Level Zero's way to list things: ask for the count, then have copies of `blank` filled in."""
    count = c_uint32()
    call(function, *owner, byref(count), None)
    items = (type(blank) * count.value)(*[blank] * count.value)
    if items:
        call(function, *owner, byref(count), items)
    return list(items[: count.value])


def _handles(call: Callable[..., None], function: str, *owner: c_void_p) -> list[c_void_p]:
    return [c_void_p(handle) for handle in _listed(call, function, c_void_p(), *owner)]


def _gpus(call: Callable[..., None]) -> list[dict[str, Any]]:
    gpus = []
    for platform, driver in enumerate(_handles(call, "zeDriverGet")):
        properties = _Driver()
        call("zeDriverGetProperties", driver, byref(properties))
        version = properties.version
        shared = {
            "platform": platform,
            "driver_version": f"{version >> 24}.{version >> 16 & 0xFF}.{version & 0xFFFF}",
        }
        for handle in _handles(call, "zeDeviceGet", driver):
            device = _Device()
            call("zeDeviceGetProperties", handle, byref(device))
            if device.type == _DEVICE_TYPE_GPU and device.vendor == INTEL:
                tiles = _handles(call, "zeDeviceGetSubDevices", handle)
                described = [_describe(call, tile) | shared for tile in tiles]
                gpus.append(_describe(call, handle) | shared | {"tiles": described})
    return gpus


def _free_memory(call: Callable[..., None], handle: c_void_p) -> int | None:
    usable = _UsableMemory()
    with contextlib.suppress(_CallFailed):
        call("zeDeviceGetProperties", handle, byref(_Device(usable)))
    return usable.size or None


def _describe(call: Callable[..., None], handle: c_void_p) -> dict[str, Any]:
    device, dot_product = _Device(), _DotProduct()
    module = _Module(dot_product)
    call("zeDeviceGetProperties", handle, byref(device))
    call("zeDeviceGetModuleProperties", handle, byref(module))
    memories = _listed(call, "zeDeviceGetMemoryProperties", _Memory(), handle)
    xmx = bool(dot_product.flags & _DOT_PRODUCT_DPAS)
    return {
        "name": device.name.decode(errors="replace"),
        "device_id": f"{device.id:04x}",
        "uuid": str(uuid.UUID(bytes=bytes(device.uuid))),
        "integrated": bool(device.flags & _DEVICE_INTEGRATED),
        "memory": sum(memory.size for memory in memories),
        "free_memory": _free_memory(call, handle),
        "largest_allocation": device.largest_allocation,
        "execution_units": device.eus_per_subslice * device.subslices_per_slice * device.slices,
        "sub_group": device.simd_width,
        "xmx": xmx,
        "fp16": bool(module.flags & _MODULE_FP16),
        "bf16": xmx,  # GPUs without XMX only emulate it
        "fp64": bool(module.flags & _MODULE_FP64),
    }
