"""Runs the GPU check from a checkout, with no install and no network.

Backends are found through entry points, which only an install writes. This writes them to a
temporary folder, and unpacks there the wheels of `fetch_wheels.py`. That folder and the sources
go on the path of the check and of its children.
"""

import os
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from importlib.metadata import distributions
from pathlib import Path

from fetch_wheels import BROUGHT, ROOT, package_name, read_project, wheel_folder

CANNOT_RUN = 3
PYTHON_VERSION = sysconfig.get_python_version()


def write_entry_points(project: dict, folder: str) -> None:
    name, version = project["name"], project["version"]
    record = Path(folder, f"{name.replace('-', '_')}-{version}.dist-info")
    record.mkdir()
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    points = (f"{key} = {module}" for key, module in project["entry-points"]["accel"].items())
    (record / "entry_points.txt").write_text("\n".join(["[accel]", *points]))


def what_is_missing(project: dict, folder: str) -> str:
    """What this Python lacks even with the wheels, and how to get it; or nothing."""
    path = [folder, *sys.path]
    names = map(package_name, project["dependencies"])
    missing = {name for name in names if not any(distributions(name=name, path=path))}
    if own := missing & BROUGHT:
        return f"{', '.join(sorted(own))}. Use a Python that has torch and transformers."
    if missing:
        return (
            f"{', '.join(sorted(missing))}. On a machine with a network, run `python3 "
            f"scripts/fetch_wheels.py --python-version {PYTHON_VERSION} --machine "
            f"{os.uname().machine}`, and copy its .wheels folder to {ROOT}."
        )
    return ""


def main() -> int:
    config = read_project()
    project, packages = config["project"], config["tool"]["scikit-build"]["wheel"]["packages"]
    with tempfile.TemporaryDirectory() as folder:
        # They come before the machine's own packages, because their versions go together.
        for wheel in wheel_folder(PYTHON_VERSION).glob("*.whl"):
            if wheel.stem.endswith(("-any", os.uname().machine)):
                with zipfile.ZipFile(wheel) as archive:
                    archive.extractall(folder)
        if missing := what_is_missing(project, folder):
            print(f"{sys.executable} lacks {missing}", file=sys.stderr)
            return CANNOT_RUN
        write_entry_points(project, folder)
        sources = [str((ROOT / package).parent) for package in packages]
        path = os.pathsep.join(filter(None, [folder, *sources, os.environ.get("PYTHONPATH")]))
        command = [sys.executable, "-m", "accel.testing.gpu_check", *sys.argv[1:]]
        return subprocess.call(command, env={**os.environ, "PYTHONPATH": path})


if __name__ == "__main__":
    sys.exit(main())
