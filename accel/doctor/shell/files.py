"""Reads scripts and .env files from disk, however they were saved."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from accel.doctor.encoding import SAMPLE_BYTES, sniff_encoding
from accel.spi import Finding, InputError
from accel.spi.text import size_text

_LARGEST_BYTES = 2**20
_ENTRY = re.compile(r"\s*(?:export\s+)?([A-Za-z_]\w*)\s*=[ \t]*(.*)", re.ASCII)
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
        raise _refusal(f"Cannot read {path}: {error.strerror}.", path) from error
    if len(data) > _LARGEST_BYTES:
        raise _refusal(f"{path} is over {size_text(_LARGEST_BYTES)}: too large for a script.", path)
    encoding = sniff_encoding(data[:SAMPLE_BYTES])
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = data.decode("cp1252" if encoding == "utf-8" else encoding, errors="replace")
    if _CONTROL.search(text):
        raise _refusal(f"{path} is not a text file.", path)
    oddities = {
        "a byte-order mark": encoding == "utf-8-sig",
        f"{encoding[:6].upper()} encoding": not encoding.startswith("utf-8"),
        "CR or CRLF line ends": "\r" in text,
        "non-breaking spaces": "\xa0" in text,
    }
    text = re.sub(r"\r+\n|\r", "\n", text).replace("\xa0", " ").removesuffix("\x1a")
    return SavedText(text, tuple(name for name, present in oddities.items() if present))


def is_env_file(path: Path, text: str) -> bool:
    """Go by the name. Failing that, a file of nothing but plain entries is one."""
    if "env" in path.name.lower().split(".")[1:] and path.suffix != ".sh":
        return True
    lines = [line for line in text.split("\n") if line.strip() and line.strip()[0] != "#"]
    is_plain = all(re.fullmatch(r"\w+ *= *(\S*|\".*\"|'.*')(\s+#.*)?\s*", line) for line in lines)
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


def _refusal(message: str, path: Path) -> InputError:
    fix = "Give the path of a shell script or a .env file."
    return InputError(Finding.error("script-unreadable", message, fix, path=str(path)))
