"""Puts oneCCL's questions to libfabric, with oneCCL's hints and defaults.

libfabric reads its variables once, so each probe sets them in a child process of its own.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Mapping
from ctypes import (
    POINTER,
    Structure,
    byref,
    c_char_p,
    c_int,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
)
from typing import Any

from accel.spi import Facts
from accel_xpu.oneccl.settings import QUEUE_SIZE, QUEUE_VARIABLES, SHM, provider_filter

_API_VERSION = 1 << 16 | 10
_TAGGED = 1 << 3
_CONTEXT = 1 << 59
_PROVIDERS_ONLY = 1 << 54
_ENDPOINT_RDM = 3
_PROGRESS_MANUAL = 2
_RESOURCE_MANAGEMENT = 2
#: Providers that only work on top of another, or that only watch one.
_LAYER_PREFIXES = ("ofi_", "off_")


# Each structure stops at the last field that is needed: libfabric allocates them all.
class _Endpoint(Structure):
    _fields_ = (("type", c_int),)


class _Domain(Structure):
    _fields_ = (
        ("domain", c_void_p),
        ("name", c_char_p),
        *((name, c_int) for name in ("threading", "control_progress", "data_progress")),
        ("resource_management", c_int),
    )


class _Fabric(Structure):
    _fields_ = (("fabric", c_void_p), ("name", c_char_p), ("provider", c_char_p))


class _Info(Structure):
    _fields_ = (
        ("next", c_void_p),
        ("capabilities", c_uint64),
        ("mode", c_uint64),
        ("address_format", c_uint32),
        ("address_lengths", c_size_t * 2),
        *((name, c_void_p) for name in ("source", "destination", "handle", "transmit", "receive")),
        ("endpoint", POINTER(_Endpoint)),
        ("domain", POINTER(_Domain)),
        ("fabric", POINTER(_Fabric)),
    )


class _Libfabric:
    def __init__(self, facts: Facts, wanted: str | None) -> None:
        oneccl: Mapping[str, Any] = facts["oneccl"]
        os.environ.update(facts["ccl_env"])
        os.environ.pop("FI_PROVIDER", None)
        defaults = {
            "FI_PROVIDER": wanted,
            "FI_PROVIDER_PATH": oneccl["default_provider_path"],
            **dict.fromkeys(QUEUE_VARIABLES, str(QUEUE_SIZE)),
        }
        for name, value in defaults.items():
            if value is not None:
                os.environ.setdefault(name, value)
        self._library = ctypes.CDLL(oneccl["libfabric"], ctypes.RTLD_GLOBAL)
        self._library.fi_dupinfo.restype = POINTER(_Info)

    @property
    def version(self) -> str:
        return "{}.{}".format(*divmod(self._library.fi_version(), 1 << 16))

    def loaded(self) -> list[str]:
        """Every provider that it found, whether or not it can work here."""
        return self._ask(None, _PROVIDERS_ONLY)

    def offers(self, provider: str | None) -> list[str]:
        """The providers that meet oneCCL's needs, the preferred one first."""
        hints = self._library.fi_dupinfo(None)
        info, domain = hints.contents, hints.contents.domain.contents
        info.capabilities, info.mode = _TAGGED, _CONTEXT
        info.endpoint.contents.type = _ENDPOINT_RDM
        domain.control_progress = domain.data_progress = _PROGRESS_MANUAL
        domain.resource_management = _RESOURCE_MANAGEMENT
        name = os.fsencode(provider) if provider else None
        info.fabric.contents.provider = name
        return self._ask(hints, 0)

    def _ask(self, hints: object, flags: int) -> list[str]:
        answer = c_void_p()
        if self._library.fi_getinfo(
            _API_VERSION, None, None, c_uint64(flags), hints, byref(answer)
        ):
            return []
        names, address = [], answer.value
        while address:
            info = _Info.from_address(address)
            names.append(info.fabric.contents.provider.decode(errors="replace"))
            address = info.next
        return list(dict.fromkeys(names))


def providers(facts: Facts) -> dict[str, Any]:
    """Which providers are installed and which would work, whatever FI_PROVIDER says."""
    try:
        fabric = _Libfabric(facts, None)
    except OSError as error:
        return {"error": str(error), "version": None, "loaded": [], "working": []}
    loaded = sorted(name for name in fabric.loaded() if not name.startswith(_LAYER_PREFIXES))
    # Asked for all at once, some builds answer with their favourite alone.
    working = [name for name in loaded if fabric.offers(name)]
    return {"error": None, "version": fabric.version, "loaded": loaded, "working": working}


def choice(facts: Facts) -> str | None:
    """The provider that oneCCL would get under FI_PROVIDER; None where it would get error -61."""
    given = facts["ccl_env"].get("FI_PROVIDER")
    wanted = provider_filter(facts["ccl_env"])
    try:
        fabric = _Libfabric(facts, wanted)
    except OSError:
        return None
    # oneCCL asks for a single provider by name, and leaves a list to libfabric's filter.
    name = SHM if wanted == SHM else None if given and "," in given else given
    return next(iter(fabric.offers(name)), None)
