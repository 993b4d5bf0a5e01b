"""Probes that behave, and misbehave, in the ways that real ones do."""

import os
import subprocess
import sys
import time
from pathlib import Path


def process():
    print("noise on stdout")
    return {"pid": os.getpid(), "marker": os.environ.get("MARKER")}


def doubled(facts):
    return 2 * facts["launch"]["world_size"]


def raises():
    raise OSError("no such driver")


def exits():
    print("giving up", file=sys.stderr, flush=True)
    os._exit(7)


def aborts():
    os.abort()


def returns_an_object():
    return object()


def hangs_with_a_child():
    child = subprocess.Popen(["sleep", "60"])
    Path(os.environ["MARKER"]).write_text(str(child.pid))
    child.wait()


def meets_another():
    """Returns only once a second probe is running too."""
    folder = Path(os.environ["MARKER"])
    (folder / str(os.getpid())).touch()
    while len(list(folder.iterdir())) < 2:
        time.sleep(0.01)
    return True
