"""`accel doctor`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from accel.cli.flags import JsonFlag
from accel.cli.foreign_flags import PASSED_OVER
from accel.cli.options import ModelArgument, PromptOptions, with_options
from accel.cli.output import console, print_findings, print_json, print_wrapped, printable
from accel.cli.own_launch import (
    as_parsed,
    chat_findings,
    overlaid,
    parsed_options,
    rank_findings,
    ray_findings,
    server_findings,
)
from accel.cli.serve import is_encoder
from accel.doctor.diagnosis import Diagnosis, as_launched, diagnose, observe
from accel.doctor.intent import resolve_intent
from accel.doctor.scripts import read_script
from accel.engine.scheduling.sampling_params import SamplingParams
from accel.options import options_of
from accel.registry.plugins import load_registry
from accel.serve.options import ServerOptions
from accel.settings import Settings
from accel.spi import AccelError, Finding, InputError, LaunchError, Severity
from accel.spi.text import size_text
from accel.validation.evaluation import by_severity
from accel.validation.launch import ENGINES, OWN_ENGINE
from accel.validation.snapshot import Snapshot, load_snapshot, save_snapshot

_LONGEST_TIMEOUT_S = 3600
_ENCODER = Finding(
    "model-not-checked",
    Severity.SKIPPED,
    "The model is an encoder, which only `accel serve` runs. Its memory was not checked.",
    fix="Launch it to find out.",
)


def _file(flag: str, help: str) -> Any:
    return typer.Option(flag, metavar="FILE", help=help)


def _engine(name: str | None) -> str | None:
    if name is not None and name.lower() not in ENGINES:
        raise typer.BadParameter(f"it has to be one of {', '.join(ENGINES)}.")
    return name and name.lower()


@with_options
def command(
    context: typer.Context,
    settings: Settings,
    _server: ServerOptions,
    _sampling: SamplingParams,
    _prompting: PromptOptions,
    model_name: ModelArgument = None,
    script_file: Annotated[
        Path | None, _file("--script", "A script, .env file, compose file, manifest or Dockerfile.")
    ] = None,
    trust_script: Annotated[
        bool,
        typer.Option(
            "--trust-script", help="Try the compilers and libraries that the script's paths select."
        ),
    ] = False,
    snapshot_file: Annotated[
        Path | None, _file("--snapshot", "Diagnose a saved machine in place of this one.")
    ] = None,
    save_to: Annotated[
        Path | None, _file("--save-snapshot", "Save the machine's facts, safe to post.")
    ] = None,
    engine: Annotated[
        str | None,
        typer.Option(metavar="NAME", callback=_engine, help=f"One of {', '.join(ENGINES)}."),
    ] = None,
    nodes: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Hosts that the ranks are spread over.")
    ] = None,
    rehearse: Annotated[
        bool, typer.Option(show_default=False, help="Try a real collective. Default: on.")
    ] = True,
    probe_timeout: Annotated[
        int | None,
        typer.Option(metavar="SECONDS", min=1, max=_LONGEST_TIMEOUT_S, help="Limit on a probe."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Say whether a launch will work on this machine, and if not, why and what to do.

    It takes every flag of run and serve, so put doctor in their place.

    Example: accel doctor --device cuda --tensor-parallel-size 2
    """
    registry = load_registry(settings.disable_plugin)
    saved = load_snapshot(snapshot_file) if snapshot_file else None
    if snapshot_file and save_to and save_to.is_file() and save_to.samefile(snapshot_file):
        message = f"--save-snapshot would replace {snapshot_file}, which --snapshot reads."
        raise InputError(Finding.error("output-is-input", message, "Name another file."))
    inherited = saved.env if saved else os.environ
    script = read_script(script_file, inherited, is_here=not saved) if script_file else None
    given = [name for name, value in context.params.items() if value not in (None, (), [])]
    server = _server
    is_server = bool(context.meta[PASSED_OVER] or options_of(ServerOptions).keys() & given)
    refusals: tuple[Finding, ...] = ()
    if script and script.own_arguments and OWN_ENGINE in (script.engine, engine):
        try:
            scripted = parsed_options(script.own_arguments, script.environment(inherited))
        except AccelError as error:
            # A flag may name a file, which only this machine and no container has.
            is_here = not saved and not script.container
            refusals = tuple(found for found in error.findings if is_here or found.code == "usage")
        else:
            is_server = is_server or script.own_arguments[0] == "serve"
            server = overlaid(server, scripted, given)
            is_named = settings.model is not None
            settings = overlaid(settings, scripted, given)
            script = as_parsed(script, settings)
            # A relative path depends on where the script is run from.
            is_found = not (saved or script.container) and Path(settings.model or "").is_absolute()
            if not is_named and not is_found:
                settings = replace(settings, model=None)
    intent = resolve_intent(
        registry,
        settings,
        given=given,
        script=script,
        saved=saved.launch if saved else None,
        engine=engine,
        nodes=nodes,
        rehearse=rehearse,
    )
    is_own = intent.launch.engine == OWN_ENGINE
    is_own_and_here = is_own and not (saved or intent.launch.container)
    if is_own_and_here and (is_server or (settings.model and not script)):
        refusals += server_findings(server, is_server)
    if is_own_and_here and (not script or script.own_arguments):
        refusals += rank_findings(intent.settings, script)
    if is_own and (is_server or not script) and settings.model and is_encoder(settings, server):
        intent = replace(intent, settings=replace(intent.settings, model=None))
        refusals += (_ENCODER,)
    seen = saved or observe(registry, intent, probe_timeout, trust_script)
    snapshot = as_launched(registry, seen, intent, inherited)
    if save_to:
        save_snapshot(snapshot, save_to)
    if is_own and not intent.launch.container:
        refusals += ray_findings(settings, script, snapshot)
    intent = replace(intent, findings=(*refusals, *intent.findings))
    diagnosis = diagnose(registry, snapshot, intent)
    if is_own_and_here and diagnosis.model and diagnosis.model.plan:
        findings = (*diagnosis.findings, *chat_findings(diagnosis.model.plan))
        diagnosis = replace(diagnosis, findings=by_severity(findings))

    if as_json:
        print_json(_result(diagnosis, snapshot), diagnosis.findings)
    else:
        print_findings(diagnosis.findings)
        out = console()
        for label, text in _summary(diagnosis, snapshot):
            print_wrapped(out, f"{label:<8}", text, " " * 8, "dim")
        out.print(
            printable(_verdict(diagnosis, snapshot.launch.engine)),
            style="bold",
            soft_wrap=not out.is_terminal,
        )
    if diagnosis.model and diagnosis.model.is_bad_input:
        raise typer.Exit(InputError.exit_status)
    if diagnosis.count(Severity.ERROR):
        raise typer.Exit(LaunchError.exit_status)


