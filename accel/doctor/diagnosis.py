"""The whole diagnosis of a launch: take or load a snapshot, then judge it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from accel.doctor.intent import Intent
from accel.doctor.model_fit import ModelFit, fit_model
from accel.doctor.scripts import Script
from accel.doctor.shell.containers import Container
from accel.doctor.trust import file_variables, qualified
from accel.registry.devices import AUTO, DeviceChoice, discover, find_host
from accel.registry.plugins import Registry
from accel.spi import Finding, Severity
from accel.validation.evaluation import by_severity
from accel.validation.facts import allowed_variables
from accel.validation.launch import OWN_ENGINE
from accel.validation.preflight import examine
from accel.validation.probes import LiveFacts
from accel.validation.snapshot import SavedFacts, Snapshot, take_snapshot

#: Engines that move to the CPU when the GPU is unusable, as `--device auto` does.
_FALL_BACK = (OWN_ENGINE, "llama.cpp", "ollama")
#: Engines whose usual builds do not run without a GPU.
_GPU_FIRST = ("vllm", "sglang", "tgi", "mii")
_NO_GPU_FOUND = Finding(
    "device-not-checked",
    Severity.SKIPPED,
    "The launch seems meant for a GPU, and none of Accel's backends finds one here.",
    fix="For a CPU build, add `--device cpu`. Other vendors' GPUs are not checked.",
)
#: The facts that a container brings with its image.
_IN_THE_IMAGE = ("python", "packages", "torch", "torch_import", "extensions", "compiler", "caches")
_CONTAINER_INTERFACE = {"name": "eth0", "up": True, "loopback": False, "ipv4": True, "ipv6": False}
_NOT_INSPECTED = "it would have to run inside the container's image."


@dataclass(frozen=True)
class Diagnosis:
    """What a launch would meet, root causes first."""

    choice: DeviceChoice | None
    model: ModelFit | None
    findings: tuple[Finding, ...]

    def count(self, severity: Severity) -> int:
        return sum(finding.severity is severity for finding in self.findings)


def observe(
    registry: Registry, intent: Intent, timeout_s: float | None = None, trust_script: bool = False
) -> Snapshot:
    """A snapshot of this machine, as the launch would find it."""
    environ = dict(os.environ)
    if intent.script and not intent.script.container:
        # Only what the checks ask about is taken from a script: never LD_PRELOAD or PYTHONPATH.
        own = allowed_variables(registry.checks, environ)
        scripted = allowed_variables(registry.checks, intent.script.environment(environ))
        withheld = () if trust_script else file_variables(own, scripted)
        taken = {*own, *scripted}.difference(withheld)
        environ = {name: environ[name] for name in environ.keys() - taken}
        environ |= {name: scripted[name] for name in scripted.keys() & taken}
    live = LiveFacts(
        registry.checks, intent.launch, thorough=True, environ=environ, timeout_s=timeout_s
    )
    return take_snapshot(live)


def as_launched(
    registry: Registry, snapshot: Snapshot, intent: Intent, inherited: Mapping[str, str]
) -> Snapshot:
    """The snapshot with this launch in it, and with what its script makes of `inherited`."""
    snapshot = replace(snapshot, launch=intent.launch)
    script = intent.script
    if script is None:
        return snapshot
    env = allowed_variables(registry.checks, script.environment(inherited))
    if script.container is None:
        withheld = tuple(sorted({*intent.launch.withheld, *file_variables(snapshot.env, env)}))
        return replace(snapshot, env=env, launch=replace(intent.launch, withheld=withheld))
    facts = {name: fact for name, fact in snapshot.facts.items() if name not in _IN_THE_IMAGE}
    failures = {**snapshot.failures, **dict.fromkeys(_IN_THE_IMAGE, _NOT_INSPECTED)}
    return replace(snapshot, env=env, facts=_inside(script.container, facts), failures=failures)


def _inside(container: Container, host: Mapping[str, Any]) -> dict[str, Any]:
    """The host's facts, with those that the container's options change."""
    facts = dict(host)
    if isinstance(facts.get("system"), dict):
        granted = {
            f"cap_{name.lower()}": container.privileged or name in container.capabilities
            for name in ("SYS_PTRACE", "SYS_NICE")
        }
        runtime = "kubernetes" if container.kind == "kubernetes" else "docker"
        facts["system"] = facts["system"] | granted | {"container": runtime}
    if container.shm_size is not None:
        facts["shm"] = dict.fromkeys(("total", "free"), container.shm_size)
    if isinstance(facts.get("interfaces"), list) and not container.host_network:
        # Docker makes an eth0, and Podman copies the host's interface.
        facts["interfaces"] = [_CONTAINER_INTERFACE, *facts["interfaces"]]
        facts["host_name"] = {"resolves": True, "loopback": False}
    return facts


def diagnose(registry: Registry, snapshot: Snapshot, intent: Intent) -> Diagnosis:
    """Judge a snapshot. Beside it, only the model's config is read."""
    facts = SavedFacts(registry.checks, snapshot)
    wanted = _wanted_backend(registry, intent)
    if snapshot.launch.device == AUTO and (wanted or snapshot.launch.engine not in _FALL_BACK):
        launch = replace(snapshot.launch, device=wanted or _expected_backend(registry, facts))
        facts = SavedFacts(registry.checks, replace(snapshot, launch=launch))
    choice, findings = examine(registry, facts)
    findings = tuple(qualified(findings, snapshot.launch.withheld))
    if choice and choice.device.is_cpu and _needs_a_gpu(intent):
        choice, findings = None, (*findings, _NO_GPU_FOUND)
    host = find_host(registry, facts, choice.device) if choice else None
    model = fit_model(registry, intent, snapshot, choice, host)
    findings = (*findings, *(model.findings if model else ()), *intent.findings)
    if intent.script:
        findings = tuple(_with_line(finding, intent.script) for finding in findings)
    return Diagnosis(choice, model, by_severity(map(_about_the_image, findings)))


