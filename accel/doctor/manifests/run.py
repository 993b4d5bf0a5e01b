"""Builds the `docker run` command that a container's description amounts to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from accel.doctor.shell.walk import Invocation, ShellArgument


@dataclass
class DockerRun:
    """Each word keeps the line of the file that it came from."""

    image: ShellArgument
    _options: list[ShellArgument] = field(default_factory=list)

    def add(self, option: str, value: ShellArgument | str) -> None:
        if isinstance(value, str):
            value = ShellArgument(value, self.image.line)
        self._options.append(ShellArgument(f"{option}={value.text}", value.line))

    def invocation(self, command: Sequence[ShellArgument]) -> Invocation:
        start = (ShellArgument(word, self.image.line) for word in ("docker", "run"))
        return Invocation((*start, *self._options, self.image, *command), {}, {})
