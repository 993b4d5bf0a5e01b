"""The cards that a launch will see, worked out from what NVML and libcuda said."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from typing import Any

from accel.spi import Facts
from accel.spi.validation import ProbeFailed
from accel_cuda.compatibility import coverage

Card = dict[str, Any]


def cuda(facts: Facts) -> dict[str, Any]:
    """The `cuda` fact."""
    nvml: dict[str, Any] = {}
    with contextlib.suppress(ProbeFailed):  # libcuda alone can describe the cards
        nvml = facts["nvml"] or {}
    libcuda = facts["libcuda"] or {}
    installed = [card for card in nvml.get("cards", ()) if card.get("capability")]
    setting = facts["env"].get("CUDA_VISIBLE_DEVICES")
    visible, ignored = select_visible(installed, setting)
    # The driver's own list is the truth, unless a script has changed the variable since.
    if libcuda.get("devices") is not None and libcuda["visible_devices"] == setting:
        visible = [_with_nvml(device, installed) for device in libcuda["devices"]]
    architectures = _architectures(facts)
    cards = [
        card
        | {
            "index": index,
            "capability_text": "{}.{}".format(*card["capability"]),
            "coverage": coverage(card["capability"], architectures),
        }
        for index, card in enumerate(visible)
    ]
    return {
        "driver": nvml.get("driver") or facts["nvidia"]["kernel_module"],
        "installed": len(installed),
        "indices": ",".join(str(card["index"]) for card in installed),
        "ignored": ignored if installed else None,
        "empty_mig": [card["index"] for card in installed if card["mig_instances"] == []],
        "cards": cards,
        "usable": [card for card in cards if card["coverage"] not in ("too-old", "too-new")],
        "architectures": architectures,
        "host_libcuda": next(
            (
                copy
                for copy in facts["nvidia"]["libcuda_copies"]
                if not copy["compat"] and not copy["stub"]
            ),
            None,
        ),
    }


def _architectures(facts: Facts) -> list[str] | None:
    found: list[str] | None = None
    with contextlib.suppress(ProbeFailed):  # the rules on torch say so; the driver's need no torch
        found = facts["torch_architectures"] or (facts["torch_cuda"] or {}).get("architectures")
    return found


def _instances(card: Card) -> list[Card]:
    return [card | instance for instance in card["mig_instances"] or ()]


def _cards_and_instances(installed: Sequence[Card]) -> list[Card]:
    return [each for card in installed for each in (card, *_instances(card))]


def _with_nvml(device: Card, installed: Sequence[Card]) -> Card:
    """libcuda's device, with the free memory and the form of UUID that only NVML gives."""
    for card in _cards_and_instances(installed):
        if (card["uuid"] or "").endswith(device["uuid"]):
            return device | {"uuid": card["uuid"], "free_memory": card["free_memory"]}
    return device | {"uuid": f"GPU-{device['uuid']}", "free_memory": None}


def select_visible(installed: Sequence[Card], setting: str | None) -> tuple[list[Card], str | None]:
    """The cards that CUDA_VISIBLE_DEVICES leaves, and the entry at which CUDA stops reading it."""
    if setting is None:
        return [seen for card in installed if (seen := _as_seen(card))], None
    visible: list[Card] = []
    for entry in setting.split(","):
        card = _named(installed, entry.strip())
        if card is None:
            return visible, entry
        if card in visible:  # CUDA refuses the whole list
            return [], entry
        visible.append(card)
    return visible, None


def _as_seen(card: Card) -> Card | None:
    """In place of a card in MIG mode, CUDA shows its first instance."""
    return card if card["mig_instances"] is None else next(iter(_instances(card)), None)


def _named(installed: Sequence[Card], entry: str) -> Card | None:
    if entry.startswith("MIG-GPU-"):  # the older form, MIG-<the card's UUID>/<instance>/<slice>
        entry = entry.removeprefix("MIG-").partition("/")[0]
    if entry.startswith(("GPU-", "MIG-")):
        known = _cards_and_instances(installed)
        matches = [card for card in known if (card["uuid"] or "").startswith(entry)]
    else:
        number = re.match(r"\+?[0-9]{1,9}", entry)
        matches = [card for card in installed if number and card["index"] == int(number[0])]
    if len(matches) != 1:
        return None
    return matches[0] if entry.startswith("MIG-") else _as_seen(matches[0])
