"""A card's compute capability, and the words for one that falls short."""

from __future__ import annotations

from accel.spi import Device

Capability = tuple[int, int]

BACKEND = "cuda"
TURING = (7, 5)
AMPERE = (8, 0)
ADA = (8, 9)
HOPPER = (9, 0)
BLACKWELL = (10, 0)


def capability_of(device: Device) -> Capability:
    major, minor = device.details["capability"]
    return major, minor


def capability_text(capability: Capability) -> str:
    return "{}.{}".format(*capability)


def shortfall(device: Device, needed: Capability) -> str:
    found = capability_text(capability_of(device))
    return f"needs compute capability {capability_text(needed)}, and {device.name} has {found}"
