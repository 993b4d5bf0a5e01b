"""ONEAPI_DEVICE_SELECTOR, which the SYCL runtime applies between Level Zero and torch."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

VARIABLE = "ONEAPI_DEVICE_SELECTOR"

_ANY = "*"
_LEVEL_ZERO = "level_zero"
_BACKENDS = (_LEVEL_ZERO, "opencl", "cuda", "hip", "native_cpu", "offload", _ANY)
#: A kind of device, a number or `*`. A number or `*` may be followed by two levels of tiles.
_DEVICE = re.compile(r"cpu|gpu|fpga|acc|\*(\.\*){0,2}|[0-9]{1,9}(\.[0-9]{1,9}|\.\*){0,2}")


@dataclass(frozen=True)
class _Term:
    backend: str
    device: str
    tile: str | None
    excludes: bool

    def names(self, index: int, tile: int | None) -> bool:
        """Whether it names this Level Zero GPU, or this tile of it."""
        return (
            self.backend in (_LEVEL_ZERO, _ANY)
            and (self.device == "gpu" or _is(self.device, index))
            and (tile is None if self.tile is None else tile is not None and _is(self.tile, tile))
        )


def _is(pattern: str, number: int) -> bool:
    return pattern == _ANY or (pattern.isdigit() and int(pattern) == number)


def _parse(selector: str) -> list[_Term]:
    """Raises ValueError, with the rest of a sentence about the selector, where SYCL would throw."""
    terms: list[_Term] = []
    for entry in filter(None, selector.lower().split(";")):
        excludes = entry.startswith("!")
        backend, _, devices = entry.removeprefix("!").partition(":")
        if backend not in _BACKENDS:
            raise ValueError(f"{entry!r} does not begin with a backend such as {_LEVEL_ZERO}")
        if not devices:
            raise ValueError(f"{entry!r} names a backend but no device")
        if ":" in devices:
            raise ValueError(f"{entry!r} has more than one colon")
        if terms and terms[-1].excludes and not excludes:
            raise ValueError(f"{entry!r} comes after a term with !, and those have to be last")
        for device in filter(None, map(str.strip, devices.split(","))):
            if not _DEVICE.fullmatch(device):
                raise ValueError(f"{device!r} is not a device's number, a kind of device or *")
            first, *tiles = device.split(".")
            terms.append(_Term(backend, first, tiles[0] if tiles else None, excludes))
    return terms


def fault(selector: str) -> dict[str, str] | None:
    """What is wrong with a selector and what was probably meant; None where it is valid."""
    try:
        _parse(selector)
    except ValueError as error:
        # sycl-ls prints devices as level_zero:gpu:2, and people copy that.
        numbers = re.search(r"(?:^|:)([0-9]+(?:,[0-9]+)*)\]?$", selector)
        return {"reason": str(error), "meant": f"{_LEVEL_ZERO}:{numbers[1] if numbers else 'gpu'}"}
    return None


def select(selector: str, gpus: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """The GPUs and tiles that a valid selector lets through."""
    terms = _parse(selector)
    excluding = [term for term in terms if term.excludes]
    including = [term for term in terms if not term.excludes] or _parse("*:*")
    selected = []
    for index, gpu in enumerate(gpus):
        for tile, device in ((None, gpu), *enumerate(gpu["tiles"])):
            if any(term.names(index, tile) for term in including) and not any(
                term.names(index, tile) or term.names(index, None) for term in excluding
            ):
                selected.append(device)
    return selected