def _wanted_backend(registry: Registry, intent: Intent) -> str | None:
    """The backend that a script asks for. Its container says more than its variables do."""
    if intent.script is None:
        return None
    exports = {} if intent.launch.engine in _FALL_BACK else intent.script.exports
    for env in ({}, exports):
        facts = {"launch": intent.launch.to_fact(), "env": env}
        for checks in registry.checks:
            if checks.backend in registry.backends and checks.is_wanted(facts):
                return checks.backend
    return None


def _needs_a_gpu(intent: Intent) -> bool:
    """Whether a script's launch is for a GPU, even one of a vendor that has no backend."""
    script = intent.script
    if script is None or intent.launch.device != AUTO:
        return False
    container = script.container
    if "cpu" in (
        script.exports.get("VLLM_TARGET_DEVICE", "") + (container.image if container else "")
    ):
        return False
    return script.engine in _GPU_FIRST or bool(container and (container.gpus or container.devices))


def _expected_backend(registry: Registry, facts: SavedFacts) -> str:
    """The backend with the best hardware on this machine, whether or not that is usable."""
    for backend in registry.ranked_backends():
        found = discover(backend, facts)
        if found.devices or any(finding.severity is Severity.ERROR for finding in found.findings):
            return backend.name
    return AUTO


def _with_line(finding: Finding, script: Script) -> Finding:
    line = script.lines.get(str(finding.evidence.get("variable")))
    if line is None:
        return finding
    evidence: Mapping[str, object] = {**finding.evidence, "set_at": f"{script.path}:{line}"}
    return replace(finding, evidence=evidence)


def _about_the_image(finding: Finding) -> Finding:
    """One finding stands for all the probes that a container's image keeps from running."""
    if finding.severity is not Severity.SKIPPED or not finding.message.endswith(_NOT_INSPECTED):
        return finding
    return Finding(
        "container-not-inspected",
        Severity.SKIPPED,
        "The launch runs in a container, so its torch, packages and compilers were not checked.",
        fix="Run `accel doctor` inside that container as well.",
    )
