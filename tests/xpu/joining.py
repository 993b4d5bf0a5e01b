"""Two ranks join by the XPU plan, through the real init_process_group, over stand-in transports.

Run as a program, so that the stand-ins never touch the tests' own torch. Gloo on loopback does
the work behind both.
"""

import json
import multiprocessing
import os
import socket
import sys
from pathlib import Path
from types import SimpleNamespace

import torch
from torch import distributed
from torch.distributed import distributed_c10d as c10d

from accel.distributed.collectives import init_collectives
from accel.distributed.place import Place
from accel.spi import LaunchError
from accel_xpu.oneccl.plan import collective_plan
from tests.plugins import registry_of, toy_backend, toy_device
from tests.validation.machines import changed
from tests.xpu.machines import facts_of, pair

BINDINGS = """
from torch import distributed
from tests.xpu.joining import gloo

distributed.Backend.register_backend("ccl", gloo, devices=["cpu", "xpu"])
"""
#: For each set-up: whether torch has xccl, and the version of the bindings.
SET_UPS = {
    "both": (True, "2.13.0+xpu"),
    "bindings": (False, "2.13.0+xpu"),
    "bindings for another torch": (False, "2.8.0+xpu"),
    "neither": (False, None),
}


def gloo(store, rank, size, options=None):
    """Like oneCCL, it reads its settings when the group is made."""
    assert (os.environ["CCL_LOCAL_RANK"], os.environ["CCL_LOCAL_SIZE"]) == (str(rank), str(size))
    return distributed.ProcessGroupGloo(store, rank, size)


def _join(port, set_up, index):
    has_xccl, bindings = SET_UPS[set_up]
    if has_xccl:
        gloo.Options = SimpleNamespace
        c10d.ProcessGroupXCCL, c10d._XCCL_AVAILABLE = gloo, True
        c10d.Backend.backend_capability["xccl"] = ["cpu"]
    facts = facts_of(changed(pair(), torch_import=None, packages={"oneccl-bind-pt": bindings}))
    backend = toy_backend(
        "xpu",
        [toy_device("xpu", index=number) for number in range(2)],
        collective_plan=lambda rank, _: collective_plan(rank, facts),
    )
    place = Place(rank=index, world_size=2, local_rank=index, local_world_size=2, port=port)
    try:
        with init_collectives("xpu", place=place, registry=registry_of(backends=[backend])):
            values = torch.tensor([index + 1.0])
            distributed.all_reduce(values)
            return {
                "transport": str(distributed.get_backend()),
                "sum": values.item(),
                "imported": "oneccl_bindings_for_pytorch" in sys.modules,
            }
    except LaunchError as error:
        return {"errors": [finding.code for finding in error.findings]}


def main(folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    (folder / "oneccl_bindings_for_pytorch.py").write_text(BINDINGS)
    sys.path.append(str(folder))
    results = {}
    for set_up in SET_UPS:
        with socket.create_server(("127.0.0.1", 0)) as unused:
            port = unused.getsockname()[1]
        with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
            ranks = [(port, set_up, index) for index in range(2)]
            results[set_up] = pool.starmap_async(_join, ranks, chunksize=1).get(timeout=60)
    print(json.dumps(results))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
