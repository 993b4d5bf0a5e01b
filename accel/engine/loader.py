"""Carries out a launch plan on its device: kernels first, then weights, cache and recordings."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch

from accel.engine.launch import LaunchPlan
from accel.engine.runner import Runner, on_device
from accel.models.decoder import Decoder, Links, Progress
from accel.models.weights import CheckpointWeights, DummyWeights, Weights, open_checkpoint
from accel.planning.memory import MemoryPlan, plan_memory
from accel.registry.kernels import KernelPicker
from accel.settings import DUMMY
from accel.spi import Finding, InputError, LaunchError
from accel.spi.text import choices_text, exception_text


@dataclass(frozen=True)
class Loaded:
    """A model that is ready on its device."""

    runner: Runner
    memory: MemoryPlan
    #: The kernel of each op.
    kernels: dict[str, str]
    replays: bool
    findings: tuple[Finding, ...]


def load(plan: LaunchPlan, progress: Progress | None = None, links: Links | None = None) -> Loaded:
    layout, settings = plan.layout, plan.settings
    try:
        with on_device(plan.backend, plan.device):
            picker = _choose_kernels(plan)
            decoder = Decoder(
                layout, picker, _weights(plan), plan.memory.max_model_len, progress, links
            )
            memory = _memory_after_weights(plan)
            sample = picker.bind(layout.sample) if layout.is_last else None
            runner = Runner(decoder, sample, memory, plan.backend, plan.device)
            wants_replay = plan.backend.replay is not None and not settings.enforce_eager
            obstacles = _start_replay(plan, picker, runner) if wants_replay else []
    except (MemoryError, torch.OutOfMemoryError) as error:
        raise LaunchError(
            Finding.error(
                "out-of-memory",
                f"{plan.device.label} ran out of memory while loading, though the plan fitted.",
                "Another program may have taken it. End that, or lower --gpu-memory-utilization.",
                cause=exception_text(error),
            )
        ) from error
    findings = (*memory.findings, *picker.findings(), *obstacles)
    return Loaded(runner, memory, picker.names(), wants_replay and not obstacles, findings)


def _choose_kernels(plan: LaunchPlan) -> KernelPicker:
    settings, problems = plan.settings, plan.layout.problems()
    ops = sorted({problem.op for problem in problems})
    for op in settings.forced_kernels:
        if op not in ops:
            message = f"--kernel names {op!r}, which is not an op of this model."
            raise InputError(Finding.error("kernel-unknown", message, choices_text(op, ops)))
    picker = KernelPicker(
        plan.registry,
        plan.device,
        strict=settings.strict,
        forced=settings.forced_kernels,
        eager=settings.enforce_eager,
    )
    for problem in problems:
        picker.choose(problem)
    return picker


def _weights(plan: LaunchPlan) -> Weights:
    if plan.settings.load_format == DUMMY:
        return DummyWeights()
    return CheckpointWeights(open_checkpoint(plan.source, plan.layout))


def _memory_after_weights(plan: LaunchPlan) -> MemoryPlan:
    """The plan again, from what is really free once the runtime and weights have their share."""
    if plan.backend.free_memory is None or plan.device.shares_host_memory:
        return plan.memory
    free = plan.backend.free_memory(plan.device) + plan.memory.weight_bytes
    device = replace(plan.device, free_memory=min(free, plan.device.free_memory))
    return plan_memory(plan.layout, plan.settings, device)


def _start_replay(plan: LaunchPlan, picker: KernelPicker, runner: Runner) -> list[Finding]:
    """Returns why steps are not replayed, if they are not."""
    replay = plan.backend.replay
    assert replay is not None
    # Sampling runs after the recorded part.
    kernels = [c.kernel for problem, c in picker.choices.items() if problem != plan.layout.sample]
    uncapturable = sorted({f"{k.name} ({k.op})" for k in kernels if not k.capturable})
    obstacle = replay.objection(plan.device)
    if obstacle is None and uncapturable and not replay.any_step:
        obstacle = f"these kernels cannot be recorded: {', '.join(uncapturable)}"
    if obstacle is None:
        try:
            runner.use_replay(replay)
            return []
        except Exception as error:
            obstacle = f"recording failed with {exception_text(error)}"
    message = f"Steps run eagerly, which is slower: {obstacle.rstrip('.')}."
    return [Finding.warning("replay-unavailable", message, "Pass --enforce-eager to ask for this.")]
