"""The record that makes a kind of device known to Accel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from accel.spi.collectives import CollectivePlan, Rank
from accel.spi.devices import Device, Discovery
from accel.spi.steps import Call
from accel.spi.validation import Facts

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, kw_only=True)
class Replay:
    """Capture and replay: a step's calls are recorded once and then run as one."""

    #: Returns a function that repeats the calls on whatever their tensors then hold.
    record: Callable[[Sequence[Call], Device], Callable[[], None]]
    #: True where recording is cheap, runs nothing and can hold any call: every step is then
    #: recorded as it comes. Otherwise decode steps are recorded at load, on padding, for a few
    #: batch sizes, and only if every kernel is `capturable`; `record` may then run the calls.
    any_step: bool = False
    #: Why it cannot be used on a device, if it cannot.
    objection: Callable[[Device], str | None] = lambda device: None
    #: Steps with prompts or drafts are recorded too, up to this many tokens. That pays while the
    #: host would take longer to launch a step than the device to run it.
    prompt_tokens: Callable[[Device], int] = lambda device: 0
    #: False where recordings are not to be trusted in a launch on several devices. Such a launch
    #: then runs eagerly, unless the user passes `--no-enforce-eager`.
    several_devices: bool = True


class Event(Protocol):
    """A point in a device's queue of work."""

    def query(self) -> bool:
        """Whether the device has passed it. It never waits."""

    def synchronize(self) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Overlap:
    """Lets the engine queue a step while the device computes the one before."""

    #: This many bytes on the host, as uint8, to and from which a `non_blocking` copy does not wait.
    pinned: Callable[[int, Device], Tensor]
    #: An event behind all the work that this thread has queued on the device.
    record_event: Callable[[Device], Event]


def _no_context(device: Device) -> AbstractContextManager[object]:
    return nullcontext()


@dataclass(frozen=True, kw_only=True)
class Backend:
    """A kind of device. Only `name` and `discover` are required."""

    #: The value of `--device`.
    name: str
    #: Receives the facts of the backend's probes, each gathered when it is first read. It should
    #: not import torch, so that diagnosis works where torch does not.
    discover: Callable[[Facts], Discovery]
    #: `--device auto` takes the backend with the highest priority that has a device.
    priority: int = 0
    #: Entered around all work on a device, in whichever thread does that work.
    context: Callable[[Device], AbstractContextManager[object]] = _no_context
    #: Bytes free on the device at this moment, once its runtime is up.
    free_memory: Callable[[Device], int] | None = None
    #: Entered around the load of this many bytes of weights for its own kernels, on one device.
    #: torch may not have been imported yet, which leaves time to get memory ready.
    loading: Callable[[Device, int], AbstractContextManager[object]] | None = None
    replay: Replay | None = None
    overlap: Overlap | None = None
    #: Without it the backend runs on one device only.
    collective_plan: Callable[[Rank, Facts], CollectivePlan] | None = None
