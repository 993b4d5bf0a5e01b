"""One rank of a parallel launch: joins the others, loads its shard and computes steps.

It is a program of its own, so it needs nothing of the leader's `__main__`.
"""

from __future__ import annotations

import hashlib
import json
import os
import socket
import sys
import threading
import traceback
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from accel.distributed.place import Place, never_arrived
from accel.distributed.processes import output_evidence
from accel.distributed.spoke import Spoke
from accel.distributed.wire import Channel, Message, error_from_json
from accel.engine import messages
from accel.engine.launch import LaunchPlan, launch_of, lay_out
from accel.models.source import CONFIG, ModelSource, open_model
from accel.registry.plugins import load_registry
from accel.settings import Settings
from accel.spi import AccelError, Finding, LaunchError
from accel.spi.text import exception_text

if TYPE_CHECKING:
    from accel.distributed.collectives import Collectives
    from accel.distributed.meeting import Meeting
    from accel.engine.runner import Runner

#: The settings in which ranks may differ.
_OWN_SETTINGS = ("device", "threads", "skip_checks", "show_worker_output", "join_timeout")
_TICKET = "ticket"


class _Worker:
    def __init__(self, brief: Message, parent: Channel) -> None:
        self._brief, self._parent = brief, parent
        self._place = Place(**brief["place"])
        self._settings = Settings(**brief["settings"])
        self.spoke: Spoke | None = None
        #: A failure now is one that all ranks share, and that names those at fault itself.
        self.is_meeting = False

    def run(self) -> None:
        brief, settings = self._brief, self._settings
        if brief["ticket"]:
            self.spoke = Spoke(brief["hub"], brief["ticket"], self._place.rank)
        meeting = self._meet()
        assert self.spoke is not None
        if brief.get("failure"):
            raise error_from_json(brief["failure"])
        source = open_model(settings.model)
        registry = load_registry(settings.disable_plugin)

        from accel.distributed.collectives import join

        self.is_meeting = True
        shared = _shared_settings(settings, source)
        launch, skip_checks = launch_of(settings), settings.skip_checks
        # Never closed, since the process ends next: NCCL's teardown waits for every graph that
        # holds one of its calls, so a rank that had failed would hang before it could say why.
        self._joined = joined = join(
            meeting, registry, launch, shared, skip_checks, settings.threads
        )
        self.is_meeting = False
        self.spoke.is_waiting = lambda: joined.links.waiting
        plan = _receive_plan(self.spoke, joined, settings, source)
        runner = _load(self.spoke, joined, plan)
        self._parent.send({"loaded": True})
        _serve(self.spoke, joined, plan, runner)

    def _meet(self) -> Meeting:
        """Under torchrun only rank 0 is told the hub's ticket, and it passes that on."""
        from accel.distributed.meeting import Meeting

        brief, place = self._brief, self._place
        bound = None if brief["bound"] is None else socket.socket(fileno=brief["bound"])
        self.is_meeting = True
        meeting = Meeting(place, self._settings.join_timeout, bound)
        self.is_meeting = False
        if brief.get("passes_ticket"):
            meeting.post(_TICKET, brief["ticket"])
        if self.spoke is None:
            if not (posted := meeting.read(_TICKET, range(1))):
                raise LaunchError(never_arrived([0], meeting.timeout))
            self.spoke = Spoke(brief["hub"], posted[0], place.rank)
        return meeting


class _Peers:
    """The loader's view of the other ranks. The hub does the waiting, so there is no limit."""

    def __init__(self, spoke: Spoke, joined: Collectives) -> None:
        self._spoke, self.links = spoke, joined.links

    def exchange(self, value: Any) -> list[Any]:
        self._spoke.send("exchange", value=value)
        values: list[Any] = _order(self._spoke)["values"]
        return values


