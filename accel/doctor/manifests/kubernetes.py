"""The containers of a Kubernetes manifest, judged as if this machine were their node."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from accel.doctor.manifests.nodes import YamlValue
from accel.doctor.manifests.run import DockerRun
from accel.doctor.shell.budget import WorkBudget
from accel.doctor.shell.walk import Invocation, ShellArgument
from accel.doctor.shell.words import unknown

_REFERENCE = re.compile(r"\$\$|\$\((\w+)\)")
_SHM = "/dev/shm"


def pod_launches(value: YamlValue, gaps: list[tuple[int, str]]) -> Iterator[Invocation]:
    """Pods are looked for at any depth, since every kind of workload nests them its own way."""
    entries = value.entries
    if "containers" in entries:
        for container in entries["containers"].items:
            yield _launch(value, container, gaps)
    elif not value.is_scalar:
        for child in entries.values() if entries else value.items:
            if child.node is not value.node:
                yield from pod_launches(child, gaps)


def _launch(pod: YamlValue, container: YamlValue, gaps: list[tuple[int, str]]) -> Invocation:
    run = DockerRun(ShellArgument(container["image"].text or "IMAGE", container.line))
    if container["envFrom"]:
        gaps.append((container["envFrom"].line, "the variables of envFrom are not known"))
    variables: dict[str, str] = {}
    for entry in container["env"].items:
        value = _expanded(entry["value"].text, variables, pod.budget)
        name = entry["name"].text
        variables[name] = unknown("the cluster gives it") if entry["valueFrom"] else value
        run.add("--env", ShellArgument(f"{name}={variables[name]}", entry.line))
    resources = container["resources"]
    for name, count in (resources["requests"].entries | resources["limits"].entries).items():
        # A device plugin's resource has a domain, as a CDI device has.
        if "/" in name and count.text != "0":
            run.add("--device", ShellArgument(f"{name}={count.text}", count.line))
    for key, option in (("hostIPC", "--ipc"), ("hostNetwork", "--network")):
        if pod[key].is_true:
            run.add(option, "host")
    security = container["securityContext"]
    if security["privileged"].is_true:
        run.add("--privileged", "true")
    for capability in security["capabilities"]["add"].items:
        run.add("--cap-add", capability.word)
    _add_mounts(run, pod, container)
    words = (*container["command"].items, *container["args"].items)
    return run.invocation(
        [ShellArgument(_expanded(w.text, variables, pod.budget), w.line) for w in words]
    )


def _add_mounts(run: DockerRun, pod: YamlValue, container: YamlValue) -> None:
    volumes = {volume["name"].text: volume for volume in pod["volumes"].items}
    for mount in container["volumeMounts"].items:
        path, volume = mount["mountPath"], volumes.get(mount["name"].text)
        limit = volume["emptyDir"]["sizeLimit"] if volume else None
        if limit and path.text.rstrip("/") == _SHM:
            run.add("--shm-size", ShellArgument(limit.text.removesuffix("i"), limit.line))
        else:
            run.add("--volume", path.word)


def _expanded(text: str, variables: Mapping[str, str], budget: WorkBudget) -> str:
    """`$(NAME)` is a variable's value, and stays as it is where there is none."""

    def value(found: re.Match[str]) -> str:
        replacement = variables.get(found[1], found[0]) if found[1] else "$"
        budget.spend(len(replacement))
        return replacement

    return _REFERENCE.sub(value, text)
