"""A made-up host for the live probes: a sysfs tree, a Level Zero driver and a Python's packages."""

import os
import re
import subprocess
import textwrap
from dataclasses import replace
from pathlib import Path

from accel.validation.launch import Launch
from accel.validation.probes import LiveFacts
from accel_xpu.checks import CHECKS
from accel_xpu.discovery import discover

GIB = 2**30
HEADERS = Path("/usr/include/level_zero")
_DEVICE_IDS = {"a770": 0x56A0, "b580": 0xE20B, "uhd770": 0x4680, "max1550": 0x0BD5}

TORCH = """
    from types import SimpleNamespace

    def _properties(index):
        return SimpleNamespace(name="Intel(R) Arc(TM) A770 Graphics", total_memory=15 * 2**30)

    xpu = SimpleNamespace(
        is_available=lambda: True,
        init=lambda: None,
        device_count=lambda: 1,
        get_device_properties=_properties,
        mem_get_info=lambda index: (14 * 2**30, 15 * 2**30),
    )
"""
TORCH_DISTRIBUTED = """
    class Backend:
        backend_list = ["xccl"]

    is_available = is_xccl_available = lambda: True
"""


def build_driver(folder):
    """Compile the stand-in, with an empty function for each other table that a loader wants."""
    assert HEADERS.is_dir(), "install Level Zero's loader and headers: apt install libze1 libze-dev"
    source = Path(__file__).with_name("stand_in_driver.c")
    declared = "".join(header.read_text() for header in HEADERS.glob("*_ddi.h"))
    getter = re.compile(r"\b(ze[rst]?Get\w+ProcAddrTable)\(")
    others = set(getter.findall(declared)) - set(getter.findall(source.read_text()))
    empty = folder / "empty_tables.c"
    empty.write_text("".join(f"int {name}(void) {{ return 0; }}\n" for name in sorted(others)))
    library = folder / "libstand_in.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source, empty], check=True)
    return library


class Host:
    def __init__(self, root, driver, monkeypatch):
        self.root, self.driver, self.monkeypatch = root, driver, monkeypatch
        self.site = root / "site-packages"
        self.site.mkdir()
        self.models = []
        self.add_function("0000:00:00.0", 0x060000, 0x8086)  # a host bridge is Intel's, but no GPU

    def add_function(self, address, pci_class, vendor, device_id=0):
        function = self.root / "sys/bus/pci/devices" / address
        function.mkdir(parents=True)
        for name, number in (("class", pci_class), ("vendor", vendor), ("device", device_id)):
            (function / name).write_text(f"{number:#06x}\n")
        return function

    def add_gpu(self, model, driver="i915", bar=16 * GIB, node=True, level_zero=True):
        """Returns the path of its render node."""
        number = len(list(self.root.glob("sys/bus/pci/devices/*/resource")))
        address = "0000:00:02.0" if model == "uhd770" else f"0000:{number + 3:02x}:00.0"
        function = self.add_function(address, 0x030000, 0x8086, _DEVICE_IDS[model])
        windows = [(0xA000_0000, 0xA0FF_FFFF), (0, 0), (64 * GIB, 64 * GIB + bar - 1)]
        rows = (f"{start:#018x} {end:#018x} {0x14220C:#018x}\n" for start, end in windows)
        (function / "resource").write_text("".join(rows))
        file = self.root / "dev/dri" / f"renderD{128 + number}"
        if driver:
            (function / "driver").symlink_to(f"../../../bus/pci/drivers/{driver}")
        if driver in ("i915", "xe"):
            (function / "drm" / file.name).mkdir(parents=True)
            if node:
                (file.parent / "by-path").mkdir(parents=True, exist_ok=True)
                file.touch()
                file.chmod(0o666)
                (file.parent / f"by-path/pci-{address}-render").symlink_to(f"../{file.name}")
        if level_zero:
            self.models.append(model)
        self.use_driver(",".join(self.models))
        return file

    def use_driver(self, gpus):
        self.monkeypatch.setenv("ZE_ENABLE_ALT_DRIVERS", os.fspath(self.driver))
        self.monkeypatch.setenv("STAND_IN_GPUS", gpus)

    def install(self, distribution, version, **modules):
        """`modules` maps `package` or `package__module` to source."""
        (self.site / f"{distribution.replace('-', '_')}-{version}.dist-info").mkdir(exist_ok=True)
        for name, source in modules.items():
            package, _, module = name.partition("__")
            (self.site / package).mkdir(exist_ok=True)
            (self.site / package / f"{module or '__init__'}.py").write_text(textwrap.dedent(source))

    def install_torch(self, version="2.13.0+xpu", source=TORCH):
        xpu = "20260100" if version.endswith("xpu") else None
        self.install(
            "torch",
            version,
            torch=source,
            torch__version=f"__version__ = {version!r}\nxpu = {xpu!r}\n",
            torch__distributed=TORCH_DISTRIBUTED,
        )

    def facts(self, launch=None, **options):
        # The stand-in is no OpenCL driver. `make test-intel` asks Intel's own.
        probes = [
            replace(p, when=lambda facts: False) if p.name == "xpu_opencl" else p
            for p in CHECKS.probes
        ]
        return LiveFacts(
            [replace(CHECKS, probes=tuple(probes))], launch or Launch(device="xpu"), **options
        )

    def discover(self, launch=None, **options):
        return discover(self.facts(launch, **options))
