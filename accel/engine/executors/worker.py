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
from collections import deque
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from accel.checkpoints.filenames import CONFIG
from accel.checkpoints.source import ModelSource, open_model
from accel.distributed.client import CoordinatorClient
from accel.distributed.place import Place, host_name, never_arrived
from accel.distributed.processes import output_evidence
from accel.distributed.wire import Channel, Envelope, restore, unpack_error
from accel.engine.executors.usage import Usage, peak_host_bytes
from accel.engine.step import Chunk
from accel.models.generation_config import GenerationConfig
from accel.planning.launch import LaunchPlan, launch_of, lay_out
from accel.planning.stages import RankPlan
from accel.registry.devices import find_host
from accel.registry.plugins import load_registry
from accel.settings import Settings
from accel.spi import AccelError, Finding, LaunchError
from accel.spi.text import exception_text
from accel.validation.probes import LiveFacts

if TYPE_CHECKING:
    from accel.distributed.collectives import Collectives
    from accel.distributed.rendezvous import Rendezvous
    from accel.engine.runner.results import QueuedStep
    from accel.engine.runner.runner import Runner

#: The settings in which ranks may differ.
_OWN_SETTINGS = ("device", "threads", "skip_checks", "show_worker_output", "join_timeout")
_TICKET = "ticket"
#: While the device works, how long to wait for a command before asking it again.
_POLL_SECONDS = 1e-4


class _Worker:
    def __init__(self, config: Envelope, parent: Channel) -> None:
        self._config, self._parent = config, parent
        self._place = Place(**config["place"])
        self._settings = Settings(**config["settings"])
        self.client: CoordinatorClient | None = None
        #: A failure now is one that all ranks share, and that names those at fault itself.
        self.in_rendezvous = False

    def run(self) -> None:
        config, settings = self._config, self._settings
        if config["ticket"]:
            self.client = CoordinatorClient(
                config["coordinator"], config["ticket"], self._place.rank
            )
        rendezvous = self._rendezvous()
        assert self.client is not None
        if config.get("failure"):
            raise unpack_error(config["failure"])
        source = open_model(settings.model, settings.revision)
        registry = load_registry(settings.disable_plugin)

        from accel.distributed.collectives import join

        self.in_rendezvous = True
        shared = _shared_settings(settings, source)
        launch, skip_checks = launch_of(settings), settings.skip_checks
        # Never closed, since the process ends next: NCCL's teardown waits for every graph that
        # holds one of its calls, so a rank that had failed would hang before it could say why.
        self._joined = joined = join(
            rendezvous, registry, launch, shared, skip_checks, settings.threads
        )
        self.in_rendezvous = False
        self.client.is_waiting = lambda: joined.links.waiting
        plan = _receive_plan(self.client, joined, settings, source)
        runners = _load(self.client, joined, plan)
        self._parent.send({"loaded": True})
        _serve(self.client, joined, plan, runners)

    def _rendezvous(self) -> Rendezvous:
        """Under torchrun only rank 0 is told the coordinator's ticket, and it passes that on."""
        from accel.distributed.rendezvous import Rendezvous

        config, place = self._config, self._place
        bound = None if config["bound"] is None else socket.socket(fileno=config["bound"])
        self.in_rendezvous = True
        rendezvous = Rendezvous(place, self._settings.join_timeout, bound)
        self.in_rendezvous = False
        if config.get("passes_ticket"):
            rendezvous.post(_TICKET, config["ticket"])
        if self.client is None:
            if not (posted := rendezvous.read(_TICKET, range(1))):
                raise LaunchError(never_arrived([0], rendezvous.timeout))
            self.client = CoordinatorClient(config["coordinator"], posted[0], place.rank)
        return rendezvous


class _Peers:
    """The loader's view of the other ranks. The coordinator waits for them, without limit."""

    def __init__(self, client: CoordinatorClient, joined: Collectives) -> None:
        self._client, self.links = client, joined.links

    def exchange(self, value: Any) -> list[Any]:
        self._client.send("exchange", value=value)
        values: list[Any] = _next_command(self._client)["values"]
        return values


