"""Takes out of text what would identify a person or a host, or let anyone in."""

from __future__ import annotations

import contextlib
import os
import pwd
import re
import socket
from collections.abc import Callable

#: Names that identify nobody.
_COMMON_NAMES = frozenset({"root", "user", "localhost", "ubuntu", "debian", "docker", "accel"})
_USER_VARIABLES = ("LOGNAME", "USER", "USERNAME", "SUDO_USER")
_TOKENS = re.compile(
    r"(?<![^\W_])(hf_|gh[pousr]_|github_pat_|glpat-|sk-|nvapi-|xox[abp]-|AKIA|ASIA)[\w-]{8,}"
    r"|\beyJ[\w-]{8,}(\.[\w-]+){2}"
    r"|(?<=://)[^/@\s]+(?=@)"
)
_URL_HOSTS = re.compile(r"(?<=://)[^/\s]+")
#: Four numbers that stand alone. In a path or a package's name they are a version.
_ADDRESSES = re.compile(r"(?<![^\s=,\[(])(?!127\.)([0-9]{1,3}\.){3}[0-9]{1,3}(?![\w.])")
#: Under WSL, PATH holds Windows profiles, whose names may have blanks.
_HOME_FOLDERS = re.compile(r"(?<=/home/)[^/:\s]+|(?<=/Users/)([^/:\n]+(?=/)|[^/:\s]+)")


def without_tokens(text: str) -> str:
    return _TOKENS.sub("REDACTED", text)


def redactor() -> Callable[[str], str]:
    """A function that replaces tokens, addresses and the names of this host and its user."""
    host = socket.gethostname()
    names = {host: "HOST", host.partition(".")[0]: "HOST"}
    names |= {os.environ.get(variable, ""): "USER" for variable in _USER_VARIABLES}
    with contextlib.suppress(KeyError):  # a container may run under a uid with no name
        names[pwd.getpwuid(os.getuid()).pw_name] = "USER"
    names[os.environ.get("HOME", "").rstrip("/")] = "/home/USER"
    private = sorted((name for name in names if name and name not in _COMMON_NAMES), key=len)

    def redact(text: str) -> str:
        text = _ADDRESSES.sub("ADDRESS", _URL_HOSTS.sub("HOST", without_tokens(text)))
        for name in reversed(private):
            text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", names[name], text)
        return _HOME_FOLDERS.sub("USER", text)

    return redact
