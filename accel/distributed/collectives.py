"""Collective init: check, apply the backend's plan, join, compare the ranks and rehearse."""

from __future__ import annotations

import contextlib
import importlib
import itertools
import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from importlib.metadata import version
from typing import Any, Self

import torch
from torch import distributed

from accel.distributed import agreement
from accel.distributed.communicator import Communicator
from accel.distributed.devices import local_devices, require_collectives
from accel.distributed.place import Place, host_name, merge_findings, never_arrived, ranks_text
from accel.distributed.rendezvous import Rendezvous, in_background
from accel.distributed.wire import Envelope, pack_error, unpack_error, unpack_findings
from accel.registry.plugins import Registry, load_registry
from accel.settings import JOIN_SECONDS
from accel.spi import (
    AccelError,
    Backend,
    CollectivePlan,
    Device,
    Finding,
    InputError,
    LaunchError,
    Severity,
)
from accel.spi.findings import unique
from accel.spi.text import exception_text
from accel.validation.launch import Launch
from accel.validation.preflight import check_launch

_log = logging.getLogger("accel")
#: The limit on one collective, once the ranks have joined. It includes the wait for the slowest.
_COLLECTIVE_TIMEOUT = timedelta(minutes=10)
#: Counts this process's inits, so that each has keys of its own in a store that outlives it.
_inits = itertools.count()


@dataclass(frozen=True, kw_only=True)
class Collectives:
    """A rank that has joined. torch's default process group is up, and has been tried."""

    place: Place
    backend: Backend
    device: Device
    plan: CollectivePlan
    links: Communicator
    #: Each rank's host.
    hosts: Mapping[int, str]
    #: Those of all ranks, each said once.
    findings: tuple[Finding, ...]
    _rendezvous: Rendezvous = field(repr=False)

    def close(self) -> None:
        if distributed.is_initialized():
            distributed.destroy_process_group()
        self._rendezvous.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()


def init_collectives(
    device: str = "auto",
    *,
    place: Place | None = None,
    tensor_parallel_size: int | None = None,
    same_on_all_ranks: Mapping[str, Any] | None = None,
    timeout: float = JOIN_SECONDS,
    skip_checks: bool = False,
    registry: Registry | None = None,
) -> Collectives:
    """Start torch's default process group, or raise the same AccelError on every rank.

    `place` defaults to what torchrun's variables say. `tensor_parallel_size` consecutive ranks
    make a stage; by default all do. `same_on_all_ranks` holds JSON values to compare between the
    ranks. `timeout` limits each wait for the others, in seconds.
    """
    place = place or Place.from_environ()
    if distributed.is_initialized():
        message = "torch's default process group has been started already."
        raise InputError(Finding.error("collectives-started", message, "Close that one first."))
    stage_size = place.world_size if tensor_parallel_size is None else tensor_parallel_size
    if stage_size < 1 or place.world_size % stage_size:
        message = f"{place.world_size} ranks cannot form stages of {stage_size}."
        fix = "Give a tensor_parallel_size that divides the world size."
        raise InputError(Finding.error("world-size-mismatch", message, fix))
    launch = Launch(
        device=device,
        tensor_parallel_size=stage_size,
        pipeline_parallel_size=place.world_size // stage_size,
    )
    rendezvous = Rendezvous(place, timeout)
    return join(
        rendezvous, registry or load_registry(), launch, same_on_all_ranks or {}, skip_checks
    )


def join(
    rendezvous: Rendezvous,
    registry: Registry,
    launch: Launch,
    shared: Mapping[str, Any],
    skip_checks: bool = False,
    threads: int | None = None,
) -> Collectives:
    """`init_collectives`, for a rank that is at the rendezvous already."""
    place, name = rendezvous.place, f"init-{next(_inits)}"
    report: Envelope = {"host": host_name()}
    try:
        own = _prepare(place, registry, launch, skip_checks, threads)
        report |= _describe(own, place, launch, shared)
    except AccelError as error:
        report |= {"failed": True, **pack_error(error)}
    if not rendezvous.post(f"{name}/arrival", report):
        message = f"Two processes have come as rank {place.rank}; one is on {host_name()}."
        fix = "Give each process its own RANK, and each launch its own MASTER_PORT."
        raise LaunchError(Finding.error("rank-variables-invalid", message, fix))
    reports = rendezvous.read(f"{name}/arrival", range(place.world_size))
    hosts = {rank: each["host"] for rank, each in reports.items()}
    try:
        _require_agreement(rendezvous, reports, hosts)
        links = _connect(rendezvous, name, own, launch.tensor_parallel_size, hosts)
    except AccelError:
        rendezvous.leave(arrived=len(reports))
        raise
    findings = merge_findings(
        {rank: unpack_findings(each) for rank, each in reports.items()}, hosts
    )
    return Collectives(
        place=place,
        backend=own.backend,
        device=own.device,
        plan=own.plan,
        links=links,
        hosts=hosts,
        findings=tuple(findings),
        _rendezvous=rendezvous,
    )


@dataclass(frozen=True)
class _Prepared:
    backend: Backend
    device: Device
    plan: CollectivePlan
    findings: list[Finding]


