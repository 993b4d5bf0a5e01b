"""The cards that a launch will see, worked out from what NVML and libcuda said."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Mapping, Sequence
from typing import Any

from accel.spi import Facts, ProbeFailed
from accel_cuda.capability import capability_text
from accel_cuda.compatibility import coverage

Card = dict[str, Any]

#: What cuInit answers when CUDA_VISIBLE_DEVICES leaves no card, and when it repeats one.
_NOTHING_VISIBLE = (100, 101)
#: The two forms of Docker's `--gpus` that pick cards.
_GPU_COUNT = re.compile(r"(?:count=)?([0-9]{1,9})")
_GPU_INDICES = re.compile(r"device=([0-9]+(?:,[0-9]+)*)")


def cuda(facts: Facts) -> dict[str, Any]:
    """The `cuda` fact."""
    nvml: dict[str, Any] = {}
    with contextlib.suppress(ProbeFailed):  # libcuda alone can describe the cards
        nvml = facts["nvml"] or {}
    libcuda = facts["libcuda"] or {}
    installed = [card for card in nvml.get("cards", ()) if card.get("capability")]
    asked_for = _asked_for(facts["launch"]["container"] or {})
    granted = _granted(installed, asked_for)
    setting = facts["env"].get("CUDA_VISIBLE_DEVICES")
    visible, ignored = select_visible(granted, setting)
    # The driver's own answer is the truth, unless a script has since changed which cards it sees.
    probed_with = libcuda.get("visible_devices")
    is_current = probed_with == setting and granted == installed
    was_hidden = libcuda.get("init") in _NOTHING_VISIBLE and probed_with not in (None, setting)
    if libcuda.get("devices") is not None and is_current:
        visible = [_with_nvml(device, installed) for device in libcuda["devices"]]
    architectures = _architectures(facts)
    cards = [
        card
        | {
            "index": index,
            "capability_text": capability_text(card["capability"]),
            "coverage": coverage(card["capability"], architectures),
        }
        for index, card in enumerate(visible)
    ]
    usable = [card for card in cards if card["coverage"] not in ("too-old", "too-new")]
    return {
        "started": libcuda.get("init") == 0 or (was_hidden and bool(cards)),
        "driver": nvml.get("driver") or facts["nvidia"]["kernel_module"],
        "installed": len(granted),
        "lacking": _lacking(installed, asked_for),
        "indices": ",".join(str(card["index"]) for card in granted),
        "ignored": ignored if installed else None,
        "empty_mig": [card["index"] for card in installed if card["mig_instances"] == []],
        "cards": cards,
        "usable": usable,
        "used": _used(facts["launch"], cards, usable),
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


def _asked_for(container: Mapping[str, Any]) -> str | None:
    """A container's cards, as a value of `--gpus`. A pod gives a count, and CDI gives indices."""
    resource = "nvidia.com/gpu="
    named = [d.removeprefix(resource) for d in container.get("devices", ()) if resource in d]
    if not named:
        return container.get("gpus")
    return named[-1] if container.get("kind") == "kubernetes" else f"device={','.join(named)}"


def _lacking(installed: list[Card], gpus: str | None) -> int:
    """How many of the cards that a container asks for are not there."""
    if count := _GPU_COUNT.fullmatch(gpus or ""):
        return max(int(count[1]) - len(installed), 0)
    listed = _GPU_INDICES.fullmatch(gpus or "")
    return len(set(listed[1].split(",")) - {str(c["index"]) for c in installed}) if listed else 0


def _granted(installed: list[Card], gpus: str | None) -> list[Card]:
    """The cards that Docker's `--gpus 2` or `--gpus device=1,3` hands over, counted from 0 anew."""
    if count := _GPU_COUNT.fullmatch(gpus or ""):
        return installed[: int(count[1])]
    if listed := _GPU_INDICES.fullmatch(gpus or ""):
        chosen = [card for card in installed if str(card["index"]) in listed[1].split(",")]
        return [card | {"index": index} for index, card in enumerate(chosen)]
    return installed


def _used(launch: Mapping[str, Any], cards: list[Card], usable: list[Card]) -> list[Card]:
    """The cards that this host's ranks get. Only Accel passes over one that torch cannot use."""
    first = launch["device"].partition(":")[2]
    offered = usable if launch["engine"] == "accel" else cards
    onward = [card for card in offered if not first.isdecimal() or card["index"] >= int(first)]
    return onward[: launch["local_world_size"]]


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
