"""The leader's side of a parallel launch. It holds no weights and needs no torch."""

from __future__ import annotations

import itertools
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from accel.distributed.client import STOP_SECONDS
from accel.distributed.coordinator import Coordinator
from accel.distributed.place import said_once
from accel.distributed.wire import Message, findings_from_json
from accel.engine.executors import messages
from accel.engine.step import Chunk, Sampled
from accel.planning.launch import LaunchPlan
from accel.planning.memory import MemoryPlan
from accel.settings import Settings
from accel.spi import Device, Finding


class ParallelExecutor:
    """An executor whose ranks are processes. Each gets every step, and one answers it."""

    def __init__(self, coordinator: Coordinator, settings: Settings) -> None:
        self._coordinator = coordinator
        self.depth = settings.pipeline_parallel_size
        self._answering_rank = settings.world_size - settings.tensor_parallel_size
        self._numbers = itertools.count()
        self._in_flight: deque[int] = deque()
        self._results: dict[int, list[Sampled]] = {}
        self._receiving = threading.Lock()
        self._finalizer = weakref.finalize(self, coordinator.close, patience=STOP_SECONDS + 1)

    @property
    def hosts(self) -> dict[int, str]:
        return self._coordinator.hosts

    def join(self) -> tuple[list[Device], list[Finding]]:
        """Wait for collective init. Returns each rank's device, and what the checks found."""
        joined = self._gather("joined")
        devices = [messages.device_from_json(message["device"]) for message in joined]
        return devices, findings_from_json(joined[0])

    def load(
        self, plan: LaunchPlan, progress: Callable[[int, int], None] | None
    ) -> tuple[list[Message], list[MemoryPlan], list[Finding]]:
        """Returns what each rank says when it is ready, its memory, and all ranks' findings."""
        coordinator = self._coordinator
        coordinator.broadcast(
            {"kind": "plan", "ranks": list(map(messages.rank_to_json, plan.ranks))}
        )
        totals = [rank.memory.weight_bytes for rank in plan.ranks]
        done = [0] * coordinator.world_size
        offered: dict[int, object] = {}

        def while_loading(rank: int, message: Message) -> None:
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
        findings = said_once(dict(enumerate(map(findings_from_json, ready))), coordinator.hosts)
        return ready, [messages.memory_from_json(each["memory"]) for each in ready], findings

    def usage(self) -> list[messages.Usage]:
        """Each rank's, once it has computed the steps in flight."""
        return [messages.Usage(*values) for values in self._ask("usage")]

    def bandwidth(self) -> float:
        """Bytes a second that the ranks read from their devices, all at once."""
        return float(sum(self._ask("bandwidth")))

    def submit(self, chunks: Sequence[Chunk]) -> None:
        step = next(self._numbers)
        self._in_flight.append(step)
        order = {"kind": "step", "step": step, "answers": self._answering_rank, "chunks": chunks}
        self._coordinator.broadcast(order)

    def collect(self) -> list[Sampled]:
        with self._receiving:
            while self._in_flight[0] not in self._results:
                self._keep(*self._coordinator.receive())
            return self._results.pop(self._in_flight.popleft())

    def discard(self) -> None:
        self._in_flight.clear()
        self._results.clear()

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

    def _keep(self, rank: int, message: Message) -> None:
        if message["kind"] == "step" and message["step"] in self._in_flight:
            self._results[message["step"]] = messages.results_from_json(message["results"])

    def _gather(
        self, kind: str, other: Callable[[int, Message], None] = lambda rank, message: None
    ) -> list[Message]:
        """One message of this kind from every rank."""
        gathered: dict[int, Message] = {}
        while len(gathered) < self._coordinator.world_size:
            rank, message = self._coordinator.receive()
            if message["kind"] == kind:
                gathered[rank] = message
            else:
                other(rank, message)
        return [gathered[rank] for rank in sorted(gathered)]
