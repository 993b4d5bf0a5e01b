"""Reads scripts and .env files from disk."""

from __future__ import annotations

import codecs
import re
from dataclasses import dataclass
from pathlib import Path

import webencodings

from accel.spi import Finding, InputError
from accel.spi.text import size_text

_LARGEST_BYTES = 2**20
_ENTRY = re.compile(r"\s*(?:export\s+)?([A-Za-z_]\w*)\s*=[ \t]*(.*)", re.ASCII)
_PLAIN_ENTRY = re.compile(r"""\w+ *= *+(\S*+|".*"|'.*')(\s*+#.*)?\s*+""")
#: No script holds these, and `words` uses them as markers.
_CONTROL = re.compile(r"[\x00\x01]")


@dataclass(frozen=True)
class SavedText:
    #: With plain line ends.
    text: str
    #: What about the file a Linux shell would trip over, such as "CRLF line ends".
    oddities: tuple[str, ...]


def read_text(path: Path) -> SavedText:
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST_BYTES + 1)
    except OSError as error:
        raise refusal(f"Cannot read {path}: {error.strerror}.", path) from error
    if len(data) > _LARGEST_BYTES:
        raise refusal(f"{path} is over {size_text(_LARGEST_BYTES)}: too large for a script.", path)
    text, encoding = webencodings.decode(data, "utf-8")
    if _CONTROL.search(text):
        message = f"{path} is not a text file in UTF-8, or in UTF-16 with a byte-order mark."
        raise refusal(message, path)
    oddities = {
        "a byte-order mark": data.startswith(codecs.BOM_UTF8),
        "UTF-16 encoding": encoding.name != "utf-8",
        "CR or CRLF line ends": "\r" in text,
        "non-breaking spaces": "\xa0" in text,
    }
    text = re.sub(r"\r\r?\n|\r", "\n", text).replace("\xa0", " ")
    return SavedText(text, tuple(name for name, present in oddities.items() if present))


def is_env_file(path: Path, text: str) -> bool:
    """Go by the name. Failing that, a file of nothing but plain entries is one."""
    if "env" in path.name.lower().split(".")[1:] and path.suffix != ".sh":
        return True
    lines = [line for line in text.split("\n") if line.strip() and line.strip()[0] != "#"]
    is_plain = all(map(_PLAIN_ENTRY.fullmatch, lines))
    return is_plain and not text.startswith("#!") and path.suffix not in (".sh", ".bash")


def env_file_as_script(text: str) -> str:
    """The same entries in the shell's stricter syntax, line for line."""
    lines = []
    open_quote = ""
    for line in text.split("\n"):
        if open_quote:
            open_quote = "" if open_quote in line else open_quote
        elif entry := _ENTRY.fullmatch(line):
            name, value = entry.groups()
            if value.startswith(("'", '"')):
                open_quote = "" if value[0] in value[1:] else value[0]
            else:
                bare = re.split(r"(?:^|\s)#", value)[0].strip()
                value = '"' + re.sub(r'(["\\`])', r"\\\1", bare) + '"'
            line = f"export {name}={value}"
        lines.append(line)
    return "\n".join(lines)


def refusal(message: str, path: Path) -> InputError:
    fix = "Give a shell script, a .env file, a compose file, a Kubernetes manifest or a Dockerfile."
    return InputError(Finding.error("script-unreadable", message, fix, path=str(path)))
