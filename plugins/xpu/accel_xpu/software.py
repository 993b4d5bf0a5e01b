"""Probes of the software above the driver: torch.xpu, IPEX and the oneAPI runtime libraries."""

from __future__ import annotations

import contextlib
import importlib
import re
import site
import sys
from pathlib import Path
from typing import Any

from accel.spi import Facts, exception_text
from accel_xpu.runtime import torch_devices

#: Importing these registers the attention op, and the matmuls.
VLLM_MODULES = ("vllm_xpu_kernels._vllm_fa2_C", "vllm_xpu_kernels._xpu_C")
#: The libraries that a torch wheel and an installed oneAPI toolkit both bring.
_RUNTIME_LIBRARIES = ("libur_loader.so*", "libsycl.so*")
_RELEASE_IN_PATH = re.compile(r"(?<=/)20[0-9]{2}\.[0-9]+(?=[./]|$)")


def library_path(facts: Facts) -> list[Path]:
    """The folders in LD_LIBRARY_PATH."""
    return [Path(part) for part in facts["env"].get("LD_LIBRARY_PATH", "").split(":") if part]


def wheel_library_folders() -> list[Path]:
    """Where pip puts the libraries of Intel's wheels."""
    return [Path(sys.prefix, "lib"), Path(site.getuserbase(), "lib")]


def release_in(folder: Path) -> str | None:
    """The release in a toolkit's path, such as 2025.2 in /opt/intel/oneapi/compiler/2025.2/lib."""
    release = _RELEASE_IN_PATH.search(str(folder.resolve()))
    return release[0] if release else None


def toolkit_runtime(facts: Facts) -> dict[str, Any] | None:
    """The SYCL runtime that LD_LIBRARY_PATH puts first, unless that is this Python's own."""
    own = {folder.resolve() for folder in wheel_library_folders()}
    for folder in library_path(facts):
        if any(any(folder.glob(pattern)) for pattern in _RUNTIME_LIBRARIES):
            if folder.resolve() in own:
                return None
            return {"folder": str(folder), "version": release_in(folder)}
    return None


def torch_xpu() -> dict[str, Any]:
    """The devices as torch sees them, in the keys of the Level Zero probe."""
    try:
        import torch
    except Exception:
        return {"imported": False, "error": None, "gpus": []}  # the core's probe says why
    try:
        gpus = [_torch_gpu(torch.xpu, *each) for each in enumerate(torch_devices())]
    except Exception as error:
        return {"imported": True, "error": exception_text(error), "gpus": []}
    return {"imported": True, "error": None, "gpus": gpus}


def _torch_gpu(xpu: Any, index: int, properties: Any) -> dict[str, Any]:
    gpu = {"name": properties.name, "memory": properties.total_memory}
    with contextlib.suppress(RuntimeError):  # integrated GPUs and WSL may not tell
        gpu["free_memory"] = xpu.mem_get_info(index)[0]
    return gpu


def ipex_import() -> dict[str, Any]:
    """Import IPEX, which ends the whole process when it dislikes what it finds."""
    try:
        import intel_extension_for_pytorch as ipex

        return {"error": None, "xpu": bool(ipex._C._has_xpu())}
    except (Exception, SystemExit) as error:
        return {"error": exception_text(error), "xpu": False}


def vllm_kernels_import() -> str | None:
    """The error in importing vllm-xpu-kernels, whose libraries may crash beside another torch."""
    try:
        for module in ("torch", *VLLM_MODULES):
            importlib.import_module(module)
    except Exception as error:
        return exception_text(error)
    return None
