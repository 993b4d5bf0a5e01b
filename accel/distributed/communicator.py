"""A rank's collectives: sums within its pipeline stage, and tensors from stage to stage."""

from __future__ import annotations

import time
from collections.abc import Callable
from datetime import timedelta

import torch
from torch import Tensor, distributed

from accel.spi import AccelError, Finding
from accel.spi.text import exception_text

#: Transports take another path for a large message than for a small one.
_REHEARSED_SIZES = (1, 2**18)
#: Keeps the rehearsal's sums exact in float32, whatever the number of ranks.
_PATTERN_PERIOD = 61


class CollectiveError(AccelError):
    """A collective failed, which is most often the result of a failure on another rank."""


class Communicator:
    """Ranks are numbered stage by stage. All make theirs together, after the process group."""

    def __init__(self, stage_size: int, timeout: timedelta) -> None:
        self._rank, self._world_size = distributed.get_rank(), distributed.get_world_size()
        self._stage_size = stage_size
        first = self._rank - self._rank % stage_size
        self._stage = range(first, first + stage_size)
        #: The ranks of this stage; None stands for the whole world.
        self.group: distributed.ProcessGroup | None = None
        if stage_size < self._world_size:
            self.group, _ = distributed.new_subgroups(stage_size, timeout=timeout)
        #: True while this rank is inside a collective.
        self.waiting = False
        #: The time that it has spent inside them, waiting for the others included.
        self.seconds = 0.0

    def all_reduce(self, tensor: Tensor) -> None:
        """Sum in place over the ranks of this stage."""
        self._run(lambda: distributed.all_reduce(tensor, group=self.group))

    def all_reduce_world(self, tensor: Tensor) -> None:
        """Sum in place over the ranks of all stages."""
        self._run(lambda: distributed.all_reduce(tensor))

    def receive(self, tensor: Tensor) -> None:
        """Fill from the stage before."""
        self._run(lambda: distributed.recv(tensor, self._rank - self._stage_size))

    def send(self, tensor: Tensor) -> None:
        """Pass to the stage after."""
        self._run(lambda: distributed.send(tensor, self._rank + self._stage_size))

    def rehearse(self, torch_device: str) -> None:
        """Use every link once, and check what arrives."""
        for size in _REHEARSED_SIZES:
            self._rehearse(torch.arange(size) % _PATTERN_PERIOD + 1.0, torch_device)

    def _rehearse(self, pattern: Tensor, torch_device: str) -> None:
        def own() -> Tensor:
            return (pattern + self._rank).to(torch_device)

        def summed(ranks: range) -> Tensor:
            return pattern * len(ranks) + sum(ranks)

        self.all_reduce_world(values := own())
        _require(values, summed(range(self._world_size)), "An all-reduce")
        if 1 < self._stage_size < self._world_size:
            self.all_reduce(values := own())
            _require(values, summed(self._stage), "An all-reduce within the stage")
        received = own()
        if self._stage.start > 0:
            self.receive(received)
        if self._stage.stop < self._world_size:
            self.send(own())
        if self._stage.start > 0:
            _require(received, pattern + self._rank - self._stage_size, "The stage before")

    def _run(self, collective: Callable[[], object]) -> None:
        self.waiting, start = True, time.perf_counter()
        try:
            collective()
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            cause = exception_text(error).splitlines()[0]
            fix = "Check the network between the hosts, and run `accel doctor` on each."
            failed = Finding.error("peer-lost", "A collective failed.", fix, cause=cause)
            raise CollectiveError(failed) from error
        finally:
            self.waiting = False
        self.seconds += time.perf_counter() - start


def _require(found: Tensor, expected: Tensor, source: str) -> None:
    if wrong := int((found.cpu() != expected).sum()):
        raise AccelError(
            Finding.error(
                "collective-wrong-result",
                f"{source} gave wrong values: {wrong} of {len(expected)}.",
                "The transport corrupts data. Peer-to-peer copies behind an IOMMU are the usual "
                "cause: turn them off, and run `accel doctor` with the same flags.",
            )
        )
