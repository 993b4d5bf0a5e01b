"""What Triton for XPU needs to build its launcher, beyond what any Triton does."""

from __future__ import annotations

import contextlib
import csv
import importlib.metadata
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from accel_xpu.stack import TRITON

#: It holds every backend that a Triton was built with.
_COMPILER_LIBRARY = "libtriton.so"
#: In Triton's order.
_COMPILERS = ("icpx", "clang++", "g++")
_SOURCE = b"""
#if !__has_include(<level_zero/ze_api.h>)
#error level_zero/ze_api.h was not found
#endif
"""
_TIMEOUT_S = 10


def probe() -> dict[str, Any]:
    """The C++ compiler, and its first complaint on building against Level Zero as Triton does."""
    names = filter(None, (os.environ.get("CXX"), *_COMPILERS))
    cxx = next(filter(None, map(shutil.which, names)), None)
    return {"cxx": cxx, "error": _build_error(cxx) if cxx else None, "damaged": _damaged()}


def _damaged() -> str | None:
    """Intel's Triton, if its compiler is no longer the file that pip installed."""
    for name in TRITON:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            package = importlib.metadata.distribution(name)
            # Not its `files`, which leaves out those that are gone.
            for path, _, size in csv.reader((package.read_text("RECORD") or "").splitlines()):
                if path.endswith(_COMPILER_LIBRARY) and size:
                    file = Path(str(package.locate_file(path)))
                    return None if file.exists() and file.stat().st_size == int(size) else name
    return None


def _build_error(cxx: str) -> str | None:
    sdk = os.environ.get("LEVEL_ZERO_V1_SDK_PATH") or os.environ.get("ZE_PATH", "/usr/local")
    # The SYCL runtime's wheel puts this Python's own folders on the compiler's path.
    roots = [Path(sys.prefix)]
    if (triton := importlib.util.find_spec("triton")) and triton.origin:
        roots.append(Path(triton.origin).with_name("backends") / "intel")
    flags = [f"-I{sdk}/include", *(f for r in roots for f in (f"-I{r}/include", f"-L{r}/lib"))]
    with tempfile.TemporaryDirectory() as folder:
        command = [cxx, "-xc++", "-", "-shared", *flags, "-lze_loader", "-o", f"{folder}/a.so"]
        result = subprocess.run(
            command, input=_SOURCE, capture_output=True, timeout=_TIMEOUT_S, check=False
        )
    if not result.returncode:
        return None
    return result.stderr.decode(errors="replace").strip().partition("\n")[0] or "it printed nothing"
