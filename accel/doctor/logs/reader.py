"""Turns a log, however it was saved, into blocks of plain UTF-8, in bounded memory."""

from __future__ import annotations

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import BinaryIO

from accel.doctor.encoding import SAMPLE_BYTES, sniff_encoding
from accel.spi import Finding, InputError

BLOCK_BYTES = 32 * 1024

_DECOMPRESSORS: dict[bytes, Callable[[BinaryIO], io.BufferedIOBase]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_ARCHIVES = {b"PK\x03\x04": "a zip archive", b"\x28\xb5\x2f\xfd": "compressed with zstd"}
_LONGEST_MAGIC = 8
#: The escape character, and how JSON, Python, syslog, pagers and browsers spell it.
_ESCAPE_SPELLINGS = ("\x1b", "\\u001b", "\\x1b", "#033", "^[", "\u241b", "\ufffd")
#: Colours, cursor moves and window titles. With a plain start each, they are quick to search for.
_SEQUENCE = rb"(?:\[[0-9;?]{0,30}[A-Za-z]|\][^\x07\x1b\n]{0,200}(?:\x07|\x1b\\)|\(B)"
_ESCAPES = {
    sign: re.compile(re.escape(sign) + _SEQUENCE) for sign in map(str.encode, _ESCAPE_SPELLINGS)
}
#: A block is cut at a blank this near its end, so that no escape or character is cut in two.
_CUT_REACH = 256
#: What editors and browsers put in the place of plain characters.
_RESPELLED = {
    "\xa0": " ",
    "\u2018": "'",
    "\u2019": "'",
    "\u201c": '"',
    "\u201d": '"',
    "\u200b": "",
    "\ufeff": "",
}
_NOT_IN_TEXT = bytes(set(range(1, 32)) - set(b"\a\b\t\n\v\f\r\x1b"))
#: In compressed or compiled data, about one byte in eleven is one of those.
_BINARY_SHARE = 0.05


@dataclass
class LogReader:
    """Iterating over it gives the log's text, without colour codes, line for line."""

    stream: BinaryIO
    name: str
    #: Set if compressed data broke off before its end.
    damage: str = ""

    def __iter__(self) -> Iterator[bytes]:
        cr_ends_lines, held = False, b""
        for number, block in enumerate(_as_utf8(self._blocks())):
            if number == 0:
                self._refuse_binary(block)
                # A bare CR ends a line only in a file that has no other kind, nor a progress bar.
                cr_ends_lines = b"\r" in block and b"\n" not in block and b"%|" not in block
            block = held + block
            reach = max(len(block) - _CUT_REACH, 0)
            cut = max(block.rfind(b" ", reach), block.rfind(b"\r", reach), reach)
            held = block[cut:]
            yield _plain(block[:cut], cr_ends_lines)
        yield _plain(held, cr_ends_lines)

    def _blocks(self) -> Iterator[bytes]:
        head = self.stream.read(_LONGEST_MAGIC)
        for magic, what in _ARCHIVES.items():
            if head.startswith(magic):
                raise unreadable(f"{self.name} is {what}.", "Unpack it first.")
        joined = io.BufferedReader(_Rejoined(head, self.stream))
        opener = next((o for magic, o in _DECOMPRESSORS.items() if head.startswith(magic)), None)
        source = opener(joined) if opener else joined
        block, is_first = b"", True
        try:
            # read1 gives up what it has before it reports damage.
            while piece := source.read1(BLOCK_BYTES - len(block)):
                block += piece
                if len(block) == BLOCK_BYTES:
                    yield block
                    block, is_first = b"", False
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            if not opener or (is_first and not block):
                fix = "Copy or download it again."
                raise unreadable(f"Cannot read {self.name}: {error}.", fix) from error
            self.damage = str(error)
        yield block

    def _refuse_binary(self, block: bytes) -> None:
        odd = len(block) - len(block.translate(None, _NOT_IN_TEXT))
        if odd > max(len(block) * _BINARY_SHARE, _LONGEST_MAGIC):
            raise unreadable(f"{self.name} is not a text file.", "Give the program's output.")


def unreadable(message: str, fix: str) -> InputError:
    return InputError(Finding.error("log-unreadable", message, fix))


class _Rejoined(io.RawIOBase):
    """A stream with its first bytes put back, since a pipe cannot seek."""

    def __init__(self, head: bytes, rest: BinaryIO) -> None:
        self._head = io.BytesIO(head)
        self._rest = rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self._head.read(len(buffer)) or self._rest.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def _as_utf8(blocks: Iterator[bytes]) -> Iterator[bytes]:
    decoder = None
    for number, block in enumerate(blocks):
        if number == 0 and not (encoding := sniff_encoding(block[:SAMPLE_BYTES])).startswith(
            "utf-8"
        ):
            decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
        # Without its zeros, UTF-16 that PowerShell appended to a plain log is readable too.
        yield (decoder.decode(block).encode() if decoder else block).replace(b"\0", b"")


def _plain(block: bytes, cr_ends_lines: bool) -> bytes:
    for sign, sequence in _ESCAPES.items():
        if sign in block:
            block = sequence.sub(b"", block)
    if not block.isascii():
        for spelling, plain in _RESPELLED.items():
            block = block.replace(spelling.encode(), plain.encode())
    block = block.replace(b"\r\n", b"\n")
    return block.replace(b"\r", b"\n") if cr_ends_lines else block
