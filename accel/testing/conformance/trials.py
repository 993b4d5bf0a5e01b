"""The ways in which one kernel is tried on one problem: usual, hostile and large steps."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from accel.kernels.batches import run_prepared
from accel.kernels.caches import in_layout
from accel.kernels.check import named_tensors, padded_prompt_case, run_case
from accel.kernels.ops import definition_of, make_case
from accel.kernels.ops.base import LONG_DECODE, Case, Large, OpDefinition, StepShape
from accel.lowbit.formats import FORMATS
from accel.spi import (
    NO_SLOT,
    BoundOp,
    Call,
    Device,
    Format,
    Kernel,
    Problem,
    Replay,
    Weight,
    run_calls,
)
from accel.spi.steps import prepare_calls
from accel.testing.conformance.far_cache import CACHES, with_far_cache
from accel.testing.conformance.saving import save_case

#: Returns what the kernel got wrong.
Trial = Callable[[], list[str]]

_ONE: StepShape = ((1,), (70,))
#: A padding sequence first, then a context that ends on a block's edge, and one that is empty.
_DECODE: StepShape = ((0, 1, 1, 1), (0, 31, 0, 50))
_MIXED: StepShape = ((1, 19, 0, 2), (32, 0, 0, 47))
#: Longer than the tiles that a kernel is likely to use.
_LONG: StepShape = ((131, 1), (40, 600))
_SHORT: StepShape = ((3, 1), (14, 5))
#: More than a GPU's usual step holds.
_MANY_TOKENS: StepShape = ((2100,), (0,))
_MANY_SEQUENCES: StepShape = ((1,) * 300, None)
#: More than a 16-bit number reaches. A small model on a large card has that many.
_HIGH_BLOCK = 2**16
#: A case has at most two caches, which leave half of the memory free.
_CACHES_IN_MEMORY = 4


@dataclass(frozen=True)
class Trials:
    """One kernel on one problem that it accepts. Run its trials inside the device's context."""

    kernel: Kernel
    problem: Problem
    device: Device
    formats: Mapping[str, Format]
    #: Each trial writes its inputs here before it runs, so that they outlive a crash.
    save_to: Path | None = None

    @property
    def _definition(self) -> OpDefinition[Any]:
        return definition_of(self.problem.op)

    def usual(self) -> list[tuple[str, Trial]]:
        steps = {"one token": _ONE, "a mixed step in strided rows": _MIXED}
        return [(self.where(name), partial(self._check, step)) for name, step in steps.items()]

    def hostile(self, replay: Replay | None) -> list[tuple[str, Trial]]:
        return [(self.where(name), trial) for name, trial in self._hostile(replay)]

    def large(self, replay: Replay | None) -> Iterator[tuple[str, str, Trial]]:
        """Each with its name, and what `where` says of it."""
        arguments = self._case(((), ())).arguments
        own = [Large("many tokens", self.problem, _MANY_TOKENS)]
        if "batch" in arguments:
            own.append(Large("many sequences", self.problem, _MANY_SEQUENCES))
        for name, problem, step in (*self._definition.large(self.problem), *own):
            if self.kernel.refusals(problem, self.device):
                continue
            trials = replace(self, problem=problem)
            yield name, trials.where(name), partial(trials._check, step)
            if step is LONG_DECODE and replay and trials._is_recorded(replay):
                name = "a replay with a long context"
                yield name, trials.where(name), partial(trials._replayed, replay, step)
        if caches := [arguments[name] for name in CACHES if arguments.get(name) is not None]:
            yield from self._high_blocks(caches[0][0].nbytes)

    def where(self, step: str) -> str:
        """Names a step, and the problem by the fields that are not at their defaults."""
        values = ((field, getattr(self.problem, field.name)) for field in fields(self.problem))
        given = (f"{field.name}={value}" for field, value in values if value != field.default)
        return f"on {step} ({', '.join(given)})"

    def _hostile(self, replay: Replay | None) -> Iterator[tuple[str, Trial]]:
        yield "a padded decode step", partial(self._check, _DECODE)
        yield "a long step in contiguous rows", partial(self._check, _LONG, strided=False)
        if self.kernel.pads_prompts:
            yield "a padded step with prompts", self._padded_prompts
        yield "no tokens", partial(self._check, ((), ()))
        yield "a second call", self._second_call
        yield "extreme values", self._extremes
        if self._definition.takes_floats:
            yield "NaN in another token", self._not_a_number
        if self._definition.works_in_place(self.problem):
            yield "a call in place", self._in_place
        if replay and self._is_recorded(replay):
            yield "a replay on new inputs", partial(self._replayed, replay, _DECODE)

    def _is_recorded(self, replay: Replay) -> bool:
        can_be = replay.any_step or self.kernel.capturable
        return can_be and self._definition.is_recorded(self.problem)

    def _high_blocks(self, block_bytes: int) -> Iterator[tuple[str, str, Trial]]:
        room = self.device.free_memory // _CACHES_IN_MEMORY
        if self.device.max_allocation:
            room = min(room, self.device.max_allocation // 2)
        blocks = min(_HIGH_BLOCK, room // block_bytes)
        far = replace(self, kernel=with_far_cache(self.kernel, lambda cache: blocks))
        for kind, step in (("decode", _DECODE), ("mixed", _MIXED)):
            where = self.where(f"a {kind} step with block numbers raised by {blocks:,}")
            yield f"a {kind} step with high block numbers", where, partial(far._check, step)

    def _case(self, step: StepShape, seed: int = 0) -> Case:
        return make_case(self.problem, step[0], seed, self.formats, step[1])

    def _check(
        self,
        case: Case | StepShape,
        through: Callable[..., None] | None = None,
        own_preparing: bool = False,
        **how: Any,
    ) -> list[str]:
        """`through` receives the bound op and its arguments, and makes the call."""

        def bind(*given: Any) -> BoundOp:
            op = self.kernel.bind(*given)
            return (
                partial(through, op if own_preparing else partial(run_prepared, op))
                if through
                else op
            )

        case = case if isinstance(case, Case) else self._case(case)
        if self.save_to:
            save_case(self.save_to, self.problem, case)
        result = run_case(replace(self.kernel, bind=bind), self.problem, self.device, case, **how)
        if self.save_to and result.faults:
            save_case(self.save_to, self.problem, case, result)
        return result.faults

    def _padded_prompts(self) -> list[str]:
        return self._check(padded_prompt_case(self.problem, self.formats))

    def _second_call(self) -> list[str]:
        """A kernel that keeps scratch memory, or a pointer, from one call to the next."""
        earlier = in_layout(
            self._case(((1, 1), (9, 3)), seed=1).arguments, self.kernel.cache
        ).values()

        def twice(op: BoundOp, *arguments: Any) -> None:
            op(*(_to_device(value, self.device) for value in earlier))
            op(*arguments)

        return self._check(_SHORT, twice)

    def _in_place(self) -> list[str]:
        def in_place(op: BoundOp, source: Tensor, *rest: Any) -> None:
            op(rest[-1].copy_(source), *rest)

        case = self._case(_SHORT)
        if "addend" in case.arguments:
            case.arguments["addend"] = None
        return self._check(case, in_place)

    def _not_a_number(self) -> list[str]:
        """One request's NaN may neither reach another's, nor become an index out of range."""
        case, faults = self._case(_SHORT), []
        if "key_cache" in case.outputs:
            # Here the first token is padding, whose NaN must stay out of the cache.
            case = self._case(_DECODE)
        for name in (next(iter(case.arguments)), "key", "value"):
            if case.arguments.get(name) is not None:
                case.arguments[name][0] = torch.nan

        def bounded(op: BoundOp, *arguments: Any) -> None:
            op(*arguments)
            if self._definition.chooses_columns:
                logits, *others = (value for value in arguments if isinstance(value, Tensor))
                chosen = others[0][:1].cpu()
                if chosen.min() < 0 or chosen.max() >= logits.shape[1]:
                    faults.append(f"chose {chosen.flatten().tolist()}, which is out of range")

        return self._check(case, bounded, ignored_token=0) + faults

    def _extremes(self) -> list[str]:
        case = self._case(_SHORT)
        _spoil_scales(case.constants)
        if self._definition.takes_floats:
            self._definition.make_extreme(self.problem, case.arguments)
        return self._check(case)

    def _replayed(self, replay: Replay, step: StepShape) -> list[str]:
        """Record on padding, as the engine does, put a step in the same memory, and replay."""
        decoy, faults = in_layout(self._case(step, seed=1).arguments, self.kernel.cache), []
        if padding := decoy.get("batch"):
            padding.positions[:], padding.slots[:], padding.context_lens[:] = 0, NO_SLOT, 0
            padding.host_context_lens = padding.context_lens.tolist()

        def replayed(op: BoundOp, *arguments: Any) -> None:
            live = dict(zip(decoy, arguments, strict=True))
            if "batch" in live:
                # The case's own lists are not ours to change.
                live["batch"] = replace(live["batch"], host_context_lens=[])
            real = {name: tensor.clone() for name, tensor in named_tensors(live)}
            _overwrite(live, dict(named_tensors(decoy)), decoy)
            calls = [Call(op, tuple(live.values()))]
            run_calls(prepare_calls(calls))
            run = replay.record(calls, self.device)
            if replay.any_step and _differ(live, decoy):
                faults.append("recording ran the call, although the replay is any_step")
            _overwrite(live, real, dict(zip(decoy, arguments, strict=True)))
            run_calls(prepare_calls(calls))
            run()

        return self._check(step, replayed, own_preparing=True) + faults


def _to_device(value: Any, device: Device) -> Any:
    if isinstance(value, Tensor):
        return value.to(device.torch_device)
    moved = copy.copy(value)
    for name, tensor in named_tensors({"record": value}):
        setattr(moved, name, tensor.to(device.torch_device))
    return moved


def _overwrite(
    live: Mapping[str, Any], tensors: Mapping[str, Tensor], lists_from: Mapping[str, Any]
) -> None:
    for name, tensor in named_tensors(live):
        tensor.copy_(tensors[name])
    if "batch" in live:
        live["batch"].host_context_lens[:] = lists_from["batch"].host_context_lens


def _differ(live: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
    pairs = zip(named_tensors(live), named_tensors(wanted), strict=True)
    return any(
        not torch.allclose(ours.cpu().float(), theirs.float(), 0, 0, equal_nan=True)
        for (_, ours), (_, theirs) in pairs
    )


def _spoil_scales(constants: Sequence[Any]) -> None:
    """In a built-in format a scale may be negative or zero, as other quantizers leave it."""
    for constant in constants:
        if isinstance(constant, list):
            _spoil_scales(constant)
        elif isinstance(constant, Weight) and constant.format.name in FORMATS:
            for name in constant.parts.keys() & {"scales", "minimums", "super_scales"}:
                values = constant.parts[name].view(-1)
                if values.is_signed():
                    values[::2] *= -1
                values[3::7] = 0
