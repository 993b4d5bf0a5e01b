"""One of two ranks that call `accel.init_collectives` under one mishap after another.

Usage: python -m tests.distributed.joining RANK PORT..., with a port for each mishap.
"""

import contextlib
import json
import os
import sys
from unittest import mock

import torch
from torch import distributed

import accel
from accel.spi import CollectivePlan, Finding, Setting
from tests.plugins import registry_of, toy_backend, toy_device

MISHAPS = ("none", "variable", "version", "same card", "plan refuses", "absent", "corrupt", "again")
LOOPBACK = Setting("GLOO_SOCKET_IFNAME", "lo", "Both ranks are here.")


def registry(mishap, rank):
    refusal = Finding.error("toy-broken", "The toy is broken.")
    findings = (refusal,) if mishap == "plan refuses" and rank == 1 else ()
    plan = CollectivePlan(
        transport="gloo",
        settings=(LOOPBACK,),
        shared_variables=("TOY_",),
        per_rank_variables=("TOY_RANK",),
        findings=(*findings, Finding.warning("toy-old", "The toy is old.")),
    )
    identities = ["a", "a" if mishap == "same card" else "b"]
    devices = [toy_device(index=index, identity=name) for index, name in enumerate(identities)]
    return registry_of(backends=[toy_backend(devices=devices, collective_plan=lambda *_: plan)])


def spoil(mishap, rank):
    def corrupting(tensor, all_reduce=distributed.all_reduce, **options):
        all_reduce(tensor, **options)
        tensor[-1] += len(tensor) > 1

    spoilers = {
        "variable": mock.patch.dict(os.environ, TOY_MODE="fast"),
        "version": mock.patch.object(torch, "__version__", "1.0"),
        "corrupt": mock.patch.object(distributed, "all_reduce", corrupting),
    }
    return spoilers[mishap] if rank == 1 and mishap in spoilers else contextlib.nullcontext()


def attempt(mishap, rank, port):
    world_size = 3 if mishap == "absent" else 2
    place = accel.Place(
        rank=rank, world_size=world_size, local_rank=rank, local_world_size=world_size, port=port
    )
    options = {"place": place, "registry": registry(mishap, rank)}
    if mishap == "absent":
        options |= {"timeout": 3, "registry": None, "device": "cpu"}
    try:
        with spoil(mishap, rank), accel.init_collectives(**options) as joined:
            total = torch.tensor([rank + 1.0])
            distributed.all_reduce(total)
            codes = [finding.code for finding in joined.findings]
            return {"total": total.item(), "device": joined.device.label, "codes": codes}
    except accel.AccelError as error:
        errors = [finding for finding in error.findings if finding.severity == "error"]
        return [[finding.code, finding.message] for finding in errors]


if __name__ == "__main__":
    rank, *ports = map(int, sys.argv[1:])
    os.environ["TOY_RANK"] = str(rank)
    outcomes = {name: attempt(name, rank, port) for name, port in zip(MISHAPS, ports, strict=True)}
    print(json.dumps(outcomes))
