"""Unpacks the oneCCL and libfabric libraries that `make test-oneccl` runs, from Intel's wheels.

Each release goes to `FOLDER/VERSION`, laid out as pip would lay it out. A whole install takes
1.8 GB, nearly all of it for GPU code, so only the libraries for host memory are kept.

    python scripts/install_oneccl.py .venv-oneccl
"""

import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

# The GPU wheel has the C API, and the CPU wheel has a libccl.so.1 that needs no SYCL runtime.
C_API = r"libccl\.so\.2|libccl_legacy_cpu\.so"
ENGINE = r"libccl\.so\.1"
FABRIC = r"libfabric\.so(\.1)?|(libfabric/)?lib(shm|tcp|rxm|verbs-1\.12)-fi\.so"

#: For each release, the wheels and the files to take from their `lib` folders.
RELEASES = {
    "2021.17.2": {
        "oneccl==2021.17.2": C_API,
        "oneccl-cpu==2021.17.2": ENGINE,
        "impi-rt==2021.17.2": rf"libmpi\.so\.12|{FABRIC}",
    },
    "2022.1.2": {
        "oneccl==2022.1.2": C_API,
        "oneccl-cpu==2022.1.2": ENGINE,
        "impi-rt==2021.19.3": r"libmpi\.so\.12",
        "modified-libfabric==2.6.14": FABRIC,
    },
}


def unpack(requirement: str, libraries: str, prefix: Path) -> None:
    with tempfile.TemporaryDirectory() as downloads:
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
        subprocess.run([*pip, "--dest", downloads, requirement], check=True)
        with zipfile.ZipFile(next(Path(downloads).glob("*.whl"))) as wheel:
            for member in wheel.namelist():
                if library := re.fullmatch(rf".*\.data/data/(lib/({libraries}))", member):
                    target = prefix / library[1]
                elif member.endswith(".dist-info/METADATA"):
                    target = prefix / "lib/python3/site-packages" / member
                else:
                    continue
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(wheel.read(member))


def main(folder: Path) -> None:
    for version, wheels in RELEASES.items():
        prefix = folder / version
        stamp = prefix / "installed"
        if stamp.exists() and stamp.read_text() == repr(wheels):
            continue
        shutil.rmtree(prefix, ignore_errors=True)
        for requirement, libraries in wheels.items():
            unpack(requirement, libraries, prefix)
        stamp.write_text(repr(wheels))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