def _prepare(
    place: Place, registry: Registry, launch: Launch, skip_checks: bool, threads: int | None
) -> _Prepared:
    """All that a rank can do alone: check its machine, and apply its backend's plan."""
    launch = replace(launch, local_world_size=place.local_world_size)
    preflight = check_launch(registry, launch, skip_checks=skip_checks)
    require_collectives(preflight)
    backend = preflight.choice.backend
    assert backend.collective_plan is not None
    device = local_devices(preflight, place.local_world_size, threads)[place.local_rank]
    try:
        plan = backend.collective_plan(place.for_backend(), preflight.facts)
        if not skip_checks and any(f.severity is Severity.ERROR for f in plan.findings):
            raise LaunchError(*plan.findings)
        for setting in plan.settings:
            _log.info("Setting %s=%s. %s", setting.name, setting.value, setting.reason)
            os.environ[setting.name] = setting.value
        for module in plan.imports:
            importlib.import_module(module)
        if plan.load_libraries:
            plan.load_libraries()
    except AccelError:
        raise
    except Exception as error:
        message = f"The {backend.name} backend's collective plan failed: {exception_text(error)}"
        fix = "Run `accel doctor` with the same flags."
        raise LaunchError(Finding.error("collective-backend-missing", message, fix)) from error
    return _Prepared(backend, device, plan, unique([*preflight.findings, *plan.findings]))


def _describe(own: _Prepared, place: Place, launch: Launch, shared: Mapping[str, Any]) -> Envelope:
    device = {"name": own.device.name, "identity": own.device.identity}
    return {
        "findings": own.findings,
        "device": None if own.plan.shares_devices else device,
        "shared": {
            "version of accel": version("accel-backends"),
            "version of torch": torch.__version__,
            "backend": own.backend.name,
            "transport": own.plan.transport,
            "WORLD_SIZE": place.world_size,
            "tensor_parallel_size": launch.tensor_parallel_size,
            **agreement.shared_variables(own.plan, os.environ),
            **shared,
        },
    }


def _require_agreement(
    rendezvous: Rendezvous, reports: Mapping[int, Envelope], hosts: Mapping[int, str]
) -> None:
    _raise_failures(reports, hosts)
    shared = {rank: report["shared"] for rank, report in reports.items()}
    devices = {rank: report["device"] for rank, report in reports.items() if report["device"]}
    faults = [*agreement.disagreements(shared, hosts), *agreement.duplicate_devices(devices, hosts)]
    if missing := set(range(rendezvous.place.world_size)) - set(reports):
        faults.append(never_arrived(missing, rendezvous.timeout))
    if faults:
        raise LaunchError(*faults)


def _raise_failures(reports: Mapping[int, Envelope], hosts: Mapping[int, str]) -> None:
    if failed := {rank: report for rank, report in reports.items() if report.get("failed")}:
        findings = {rank: unpack_findings(report) for rank, report in failed.items()}
        raise unpack_error(failed[min(failed)], merge_findings(findings, hosts))


def _connect(
    rendezvous: Rendezvous, name: str, own: _Prepared, stage_size: int, hosts: Mapping[int, str]
) -> Communicator:
    """Start the transport and rehearse. That may hang, so this thread only watches."""
    place, topic, transport = rendezvous.place, f"{name}/rehearsal", own.plan.transport
    store = rendezvous.connect(name)

    def attempt() -> Communicator:
        try:
            with own.backend.context(own.device):
                distributed.init_process_group(
                    transport,
                    store=store,
                    rank=place.rank,
                    world_size=place.world_size,
                    timeout=_COLLECTIVE_TIMEOUT,
                )
                links = Communicator(stage_size, _COLLECTIVE_TIMEOUT)
                links.rehearse(own.device.torch_device)
        except Exception as error:
            rendezvous.post(topic, {"failed": True, **pack_error(_not_started(transport, error))})
            raise
        rendezvous.post(topic, {})
        return links

    outcome = in_background(attempt)
    reports = rendezvous.read(topic, range(place.world_size))
    try:
        _raise_failures(reports, hosts)
        if stuck := set(hosts) - set(reports):
            message = (
                f"All ranks arrived, but after {rendezvous.timeout:g} s {ranks_text(stuck, hosts)} "
                f"had not finished a first all-reduce over {transport}."
            )
            fix = (
                "Check that the hosts reach each other on every port of the interface that the "
                "transport uses, and run `accel doctor` with the same flags on each."
            )
            raise LaunchError(Finding.error("collective-timeout", message, fix))
    except AccelError:
        if outcome.done() and distributed.is_initialized():
            with contextlib.suppress(RuntimeError):
                distributed.destroy_process_group()
        raise
    return outcome.result()


def _not_started(transport: str, error: Exception) -> LaunchError:
    if isinstance(error, AccelError):
        return LaunchError(*error.findings)
    message = f"The {transport} transport did not start: {exception_text(error).splitlines()[0]}"
    fix = "Run `accel doctor` with the same flags on that host."
    return LaunchError(Finding.error("collective-init-failed", message, fix))
