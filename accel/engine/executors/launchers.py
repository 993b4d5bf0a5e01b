"""Starts the workers of a parallel launch: on this machine, under torchrun or on Ray."""

from __future__ import annotations

import atexit
import importlib.util
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NoReturn

from accel.distributed.coordinator import Coordinator
from accel.distributed.place import LOOPBACK, Place, launched_as_rank
from accel.distributed.processes import Children, WorkerProcess
from accel.distributed.wire import Envelope, bound_socket, pack_error, unpack_findings
from accel.registry.devices import discover
from accel.registry.plugins import load_registry
from accel.settings import AUTO, OWN_WORKERS, RAY, TORCHRUN, Settings
from accel.spi import AccelError, Finding, InputError, LaunchError
from accel.validation.probes import LiveFacts

_WORKER_MODULE = "accel.engine.executors.worker"
_POLL_SECONDS = 0.1
#: torchrun ends every rank once one has failed, so the others let rank 0 say why first.
_LINGER_SECONDS = 2.0
RAY_MISSING = Finding.error(
    "ray-unavailable",
    "--distributed-executor-backend is ray, and Ray is not installed.",
    "Leave the flag out, since one machine needs no Ray. Or run `pip install 'ray==2.61.*'`.",
)


def launcher_of(settings: Settings) -> str | None:
    """None where the model runs in this process."""
    chosen = settings.distributed_executor_backend
    if chosen != AUTO:
        return None if chosen == OWN_WORKERS and settings.world_size == 1 else chosen
    if settings.world_size == 1:
        return None
    return TORCHRUN if launched_as_rank() else OWN_WORKERS


def start_workers(settings: Settings) -> Coordinator:
    """Returns at once; the workers come to the coordinator in their own time."""
    launcher = launcher_of(settings)
    if launcher == RAY:
        return _start_on_ray(settings)
    place = Place.from_environ() if launcher == TORCHRUN else None
    if place and (mismatch := size_mismatch(place.world_size, settings)):
        raise mismatch
    coordinator = _open_coordinator(settings, spans_hosts=place is not None and place.spans_hosts)
    children = Children()
    try:
        if place:
            config = {
                **_worker_config(place, settings, LOOPBACK, coordinator),
                "passes_ticket": True,
            }
            children[0] = WorkerProcess(_WORKER_MODULE, config, settings.show_worker_output)
        else:
            _start_all(children, settings, coordinator)
    except BaseException:
        children.end(patience=0)
        coordinator.close()
        raise
    coordinator.watch(children)
    return coordinator


def follow(
    settings: Settings,
    failure: AccelError | None = None,
    on_loaded: Callable[[], None] = lambda: None,
) -> NoReturn:
    """Be one of torchrun's ranks other than 0, until rank 0 is done. Ends in SystemExit.

    A `failure` is passed to rank 0 to report. An error is raised only where that is out of reach,
    and by one rank of each other host, whose log would otherwise not say why it has ended.
    """
    place = Place.from_environ()
    failure = failure or size_mismatch(place.world_size, settings)
    config = _worker_config(place, settings, place.leader_address, None)
    config["failure"] = failure and pack_error(failure)
    child = WorkerProcess(_WORKER_MODULE, config, settings.show_worker_output)
    try:
        report = _wait(child, settings.stall_timeout + _LINGER_SECONDS, on_loaded)
        status = child.status
        if "findings" in report:
            raise LaunchError(*(failure.findings if failure else ()), *unpack_findings(report))
    finally:
        Children({place.rank: child}).end(patience=0)
    if status == 0:
        raise SystemExit(0)
    reports_for_host = place.spans_hosts and place.local_rank == 0
    time.sleep(_LINGER_SECONDS / 2 if reports_for_host else _LINGER_SECONDS)
    if reports_for_host:
        message = f"The launch has failed, or rank 0 at {place.address} has gone."
        fix = "Read rank 0's log, which has the cause."
        raise AccelError(Finding.error("rank-failed-elsewhere", message, fix))
    raise SystemExit(AccelError.exit_status)


