"""Collective init as data: a backend says what to set and why, and the core applies it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from accel.spi.findings import Finding


@dataclass(frozen=True, kw_only=True)
class Rank:
    """One process's place in a launch."""

    rank: int
    world_size: int
    local_rank: int
    local_world_size: int
    #: The process's environment before any plan is applied.
    environ: Mapping[str, str] = field(default_factory=dict, hash=False, repr=False)

    @property
    def spans_hosts(self) -> bool:
        return self.world_size > self.local_world_size


@dataclass(frozen=True)
class Setting:
    """An environment variable to set before the process group starts."""

    name: str
    value: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class CollectivePlan:
    """How one rank joins the others. A plan with an error among its findings is not applied."""

    #: The `backend` of `torch.distributed.init_process_group`.
    transport: str
    #: A setting that replaces a user's value comes with a finding that says so.
    settings: tuple[Setting, ...] = ()
    #: Modules to import first, because they register the transport.
    imports: tuple[str, ...] = ()
    #: Runs after the settings and the imports, to load what the transport would not find itself.
    load_libraries: Callable[[], None] | None = field(default=None, compare=False)
    #: Prefixes of the variables on which all ranks have to agree.
    shared_variables: tuple[str, ...] = ()
    #: Variables with those prefixes that may differ from rank to rank.
    per_rank_variables: tuple[str, ...] = ()
    #: Several ranks may use one device.
    shares_devices: bool = False
    findings: tuple[Finding, ...] = ()
