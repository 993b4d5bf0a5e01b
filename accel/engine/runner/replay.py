"""Turns on the replay of steps: on every rank or on none, since recorded steps are padded."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

from accel.engine.runner.fusion import Fuser
from accel.engine.runner.runner import Runner
from accel.models.caches import CacheGroup
from accel.models.host_experts import HostOp
from accel.models.protocol import RankLinks
from accel.planning.launch import LaunchPlan
from accel.registry.faults import raise_if_fatal
from accel.registry.kernels import KernelPicker
from accel.settings import Settings
from accel.spi import Call, Device, Finding, Problem, Replay, run_calls
from accel.spi.text import exception_text

#: With experts on the host, a longer step's time is theirs, and each size would take many graphs.
_MOST_SEGMENTED_TOKENS = 64


class Peers(Protocol):
    """The other ranks of a launch."""

    @property
    def links(self) -> RankLinks: ...

    def exchange(self, value: Any) -> list[Any]:
        """Every rank's value, as plain data, once all have given theirs."""


class _Obstacle(Exception):
    """Why steps are not replayed."""


def is_eager(settings: Settings, replay: Replay | None) -> bool:
    """Whether the user, or else the backend, asks that no step be recorded."""
    if settings.enforce_eager is not None:
        return settings.enforce_eager
    return replay is not None and not replay.several_devices and settings.world_size > 1


def start_replay(
    plan: LaunchPlan, picker: KernelPicker, runner: Runner, peers: Peers | None
) -> list[Finding]:
    """Returns why steps are not replayed, or not fused, if they are not."""
    replay = plan.backend.replay
    assert replay is not None
    fuser = Fuser(plan.device, plan.layout.precision.activations)
    try:
        _agree(_objection(plan, picker, replay), peers)
        if replay.any_step:
            runner.use_replay(replay)
            return []
        tokens = _prompt_tokens(plan, picker, replay)
        if plan.host:
            tokens, replay = min(tokens, _MOST_SEGMENTED_TOKENS), _in_segments(replay)
        tokens = min(peers.exchange(tokens)) if peers else tokens
        runner.use_replay(_in_step(replay, plan, peers), tokens, fuser)
        while not _agree(None, peers):  # the last stage has more graphs to record
            pass
        _agree(runner.replay_fault(), peers)
    except _Obstacle as obstacle:
        runner.use_replay(None)
        message = f"Steps run eagerly, which is slower: {str(obstacle).rstrip('.')}."
        fix = "Pass --enforce-eager to ask for this."
        return [Finding.warning("replay-unavailable", message, fix)]
    return fuser.findings


def _objection(plan: LaunchPlan, picker: KernelPicker, replay: Replay) -> str | None:
    # Plain sampling runs after the recorded part.
    kernels = [c.kernel for problem, c in picker.choices.items() if problem != plan.layout.sample]
    uncapturable = sorted({f"{k.name} ({k.op})" for k in kernels if not k.capturable})
    objection = replay.objection(plan.device)
    if objection is None and uncapturable and not replay.any_step:
        return f"these kernels cannot be recorded: {', '.join(uncapturable)}"
    return objection


def _prompt_tokens(plan: LaunchPlan, picker: KernelPicker, replay: Replay) -> int:
    """The most tokens of a step with prompts that a graph is to hold."""
    limits = [choice.recordable_tokens for choice in picker.choices.values()]
    for op in plan.layout.ops:
        takes_batch = any(isinstance(argument, CacheGroup) for argument in op.arguments)
        choice = picker.choices.get(op.what) if isinstance(op.what, Problem) else None
        if takes_batch and not (choice and choice.kernel.pads_prompts):
            return 0
    return int(min([replay.prompt_tokens(plan.device), *limits]))


def _in_segments(replay: Replay) -> Replay:
    """A replay that makes a graph of each run of the device's calls, and calls the host between."""

    def record(calls: Sequence[Call], device: Device) -> Callable[[], None]:
        program: list[Call] = []
        for on_host, run in itertools.groupby(calls, lambda call: isinstance(call.op, HostOp)):
            segment = list(run)
            program += segment if on_host else [Call(replay.record(segment, device), ())]
        return partial(run_calls, program)

    return replace(replay, record=record)


def _in_step(replay: Replay, plan: LaunchPlan, peers: Peers | None) -> Replay:
    """A replay whose every recording succeeds on all ranks, or raises on all."""

    def attempt(calls: Sequence[Call], device: Device) -> Callable[[], None]:
        obstacle = None
        try:
            recording = replay.record(calls, device)
        except Exception as error:
            raise_if_fatal(error, device)
            obstacle = f"recording failed with {exception_text(error)}"
        _agree(obstacle, peers, done=False)
        return recording

    def record(calls: Sequence[Call], device: Device) -> Callable[[], None]:
        if peers and plan.layout.shard.size > 1:
            # Recording may run the calls, and a rank that failed halfway would leave the others
            # waiting in a collective. So each first tries without those.
            attempt([call for call in calls if call.op != peers.links.all_reduce], device)
        return attempt(calls, device)

    return replace(replay, record=record)


def _agree(obstacle: str | None, peers: Peers | None, done: bool = True) -> bool:
    """Raises any rank's obstacle on every rank. Otherwise, whether all of them are done."""
    answers = peers.exchange([obstacle, done]) if peers else [[obstacle, done]]
    obstacles, finished = zip(*answers, strict=True)
    for rank, each in enumerate(obstacles):
        if each is not None:
            raise _Obstacle(f"on rank {rank}, {each}" if None in obstacles else each)
    return all(finished)
