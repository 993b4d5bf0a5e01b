"""Workers on a Ray cluster. An actor reserves each rank's resources and runs its process."""

from __future__ import annotations

import contextlib
import socket
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import ray
from ray._private.accelerators import get_accelerator_manager_for_resource
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from accel.distributed import ray_cluster
from accel.distributed.place import LOOPBACK, Place
from accel.distributed.processes import Children, WorkerProcess
from accel.distributed.wire import Envelope, bound_socket
from accel.spi import Finding, LaunchError
from accel.spi.text import exception_text

CPU, GPU = "CPU", "GPU"
_POLL_SECONDS = 0.05
#: Beyond the workers' own time to leave, the wait for their actors to say that they have.
_END_SECONDS = 8.0


class _State(NamedTuple):
    stopped: bool = False
    ending: Finding | None = None


class _RankActor:
    def __init__(self) -> None:
        self._children = Children()
        self._bound: socket.socket | None = None

    def where(self) -> tuple[str, list[str]]:
        """Its host's address, and the GPUs that Ray has given it."""
        gpus = ray.get_runtime_context().get_accelerator_ids().get(GPU, [])
        return ray.util.get_node_ip_address(), gpus

    def reserve_port(self, spans_hosts: bool) -> int:
        self._bound = bound_socket(spans_hosts)
        return int(self._bound.getsockname()[1])

    def start(self, module: str, config: Envelope, gpus: list[str]) -> None:
        if gpus:
            # Ray shows an actor only its own GPU; copies between peers need the host's others.
            manager = get_accelerator_manager_for_resource(GPU)
            manager.set_current_process_visible_accelerator_ids(gpus)
        show_output = config["settings"]["show_worker_output"]
        self._children[0] = WorkerProcess(module, config, show_output, self._bound)
        if self._bound:
            self._bound.close()

    def next_state(self, known: _State) -> _State:
        child = self._children[0]
        while (state := _State(child.is_stopped(), child.ending())) == known:
            time.sleep(_POLL_SECONDS)
        return state

    def end(self, patience: float) -> None:
        self._children.end(patience)


class RayWorkers:
    """Call `place` and then `start`; `end` undoes as much as was done."""

    def __init__(self, world_size: int) -> None:
        self._world_size = world_size
        self._group: Any = None
        self._actors: list[Any] = []
        self._hosts: list[tuple[str, list[str]]] = []
        self._states: dict[int, _State] = {}
        self._changes: dict[Any, int] = {}
        ray_cluster.connect(self, world_size)

    @property
    def has_gpus(self) -> bool:
        return bool(ray.cluster_resources().get(GPU))

    @property
    def coordinator_address(self) -> str:
        """Where the workers reach this process."""
        own: str = ray.util.get_node_ip_address()
        return LOOPBACK if all(address == own for address, _ in self._hosts) else own

    def place(self, resource: str, timeout: float) -> None:
        """One bundle a rank, on as few hosts as can be. A host's ranks are neighbours."""
        self._reserve(resource, timeout)
        actor = ray.remote(_RankActor)
        for index in range(self._world_size):
            options = actor.options(
                num_cpus=int(resource == CPU),
                num_gpus=int(resource == GPU),
                max_concurrency=2,
                scheduling_strategy=PlacementGroupSchedulingStrategy(self._group, index),
            )
            self._actors.append(options.remote())
        hosts = _results([actor.where.remote() for actor in self._actors], timeout)
        order = sorted(range(self._world_size), key=lambda index: hosts[index])
        self._actors = [self._actors[index] for index in order]
        self._hosts = [hosts[index] for index in order]

    def start(self, module: str, config: Callable[[Place], Envelope], timeout: float) -> None:
        addresses = [address for address, _ in self._hosts]
        spans_hosts = len(set(addresses)) > 1
        (port,) = _results([self._actors[0].reserve_port.remote(spans_hosts)], timeout)
        starts = []
        for rank, (actor, address) in enumerate(zip(self._actors, addresses, strict=True)):
            place = Place(
                rank=rank,
                world_size=self._world_size,
                local_rank=rank - addresses.index(address),
                local_world_size=addresses.count(address),
                address=addresses[0],
                port=port,
            )
            gpus = [gpu for host, own in self._hosts if host == address for gpu in own]
            starts.append(actor.start.remote(module, config(place), gpus))
        _results(starts, timeout)
        for rank in range(self._world_size):
            self._note(rank, _State())

    def ended(self) -> Mapping[int, Finding]:
        self._catch_up()
        return {rank: state.ending for rank, state in self._states.items() if state.ending}

    def stopped(self) -> list[int]:
        return [rank for rank, state in self._states.items() if state.stopped]

    def end(self, patience: float) -> None:
        self._changes = {}
        try:
            if self._group and ray.is_initialized():
                with contextlib.suppress(ray.exceptions.RayError):
                    if ends := [actor.end.remote(patience) for actor in self._actors]:
                        ray.wait(ends, num_returns=len(ends), timeout=patience + _END_SECONDS)
                    ray.util.remove_placement_group(self._group)
        finally:
            ray_cluster.disconnect(self)

    def _reserve(self, resource: str, timeout: float) -> None:
        total = ray.cluster_resources().get(resource, 0)
        if total < self._world_size and not ray_cluster.can_grow():
            raise LaunchError(self._too_few(resource, 0))
        self._group = ray.util.placement_group([{resource: 1}] * self._world_size, "PACK")
        deadline = time.monotonic() + timeout
        # A second at a time, because Ctrl-C does not end this wait.
        while not self._group.wait(1):
            if time.monotonic() > deadline:
                raise LaunchError(self._too_few(resource, timeout))

    def _note(self, rank: int, state: _State) -> None:
        self._states[rank] = state
        if state.ending is None:
            self._changes[self._actors[rank].next_state.remote(state)] = rank

    def _catch_up(self) -> None:
        changes = dict(self._changes)
        # Without a connection, any call to Ray would start a cluster.
        if not changes or not ray.is_initialized():
            return
        for change in ray.wait(list(changes), num_returns=len(changes), timeout=0)[0]:
            self._changes.pop(change, None)
            try:
                state = ray.get(change)
            except ray.exceptions.RayError as error:
                state = _State(ending=_actor_lost(error))
            self._note(changes[change], state)

    def _too_few(self, resource: str, waited: float) -> Finding:
        when = f"After {waited:g} s, the" if waited else "The"
        total = ray.cluster_resources().get(resource, 0)
        free = ray.available_resources().get(resource, 0)
        return Finding.error(
            "too-few-devices",
            f"{self._world_size} ranks need a {resource} each. {when} Ray "
            f"cluster has {total:g}, of which {free:g} are free.",
            "Add nodes, or lower the parallel sizes. `ray status` shows what holds the others; "
            "if the cluster is still growing, raise --join-timeout.",
        )


def _results(calls: list[Any], timeout: float) -> list[Any]:
    try:
        return list(ray.get(calls, timeout=timeout))
    except ray.exceptions.RayError as error:
        raise LaunchError(_actor_lost(error)) from error


def _actor_lost(error: Exception) -> Finding:
    return Finding.error(
        "worker-failed",
        "Ray has lost a worker's actor, or could not start it.",
        "Check that the node is up, and that every node has the same Accel installed.",
        cause=exception_text(error).strip().splitlines()[-1],
    )
