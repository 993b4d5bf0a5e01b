"""Turns a log, however it was saved, into blocks of plain UTF-8, in bounded memory."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

import webencodings
from xopen import xopen

from accel.spi import Finding, InputError

BLOCK_BYTES = 32 * 1024

#: The escape character, and how JSON, Python, syslog, pagers and browsers spell it.
_ESCAPE_SPELLINGS = ("\x1b", "\\u001b", "\\x1b", "#033", "^[", "\u241b", "\ufffd")
#: Colours, cursor moves and window titles. With a plain start each, they are quick to search for.
_SEQUENCE = rb"(?:\[[0-9;?]{0,30}[A-Za-z]|\][^\x07\x1b\n]{0,200}(?:\x07|\x1b\\)|\(B)"
_ESCAPES = {
    sign: re.compile(re.escape(sign) + _SEQUENCE) for sign in map(str.encode, _ESCAPE_SPELLINGS)
}
#: A block is cut at a blank this near its end, so that no escape or character is cut in two.
_CUT_REACH = 256
#: What a message picks up when it is pasted through an editor or a browser.
_RESPELLED = {
    "\xa0": " ",
    "\u2018": "'",
    "\u2019": "'",
    "\u201c": '"',
    "\u201d": '"',
    "\u200b": "",
}
_NOT_IN_TEXT = bytes(set(range(1, 32)) - set(b"\a\b\t\n\v\f\r\x1b"))
#: In compressed or compiled data, about one byte in eleven is one of those.
_BINARY_SHARE = 0.05
#: A log of a line or two may hold this many, such as the Ctrl-C that ended it.
_STRAY_CONTROLS = 8


@dataclass
class LogReader:
    """Iterating over it gives the log's text, without colour codes, line for line."""

    stream: BinaryIO
    name: str
    #: Set if the data broke off before its end.
    damage: str = ""

    def __iter__(self) -> Iterator[bytes]:
        cr_ends_lines, held = False, b""
        texts, _ = webencodings.iter_decode(self._blocks(), "utf-8")
        # A log that was truncated while it was being written starts with a run of zeros.
        blocks = filter(None, (text.encode().replace(b"\0", b"") for text in texts))
        for number, block in enumerate(blocks):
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
        block, is_first = b"", True
        try:
            source = xopen(self.stream, "rb", threads=0)
            # read1 gives up what it has before it reports damage.
            while piece := source.read1(BLOCK_BYTES - len(block)):  # type: ignore[attr-defined]
                block += piece
                if len(block) == BLOCK_BYTES:
                    yield block
                    block, is_first = b"", False
        except Exception as error:  # each decompressor has errors of its own
            if is_first and not block:
                fix = "Copy or download it again."
                raise unreadable(f"Cannot read {self.name}: {error}.", fix) from error
            self.damage = str(error)
        yield block

    def _refuse_binary(self, block: bytes) -> None:
        odd = len(block) - len(block.translate(None, _NOT_IN_TEXT))
        if odd > max(len(block) * _BINARY_SHARE, _STRAY_CONTROLS):
            fix = "Give the program's output. If this is an archive, unpack it first."
            raise unreadable(f"{self.name} is not a text file.", fix)


def unreadable(message: str, fix: str) -> InputError:
    return InputError(Finding.error("log-unreadable", message, fix))


def _plain(block: bytes, cr_ends_lines: bool) -> bytes:
    for sign, sequence in _ESCAPES.items():
        if sign in block:
            block = sequence.sub(b"", block)
    if not block.isascii():
        for spelling, plain in _RESPELLED.items():
            block = block.replace(spelling.encode(), plain.encode())
    block = block.replace(b"\r\n", b"\n")
    return block.replace(b"\r", b"\n") if cr_ends_lines else block
