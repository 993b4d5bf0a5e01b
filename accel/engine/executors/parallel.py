"""The leader's side of a parallel launch. It holds no weights and needs no torch."""

from __future__ import annotations

import itertools
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from accel.distributed.client import STOP_SECONDS
from accel.distributed.coordinator import Coordinator
from accel.distributed.place import merge_findings
from accel.distributed.wire import Envelope, restore, unpack_findings
from accel.engine.executors.usage import Usage
from accel.engine.step import Chunk, ChunkResult, StepHandle
from accel.planning.launch import LaunchPlan, Machines
from accel.planning.memory import MemoryPlan
from accel.settings import Settings
from accel.spi import Device, Finding


class _RemoteStep:
    def __init__(self, wait: Callable[[_RemoteStep], None]) -> None:
        self._wait = wait
        self.results: list[ChunkResult] | None = None

    def result(self) -> list[ChunkResult]:
        self._wait(self)
        assert self.results is not None
        return self.results


class ParallelExecutor:
    """An executor whose ranks are processes. Each gets every step, and one answers it."""

    overlaps = True

    def __init__(self, coordinator: Coordinator, settings: Settings) -> None:
        self._coordinator = coordinator
        self.stages = settings.pipeline_parallel_size
        self._answering_rank = settings.world_size - settings.tensor_parallel_size
        self._numbers = itertools.count()
        #: The steps whose handles are still held.
        self._awaited = weakref.WeakValueDictionary[int, _RemoteStep]()
        self._receiving = threading.Lock()
        self._finalizer = weakref.finalize(self, coordinator.close, patience=STOP_SECONDS + 1)

    @property
    def hosts(self) -> dict[int, str]:
        return self._coordinator.hosts

    def join(self) -> Machines:
        """Wait for collective init."""
        joined = self._gather("joined")
        devices = [restore(message["device"], Device) for message in joined]
        hosts = [restore(message["host"], Device) for message in joined if message["host"]]
        findings = tuple(unpack_findings(joined[0]))
        return Machines(devices, hosts if len(hosts) == len(devices) else [], findings)

    def load(
        self, plan: LaunchPlan, progress: Callable[[int, int], None] | None
    ) -> tuple[list[Envelope], list[MemoryPlan], list[Finding]]:
        """Returns what each rank says when it is ready, its memory, and all ranks' findings."""
        coordinator = self._coordinator
        moved = plan.settings.n_cpu_moe
        coordinator.broadcast({"kind": "plan", "ranks": plan.ranks, "n_cpu_moe": moved})
        totals = [rank.memory.weight_bytes + rank.memory.host_bytes for rank in plan.ranks]
        done = [0] * coordinator.world_size
        offered: dict[int, object] = {}

        def while_loading(rank: int, message: Envelope) -> None:
            if message["kind"] == "progress":
                done[rank], totals[rank] = message["done"], message["total"]
                if progress:
                    progress(sum(done), sum(totals))
                return
            offered[rank] = message["value"]
            if len(offered) == coordinator.world_size:
                coordinator.broadcast(
                    {"kind": "values", "values": [offered[r] for r in sorted(offered)]}
                )
                offered.clear()

        ready = self._gather("ready", while_loading)
        findings = merge_findings(dict(enumerate(map(unpack_findings, ready))), coordinator.hosts)
        return ready, [restore(each["memory"], MemoryPlan) for each in ready], findings

    def usage(self) -> list[Usage]:
        """Each rank's, once it has computed the steps in flight."""
        return [Usage(*values) for values in self._ask("usage")]

    def bandwidth(self) -> float:
        """Bytes a second that the ranks read from their devices, all at once."""
        return float(sum(self._ask("bandwidth")))

    def submit(self, chunks: Sequence[Chunk]) -> StepHandle:
        return self._submit("step", chunks)

    def submit_draft(self, chunks: Sequence[Chunk]) -> StepHandle:
        """Only the rank that answers has the draft model."""
        return self._submit("draft", chunks)

    def _submit(self, kind: str, chunks: Sequence[Chunk]) -> StepHandle:
        number = next(self._numbers)
        step = self._awaited[number] = _RemoteStep(self._wait)
        command = {"kind": kind, "step": number, "answers": self._answering_rank, "chunks": chunks}
        self._coordinator.broadcast(command)
        return step

    def check(self) -> None:
        self._coordinator.check()

    def close(self) -> None:
        self._finalizer()

    def kill(self) -> None:
        """End the workers without waiting for them to finish what they are doing."""
        self._coordinator.close()

    def _ask(self, kind: str) -> list[Any]:
        with self._receiving:
            self._coordinator.broadcast({"kind": kind})
            return [answer["value"] for answer in self._gather(kind, self._keep)]

    def _wait(self, step: _RemoteStep) -> None:
        with self._receiving:
            while step.results is None:
                self._keep(*self._coordinator.receive())

    def _keep(self, rank: int, message: Envelope) -> None:
        if message["kind"] == "step" and (step := self._awaited.get(message["step"])):
            step.results = restore(message["results"], list[ChunkResult])

    def _gather(
        self, kind: str, other: Callable[[int, Envelope], None] = lambda rank, message: None
    ) -> list[Envelope]:
        """One message of this kind from every rank."""
        gathered: dict[int, Envelope] = {}
        while len(gathered) < self._coordinator.world_size:
            rank, message = self._coordinator.receive()
            if message["kind"] == kind:
                gathered[rank] = message
            else:
                other(rank, message)
        return [gathered[rank] for rank in sorted(gathered)]
