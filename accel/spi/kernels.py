"""How a plugin offers a kernel."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from accel.spi.devices import Device
from accel.spi.findings import Finding
from accel.spi.problems import KV_BLOCK_SIZE, PagedProblem, Problem
from accel.spi.steps import BoundOp

#: Why a kernel cannot run a problem. Text is shown on request; a finding is always shown.
Reason = str | Finding


def lazy(target: str) -> Callable[..., Any]:
    """A function that imports `"module:name"` when it is called, and then calls that."""
    module, name = target.split(":")

    def call(*args: Any, **kwargs: Any) -> Any:
        return getattr(importlib.import_module(module), name)(*args, **kwargs)

    return call


def _no_objections(problem: Problem, device: Device) -> Iterable[Reason]:
    return ()


@dataclass(frozen=True, kw_only=True)
class CacheLayout:
    """A KV cache that some rotary and attention kernels need to be otherwise than usual.

    The kernels that name one are taken together, for every layer of a model, or not at all.
    """

    name: str
    block_size: int = KV_BLOCK_SIZE
    #: In memory a block is `[block_size, kv_heads, head_dim]`. Ops still receive the usual shape,
    #: as a transposed view.
    token_major: bool = False
    #: The cache starts as zeros. Its rotary kernel has to keep NaN and infinity out of whatever
    #: the attention kernel reads without a mask.
    finite: bool = False


@dataclass(frozen=True, kw_only=True)
class Kernel:
    """One implementation of one op, for one backend, which may be another plugin's."""

    #: Unique among the backend's kernels for this op.
    name: str
    op: str
    backend: str
    #: `bind(problem, device, *constants)`, as the problem's docstring lists them. For an op with
    #: a `Weight`, this is where the portable format is repacked into the kernel's own layout.
    bind: Callable[..., BoundOp]
    #: Every reason why it cannot run this problem on this device; none means that it can.
    objections: Callable[[Any, Device], Iterable[Reason]] = _no_objections
    #: The problem features that it implements. It is never offered a problem with another.
    features: frozenset[str] = frozenset()
    #: The highest is tried first; ties go by name.
    priority: int = 0
    #: Its launches depend on shapes and device memory alone, so a device graph may hold them.
    capturable: bool = False
    #: Names the form in which it keeps its constants, and has it autotuned at load against the
    #: op's other kernels that name one. Kernels of one layout must share their device memory,
    #: through `Weight.packed`; each of them then runs the shape classes in which it is fastest.
    layout: str | None = None
    #: For rotary and attention kernels that cannot use the usual cache.
    cache: CacheLayout | None = None
    #: For a `capturable` kernel that takes a `Batch`: a graph may also hold it in a step with
    #: prompts. There a padding sequence has any number of tokens, or none.
    pads_prompts: bool = False
    #: For a problem and a device, smaller problems with the query lengths of a step, which between
    #: them launch all the code that the problem will. They replace the usual self-test.
    self_tests: Callable[[Any, Device], Iterable[tuple[Problem, Sequence[int]]]] | None = None
    #: For a linear kernel whose library picks or generates code by the sizes. At load it is also
    #: checked at the weight's real size, in each shape class, which builds that code as well.
    checked_at_size: bool = False
    #: For a kernel that compiles at its first call. It receives a function that makes calls, and
    #: may run that so that they compile side by side and launch nothing.
    compile_ahead: Callable[[Callable[[], None]], None] | None = None

    def refusals(self, problem: Problem, device: Device) -> list[Reason]:
        """Every reason why this kernel cannot run the problem, unknown features included."""
        unknown = sorted(problem.features - self.features)
        reasons: list[Reason] = []
        needed = self.cache and self.cache.block_size
        if needed and isinstance(problem, PagedProblem) and problem.block_size != needed:
            reasons.append(f"needs blocks of {needed} tokens, and these have {problem.block_size}")
        return [
            *reasons,
            *(f"does not implement {feature}" for feature in unknown),
            *self.objections(problem, device),
        ]