def _receive_plan(
    client: CoordinatorClient, joined: Collectives, settings: Settings, source: ModelSource
) -> LaunchPlan:
    """The leader plans for the devices that the ranks report. Returns this rank's part."""
    rank, registry = joined.place.rank, load_registry(settings.disable_plugin)
    host = find_host(registry, LiveFacts(registry.checks), joined.device)
    client.send(
        "joined",
        device=joined.device,
        host=host and replace(host, identity=host_name()),
        findings=joined.findings if rank == 0 else (),
    )
    command = _next_command(client)
    ranks = tuple(restore(command["ranks"], list[RankPlan]))
    layout = lay_out(source, settings, registry, [each.device for each in ranks])
    return LaunchPlan(
        settings=settings,
        registry=registry,
        backend=joined.backend,
        device=joined.device,
        host=None,
        layout=layout.with_host_experts(command["n_cpu_moe"]),
        memory=ranks[rank].memory,
        ranks=ranks,
        source=source,
        generation_config=GenerationConfig(),
        findings=(),
    ).for_rank(rank)


def _load(client: CoordinatorClient, joined: Collectives, plan: LaunchPlan) -> dict[str, Runner]:
    """Returns the runner for each kind of command that this rank computes."""
    import torch

    from accel.engine.runner.loader import load

    def progress(done: int, total: int) -> None:
        client.send("progress", done=done, total=total)

    torch.set_num_threads(plan.device.threads)
    loaded = load(plan, progress, _Peers(client, joined))
    client.send(
        "ready",
        memory=loaded.memory,
        kernels=loaded.kernels,
        replays=loaded.replays,
        findings=loaded.findings,
    )
    return {"step": loaded.runner, **({"draft": loaded.draft} if loaded.draft else {})}


def _serve(
    client: CoordinatorClient, joined: Collectives, plan: LaunchPlan, runners: dict[str, Runner]
) -> None:
    from accel.engine.runner.bandwidth import device_bandwidth

    queued: deque[tuple[Envelope, QueuedStep]] = deque()
    client.is_on_device = lambda: not all(step.ready() for _, step in tuple(queued))

    def answer() -> None:
        command, step = queued[0]
        results = step.result()
        queued.popleft()
        client.finished_steps += 1
        if command["answers"] == joined.place.rank:
            client.send("step", step=command["step"], results=results)

    while True:
        while queued and queued[0][1].ready():
            answer()
        client.busy = bool(queued)
        command = client.poll(_POLL_SECONDS) if queued else client.receive()
        if command is None:
            continue
        if runner := runners.get(command["kind"]):
            client.busy = True
            queued.append((command, runner.submit(restore(command["chunks"], list[Chunk]))))
            continue
        if command["kind"] == "stop":
            return
        if command["kind"] == "draft":  # another rank's
            continue
        while queued:
            answer()
        client.busy = False
        if command["kind"] == "usage":
            client.send("usage", value=Usage(os.getpid(), peak_host_bytes(), joined.links.seconds))
        elif command["kind"] == "bandwidth":
            client.send("bandwidth", value=device_bandwidth(plan))


def _next_command(client: CoordinatorClient) -> Envelope:
    command = client.receive()
    if command["kind"] == "stop":
        raise SystemExit(0)
    return command


def _shared_settings(settings: Settings, source: ModelSource) -> dict[str, Any]:
    text = json.dumps(source.read_json(CONFIG), sort_keys=True, default=str)
    shared = {name: value for name, value in vars(settings).items() if name not in _OWN_SETTINGS}
    return {**shared, CONFIG: hashlib.sha256(text.encode()).hexdigest()[:12]}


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
        secondary = codes[:1] in (["peer-lost"], ["rank-failed-elsewhere"])
        from_transport = any(code.startswith(("peer-", "collective-")) for code in codes)
        failure = _explained(error, with_output=from_transport)
        if worker.client:
            worker.client.fail(failure, secondary, names_ranks=worker.in_rendezvous)
        parent.send({"findings": failure.findings})
        status = failure.exit_status
    os._exit(status)  # tearing the interpreter down takes a second, and nothing needs it


if __name__ == "__main__":
    main()
