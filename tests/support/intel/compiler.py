"""Intel's graphics compiler, through ocloc: what a card would run of a Triton kernel."""

import functools
import json
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import yaml

from tests.support.intel.stack import CARDS, DEBIAN, LOADER, cached

#: Intel's Triton builds a kernel again, with twice the registers, if it spills more than this.
_REBUILD_ABOVE = 1000
_TWICE_THE_REGISTERS = "-cl-intel-256-GRF-per-thread"
#: Triton's name for each extension that it asks about.
_EXTENSIONS = {
    "has_subgroup_matrix_multiply_accumulate": "cl_intel_subgroup_matrix_multiply_accumulate",
    "has_subgroup_2d_block_io": "cl_intel_subgroup_2d_block_io",
    "has_bfloat16_conversions": "cl_intel_bfloat16_conversions",
}


@dataclass(frozen=True)
class Build:
    name: str
    local_bytes: int
    registers: int
    #: For each hardware thread, with any arrays that were left in memory.
    spilled_bytes: int
    xmx: bool
    float64: bool


def _ocloc(folder, *words):
    (program,) = DEBIAN.glob("usr/bin/ocloc-*")
    finished = subprocess.run(
        [*LOADER, program, *words], cwd=folder, capture_output=True, text=True
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


@functools.cache
def _release():
    """The file names of the driver's and the compiler's libraries hold their versions."""
    return sorted(file.name for name in ("libigc", "ocloc") for file in DEBIAN.rglob(f"{name}*"))


@functools.cache
def abilities(card, sub_group):
    """The card as Triton describes its target. `sub_group` is the width of the narrowest."""
    with tempfile.TemporaryDirectory() as folder:
        listed = _ocloc(folder, "query", "CL_DEVICE_EXTENSIONS", "-device", CARDS[card].chip)
    present = {name: extension in listed.split() for name, extension in _EXTENSIONS.items()}
    return {"sub_group_sizes": [size for size in (8, 16, 32) if size >= sub_group], **present}


def build(binary, card):
    """What the card runs in the end."""

    def with_options(options):
        inputs = binary.asm["spv"], binary.name, CARDS[card].chip, options
        found = cached("builds", (inputs, _release()), lambda: _compile(*inputs))
        return Build(name=binary.name, local_bytes=binary.metadata.shared, **json.loads(found))

    first = with_options("")
    return with_options(_TWICE_THE_REGISTERS) if first.spilled_bytes > _REBUILD_ABOVE else first


def _compile(spirv, name, chip, options):
    with tempfile.TemporaryDirectory() as scratch:
        folder, device = Path(scratch), ("-device", chip)
        (folder / "in.spv").write_bytes(spirv)
        files = ("-spirv_input", "-file", "in.spv", "-o", "out.bin")
        _ocloc(folder, "compile", *files, *device, "-options", options)
        _ocloc(folder, "disasm", "-file", "out.bin", "-dump", "parts", *device)
        kernels = yaml.safe_load((folder / "parts/.ze_info").read_text())["kernels"]
        assembly = (folder / f"parts/.text.{name}.asm").read_text()
    (needs,) = (kernel["execution_env"] for kernel in kernels if kernel["name"] == name)
    found = {
        "registers": needs["grf_count"],
        "spilled_bytes": needs.get("spill_size", 0) + needs.get("private_size", 0),
        "xmx": bool(re.search(r"\bdpasw?\.", assembly)),
        "float64": ":df" in assembly,
    }
    return json.dumps(found).encode()
