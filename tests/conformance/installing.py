"""Plugins that are found as installed ones are: by the metadata of a distribution on the path."""

import os
import subprocess
import sys

HEADER = "from accel.spi import *\nACCEL_API_VERSION = 1\n"
BACKEND = """
def discover(facts):
    memory = dict(total_memory=2**30, free_memory=2**30)
    return Discovery((Device(backend="{0}", name="a {0}", torch_device="cpu", **memory),))

@hookimpl
def accel_backends():
    yield Backend(name="{0}", discover=discover, priority=-200)
"""


def install(folder, name, source):
    (folder / f"accel_{name}.py").write_text(source)
    metadata = folder / f"accel_{name}-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: accel-{name}\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(f"[accel]\n{name} = accel_{name}\n")


def python(folder, *arguments, **variables):
    """A Python that sees what is installed in the folder."""
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": str(folder), **variables},
        capture_output=True,
        text=True,
    )
