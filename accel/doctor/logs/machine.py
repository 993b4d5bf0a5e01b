"""Lets the facts of the machine that failed decide among a log's candidates."""

from __future__ import annotations

from dataclasses import replace

from accel.doctor.diagnosis import diagnose, observe
from accel.doctor.intent import Intent
from accel.doctor.logs.facts import Judged, Judgement, LogFacts
from accel.doctor.logs.judging import all_rules
from accel.registry.plugins import Registry
from accel.settings import Settings
from accel.spi import Severity
from accel.validation.launch import ENGINES, Launch
from accel.validation.snapshot import Snapshot

#: What a log says of its launch beats what a snapshot recorded.
_LAUNCH_FACTS = ("dtype", "low_bit", "tensor_parallel_size", "pipeline_parallel_size")
_FAULTS = (Severity.ERROR, Severity.WARNING)
#: A program that the log does not name is judged as plain torch.
_PLAIN_TORCH = "torchrun"


def judge_machine(registry: Registry, saved: Snapshot | None, facts: LogFacts) -> Judged:
    """Diagnose the log's launch on a saved machine or, with None, on this one."""
    launch = saved.launch if saved else Launch(rehearse=False)
    shown = facts.tree["launch"] or {}
    engine = facts.engine if facts.engine in ENGINES else launch.engine
    launch = replace(
        launch,
        engine=_PLAIN_TORCH if engine == Launch.engine else engine,
        **{name: shown[name] for name in _LAUNCH_FACTS if shown.get(name)},
    )
    intent = Intent(Settings(), launch)
    snapshot = replace(saved, launch=launch) if saved else observe(registry, intent)
    diagnosis = diagnose(registry, snapshot, intent)
    found: dict[str, Judgement] = {}
    for finding in diagnosis.findings:
        if finding.severity in _FAULTS:
            found.setdefault(finding.code, Judgement(finding, of_machine=True))
    # Rules run for the chosen backend alone, and all of them only if its device works.
    is_complete = diagnosis.choice and not diagnosis.count(Severity.SKIPPED)
    tried = {rule.code for rule in all_rules(registry)} if is_complete else set()
    return Judged(found, frozenset(tried - found.keys()))
