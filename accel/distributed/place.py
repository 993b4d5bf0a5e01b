"""A process's place among the ranks, and the words in which findings name ranks."""

from __future__ import annotations

import os
import socket
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from accel.spi import Finding, InputError, Rank

LOOPBACK = "127.0.0.1"
_MOST_NAMED = 8
_LAST_PORT = 65535


@dataclass(frozen=True, kw_only=True)
class Place:
    """One rank of a launch, and the address at which the ranks meet."""

    rank: int
    world_size: int
    local_rank: int
    local_world_size: int
    address: str = LOOPBACK
    port: int
    #: The launcher already serves torch's store at that address. Otherwise rank 0 does.
    store_is_served: bool = False

    @classmethod
    def from_environ(cls, environ: Mapping[str, str] = os.environ) -> Place:
        """From the variables that torchrun sets, whoever has set them."""
        rank, world_size = _number(environ, "RANK"), _number(environ, "WORLD_SIZE")
        address = _variable(environ, "MASTER_ADDR")
        if address in (LOOPBACK, "localhost"):
            environ = {"LOCAL_RANK": str(rank), "LOCAL_WORLD_SIZE": str(world_size), **environ}
        return cls(
            rank=rank,
            world_size=world_size,
            local_rank=_number(environ, "LOCAL_RANK"),
            local_world_size=_number(environ, "LOCAL_WORLD_SIZE"),
            address=address,
            port=_number(environ, "MASTER_PORT"),
            store_is_served=environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True",
        )

    def __post_init__(self) -> None:
        on_host = 0 <= self.local_rank < self.local_world_size <= self.world_size
        if not (on_host and 0 <= self.rank < self.world_size):
            raise _invalid(
                f"There is no rank {self.rank} of {self.world_size} that is {self.local_rank} of "
                f"{self.local_world_size} on its host."
            )
        if not 0 < self.port <= _LAST_PORT:
            raise _invalid(f"{self.port} is not a port.")

    @property
    def spans_hosts(self) -> bool:
        return self.world_size > self.local_world_size

    @property
    def leader_address(self) -> str:
        """Where rank 0's sockets are reached."""
        return self.address if self.spans_hosts else LOOPBACK

    def for_backend(self) -> Rank:
        return Rank(
            rank=self.rank,
            world_size=self.world_size,
            local_rank=self.local_rank,
            local_world_size=self.local_world_size,
            environ=dict(os.environ),
        )


def launched_as_rank(environ: Mapping[str, str] = os.environ) -> bool:
    """Whether a launcher has started this process as one of several."""
    return "RANK" in environ and environ.get("WORLD_SIZE", "1") != "1"


def host_name() -> str:
    return socket.gethostname()


def ranks_text(ranks: Iterable[int], hosts: Mapping[int, str]) -> str:
    """Such as `rank 1 on node-a` or `ranks 0, 1 on node-a and rank 2`. Hosts may be unknown."""
    by_host: dict[str, list[int]] = {}
    for rank in sorted(ranks):
        by_host.setdefault(hosts.get(rank, ""), []).append(rank)
    groups = [
        f"rank{'s' if len(own) > 1 else ''} {_shortened(own)}{f' on {host}' if host else ''}"
        for host, own in by_host.items()
    ]
    return _shortened(groups, " and ")


def blamed(finding: Finding, ranks: Iterable[int], hosts: Mapping[int, str]) -> Finding:
    """The finding, led by the ranks that it came from."""
    who = ranks_text(ranks, hosts)
    return replace(finding, message=f"R{who[1:]}: {finding.message}")


def merge_findings(
    by_rank: Mapping[int, Iterable[Finding]], hosts: Mapping[int, str]
) -> list[Finding]:
    """Each distinct finding, naming its ranks unless it is a remark that all of them make."""
    first: dict[tuple[str, str], Finding] = {}
    sources: dict[tuple[str, str], set[int]] = {}
    for rank, findings in sorted(by_rank.items()):
        for finding in findings:
            first.setdefault((finding.code, finding.message), finding)
            sources.setdefault((finding.code, finding.message), set()).add(rank)
    return [
        finding
        if finding.severity != "error" and len(sources[key]) == len(hosts)
        else blamed(finding, sources[key], hosts)
        for key, finding in first.items()
    ]


def never_arrived(missing: Iterable[int], seconds: float) -> Finding:
    ranks = sorted(missing)
    return Finding.error(
        "rank-missing",
        f"After {seconds:g} s, {ranks_text(ranks, {})} had not arrived.",
        "Check that it was started, with the same address, port and world size, and read its "
        "log. For hosts that start far apart, raise --join-timeout.",
        missing=ranks,
    )


def _shortened(items: list[int] | list[str], separator: str = ", ") -> str:
    more = f" and {len(items) - _MOST_NAMED} more" if len(items) > _MOST_NAMED else ""
    return separator.join(map(str, items[:_MOST_NAMED])) + more


def _variable(environ: Mapping[str, str], name: str) -> str:
    if not environ.get(name):
        raise _invalid(f"{name} is not set, so this process does not know its place.")
    return environ[name]


def _number(environ: Mapping[str, str], name: str) -> int:
    value = _variable(environ, name)
    if not value.strip().isdecimal():
        raise _invalid(f"{name} is {value!r}, which is not a whole number.")
    return int(value)


def _invalid(message: str) -> InputError:
    fix = (
        "Start the ranks with torchrun, or set RANK, WORLD_SIZE, LOCAL_RANK, LOCAL_WORLD_SIZE, "
        "MASTER_ADDR and MASTER_PORT for each."
    )
    return InputError(Finding.error("rank-variables-invalid", message, fix))
