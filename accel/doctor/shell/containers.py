"""Reads `docker run`, and the same command of podman and nerdctl."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from accel.doctor.shell.walk import ShellArgument
from accel.doctor.shell.words import known_parts, why_unknown

RUNTIMES = ("docker", "podman", "nerdctl", "nvidia-docker")
#: What a container gets without `--shm-size`.
DEFAULT_SHM_BYTES = 64 * 2**20

#: The options that take no value. Every other one takes one.
_SWITCH = re.compile(
    r"-[ditPq]+|--(detach|interactive|tty|rm|privileged|init|read-only|publish-all|quiet|replace"
    r"|no-healthcheck|oom-kill-disable|sig-proxy|env-host|disable-content-trust)"
)
_SIZE = re.compile(r"(\d+(?:\.\d+)?) ?([kmgt]?)(?:i?b)?", re.IGNORECASE)
_UNITS = ("", "k", "m", "g", "t")
_LONG_NAMES = {"-e": "--env", "-v": "--volume"}


@dataclass(frozen=True)
class Container:
    """The container that a script starts."""

    image: str
    #: The size of /dev/shm in bytes. None where it is the host's, or is not known.
    shm_size: int | None
    #: The value of `--gpus`, or "all" under a GPU runtime.
    gpus: str | None
    devices: tuple[str, ...]
    #: The mounted paths, as the container sees them.
    mounts: tuple[str, ...]
    capabilities: tuple[str, ...]
    privileged: bool
    #: It has the host's network interfaces, and none of its own.
    host_network: bool
    #: The kind of file that describes it: shell, compose, kubernetes or dockerfile.
    kind: str = "shell"


@dataclass(frozen=True)
class ContainerCommand:
    #: Each option under its long name, with its value.
    options: tuple[tuple[str, ShellArgument], ...]
    image: ShellArgument
    command: tuple[ShellArgument, ...]

    def values(self, *names: str) -> list[str]:
        return [value.text for name, value in self.options if name in names]

    def container(self) -> Container:
        mounts = [volume.split(":")[:2][-1] for volume in self.values("--volume")]
        mounts += re.findall(
            r"\b(?:target|dst|destination)=([^,\s]+)", " ".join(self.values("--mount"))
        )
        mounts += [tmpfs.partition(":")[0] for tmpfs in self.values("--tmpfs")]
        sizes = self.values("--shm-size")
        shm_size = size_in_bytes(sizes[-1]) if sizes else DEFAULT_SHM_BYTES
        is_shared = any(mode not in ("private", "shareable") for mode in self.values("--ipc"))
        if is_shared or {"/dev", "/dev/shm"} & {mount.rstrip("/") for mount in mounts}:
            shm_size = None
        has_runtime = any(runtime not in ("runc", "crun") for runtime in self.values("--runtime"))
        gpus = self.values("--gpus") or ["all"] * has_runtime
        return Container(
            image=known_parts(self.image.text),
            shm_size=shm_size,
            gpus=known_parts(gpus[-1]).strip('"') if gpus else None,
            devices=tuple(known_parts(d).partition(":")[0] for d in self.values("--device")),
            mounts=tuple(map(known_parts, mounts)),
            capabilities=tuple(
                known_parts(name).upper().removeprefix("CAP_") for name in self.values("--cap-add")
            ),
            privileged=any(value != "false" for value in self.values("--privileged")),
            host_network="host" in self.values("--network", "--net"),
        )


def size_in_bytes(text: str) -> int | None:
    size = _SIZE.fullmatch(text)
    return int(float(size[1]) * 1024 ** _UNITS.index(size[2].lower())) if size else None


def split_container_command(arguments: Sequence[ShellArgument]) -> ContainerCommand | None:
    """Split what follows `run` or `exec`. None if it names no image."""
    options = []
    rest = deque(arguments)
    while rest and rest[0].text.startswith("-"):
        option = rest.popleft()
        name, equals, value = option.text.partition("=")
        if name[:2] in _LONG_NAMES and len(name) > 2:  # -eNAME=value
            name, value = name[:2], option.text[2:]
        elif not equals and not _SWITCH.fullmatch(name) and rest:
            value = rest.popleft().text
        options.append((_LONG_NAMES.get(name, name), ShellArgument(value, option.line)))
    if not rest:
        return None
    if why_unknown(rest[0].text) and not any(name == "--shm-size" for name, _ in options):
        # The unknown word may hold more options, so the default size cannot be assumed.
        options.append(("--shm-size", rest[0]))
    return ContainerCommand(tuple(options), rest[0], tuple(rest)[1:])
