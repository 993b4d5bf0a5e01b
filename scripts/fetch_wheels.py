"""Fetches the wheels that `gpu_check.py` needs on a GPU machine with no network.

They are the dependencies in pyproject.toml that torch and transformers do not bring.
Run it where pip works, and copy the checkout with its `.wheels` folder.
"""

import argparse
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
#: The machine's own: torch and transformers, and those of our dependencies that come with them.
BROUGHT = {
    "torch",
    "transformers",
    "huggingface-hub",
    "jinja2",
    "numpy",
    "pyyaml",
    "safetensors",
    "tokenizers",
}
#: pip matches each tag exactly. llguidance's wheels need glibc 2.31.
PLATFORMS = ("manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, 32)))


def read_project() -> dict:
    return tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))


def package_name(requirement: str) -> str:
    return re.sub(r"[_.]", "-", re.split(r"[^\w.-]", requirement)[0]).lower()


def wheel_folder(python_version: str) -> Path:
    return ROOT / ".wheels" / python_version


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python-version", default="3.12", help="the GPU machine's; default: 3.12")
    parser.add_argument("--machine", default=platform.machine(), help="its `uname -m`")
    options = parser.parse_args()
    if not re.fullmatch(r"3\.\d+", options.python_version):
        parser.error("--python-version has two numbers, as in 3.12")
    wanted = [
        r for r in read_project()["project"]["dependencies"] if package_name(r) not in BROUGHT
    ]
    folder = wheel_folder(options.python_version)
    with tempfile.TemporaryDirectory() as downloads:
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:"]
        pip += ["--constraint", str(ROOT / "constraints.txt"), "--dest", downloads]
        pip += ["--python-version", options.python_version]
        pip += [f"--platform={tag}_{options.machine}" for tag in PLATFORMS]
        if status := subprocess.call([*pip, *wanted]):
            return status
        folder.mkdir(parents=True, exist_ok=True)
        for old in folder.glob("*.whl"):
            old.unlink()
        for wheel in Path(downloads).glob("*.whl"):
            if package_name(wheel.name.partition("-")[0]) not in BROUGHT:
                shutil.copy(wheel, folder)
    sizes = [wheel.stat().st_size for wheel in folder.glob("*.whl")]
    print(f"{folder}: {len(sizes)} wheels, {sum(sizes) / 1e6:.1f} MB")
    return 0


if __name__ == "__main__":
    sys.exit(main())
