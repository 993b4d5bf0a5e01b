"""Probes of compiled code: the C compiler, build caches, and extensions that link to torch."""

from __future__ import annotations

import ctypes
import os
import re
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from accel.spi import Facts

#: Python.h is looked for and not read, since reading it would triple the time.
_SOURCE = b"""
#include <stdlib.h>
#if !__has_include(<Python.h>)
#error Python.h was not found
#endif
void *allocate(void) { return malloc(1); }
"""
_COMPILE_TIMEOUT_S = 10
_ERROR_CHARACTERS = 300
#: How the loader reports the lack of a C++ name in torch's namespaces, or of a library of torch's.
_MISSING_FROM_TORCH = re.compile(
    r"undefined symbol: _Z[A-Z]*(2at|3c10|5torch|6caffe2)\w+|lib(c10|torch)\w*\.so: cannot open"
)


def compiler() -> dict[str, Any]:
    """Find the compiler and Python's headers as Triton does, and build a small module with them."""
    named = os.environ.get("CC")
    cc = (shutil.which("gcc") or shutil.which("clang")) if named is None else shutil.which(named)
    scheme = sysconfig.get_default_scheme().replace("posix_local", "posix_prefix")
    include = sysconfig.get_paths(scheme)["include"]
    error = _build_error(cc, include) if cc else None
    return {
        "cc": cc,
        "include": include,
        "headers": Path(include, "Python.h").exists(),
        "builds": bool(cc) and error is None,
        "error": error,
    }


def _build_error(cc: str, include: str) -> str | None:
    try:
        with tempfile.TemporaryDirectory() as folder:
            command = [cc, "-xc", "-", "-shared", "-fPIC", f"-I{include}", "-o", f"{folder}/a.so"]
            result = subprocess.run(
                command, input=_SOURCE, capture_output=True, timeout=_COMPILE_TIMEOUT_S, check=False
            )
    except OSError as error:
        return str(error)
    output = result.stderr.decode(errors="replace").strip()[:_ERROR_CHARACTERS]
    return (output or f"exit status {result.returncode}") if result.returncode else None


def caches() -> dict[str, Any]:
    """Where Triton and torch keep what they compile, and whether they could write there."""
    home = os.path.expanduser("~")  # noqa: PTH111 - pathlib raises for a user with no home
    triton = Path(os.environ.get("TRITON_HOME") or home, ".triton", "cache")
    torch = Path(os.environ.get("XDG_CACHE_HOME") or f"{home}/.cache", "torch_extensions")
    return {
        "triton": _folder(os.environ.get("TRITON_CACHE_DIR") or triton),
        "extensions": _folder(os.environ.get("TORCH_EXTENSIONS_DIR") or torch),
    }


def _folder(name: str | Path) -> dict[str, Any]:
    path = Path(name).absolute()
    nearest = next(filter(os.path.exists, (path, *path.parents)))
    writable = nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)
    return {"path": str(path), "writable": writable}


def extensions(facts: Facts) -> list[dict[str, str]]:
    """Load each known extension's libraries after torch, and list those that do not fit it."""
    from importlib.metadata import files

    from accel.validation.core import EXTENSIONS

    try:
        import torch  # noqa: F401 - it loads the libraries that extensions link to
    except Exception:
        return []  # the torch_import probe reports that
    broken = []
    for name in sorted(facts["packages"].keys() & EXTENSIONS):
        for library in (file for file in files(name) or () if file.suffix == ".so"):
            if error := _mismatch(str(library.locate())):
                version = facts["packages"][name]
                broken.append(
                    {"name": name, "version": version, "file": str(library), "error": error}
                )
                break
    return broken


def _mismatch(library: str) -> str | None:
    try:
        ctypes.CDLL(library)
    except OSError as error:
        missing = _MISSING_FROM_TORCH.search(str(error))
        return missing[0] if missing else None
    return None