def _receive_plan(
    spoke: Spoke, joined: Collectives, settings: Settings, source: ModelSource
) -> LaunchPlan:
    """The leader plans for the devices that the ranks report. Returns this rank's part."""
    rank = joined.place.rank
    spoke.send("joined", device=vars(joined.device), findings=joined.findings if rank == 0 else ())
    ranks = tuple(map(messages.rank_from_json, _order(spoke)["ranks"]))
    registry = load_registry(settings.disable_plugin)
    return LaunchPlan(
        settings=settings,
        registry=registry,
        backend=joined.backend,
        device=joined.device,
        layout=lay_out(source, settings, registry, [each.device for each in ranks]),
        memory=ranks[rank].memory,
        ranks=ranks,
        source=source,
        generation_config={},
        findings=(),
    ).for_rank(rank)


def _load(spoke: Spoke, joined: Collectives, plan: LaunchPlan) -> Runner:
    import torch

    from accel.engine.loader import load

    def progress(done: int, total: int) -> None:
        spoke.send("progress", done=done, total=total)

    torch.set_num_threads(plan.device.threads)
    loaded = load(plan, progress, _Peers(spoke, joined))
    spoke.send(
        "ready",
        memory=vars(loaded.memory),
        kernels=loaded.kernels,
        replays=loaded.replays,
        findings=loaded.findings,
    )
    return loaded.runner


def _serve(spoke: Spoke, joined: Collectives, plan: LaunchPlan, runner: Runner) -> None:
    from accel.engine.roofline import device_bandwidth

    while True:
        order = _order(spoke)
        if order["kind"] == "step":
            spoke.busy = True
            results = runner.execute(messages.chunks_from_json(order["chunks"]))
            spoke.busy = False
            if order["answers"] == joined.place.rank:
                spoke.send("step", step=order["step"], results=messages.results_to_json(results))
        elif order["kind"] == "usage":
            usage = messages.Usage(os.getpid(), messages.peak_host_bytes(), joined.links.seconds)
            spoke.send("usage", value=usage)
        elif order["kind"] == "bandwidth":
            spoke.send("bandwidth", value=device_bandwidth(plan))


def _order(spoke: Spoke) -> Message:
    order = spoke.receive()
    if order["kind"] == "stop":
        raise SystemExit(0)
    return order


def _shared_settings(settings: Settings, source: ModelSource) -> dict[str, Any]:
    config = json.dumps(source.read_json(CONFIG), sort_keys=True, default=str)
    shared = {name: value for name, value in vars(settings).items() if name not in _OWN_SETTINGS}
    return {**shared, CONFIG: hashlib.sha256(config.encode()).hexdigest()[:12]}


def _explained(error: Exception, with_output: bool) -> AccelError:
    if not isinstance(error, AccelError):
        traceback.print_exception(error)
        fix = "Pass --show-worker-output to see all that it prints."
        failed = Finding.error("worker-failed", exception_text(error).splitlines()[0], fix)
        error, with_output = AccelError(failed), True
    if not with_output:
        return error
    # Transports give their reasons on stderr, and not in the exception.
    first, *others = error.findings
    evidence = {**first.evidence, **output_evidence(sys.stderr.fileno())}
    return type(error)(replace(first, evidence=evidence), *others)


def _leave_with(parent: Channel) -> None:
    parent.receive()
    os._exit(AccelError.exit_status)


def main() -> None:
    parent = Channel(socket.socket(fileno=os.dup(sys.stdin.fileno())))
    worker = _Worker(parent.receive() or sys.exit(AccelError.exit_status), parent)
    threading.Thread(target=_leave_with, args=(parent,), daemon=True).start()
    status = 0
    try:
        worker.run()
    except SystemExit:
        pass
    except Exception as error:
        codes = [finding.code for finding in getattr(error, "findings", ())]
        echo = codes[:1] in (["peer-lost"], ["rank-failed-elsewhere"])
        from_transport = any(code.startswith(("peer-", "collective-")) for code in codes)
        failure = _explained(error, with_output=from_transport)
        if worker.spoke:
            worker.spoke.fail(failure, echo, names_ranks=worker.is_meeting)
        parent.send({"findings": failure.findings})
        status = failure.exit_status
    os._exit(status)  # tearing the interpreter down takes a second, and nothing needs it


if __name__ == "__main__":
    main()
