"""JSON and server-sent events as bytes."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from http import HTTPStatus
from typing import Any

from starlette.responses import Response

#: A reply longer than this is sent in blocks of about this size.
BLOCK_BYTES = 256 * 2**10
#: An object that holds only these is encoded in one call.
_WHOLE = frozenset({str, int, float, list})


def _plain(value: object) -> object:
    return list(value) if isinstance(value, Iterator) else str(value)


# ASCII only: some clients split events at U+2028 and U+0085 too.
_encode = json.JSONEncoder(separators=(",", ":"), default=_plain).encode


def json_response(
    body: Any, status: HTTPStatus = HTTPStatus.OK, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(_encode(body), status, headers, media_type="application/json")


def json_blocks(body: Any) -> Iterator[bytes]:
    """JSON in which iterators are arrays, read as it goes. Only the last block is short."""
    block = bytearray()
    for piece in _pieces(body):
        block += piece.encode()
        if len(block) >= BLOCK_BYTES:
            yield bytes(block)
            block.clear()
    yield bytes(block)


def _pieces(value: Any) -> Iterator[str]:
    if isinstance(value, Iterator):
        yield "["
        for index, item in enumerate(value):
            yield "," if index else ""
            yield from _pieces(item)
        yield "]"
    elif isinstance(value, dict) and not _WHOLE.issuperset(map(type, value.values())):
        yield "{"
        for index, (key, item) in enumerate(value.items()):
            yield f"{',' if index else ''}{_encode(key)}:"
            yield from _pieces(item)
        yield "}"
    else:
        yield _encode(value)


def event(body: Any, name: str = "") -> bytes:
    heading = f"event: {name}\n" if name else ""
    return f"{heading}data: {_encode(body)}\n\n".encode()
