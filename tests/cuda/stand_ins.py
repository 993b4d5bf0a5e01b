"""Builds the stand-in driver libraries, and a torch package that only says how it was built."""

import importlib.util
import subprocess
from pathlib import Path

_HERE = Path(__file__).parent


def build_driver(folder):
    """Puts libcuda.so.1 and libnvidia-ml.so.1 in the folder."""
    triton = Path(importlib.util.find_spec("triton").origin).parent
    headers = triton / "backends" / "nvidia" / "include"
    for source, name in (("cuda", "libcuda.so.580.105.08"), ("nvml", "libnvidia-ml.so.1")):
        command = ["gcc", "-shared", "-fPIC", f"-I{headers}", _HERE / f"stand_in_{source}.c"]
        subprocess.run([*command, "-o", folder / name], check=True)
    (folder / "libcuda.so.1").symlink_to("libcuda.so.580.105.08")
    return folder


def write_torch_build(folder, cuda, architectures):
    """The two files of a torch wheel that are read without importing it."""
    (folder / "lib").mkdir(parents=True, exist_ok=True)
    (folder / "__init__.py").touch()
    build = f"cu{cuda.replace('.', '')}" if cuda else "cpu"
    version = f"__version__ = '2.11.0+{build}'\ncuda: Optional[str] = {cuda!r}\n"
    (folder / "version.py").write_text(f"from typing import Optional\n{version}")
    strings = ["\x7fELF", "sm_count", "sm_90", architectures, "sm_%d", ""]
    (folder / "lib" / "libtorch_python.so").write_text("\0".join(strings))
    return folder
