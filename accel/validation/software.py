"""Probes of the Python environment. Only `torch_import`, which runs in a child, imports torch."""

from __future__ import annotations

import ast
import contextlib
import fnmatch
import importlib.util
import os
import platform
import re
import shutil
import sys
from pathlib import Path
from typing import Any

from accel.spi import Facts
from accel.spi.text import exception_text

_METADATA_FOLDER = re.compile(r"(?P<name>[^-]+)-(?P<version>[^-]+).*\.(dist|egg)-info")


def python() -> dict[str, Any]:
    """This interpreter, and the one that the word `python` starts, if that is another."""
    on_path = shutil.which("python") or shutil.which("python3")
    # A venv's python is a link to the system's, so it is the folders that tell them apart.
    same = on_path and Path(on_path).parent.resolve() == Path(sys.executable).parent.resolve()
    kind = "system" if sys.prefix == sys.base_prefix else "venv"
    return {
        "executable": sys.executable,
        "version": platform.python_version(),
        "prefix": sys.prefix,
        "kind": "conda" if Path(sys.prefix, "conda-meta").is_dir() else kind,
        "other_on_path": None if same else on_path,
        "has_triton": importlib.util.find_spec("triton") is not None,
    }


def packages(facts: Facts) -> dict[str, str]:
    """The version of each distribution that some check asks for."""
    # Folder names hold both; importlib.metadata would open a file for each distribution.
    wanted = re.compile("|".join(map(fnmatch.translate, facts["package_patterns"])))
    found: dict[str, str] = {}
    for folder in sys.path:
        with contextlib.suppress(OSError), os.scandir(folder or ".") as entries:
            for parts in filter(None, (_METADATA_FOLDER.fullmatch(e.name) for e in entries)):
                name = re.sub(r"[_.]+", "-", parts["name"]).lower()
                if wanted.match(name):
                    found.setdefault(name, parts["version"])
    return dict(sorted(found.items()))


def torch_build() -> dict[str, Any] | None:
    """The constants in torch/version.py, with the package's folder; None without torch."""
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        return None
    folder = Path(spec.origin).parent
    build: dict[str, Any] = {"version": None, "path": str(folder)}
    with contextlib.suppress(OSError, SyntaxError):
        for statement in ast.parse((folder / "version.py").read_bytes()).body:
            match statement:
                case (
                    ast.Assign(targets=[ast.Name(id=name)], value=ast.Constant(value=value))
                    | ast.AnnAssign(target=ast.Name(id=name), value=ast.Constant(value=value))
                ):
                    build[name.strip("_")] = value
    return build


def torch_import() -> dict[str, Any]:
    """Really import torch: the error if that raises, and otherwise the transports it has."""
    try:
        import torch.distributed as distributed
    except (Exception, SystemExit) as error:
        return {"error": exception_text(error), "transports": []}
    names = distributed.Backend.backend_list if distributed.is_available() else []
    built = [name for name in names if getattr(distributed, f"is_{name}_available", bool)()]
    return {"error": None, "transports": built}
