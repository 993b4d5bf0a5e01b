"""Devices that are only described, such as `32x44.53GiB` or `2x24GB,80GiB`."""

from __future__ import annotations

import re
import sys

from accel.spi import Device, Finding, InputError

_UNITS = {"mib": 2**20, "gib": 2**30, "tib": 2**40, "mb": 10**6, "gb": 10**9, "tb": 10**12}
_GROUP = re.compile(
    r"(?:(?P<count>[0-9]{1,9})\s*[x*]\s*)?(?P<size>[0-9]{1,9}(?:\.[0-9]+)?)\s*(?P<unit>[a-z]+)"
)
_MOST_DEVICES = 65536


def described_devices(text: str) -> list[Device]:
    """Idle accelerators that compute in every dtype, in the order given."""
    sizes: list[int] = []
    for part in text.lower().split(","):
        group = _GROUP.fullmatch(part.strip())
        if group is None or group["unit"] not in _UNITS:
            raise _invalid(text, "COUNTxSIZE with a unit, such as 8x80GiB or 2x24GB,1x48GB")
        count, size = int(group["count"] or 1), int(float(group["size"]) * _UNITS[group["unit"]])
        if not (size and 0 < count <= _MOST_DEVICES - len(sizes)):
            raise _invalid(text, f"from 1 to {_MOST_DEVICES} devices, each with some memory")
        sizes += [size] * count
    return [
        Device(
            backend="device",
            index=index,
            name="a described device",
            torch_device="meta",
            total_memory=size,
            free_memory=size,
            dtypes=("bfloat16", "float16", "float32"),
        )
        for index, size in enumerate(sizes)
    ]


def described_host(size: int | None) -> Device:
    """An idle machine with this much memory, or with enough."""
    memory = size or sys.maxsize
    return Device(
        backend="host",
        name="a described host",
        torch_device="cpu",
        total_memory=memory,
        free_memory=memory,
        shares_host_memory=True,
    )


def _invalid(text: str, wanted: str) -> InputError:
    message = f"--devices cannot be {text!r}."
    return InputError(Finding.error("setting-invalid", message, f"It has to be {wanted}."))
