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
#: In a URL, and in the automounter's /net/HOST.
_HOSTS = re.compile(r"(?<=://)[^/\s]+|(?<=/net/)(?<![\w.-]/net/)[^/:\s]+")

_OCTET = r"(25[0-5]|2[0-4][0-9]|1?[0-9]?[0-9])"
#: A version of four numbers can look the same, and goes too, unless it ends a library's name.
#: Clouds name a host after its address, as in ip-10-9-8-7.
_IPV4 = re.compile(
    rf"(?<![0-9])(?<![0-9]\.)(?<!\.so\.)(?!127\.)({_OCTET}\.){{3}}{_OCTET}(?![0-9]|\.[0-9])"
    rf"|(?<![^\W_])ip(-{_OCTET}){{4}}(?![0-9])"
)
#: Groups of hex digits between colons, which may also be a PCI address or a time.
_HEX_GROUPS = re.compile(
    r"(?<![^\W_])[0-9a-f]{1,4}(::?[0-9a-f]{1,4})+(::)?(?![^\W_])", re.IGNORECASE
)
_GROUPS_IN_A_MAC = 6

#: The name under a folder that holds one for each user. A script there keeps its name, which rules
#: read. Under WSL, PATH holds Windows profiles, whose names may have blanks.
_USER_FOLDERS = re.compile(
    r"((?:/(?:homes?|users|people|scratch)[0-9]*)+/)(?![^/:\s]*\.sh(?![^:\s]))[^/:\s]+"
    r"|(/Users/)(?:[^/:\n]+(?=/)|[^/:\s]+)"
)


def without_tokens(text: str) -> str:
    return _TOKENS.sub("REDACTED", text)


def _unless_harmless(groups: re.Match[str]) -> str:
    """An IPv6 address leaves groups out with `::`, or else has even more than a MAC address."""
    is_address = "::" in groups[0] or len(groups[0].split(":")) >= _GROUPS_IN_A_MAC
    return "ADDRESS" if is_address else groups[0]


def redactor() -> Callable[[str], str]:
    """A function that replaces tokens, addresses and the names of hosts and users."""
    host = socket.gethostname()
    names = {host: "HOST", host.partition(".")[0]: "HOST"}
    names |= {os.environ.get(variable, ""): "USER" for variable in _USER_VARIABLES}
    with contextlib.suppress(KeyError):  # a container may run under a uid with no name
        names[pwd.getpwuid(os.getuid()).pw_name] = "USER"
    names[os.environ.get("HOME", "").rstrip("/")] = "/home/USER"
    private = sorted((name for name in names if name and name not in _COMMON_NAMES), key=len)

    def redact(text: str) -> str:
        # IPv4 comes first, since it can end an IPv6 address. /net/HOST would take only one group.
        text = _HEX_GROUPS.sub(_unless_harmless, _IPV4.sub("ADDRESS", without_tokens(text)))
        text = _HOSTS.sub("HOST", text)
        for name in reversed(private):
            text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", names[name], text)
        return _USER_FOLDERS.sub(r"\1\2USER", text)

    return redact
