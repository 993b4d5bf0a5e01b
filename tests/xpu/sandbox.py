"""Runs real oneCCL where only loopback exists and /dev/shm has a chosen size.

Tests call `in_sandbox`. It starts this module in namespaces of its own, as the program below.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from accel.spi import Rank
from accel.spi.validation import Stage
from accel.validation.launch import Launch
from accel.validation.probes import LiveFacts
from accel_xpu.checks import CHECKS
from accel_xpu.oneccl import rank as rank_program
from accel_xpu.oneccl.plan import collective_plan

REPOSITORY = Path(__file__).parents[2]
_SET_UP = 'ip link set lo up && mount -t tmpfs -o size="$0" tmpfs /dev/shm && exec "$@"'
_TIMEOUT_S = 30


def libraries(release):
    folder = REPOSITORY / ".venv-oneccl" / release / "lib"
    assert folder.is_dir(), "run `make test-oneccl`, which installs oneCCL"
    return folder


def in_sandbox(release, shm_bytes, environ, *command):
    """The JSON that a Python command prints there. A variable set to None is left out."""
    base = {"PATH": f"{os.environ['PATH']}:/usr/sbin", "LD_LIBRARY_PATH": str(libraries(release))}
    finished = subprocess.run(
        ["unshare", "-Urmn", "sh", "-c", _SET_UP, str(shm_bytes), sys.executable, *command],
        env={name: value for name, value in (base | environ).items() if value is not None},
        cwd=REPOSITORY,
        capture_output=True,
        text=True,
    )
    assert finished.stdout, finished.stderr
    return json.loads(finished.stdout)


def _all_reduce(settings_of):
    """Start two ranks as any launcher might, and return how they ended and what they printed."""
    library = Path(os.environ["LD_LIBRARY_PATH"], "libccl.so.2")
    log = os.memfd_create("log")
    ranks = []
    for rank, pipe in enumerate(reversed(os.pipe())):
        environ = {"CCL_PLUGIN": "ONECCL_LEGACY_CPU", "CCL_LOG_LEVEL": "info", **os.environ}
        ranks.append(
            subprocess.Popen(
                [sys.executable, "-IS", rank_program.__file__, library, str(rank), str(pipe)],
                env=environ | settings_of(rank),
                pass_fds=[pipe],
                stdout=log,
                stderr=log,
            )
        )
        os.close(pipe)
    deadline = time.monotonic() + _TIMEOUT_S
    while {rank.poll() for rank in ranks} in ({None}, {None, 0}) and time.monotonic() < deadline:
        time.sleep(0.02)
    for rank in ranks:
        rank.kill()
    return {
        "passed": [rank.wait() for rank in ranks] == [0, 0],
        "log": Path(f"/proc/self/fd/{log}").read_text(errors="replace"),
    }


def _verdict(engine):
    """What the rules say of this environment, and then what the library does in it."""
    launch = Launch(engine=engine, device="xpu", tensor_parallel_size=2)
    facts = LiveFacts([CHECKS], launch)
    findings = facts.findings("xpu", [Stage.COLLECTIVE])

    def settings_of(index):
        if engine != "accel":
            return {"MPI_LOCALRANKID": str(index), "MPI_LOCALNRANKS": "2"}
        sizes = {"world_size": 2, "local_world_size": 2}
        plan = collective_plan(
            Rank(rank=index, local_rank=index, environ=os.environ, **sizes), facts
        )
        return {setting.name: setting.value for setting in plan.settings}

    return {"findings": [finding.to_json() for finding in findings], **_all_reduce(settings_of)}


if __name__ == "__main__":
    print(json.dumps(_verdict(sys.argv[1])))