def _result(diagnosis: Diagnosis, snapshot: Snapshot) -> dict[str, Any]:
    plan = diagnosis.model.plan if diagnosis.model else None
    return {
        "ok": not diagnosis.count(Severity.ERROR),
        "complete": not diagnosis.count(Severity.SKIPPED),
        "device": diagnosis.choice.device.label if diagnosis.choice else None,
        "launch": snapshot.launch.to_fact(),
        "model": plan
        and {
            "dtype": plan.layout.precision.activations,
            "format": plan.layout.precision.body.name,
            "weight_bytes": plan.memory.weight_bytes,
            "n_cpu_moe": plan.settings.n_cpu_moe,
            "host_bytes": plan.memory.host_bytes,
            "kv_bytes": plan.memory.kv_bytes,
            "max_model_len": plan.memory.max_model_len,
        },
    }


def _summary(diagnosis: Diagnosis, snapshot: Snapshot) -> Iterator[tuple[str, str]]:
    launch = snapshot.launch
    ranks = _counted(launch.world_size, "rank")
    yield "launch", f"{launch.engine}, --device {launch.device}, {ranks}"
    for name, place in (("python", "executable"), ("torch", "path")):
        if isinstance(fact := snapshot.facts.get(name), dict):
            yield name, f"{fact.get('version')} in {fact.get(place)}"
    if diagnosis.choice:
        device = diagnosis.choice.device
        memory = f"{size_text(device.free_memory)} free of {size_text(device.total_memory)}"
        yield "device", f"{device.label} ({device.name}), {memory}"
    if diagnosis.model and (plan := diagnosis.model.plan):
        weights = f"{size_text(plan.memory.weight_bytes)} of {plan.layout.precision.body.name}"
        whose = "" if launch.engine == OWN_ENGINE else ", as Accel would lay it out"
        yield "model", f"{weights}, a context of {plan.memory.max_model_len} tokens{whose}"
        if host := next((rank.host for rank in plan.ranks if rank.host), None):
            memory = f"{size_text(host.free_memory)} free of {size_text(host.total_memory)}"
            yield "host", f"{size_text(plan.memory.host_bytes)} of experts, {memory}"


def _verdict(diagnosis: Diagnosis, engine: str) -> str:
    """It names the cause, which may have left the screen or gone to another stream."""
    if errors := diagnosis.count(Severity.ERROR):
        more = f", and {_counted(errors - 1, 'more blocker')}" if errors > 1 else ""
        return f"This launch will fail: {diagnosis.findings[0].code}{more}."
    found = "No blocker found"
    if warnings := diagnosis.count(Severity.WARNING):
        # Which kernels and extensions another engine will use is not known.
        doubt = "" if engine == OWN_ENGINE else f" that may yet stop {engine}"
        found += f" ({_counted(warnings, 'warning')}{doubt})"
    skipped = diagnosis.count(Severity.SKIPPED)
    return f"{found}, but {_counted(skipped, 'check')} could not run." if skipped else f"{found}."


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
