"""What a backend says of itself: its devices, its rules, its kernels and their refusals."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from dataclasses import replace

from accel.doctor.logs.signatures import load_signature_files
from accel.kernels.ops import OPS, variants
from accel.kernels.reference import NAME as REFERENCE
from accel.registry.autotuning import JOIN
from accel.registry.devices import discover
from accel.registry.plugins import Registry
from accel.spi import DTYPE_BYTES, Device, Finding, Kernel, Problem, Severity
from accel.spi.text import choices_text, size_text
from accel.testing.conformance.subject import Subject
from accel.testing.supervisor import Check, Outcome, Status, supervise, verdict
from accel.validation.launch import Launch
from accel.validation.probes import LiveFacts

_FRESH_PROCESS_S = 120


def check_devices(subject: Subject) -> Outcome:
    devices = _discovered(subject)
    faults = [f"{device.label} {fault}" for device in devices for fault in _device_faults(device)]
    labels = [device.label for device in devices]
    if subject.device.label not in labels:
        faults.append(f"{subject.device.label} is gone from a second discovery")
    if len(set(labels)) < len(labels):
        faults.append(f"two devices share an index: {', '.join(labels)}")
    identities = [device.identity for device in devices if device.identity]
    if len(set(identities)) < len(identities):
        faults.append(f"two devices share an identity: {', '.join(identities)}")
    if strangers := {device.backend for device in devices} - {subject.device.backend}:
        faults.append(f"its devices name other backends: {', '.join(sorted(strangers))}")
    return verdict(faults, ", ".join(labels))


def _discovered(subject: Subject) -> tuple[Device, ...]:
    return discover(subject.backend, _facts(subject)).devices


def _facts(subject: Subject, thorough: bool = False) -> LiveFacts:
    launch = Launch(device=subject.device.label, skip_checks=subject.settings.skip_checks)
    return LiveFacts(subject.registry.checks, launch, thorough=thorough)


def _device_faults(device: Device) -> Iterator[str]:
    if not 0 < device.free_memory <= device.total_memory:
        yield f"has {device.free_memory} bytes free of {device.total_memory}"
    if not device.dtypes or set(device.dtypes) - DTYPE_BYTES.keys():
        yield f"has the dtypes {device.dtypes}; give a tuple from {', '.join(DTYPE_BYTES)}"
    if device.threads < 1:
        yield f"has {device.threads} threads"
    try:
        json.dumps(dict(device.details))
    except TypeError as error:
        yield f"has details that are not JSON: {error}"


def check_without_torch(subject: Subject) -> Outcome:
    """`accel doctor` has to work where importing torch is what fails."""
    registry = subject.registry
    kernels = {(k.op, k.name) for k in registry.kernels if k.backend == subject.device.backend}
    fresh = Check("", "", f"{__name__}:_discover_without_torch", (subject, kernels))
    (outcome,) = supervise([fresh], _FRESH_PROCESS_S)
    return outcome


def _discover_without_torch(subject: Subject, kernels: set[tuple[str, str]]) -> Outcome:
    sys.modules["torch"] = None  # type: ignore[assignment]
    registry, name = subject.registry, subject.device.backend
    loaded = {(kernel.op, kernel.name) for kernel in registry.kernels if kernel.backend == name}
    if name not in registry.backends or kernels - loaded:
        findings = tuple(registry.findings)
    elif (found := discover(subject.backend, _facts(subject))).devices:
        return Outcome(Status.PASSED, "plugins load and devices are found")
    else:
        findings = found.findings
    advice = "Import torch inside a kernel's bind, or in an isolated probe."
    return Outcome(Status.FAILED, " ".join([*(finding.message for finding in findings), advice]))


def check_memory(subject: Subject) -> Outcome:
    import torch

    device, faults = subject.device, []
    with subject.context():
        for dtype in ("int32", *device.dtypes):
            values = torch.arange(256, dtype=getattr(torch, dtype))
            if not torch.equal(values.to(device.torch_device).cpu(), values):
                faults.append(f"{dtype} values changed on the way to the device and back")
        measure = subject.backend.free_memory
        free = measure(device) if measure else device.free_memory
    if not 0 < free <= device.total_memory:
        faults.append(f"free_memory gives {free} bytes, of {device.total_memory}")
    return verdict(faults, f"{size_text(free)} free")


def check_rules(subject: Subject) -> Outcome:
    """Its files follow their schemas, its probes answer, and its rules can be evaluated."""
    name = subject.device.backend
    own = [checks for checks in subject.registry.checks if checks.backend == name]
    if not own:
        return Outcome(Status.SKIPPED, "the backend has no checks")
    facts, faults = _facts(subject, thorough=True), []
    for finding in facts.findings(name):
        if finding.severity is Severity.SKIPPED and finding.code == "rule-failed":
            faults.append(finding.message)
    for checks in own:
        for probe in checks.probes:
            try:
                json.dumps(facts[probe.name])
            except Exception as error:
                reason = getattr(error, "reason", error)
                faults.append(f"The probe {probe.name} gave no JSON: {reason}")
        _, refusals = load_signature_files(Registry(checks=[checks]))
        faults += [refusal.message for refusal in refusals]
    probes = sum(len(checks.probes) for checks in own)
    files = sum(len(checks.rule_files) + len(checks.signature_files) for checks in own)
    return verdict(faults, f"probes: {probes}, files: {files}")


def check_refusals(subject: Subject) -> Outcome:
    """Every kernel names a real op and real features, and gives reasons that a user can read."""
    registry = subject.registry
    kernels = [kernel for kernel in registry.kernels if kernel.backend == subject.device.backend]
    if not kernels:
        return Outcome(Status.SKIPPED, "the backend has no kernels")
    faults = [
        f"the {kernel.op} kernel {kernel.name} {fault}"
        for kernel in kernels
        for fault in dict.fromkeys(_kernel_faults(kernel, subject))
    ]
    return verdict(faults, f"kernels: {len(kernels)}")


def _kernel_faults(kernel: Kernel, subject: Subject) -> Iterator[str]:
    if kernel.op not in OPS:
        yield f"is for an op that does not exist. {choices_text(kernel.op, OPS)}"
        return
    if kernel.name.startswith(REFERENCE) or JOIN in kernel.name:
        yield f"has a name that begins with {REFERENCE} or holds {JOIN}, which reports reserve"
    formats = subject.registry.formats
    problems: list[Problem] = [
        problem
        for dtype in subject.device.dtypes
        for each in variants(kernel.op, dtype, formats).values()
        for problem in each
    ]
    known = sorted({feature for problem in problems for feature in problem.features})
    for feature in sorted(set(kernel.features) - set(known)):
        yield f"declares {feature!r}, which is no feature of its op. {choices_text(feature, known)}"
    for problem in problems:
        yield from _answer_faults(kernel, problem, subject.device)


def _answer_faults(kernel: Kernel, problem: Problem, device: Device) -> Iterator[str]:
    try:
        answer = kernel.objections(problem, device)
        if isinstance(answer, str | bool) or answer is None:
            yield f"answers {answer!r} where it has to give a list of reasons"
            return
        reasons = list(answer)
    except Exception as error:
        yield f"raises {type(error).__name__} when it is asked: {error}"
        return
    if not all(isinstance(reason, str | Finding) and str(reason).strip() for reason in reasons):
        yield f"gives reasons that are neither text nor findings: {reasons!r}"
    # A copy, so that an answer which goes by identity or by a counter shows.
    elif reasons != list(kernel.objections(replace(problem), device)):
        yield "answers differently when it is asked again"
