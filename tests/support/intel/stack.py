"""Where Intel's software lies, a cache of its slow results, and processes that can load it."""

import hashlib
import json
import multiprocessing
import os
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[3]
FOLDER = Path(os.environ.get("INTEL_STACK", REPOSITORY / ".venv-intel")).resolve()
DEBIAN, WHEELS, CACHE = FOLDER / "debian", FOLDER / "wheels", FOLDER / "cache"
VLLM_KERNELS = FOLDER / "vllm/vllm_xpu_kernels"
DEBIAN_LIBRARIES = DEBIAN / "usr/lib/x86_64-linux-gnu"
WHEEL_LIBRARIES = WHEELS / "lib"
#: Debian sid's programs and libraries need its own C library, and so its loader.
LOADER = [
    DEBIAN_LIBRARIES / "ld-linux-x86-64.so.2",
    *("--library-path", f"{DEBIAN_LIBRARIES}:{WHEEL_LIBRARIES}"),
]
_NULL_MODE = {
    "NEOReadDebugKeys": "1",
    # This mode submits work to nothing. Modes 2 and 4 would connect to a simulator.
    "SetCommandStreamReceiver": "5",
    # The driver crashes in that mode without these three.
    "UseAubStream": "0",
    "UseBindlessMode": "0",
    "UseExternalAllocatorForSshAndDsh": "0",
    "NEO_CACHE_PERSISTENT": "0",
    # SYCL's second adapter cannot make a context there.
    "SYCL_UR_USE_LEVEL_ZERO_V2": "0",
    "ZE_ENABLE_ALT_DRIVERS": str(DEBIAN_LIBRARIES / "libze_intel_gpu.so.1"),
    "OCL_ICD_VENDORS": str(DEBIAN_LIBRARIES / "intel-opencl/libigdrcl.so"),
}
_NULL_MODE_TIMEOUT_S = 240


@dataclass(frozen=True)
class Card:
    #: The driver's name for the chip, and its slices, subslices and execution units.
    chip: str
    topology: str
    device_id: str


CARDS = {
    "A770": Card("dg2-g10-c0", "8x4x16", "56a0"),
    "B580": Card("bmg-g21", "5x4x8", "e20b"),
    "B50": Card("bmg-g21", "4x4x8", "e212"),
    "B60": Card("bmg-g21", "5x4x8", "e211"),
    "B70": Card("bmg-g31", "8x4x8", "e223"),
    "Panther Lake": Card("ptl-h", "2x6x8", "b080"),
    "Lunar Lake": Card("lnl-m", "2x4x8", "64a0"),
    "Meteor Lake": Card("mtl-h", "2x4x16", "7d55"),
    "Arrow Lake": Card("arl-h", "2x4x16", "7d51"),
    "Max": Card("pvc", "8x8x8", "0bda"),
}


def cached(kind, inputs, compute):
    """The bytes that `compute` gives, kept under the hash of all that they depend on."""
    digest = hashlib.sha256(repr(inputs).encode()).hexdigest()
    file = CACHE / kind / digest
    if not file.exists():
        result = compute()
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as unfinished:
            unfinished.write(result)
        Path(unfinished.name).replace(file)
    return file.read_bytes()


def on_null_driver(card, function, *arguments, **environ):
    """Calls `module:function` with no network, where Intel's driver pretends to have the card.

    The driver executes nothing there, so the function must never wait for a queue.
    """
    own = CARDS[card]
    pretence = {
        "ProductFamilyOverride": own.chip,
        "HardwareInfoOverride": own.topology,
        "ForceDeviceId": own.device_id,
    }
    module, name = function.split(":")
    # The driver may hang while it unloads.
    program = (
        f"import json, os, {module}; "
        f"print(json.dumps({module}.{name}(*{arguments!r})), flush=True); os._exit(0)"
    )
    finished = subprocess.run(
        ["unshare", "-Urn", *LOADER, "--argv0", sys.executable, sys.executable, "-c", program],
        env=os.environ | _NULL_MODE | pretence | environ,
        cwd=REPOSITORY,
        capture_output=True,
        text=True,
        timeout=_NULL_MODE_TIMEOUT_S,
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return json.loads(finished.stdout.splitlines()[-1])


@contextmanager
def intel_child():
    """Gives a function that calls another in a child, which has Intel's Triton and CPU runtime."""
    environ = {
        "LD_LIBRARY_PATH": WHEEL_LIBRARIES,
        "OCL_ICD_FILENAMES": WHEEL_LIBRARIES / "libintelocl.so",
        "OCL_ICD_VENDORS": CACHE / "no other drivers",
        "OMP_NUM_THREADS": 1,
        "TRITON_CACHE_DIR": CACHE / "triton",
        # Otherwise moving a kernel in its file would change its SPIR-V, and miss the cache.
        "TRITON_DISABLE_LINE_INFO": 1,
    }
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start_child) as child:
        with pytest.MonkeyPatch.context() as patch:
            patch.delenv("TRITON_INTERPRET", raising=False)
            for name, value in environ.items():
                patch.setenv(name, str(value))
            child.submit(int).result()
        yield lambda function, *arguments: child.submit(function, *arguments).result()


def _start_child():
    sys.path.insert(0, sysconfig.get_path("platlib", vars={"platbase": WHEELS}))
    from tests.support.intel import old_triton

    old_triton.modernize()
