"""The services of a compose file."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace

from accel.doctor.manifests.nodes import YamlValue
from accel.doctor.manifests.run import DockerRun
from accel.doctor.shell.journal import Journal
from accel.doctor.shell.syntax import ShellSyntaxError
from accel.doctor.shell.walk import Invocation, ShellArgument
from accel.doctor.shell.words import Expander, ShellVariable, unknown

_OPTIONS = {
    "shm_size": "--shm-size",
    "ipc": "--ipc",
    "network_mode": "--network",
    "runtime": "--runtime",
    "cap_add": "--cap-add",
    "tmpfs": "--tmpfs",
}
_VARIABLE = re.compile(r"\$\$|\$\w+|\$\{(?:[^{}]|\{[^{}]*+\})*+\}")


def compose_launches(
    document: YamlValue, variables: Mapping[str, ShellVariable], gaps: list[tuple[int, str]]
) -> Iterator[Invocation]:
    """`variables` are those that compose fills in: the environment's, and the .env file's."""

    def expand(text: str, line: int) -> str:
        expander = Expander(Journal(variables), document.budget, line, frozenset())
        try:
            return _VARIABLE.sub(
                lambda found: "$" if found[0] == "$$" else expander.text(found[0], True), text
            )
        except ShellSyntaxError as error:
            return unknown(str(error))

    if included := document["include"]:
        gaps.append((included.line, "included files are not read"))
    for service in replace(document, expand=expand)["services"].entries.values():
        if service["extends"]:
            gaps.append((service["extends"].line, "what the service extends is not read"))
        if service["build"]:
            gaps.append((service["build"].line, "the Dockerfile is not read: check it by itself"))
        run = DockerRun(ShellArgument(service["image"].text or "IMAGE", service.line))
        _add_options(run, service)
        for name, value in _environment(service["environment"], variables):
            run.add("--env", ShellArgument(f"{name}={value.text}", value.line))
        yield run.invocation([*_command(service["entrypoint"]), *_command(service["command"])])


def _add_options(run: DockerRun, service: YamlValue) -> None:
    for key, option in _OPTIONS.items():
        for value in service[key].items:
            run.add(option, value.word)
    if service["privileged"].is_true:
        run.add("--privileged", "true")
    for device in service["devices"].items:
        run.add("--device", (device["source"] or device).word)
    for volume in service["volumes"].items:
        run.add("--volume", (volume["target"] or volume).word)
    for file in service["env_file"].items:
        run.add("--env-file", (file["path"] or file).word)
    reserved = service["deploy"]["resources"]["reservations"]["devices"]
    for request in (*service["gpus"].items, *reserved.items):
        ids = [each.text for each in request["device_ids"].items]
        if request["driver"].text == "cdi":
            for name in ids:
                run.add("--device", name)
        else:
            count = request["count"].text.replace("-1", "") or "all"
            run.add("--gpus", f"device={','.join(ids)}" if ids else count)


def _environment(
    listed: YamlValue, variables: Mapping[str, ShellVariable]
) -> Iterator[tuple[str, ShellArgument]]:
    """A mapping, or a list of NAME=value. A name with no value takes compose's own."""
    pairs = [(name, v.text if v else None, v.line) for name, v in listed.entries.items()]
    for item in listed.items:
        if item.is_scalar:
            name, equals, text = item.text.partition("=")
            pairs.append((name, text if equals else None, item.line))
    for name, value, line in pairs:
        if value is None and name in variables:
            value = variables[name].value
        if value is not None:
            yield name, ShellArgument(value, line)


def _command(value: YamlValue) -> list[ShellArgument]:
    """A list, or text that compose splits into words without a shell."""
    if not value.is_scalar:
        return [item.word for item in value.items]
    # The reason inside an unknown part has blanks, and must stay one word.
    text = re.sub("\0[^\0]*\0", "\0", value.text)
    try:
        words = shlex.split(text)
    except ValueError:
        words = ["\0"]
    gap = unknown("it takes a variable that is not set here, or has an open quote")
    return [ShellArgument(word.replace("\0", gap), value.line) for word in words]