def _open_coordinator(settings: Settings, spans_hosts: bool) -> Coordinator:
    return Coordinator(
        settings.world_size, spans_hosts, settings.join_timeout, settings.stall_timeout
    )


def _worker_config(
    place: Place, settings: Settings, coordinator_address: str, coordinator: Coordinator | None
) -> Envelope:
    return {
        "place": vars(place),
        "settings": vars(settings),
        "coordinator": coordinator_address,
        "ticket": coordinator and coordinator.ticket,
    }


def _start_all(children: Children, settings: Settings, coordinator: Coordinator) -> None:
    size = settings.world_size
    # The port stays bound until rank 0 has it, so that nothing else can take it in between.
    with bound_socket(spans_hosts=False) as bound:
        port = bound.getsockname()[1]
        for rank in range(size):
            place = Place(
                rank=rank, world_size=size, local_rank=rank, local_world_size=size, port=port
            )
            config = _worker_config(place, settings, LOOPBACK, coordinator)
            children[rank] = WorkerProcess(
                _WORKER_MODULE, config, settings.show_worker_output, None if rank else bound
            )


def _start_on_ray(settings: Settings) -> Coordinator:
    if importlib.util.find_spec("ray") is None:
        raise LaunchError(RAY_MISSING)
    from accel.distributed.ray_workers import CPU, GPU, RayWorkers

    if settings.model and (path := Path(settings.model).expanduser()).exists():
        settings = replace(settings, model=str(path.absolute()))  # actors start in other folders
    workers, coordinator = RayWorkers(settings.world_size), None
    try:
        on_gpus = workers.has_gpus and not _asks_for_the_host(settings)
        workers.place(GPU if on_gpus else CPU, settings.join_timeout)
        address = workers.coordinator_address
        coordinator = _open_coordinator(settings, spans_hosts=address != LOOPBACK)
        config = partial(
            _worker_config, settings=settings, coordinator_address=address, coordinator=coordinator
        )
        workers.start(_WORKER_MODULE, config, settings.join_timeout)
    except BaseException:
        workers.end(patience=0)
        if coordinator:
            coordinator.close()
        raise
    coordinator.watch(workers)
    atexit.register(coordinator.close)  # so that it comes before Ray's own
    return coordinator


def _asks_for_the_host(settings: Settings) -> bool:
    """Whether `--device` names a backend that computes on the host's processor."""
    registry = load_registry(settings.disable_plugin)
    backend = registry.backends.get(settings.device.partition(":")[0])
    devices = discover(backend, LiveFacts(registry.checks)).devices if backend else ()
    return any(device.is_cpu for device in devices)


def size_mismatch(started: int, settings: Settings) -> InputError | None:
    if started == settings.world_size:
        return None
    return InputError(
        Finding.error(
            "world-size-mismatch",
            f"The launcher started {started} ranks, and --tensor-parallel-size "
            f"{settings.tensor_parallel_size} with --pipeline-parallel-size "
            f"{settings.pipeline_parallel_size} needs {settings.world_size}.",
            "Make the product of the two equal to WORLD_SIZE.",
        )
    )


def _wait(
    child: WorkerProcess, most_stopped_seconds: float, on_loaded: Callable[[], None]
) -> Envelope:
    """Until it ends, or has been suspended for so long that the coordinator has given up on it.

    Returns its one message: that it has loaded, or why it never reached the coordinator.
    """
    report: Envelope = {}
    ended, stopped_seconds = False, 0.0
    while not ended and stopped_seconds < most_stopped_seconds:
        time.sleep(_POLL_SECONDS)
        ended = child.status is not None
        if not report and child.channel.is_readable():
            report = child.channel.receive() or {}
            if "loaded" in report:
                on_loaded()
        stopped_seconds = stopped_seconds + _POLL_SECONDS if child.is_stopped() else 0.0
    return report
