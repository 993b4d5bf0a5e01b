"""Runs the GPU check from a checkout, with no install and no network.

Backends are found through entry points, which only an install writes. This writes them to a
temporary folder and puts that, with the sources, on the path of the check and of its children.
"""

import importlib.util
import os
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
#: What the check imports, and the package that has each.
NEEDS = {"torch": "torch", "transformers": "transformers", "pluggy": "pluggy", "yaml": "pyyaml"}
CANNOT_RUN = 3


def main() -> int:
    missing = [package for name, package in NEEDS.items() if not importlib.util.find_spec(name)]
    if missing:
        print(
            f"{sys.executable} lacks {', '.join(missing)}. Use another Python, or copy what "
            f"`pip install --target DIR {' '.join(missing)}` writes and put DIR on PYTHONPATH.",
            file=sys.stderr,
        )
        return CANNOT_RUN
    config = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    project, packages = config["project"], config["tool"]["scikit-build"]["wheel"]["packages"]
    with tempfile.TemporaryDirectory() as folder:
        name, version = project["name"], project["version"]
        record = Path(folder, f"{name.replace('-', '_')}-{version}.dist-info")
        record.mkdir()
        (record / "METADATA").write_text(
            f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        )
        points = (f"{key} = {module}" for key, module in project["entry-points"]["accel"].items())
        (record / "entry_points.txt").write_text("\n".join(["[accel]", *points]))
        sources = [str((ROOT / package).parent) for package in packages]
        path = os.pathsep.join(filter(None, [folder, *sources, os.environ.get("PYTHONPATH")]))
        command = [sys.executable, "-m", "accel.testing.gpu_check", *sys.argv[1:]]
        return subprocess.call(command, env={**os.environ, "PYTHONPATH": path})


if __name__ == "__main__":
    sys.exit(main())
