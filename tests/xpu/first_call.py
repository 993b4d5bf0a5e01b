"""Prints the status of a rank's first call into oneCCL, with the plan's loading or without."""

import ctypes
import os
import sys

from accel.spi import Rank
from accel.validation.launch import Launch
from accel.validation.probes import LiveFacts
from accel_xpu.checks import CHECKS
from accel_xpu.oneccl import install, plan


def main(how):
    plan.GPU_PLUG_IN, os.environ["CCL_PLUGIN"] = install.HOST_PLUG_IN, "ONECCL_LEGACY_CPU"
    facts = LiveFacts([CHECKS], Launch(device="xpu", tensor_parallel_size=2))
    place = Rank(rank=0, world_size=2, local_rank=0, local_world_size=2, environ=os.environ)
    planned = plan.collective_plan(place, facts)
    os.environ.update({setting.name: setting.value for setting in planned.settings})
    oneccl = ctypes.CDLL(facts["oneccl"]["c_api"])  # as torch does, by its own search path
    if how == "planned":
        planned.load_libraries()
    if not (child := os.fork()):  # oneCCL prints, and may abort
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        os._exit(oneccl.onecclGetUniqueId(ctypes.create_string_buffer(4096)))
    print(os.waitpid(child, 0)[1])


if __name__ == "__main__":
    main(sys.argv[1])
