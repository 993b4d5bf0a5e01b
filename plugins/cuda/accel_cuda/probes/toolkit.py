"""The nvcc and the gcc that torch would build another engine's extensions with."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

_DEFAULT_HOME = "/usr/local/cuda"


def probe() -> dict[str, Any]:
    home, chosen_by = _toolkit_home()
    nvcc = home / "bin" / "nvcc"
    # torch passes CC on to nvcc, which otherwise runs the gcc on PATH.
    host = shutil.which(os.environ.get("CC") or "gcc")
    is_gcc = "Free Software Foundation" in _output(host, "--version")
    header = "cuda_runtime.h"
    includes = [home / "include", *home.glob("targets/*/include"), Path("/usr/include")]
    searched = [includes[0], includes[-1], *map(Path, os.environ.get("CPATH", "").split(":"))]
    return {
        "home": str(home),
        "chosen_by": chosen_by,
        "path": str(nvcc) if nvcc.exists() else None,
        "version": _first(r"\bV([0-9]+(?:\.[0-9]+)+)", _output(nvcc, "--version")),
        "gcc_path": host,
        "gcc": _output(host, "-dumpfullversion", "-dumpversion").strip() if is_gcc else None,
        "headers": next((str(path) for path in includes if (path / header).exists()), None),
        "headers_on_path": any((path / header).exists() for path in searched),
    }


def _toolkit_home() -> tuple[Path, str]:
    """The toolkit's folder and what selects it, in the order of `torch.utils.cpp_extension`."""
    for variable in ("CUDA_HOME", "CUDA_PATH"):
        if os.environ.get(variable):
            return Path(os.environ[variable]), variable
    if on_path := shutil.which("nvcc"):
        return Path(on_path).parent.parent, "PATH"
    return Path(_DEFAULT_HOME), "the default folder"


def _output(program: str | Path | None, *arguments: str) -> str:
    if program is None:
        return ""
    try:
        result = subprocess.run([program, *arguments], capture_output=True, check=False)
    except OSError:
        return ""
    return result.stdout.decode(errors="replace")


def _first(pattern: str, text: str) -> str | None:
    found = re.search(pattern, text)
    return found[1] if found else None
