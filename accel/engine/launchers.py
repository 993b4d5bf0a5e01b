"""Starts the workers of a parallel launch: on this machine, or as one of torchrun's ranks."""

from __future__ import annotations

import time
from typing import NoReturn

from accel.distributed.hub import Hub
from accel.distributed.place import LOOPBACK, Place, launched_as_rank
from accel.distributed.processes import Children, WorkerProcess
from accel.distributed.wire import Message, bound_socket, error_to_json, findings_from_json
from accel.settings import AUTO, OWN_WORKERS, RAY, TORCHRUN, Settings
from accel.spi import AccelError, Finding, InputError, LaunchError

WORKER_MODULE = "accel.engine.worker"
_POLL_SECONDS = 0.1
#: torchrun ends every rank once one has failed, so the others let rank 0 say why first.
_LINGER_SECONDS = 2.0


def launcher_of(settings: Settings) -> str | None:
    """None where the model runs in this process."""
    chosen = settings.distributed_executor_backend
    if chosen != AUTO:
        return None if chosen == OWN_WORKERS and settings.world_size == 1 else chosen
    if settings.world_size == 1:
        return None
    return TORCHRUN if launched_as_rank() else OWN_WORKERS


def start_workers(settings: Settings) -> Hub:
    """Returns at once; the workers come to the hub in their own time."""
    launcher = launcher_of(settings)
    if launcher == RAY:
        from accel.engine.ray_launcher import start_on_ray

        return start_on_ray(settings)
    place = Place.from_environ() if launcher == TORCHRUN else None
    if place and (mismatch := _size_mismatch(place, settings)):
        raise mismatch
    hub = open_hub(settings, spans_hosts=place is not None and place.spans_hosts)
    children = Children()
    try:
        if place:
            brief = {**brief_for(place, settings, LOOPBACK, hub), "passes_ticket": True}
            children[0] = WorkerProcess(WORKER_MODULE, brief, settings.show_worker_output)
        else:
            _start_all(children, settings, hub)
    except BaseException:
        children.end(patience=0)
        hub.close()
        raise
    hub.watch(children)
    return hub


def follow(settings: Settings, failure: AccelError | None = None) -> NoReturn:
    """Be one of torchrun's ranks other than 0, until rank 0 is done. Ends in SystemExit.

    A `failure` is passed to rank 0 to report. An error is raised only where that is out of reach.
    """
    place = Place.from_environ()
    failure = failure or _size_mismatch(place, settings)
    brief = brief_for(place, settings, place.leader_address, None)
    brief["failure"] = failure and error_to_json(failure)
    child = WorkerProcess(WORKER_MODULE, brief, settings.show_worker_output)
    try:
        _wait(child, settings.stall_timeout + _LINGER_SECONDS)
        status = child.status
        if status is not None and (last_words := child.channel.receive()):
            raise LaunchError(
                *(failure.findings if failure else ()), *findings_from_json(last_words)
            )
    finally:
        Children({place.rank: child}).end(patience=0)
    if status != 0:
        time.sleep(_LINGER_SECONDS)
    raise SystemExit(0 if status == 0 else AccelError.exit_status)


def open_hub(settings: Settings, spans_hosts: bool) -> Hub:
    return Hub(settings.world_size, spans_hosts, settings.join_timeout, settings.stall_timeout)


def brief_for(place: Place, settings: Settings, hub_address: str, hub: Hub | None) -> Message:
    return {
        "place": vars(place),
        "settings": vars(settings),
        "hub": hub_address,
        "ticket": hub and hub.ticket,
    }


def _start_all(children: Children, settings: Settings, hub: Hub) -> None:
    size = settings.world_size
    # The port stays bound until rank 0 has it, so that nothing else can take it in between.
    with bound_socket(spans_hosts=False) as bound:
        port = bound.getsockname()[1]
        for rank in range(size):
            place = Place(
                rank=rank, world_size=size, local_rank=rank, local_world_size=size, port=port
            )
            brief = brief_for(place, settings, LOOPBACK, hub)
            children[rank] = WorkerProcess(
                WORKER_MODULE, brief, settings.show_worker_output, None if rank else bound
            )


def _size_mismatch(place: Place, settings: Settings) -> InputError | None:
    if place.world_size == settings.world_size:
        return None
    return InputError(
        Finding.error(
            "world-size-mismatch",
            f"The launcher started {place.world_size} ranks, and --tensor-parallel-size "
            f"{settings.tensor_parallel_size} with --pipeline-parallel-size "
            f"{settings.pipeline_parallel_size} needs {settings.world_size}.",
            "Make the product of the two equal to WORLD_SIZE.",
        )
    )


def _wait(child: WorkerProcess, most_stopped_seconds: float) -> None:
    """Until it ends, or has been suspended for so long that the hub has given up on it."""
    stopped_seconds = 0.0
    while child.status is None and stopped_seconds < most_stopped_seconds:
        time.sleep(_POLL_SECONDS)
        stopped_seconds = stopped_seconds + _POLL_SECONDS if child.is_stopped() else 0.0
