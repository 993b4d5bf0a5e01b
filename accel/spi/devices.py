"""What device discovery returns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from accel.spi.findings import Finding

#: Bytes in one value of each dtype. Dtypes go by torch's names, so that no record needs torch.
DTYPE_BYTES: Mapping[str, int] = {"float32": 4, "float16": 2, "bfloat16": 2}


@dataclass(frozen=True, kw_only=True)
class Device:
    """One device that the engine can run on."""

    backend: str
    index: int = 0
    name: str
    #: Where tensors go, as `torch.device` reads it.
    torch_device: str
    total_memory: int
    free_memory: int
    #: The dtypes that it computes in. With float32 alone, weights and cache may still be 16-bit.
    dtypes: tuple[str, ...] = ("float32",)
    #: Abilities under the backend's own names, for its kernels to ask about.
    features: frozenset[str] = frozenset()
    #: Bytes in the largest single allocation, where that is less than the whole memory.
    max_allocation: int | None = None
    #: It draws on the host's memory, so the engine takes what it needs and no more.
    shares_host_memory: bool = False
    #: It is the host's own processor, and needs no GPU from a scheduler such as Ray. By default,
    #: one that shares the host's memory and whose tensors are torch's CPU tensors.
    is_cpu: bool | None = None
    #: Memory that is allocated costs nothing until it is written. By default, as `is_cpu`.
    lazy_memory: bool | None = None
    #: The default for the tokens in one step. If 0, it is chosen by `is_cpu`.
    step_tokens: int = 0
    #: Tells two devices of one host apart whatever their indices, such as a UUID.
    identity: str = ""
    #: Host threads that kernels may use. `--threads` replaces it.
    threads: int = 1
    #: Ops are called one at a time between torch's own, so host kernels should use its threads.
    beside_torch: bool = False
    #: Anything else worth showing or asking about, as JSON values.
    details: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        if self.is_cpu is None:
            is_cpu = self.shares_host_memory and self.torch_device == "cpu"
            object.__setattr__(self, "is_cpu", is_cpu)
        if self.lazy_memory is None:
            object.__setattr__(self, "lazy_memory", self.is_cpu)

    @property
    def label(self) -> str:
        """The value of `--device` that selects it."""
        return f"{self.backend}:{self.index}"


@dataclass(frozen=True)
class Discovery:
    """A backend's devices, the best first; or, with none, the findings that say why."""

    devices: tuple[Device, ...] = ()
    findings: tuple[Finding, ...] = ()
