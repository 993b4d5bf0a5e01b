"""Which torch builds suit which cards and drivers, and which gcc suits which nvcc."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from accel.spi import Facts, version_tuple

Version = tuple[int, ...]

#: Tegra parts, which run only code that was built for them, and whose code runs nowhere else.
_EMBEDDED = {(5, 3), (6, 2), (7, 2), (8, 7), (10, 1)}
_ARCHITECTURE = re.compile(r"(?P<kind>sm|compute)_(?P<major>\d+)(?P<minor>\d)(?P<suffix>[af]?)")


class _Wheel(NamedTuple):
    """A build on PyTorch's own index, for Linux on x86-64."""

    cuda: Version
    oldest_card: Version
    newest_card: Version


_CU126 = _Wheel((12, 6), (5, 0), (9, 9))
_CU128 = _Wheel((12, 8), (7, 0), (12, 9))
_CU128_FROM_TURING = _CU128._replace(oldest_card=(7, 5))
_CU130 = _Wheel((13, 0), (7, 5), (12, 9))
#: The newest release first, and each release's newest build first.
_WHEELS = {
    (2, 14): (_CU130, _CU126),
    (2, 13): (_CU130, _CU126),
    (2, 12): (_CU130, _CU126),
    (2, 11): (_CU130, _CU128_FROM_TURING, _CU126),
    (2, 10): (_CU130, _CU128, _CU126),
    (2, 9): (_CU130, _CU128, _CU126),
    (2, 8): (_CU128, _CU126),
}

#: From each version of nvcc on, the newest gcc that it works with. The source is Spack's CUDA build
#: rules. 11.5 accepts gcc 11, but fails on the std_function.h of 11.2 and later.
_NEWEST_GCC = (
    ((13, 0), "15"),
    ((12, 8), "14"),
    ((12, 4), "13"),
    ((12, 0), "12"),
    ((11, 6, 112), "11"),
    ((11, 4, 100), "11.1"),
    ((11, 1), "10"),
    ((11, 0), "9"),
)
_FIRST_UNKNOWN_NVCC = (13, 3)


def coverage(capability: Sequence[int], architectures: Sequence[str] | None) -> str | None:
    """How a torch build serves a card: native, ptx, too-old or too-new; None if that is unknown."""
    card = tuple(capability)
    builds = [
        (found["kind"], (int(found["major"]), int(found["minor"])), found["suffix"])
        for found in filter(None, map(_ARCHITECTURE.fullmatch, architectures or ()))
    ]
    if not builds:
        return None
    for kind, built, suffix in builds:
        # Machine code also runs on later cards of its generation: sm_86 on an 8.9 card.
        carries_over = built[0] == card[0] and suffix != "a" and not _EMBEDDED & {built, card}
        if kind == "sm" and (built == card or (carries_over and built < card)):
            return "native"
    if any(kind == "compute" and built <= card and not suffix for kind, built, suffix in builds):
        return "ptx"
    return "too-new" if card > max(built for _, built, _ in builds) else "too-old"


def cuda_wheel(facts: Facts) -> dict[str, str] | None:
    """A torch build for this driver and these cards, of the installed release if there is one."""
    cards = [tuple(card["capability"]) for card in facts["cuda"]["cards"]]
    driver = version_tuple((facts["libcuda"] or {}).get("cuda"))
    if (facts["libcuda"] or {}).get("compat"):
        driver = _cuda_of_driver(facts["cuda"]["driver"])
    installed = version_tuple((facts["torch"] or {}).get("version"))[:2]
    for release in sorted(_WHEELS, key=lambda release: release != installed):
        fitting = [
            wheel
            for wheel in _WHEELS[release]
            if all(wheel.oldest_card <= card <= wheel.newest_card for card in cards)
            and (not driver or wheel.cuda[0] <= driver[0])
        ]
        if fitting:
            wheel = next((wheel for wheel in fitting if wheel.cuda <= driver), fitting[-1])
            return {
                "requirement": "torch=={}.{}.*".format(*release),
                "index": "https://download.pytorch.org/whl/cu{}{}".format(*wheel.cuda),
            }
    return None


def _cuda_of_driver(driver: str | None) -> Version:
    """The CUDA generation of a kernel driver, for where a compatibility library claims more."""
    first_drivers = ((580, (13, 0)), (525, (12, 0)), (0, (11, 0)))
    branch = version_tuple(driver)[:1]
    return next((cuda for first, cuda in first_drivers if branch >= (first,)), ())


def nvcc_host(facts: Facts) -> dict[str, Any] | None:
    """The newest gcc that the nvcc in use accepts, and a whole release that is safe to install."""
    nvcc = version_tuple((facts["nvcc"] or {}).get("version"))
    newest = next((gcc for first, gcc in _NEWEST_GCC if first <= nvcc < _FIRST_UNKNOWN_NVCC), None)
    if newest is None:
        return None
    major, *minor = version_tuple(newest)
    return {"newest_gcc": newest, "install": major - 1 if minor else major}
