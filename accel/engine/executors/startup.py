"""Takes a launch from its settings to an executor, in this process or over workers."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Self

from accel.checkpoints.source import open_model
from accel.distributed.place import Place
from accel.engine.executors.launchers import follow, launcher_of, start_workers
from accel.engine.executors.local import LocalExecutor
from accel.engine.executors.parallel import ParallelExecutor
from accel.engine.step import Executor, Submit
from accel.kernels.collector import collector_paused
from accel.planning.launch import LaunchPlan, describe_model, plan_launch, plan_on
from accel.planning.memory import MemoryPlan, summed
from accel.registry.kernels import names_by_op
from accel.registry.plugins import Registry, load_registry
from accel.settings import DUMMY, OWN_WORKERS, TORCHRUN, Settings
from accel.spi import Finding, InputError


@dataclass(frozen=True)
class Running:
    executor: Executor
    #: The limits that all ranks share, and the bytes of all of them.
    memory: MemoryPlan
    #: The kernel of each op.
    kernels: dict[str, str]
    replays: bool
    findings: tuple[Finding, ...]
    #: Runs a step of the draft model, if there is one.
    submit_draft: Submit


class Startup:
    """Call `plan`, then `load`. A failure inside its `with` block ends the workers."""

    def __init__(self, settings: Settings, registry: Registry | None = None) -> None:
        self._settings, self._launcher = settings, launcher_of(settings)
        self._registry = registry or load_registry(settings.disable_plugin)
        self._workers: ParallelExecutor | None = None
        if self._launcher and self._registry is not load_registry(settings.disable_plugin):
            message = "Workers load the installed plugins, and cannot be given a registry."
            fix = "Install the plugin, with its entry point in the group `accel`."
            raise InputError(Finding.error("setting-invalid", message, fix))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *details: object) -> None:
        if failure and self._workers:
            self._workers.kill()

    def plan(self) -> LaunchPlan:
        """On one machine this starts nothing. Elsewhere, only the workers know their devices."""
        settings = self._settings
        if self._launcher in (None, OWN_WORKERS):
            return plan_launch(settings, self._registry)
        if self._launcher == TORCHRUN and Place.from_environ().rank > 0:
            follow(settings)
        source = open_model(settings.model, settings.revision)
        describe_model(source, settings)  # a model that cannot run needs no workers to say so
        self._workers = ParallelExecutor(start_workers(settings), settings)
        return plan_on(self._workers.join(), source, settings, self._registry)

    def load(self, plan: LaunchPlan, progress: Callable[[int, int], None] | None) -> Running:
        if self._launcher is None:
            loading = None if plan.settings.forced_kernels else plan.backend.loading
            with loading(plan.device, plan.memory.weight_bytes) if loading else nullcontext():
                # torch comes in only after the quick checks. It makes many objects and no garbage.
                with collector_paused():
                    from accel.engine.runner.loader import load

                own = load(plan, progress)
            executor = LocalExecutor(
                own.runner.submit,
                plan.backend.overlap is not None,
                own.draft.submit if own.draft else None,
            )
            return Running(
                executor, own.memory, own.kernels, own.replays, own.findings, executor.submit_draft
            )

        at_join: list[Finding] = []
        if self._workers is None:
            self._workers = ParallelExecutor(start_workers(plan.settings), plan.settings)
            known = {finding.code for finding in plan.findings}
            at_join = [each for each in self._workers.join().findings if each.code not in known]
            if plan.settings.load_format != DUMMY:
                plan.source.weight_files()  # downloaded here, where the progress can be seen
        ready, memories, findings = self._workers.load(plan, progress)
        kernels = names_by_op(each for rank in ready for each in rank["kernels"].items())
        replays = all(rank["replays"] for rank in ready)
        return Running(
            self._workers,
            summed(memories),
            kernels,
            replays,
            (*at_join, *findings),
            self._workers.submit_draft,
        )
