"""Which cards the installed torch has code for, and whether it can start CUDA."""

from __future__ import annotations

import contextlib
import mmap
import re
from pathlib import Path
from typing import Any

from accel.spi import Facts, exception_text

_ARCHITECTURE = rb"(?:sm|compute)_[0-9]+[af]?"
_ARCHITECTURE_LIST = re.compile(rb"%s(?: %s)*(?=\0)" % (_ARCHITECTURE, _ARCHITECTURE))


def architectures(facts: Facts) -> list[str] | None:
    """What `torch.cuda.get_arch_list()` gives, without the seconds that an import takes.

    That function returns a string constant of libtorch_python.so, which is found here by its form.
    """
    library = Path(facts["torch"]["path"], "lib", "libtorch_python.so")
    lists = []
    with (
        contextlib.suppress(OSError, ValueError),
        library.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        position = -1
        while (position := data.find(b"\0sm_", position + 1)) >= 0:
            if found := _ARCHITECTURE_LIST.match(data, position + 1):
                lists.append(found[0].decode().split())
    return max(lists, key=len, default=None)


def start() -> dict[str, Any]:
    """Have torch itself start CUDA, which catches what no other rule foresees."""
    import torch

    try:
        torch.cuda.init()
    except Exception as error:
        return {"error": exception_text(error), "architectures": None}
    return {"error": None, "architectures": torch.cuda.get_arch_list()}
