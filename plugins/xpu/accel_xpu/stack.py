"""Facts worked out from the probes: which GPUs torch will use, and which add-ons suit it."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Mapping
from typing import Any

from accel.spi import Facts, ProbeFailed, version_tuple
from accel_xpu import selector

IPEX = "intel-extension-for-pytorch"
TORCH_CCL = "oneccl-bind-pt"
#: Triton's distribution for XPU has had both names.
TRITON = ("triton-xpu", "pytorch-triton-xpu")
VLLM_KERNELS = "vllm-xpu-kernels"
#: The torch that each of its releases is built for, which its metadata does not state.
_VLLM_KERNELS_TORCH = {"0.1.12": (2, 13), "0.1.13": (2, 13), "0.1.16": (2, 14)}

_RENDER_NODE = re.compile(r"/dev/dri/renderD\d+")
_POD_GPUS = re.compile(r"gpu\.intel\.com/(?:i915|xe)=(\d{1,9})")
_ONE_NODE = re.compile(r"/dev/dri/(renderD|card)[0-9]+")


def may_have_gpu(facts: Facts) -> bool:
    """Whether Level Zero is worth asking."""
    kernel = facts["xpu_cards"]
    unseen = kernel["dxg"] or kernel["bus_hidden"] or "ZE_ENABLE_ALT_DRIVERS" in facts["env"]
    return bool(kernel["cards"] or unseen)


def in_other_image(facts: Facts) -> bool:
    """The launch runs in a container that was not looked into, so this host's software is moot."""
    try:
        facts["python"]
    except ProbeFailed:
        return True
    return False


def torch_has_xpu(facts: Facts) -> bool:
    torch = facts["torch"] or {}
    return bool(torch.get("xpu")) or "xpu" in (torch.get("version") or "")


def matches_torch(facts: Facts, package: str) -> bool:
    """The package is installed, and from the same minor release as torch."""
    release = version_tuple(facts["packages"].get(package))[:2]
    return bool(release) and release == version_tuple((facts["torch"] or {}).get("version"))[:2]


def reachable_cards(facts: Facts) -> list[Mapping[str, Any]]:
    """The cards whose device file the launch may open. A container's user is not this one."""
    needed = "exists" if facts["launch"]["container"] else "usable"
    return [card for card in facts["xpu_cards"]["cards"] if (card["node"] or {}).get(needed)]


def selector_fault(facts: Facts) -> dict[str, str] | None:
    return selector.fault(facts["env"].get(selector.VARIABLE, ""))


def visible_gpus(facts: Facts) -> dict[str, Any]:
    """Level Zero's GPUs after the selector: `used` in torch's order, and those `passed_over`."""
    gpus = facts["level_zero"]["gpus"] if facts["level_zero"] else []
    selected = []
    if not facts["xpu_selector_fault"]:
        selected = selector.select(facts["env"].get(selector.VARIABLE, ""), gpus)
    # torch takes one driver's discrete GPUs, and integrated ones only where there is no other.
    preferred = [gpu for gpu in selected if not gpu["integrated"]] or selected
    used = [gpu for gpu in preferred if gpu["platform"] == preferred[0]["platform"]]
    return {
        "used": used,
        "passed_over": [gpu for gpu in selected if gpu["integrated"] and gpu not in used],
        "discrete_numbers": [index for index, gpu in enumerate(gpus) if not gpu["integrated"]],
    }


def is_wanted(facts: Facts) -> bool:
    """/dev/dri is also how AMD's cards, and Vulkan, reach a container."""
    container = facts["launch"]["container"] or {}
    named = " ".join((container.get("image", ""), *container.get("devices", ())))
    if container.get("gpus") or re.search(r"rocm|vulkan|cpu|/dev/kfd", named):
        return False
    is_named = re.search(r"/dev/dri|gpu\.intel\.com|xpu|llm-scaler|sycl", named)
    return bool(is_named or facts["env"].keys() & {"ZE_AFFINITY_MASK", "ONEAPI_DEVICE_SELECTOR"})


