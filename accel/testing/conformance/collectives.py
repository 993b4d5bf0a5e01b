"""A backend's collective plan, on paper and then between two processes."""

from __future__ import annotations

import os
import socket
from collections.abc import Iterator
from typing import TYPE_CHECKING

from accel.distributed.devices import local_devices
from accel.distributed.place import LOOPBACK, Place
from accel.spi import CollectivePlan, LaunchError, Severity
from accel.testing.conformance.subject import Subject
from accel.testing.supervisor import Check, Outcome, Status, supervise, verdict
from accel.validation.launch import Launch
from accel.validation.preflight import Preflight, check_launch

if TYPE_CHECKING:
    from accel.distributed.collectives import Collectives

_RANKS = 2
_JOIN_S = 60
_RANK_S = 2 * _JOIN_S
#: Transports change their algorithm with the size: one value, a ragged token, and a prompt.
_SHAPES = ((1, 1), (1, 577), (131, 2048))
#: Whole numbers below this, and the sum of two, are exact in every dtype.
_EXACT = 128
_NO_PLAN = Outcome(Status.SKIPPED, "the backend has no collective plan")


def check_plans(subject: Subject) -> Outcome:
    """A plan is data: making one changes nothing, and the ranks' plans agree."""
    make = subject.backend.collective_plan
    if make is None:
        return _NO_PLAN
    facts, before = _preflight(subject, ranks=1).facts, dict(os.environ)
    try:
        plans = [make(place.for_backend(), facts) for place in _places(port=1)]
        changed = {name for name, _ in before.items() ^ os.environ.items()}
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
    faults = list(dict.fromkeys(fault for plan in plans for fault in _plan_faults(plan)))
    if changed:
        faults.append(f"planning set {', '.join(sorted(changed))}; return a Setting instead")
    if len({plan.transport for plan in plans}) > 1:
        faults.append("the ranks are given different transports")
    return verdict(faults, plans[0].transport)


def _plan_faults(plan: CollectivePlan) -> Iterator[str]:
    for setting in plan.settings:
        if not isinstance(setting.value, str):
            yield f"the value of {setting.name} is not text"
        if not setting.reason.strip():
            yield f"{setting.name} is set without a reason"


def check_two_ranks(subject: Subject) -> Outcome:
    if subject.backend.collective_plan is None:
        return _NO_PLAN
    try:
        local_devices(_preflight(subject, _RANKS), _RANKS)
    except LaunchError as error:
        # The machine cannot run two ranks, and the backend has said so beforehand.
        causes = (finding for finding in error.findings if finding.severity is Severity.ERROR)
        return Outcome(Status.SKIPPED, " ".join(finding.message for finding in causes))
    with socket.create_server((LOOPBACK, 0)) as probe:
        port = probe.getsockname()[1]
    ranks = [Check("", "", f"{__name__}:_run_rank", (subject, place)) for place in _places(port)]
    outcomes = list(supervise(ranks, _RANK_S, workers=_RANKS))
    faults = dict.fromkeys(each.detail for each in outcomes if each.status is not Status.PASSED)
    return verdict(list(faults), outcomes[0].detail)


def _preflight(subject: Subject, ranks: int) -> Preflight:
    launch = Launch(device=subject.device.label, tensor_parallel_size=ranks)
    return check_launch(subject.registry, launch, skip_checks=subject.settings.skip_checks)


def _places(port: int) -> list[Place]:
    return [
        Place(rank=rank, world_size=_RANKS, local_rank=rank, local_world_size=_RANKS, port=port)
        for rank in range(_RANKS)
    ]


def _run_rank(subject: Subject, place: Place) -> Outcome:
    from accel.distributed.collectives import init_collectives

    with (
        init_collectives(
            subject.device.label,
            place=place,
            timeout=_JOIN_S,
            skip_checks=subject.settings.skip_checks,
            registry=subject.registry,
        ) as joined,
        joined.backend.context(joined.device),
    ):
        faults = list(_exchange(joined))
    return verdict(faults, f"all-reduce, send and receive over {joined.plan.transport}")


def _exchange(joined: Collectives) -> Iterator[str]:
    """What the engine asks of a transport: a sum within a stage, and a copy between stages."""
    import torch
    from torch import distributed

    rank, there = joined.place.rank, joined.device.torch_device
    generator = torch.Generator().manual_seed(0)
    for dtype in joined.device.dtypes:
        for shape in _SHAPES:
            every = torch.randint(_EXACT, (_RANKS, *shape), generator=generator)
            every, what = every.to(getattr(torch, dtype)), f"{list(shape)} {dtype} values"
            own = every[rank].to(there, copy=True)
            distributed.all_reduce(own)
            if not torch.equal(own.cpu(), every.sum(0)):
                yield f"the all-reduce of {what} is not their sum"
            own = every[rank].to(there, copy=True)
            if rank == 0:
                distributed.send(own, 1)
            else:
                distributed.recv(own, 0)
            if not torch.equal(own.cpu(), every[0]):
                yield f"{what} changed between send and receive"
    # Neither rank may take the store or the transport down while the other still works.
    distributed.all_reduce(own)
    own.cpu()
