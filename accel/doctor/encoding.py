"""Tells how a user's text file was saved, from its first bytes."""

from __future__ import annotations

import codecs

#: How many bytes `sniff_encoding` should be given.
SAMPLE_BYTES = 4096

# UTF-32 comes first, because its little-endian mark begins with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def sniff_encoding(sample: bytes) -> str:
    """The codec for a file that begins with `sample`."""
    for mark, encoding in _MARKS:
        if sample.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows in the zero that goes with each ASCII character.
    pairs = len(sample) // 2
    even, odd = sample[0::2].count(0), sample[1::2].count(0)
    if max(even, odd) > pairs / 2 and min(even, odd) < pairs / 10:
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8"