def absent_nodes(facts: Facts) -> list[str]:
    """The render nodes that a container is given, and that no Intel GPU here has."""
    given = (facts["launch"]["container"] or {}).get("devices", ())
    nodes = {card["node"]["path"] for card in facts["xpu_cards"]["cards"] if card["node"]}
    return [path for path in given if _RENDER_NODE.fullmatch(path) and path not in nodes]


def mask_is_beyond(facts: Facts) -> bool:
    """A container's mask, which no probe has tried, names only GPUs that the host lacks."""
    mask = facts["env"].get("ZE_AFFINITY_MASK", "")
    if not facts["launch"]["container"] or not re.fullmatch(r"\d{1,9}(,\d{1,9})*", mask):
        return False
    gpus = (facts["level_zero"] or {}).get("gpus") or ()
    count = max(len(gpus), len(facts["xpu_cards"]["cards"]))
    return bool(gpus) and min(map(int, mask.split(","))) >= count


def gpu_count(facts: Facts) -> int:
    """The most GPUs that the launch can use. A script's container may get only some of them."""
    count, container = len(facts["xpu_gpus"]["used"]), facts["launch"]["container"]
    given = container["devices"] if container and not container["privileged"] else ()
    if limits := [int(found[1]) for found in map(_POD_GPUS.fullmatch, given) if found]:
        return min(count or sum(limits), sum(limits))
    if not given or not all(map(_ONE_NODE.fullmatch, given)):
        return count
    cards = facts["xpu_reachable"]
    if count > len(cards):  # the cards have tiles, so a node is not one GPU
        return count
    granted = sum(card["node"]["path"] in given for card in cards)
    # The host need not have Level Zero at all.
    return min(count or granted, granted)


def torch_add_ons(facts: Facts) -> dict[str, Any]:
    """The build of torch, and the versions of the packages that extend it to XPU."""
    packages = facts["packages"]
    return {
        "built": torch_has_xpu(facts),
        "triton": next((packages[name] for name in TRITON if name in packages), None),
        "ipex": packages.get(IPEX),
        "ipex_matches": matches_torch(facts, IPEX),
        "torch_ccl": packages.get(TORCH_CCL),
        "torch_ccl_matches": matches_torch(facts, TORCH_CCL),
    }


def ipex(facts: Facts) -> dict[str, Any]:
    """Whether IPEX may be imported for its XPU kernels. A crash of its probe is an answer too."""
    try:
        imported = facts["ipex_import"] or {"error": None, "xpu": False}
    except ProbeFailed as failure:
        imported = {"error": failure.reason, "xpu": False}
    return {"usable": imported["xpu"], "error": imported["error"]}


def _suitable_vllm_kernels(facts: Facts) -> list[str]:
    torch = version_tuple((facts["torch"] or {}).get("version"))[:2]
    return [release for release, needed in _VLLM_KERNELS_TORCH.items() if needed == torch]


def vllm_kernels_match(facts: Facts) -> bool:
    release = version_tuple(facts["packages"].get(VLLM_KERNELS))[:3]
    return release in map(version_tuple, _suitable_vllm_kernels(facts))


def vllm_kernels(facts: Facts) -> dict[str, Any]:
    """Whether vllm-xpu-kernels may be imported; and if it is installed and may not, why."""
    version, error = facts["packages"].get(VLLM_KERNELS), None
    if vllm_kernels_match(facts):
        try:
            error = facts["vllm_kernels_import"]
        except ProbeFailed as failure:
            error = failure.reason
    elif version:
        error = "it is not a release that Accel knows to be built for this torch."
    return {
        "version": version,
        "usable": bool(version) and not error,
        "error": error,
        "suitable": next(reversed(_suitable_vllm_kernels(facts)), None),
    }


def lacks_opencl(facts: Facts) -> bool:
    """Another vendor's driver may crash the probe, which says nothing about Intel's."""
    with contextlib.suppress(ProbeFailed):
        if found := facts["xpu_opencl"]:
            return not found["gpus"] and not in_other_image(facts)
    return False
