"""Carries out a launch plan on its device: kernels first, then weights, cache and recordings."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import torch

from accel.distributed.wire import restore
from accel.engine.runner.replay import Peers, is_eager, start_replay
from accel.engine.runner.runner import Runner, on_device
from accel.models.cache_range import with_safe_cache
from accel.models.decoder import Decoder, Progress
from accel.models.foreign.layout import ForeignLayout
from accel.models.host_experts import HostExperts
from accel.models.protocol import Model, RankLinks
from accel.models.weights import CheckpointWeights, DummyWeights, Weights, open_checkpoint
from accel.planning.launch import LaunchPlan, host_picker, kernel_names
from accel.planning.memory import MemoryPlan, plan_again
from accel.registry.kernels import KernelPicker
from accel.settings import DUMMY
from accel.spi import Device, Finding, LaunchError, Problem
from accel.spi.findings import unique
from accel.spi.text import exception_text

if TYPE_CHECKING:
    from accel.models.foreign.model import ForeignModel


@dataclass(frozen=True)
class Loaded:
    """A model that is ready on its device."""

    runner: Runner
    memory: MemoryPlan
    #: The kernel of each op.
    kernels: dict[str, str]
    replays: bool
    findings: tuple[Finding, ...]
    #: The draft model, on the rank that samples.
    draft: Runner | None = None


def load(
    plan: LaunchPlan,
    progress: Progress | None = None,
    peers: Peers | None = None,
    drafts_for: Model | None = None,
) -> Loaded:
    links = peers.links if peers else None
    try:
        on_host = _choose_host_kernels(plan)
        with on_device(plan.backend, plan.device):
            picker = _choose_kernels(plan)
            if peers:
                picker.adopt_timings(peers.exchange(picker.timings.used))
            decoder, notes = _model(plan, picker, on_host, progress, links, drafts_for)
            memory = (
                plan.memory if drafts_for else _memory_after_weights(plan, decoder.buffer_bytes)
            )
            if peers:
                memory = memory.within(restore(peers.exchange(memory), list[MemoryPlan]))
            runner = _runner(decoder, plan, picker, memory, links)
            can_replay = plan.backend.replay is not None and isinstance(decoder, Decoder)
            wants_replay = can_replay and not picker.eager
            obstacles = start_replay(plan, picker, runner, peers) if wants_replay else []
            if _has_own_memory(plan, peers):
                runner.warm_up()
    except (MemoryError, torch.OutOfMemoryError) as error:
        raise LaunchError(
            Finding.error(
                "out-of-memory",
                f"{plan.device.label} ran out of memory while loading, though the plan fitted.",
                "Another program may have taken it. End that, or lower --gpu-memory-utilization.",
                cause=exception_text(error),
            )
        ) from error
    notes += on_host.findings() if on_host else ()
    findings = (*notes, *memory.findings, *picker.findings(), *obstacles)
    loaded = Loaded(runner, memory, kernel_names(picker, on_host), runner.replays, findings)
    return _with_draft(loaded, plan, decoder) if _samples(plan) and not drafts_for else loaded


def _samples(plan: LaunchPlan) -> bool:
    return plan.layout.is_last and plan.layout.shard.rank == 0


def _with_draft(loaded: Loaded, plan: LaunchPlan, decoder: Model) -> Loaded:
    if plan.draft is None:
        return loaded
    source, layout, memory = plan.draft.source, plan.draft.layout, plan.draft.memory
    own = replace(plan, source=source, layout=layout, memory=memory, host=None)
    draft = load(own, drafts_for=decoder)
    findings = tuple(unique([*loaded.findings, *draft.findings]))
    return replace(loaded, draft=draft.runner, findings=findings)


def _choose_kernels(plan: LaunchPlan) -> KernelPicker:
    settings, problems = plan.settings, plan.layout.problems()
    picker = KernelPicker(
        plan.registry,
        plan.device,
        strict=settings.strict,
        forced=settings.forced_kernels,
        eager=is_eager(settings, plan.backend.replay),
        step=[op.what for op in plan.layout.ops if isinstance(op.what, Problem)],
    )
    picker.choose_all(problems, {plan.layout.sample: replace(plan.layout.sample, adjusts=True)})
    return picker


def _choose_host_kernels(plan: LaunchPlan) -> KernelPicker | None:
    if plan.host is None:
        return None
    picker = host_picker(plan.settings, plan.registry, plan.host)
    with on_device(plan.registry.backend(plan.host.backend), plan.host):
        picker.choose_all(plan.layout.problems(on_host=True))
    return picker


def _model(
    plan: LaunchPlan,
    picker: KernelPicker,
    on_host: KernelPicker | None,
    progress: Progress | None,
    links: RankLinks | None,
    drafts_for: Model | None,
) -> tuple[Decoder | ForeignModel, list[Finding]]:
    context, tokens = plan.memory.max_model_len, plan.memory.max_num_batched_tokens
    if isinstance(plan.layout, ForeignLayout):
        from accel.models.foreign.model import ForeignModel  # transformers is slow to import

        is_dummy = plan.settings.load_format == DUMMY
        model = ForeignModel(plan.layout, picker, plan.source, tokens, is_dummy, progress)
        return model, model.findings
    weights_for = _weights(plan)
    weights = weights_for(plan.device)
    layout, notes = with_safe_cache(plan.layout, weights)
    shared = None
    if isinstance(drafts_for, Decoder) and layout.spec.mtp_input:
        shared = drafts_for.vocabulary_ops
    host = None
    if on_host:
        own = weights_for(on_host.device)
        host = HostExperts(layout, on_host, own, plan.backend, plan.device, tokens)
    return Decoder(layout, picker, weights, context, tokens, progress, links, shared, host), notes


def _runner(
    model: Model,
    plan: LaunchPlan,
    picker: KernelPicker,
    memory: MemoryPlan,
    links: RankLinks | None,
) -> Runner:
    layout, backend = plan.layout, plan.backend
    adjusting = replace(layout.sample, adjusts=True)
    problem = adjusting if adjusting in picker.choices else layout.sample
    sample = picker.bind(problem) if _samples(plan) else None
    device, cache_layout = picker.device, picker.cache_layout
    return Runner(model, sample, memory, backend, device, links, cache_layout, problem.adjusts)


def _has_own_memory(plan: LaunchPlan, peers: Peers | None) -> bool:
    """Whether every rank has memory that a large step could exhaust."""
    own = plan.backend.free_memory is not None and not plan.device.shares_host_memory
    return all(peers.exchange(own)) if peers else own


def _weights(plan: LaunchPlan) -> Callable[[Device], Weights]:
    """Each device quantizes its own weights, so that the host's never pass through another."""
    if plan.settings.load_format == DUMMY:
        return lambda device: DummyWeights()
    return partial(CheckpointWeights, open_checkpoint(plan.source, plan.layout), None)


def _memory_after_weights(plan: LaunchPlan, buffer_bytes: int) -> MemoryPlan:
    """The plan again, from what is really free once the runtime and the model have their share."""
    if plan.backend.free_memory is None or plan.device.lazy_memory:
        return plan.memory
    free = plan.backend.free_memory(plan.device) + plan.memory.weight_bytes + buffer_bytes
    device = replace(plan.device, free_memory=min(free, plan.device.free_memory))
    return plan_again(plan.memory, plan.layout, plan.settings, device)
