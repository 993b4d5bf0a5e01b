"""The server's own options. Every command imports them, so this module stays light."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from accel.options import OptionGroup, byte_count, option, real, several, switch, text, whole

_LAST_PORT = 65535


def _port(value: Any) -> int:
    port: int = whole(0)(value)
    if port > _LAST_PORT:
        raise ValueError(f"{_LAST_PORT} or less")
    return port


def _key(value: Any) -> str:
    # A key that was read from a file often ends in a newline, which no header can carry.
    return text(value).strip()


@dataclass(frozen=True, repr=False)  # a repr would show the key
class ServerOptions(OptionGroup):
    """Where the server listens, whom it answers, and its limits."""

    host: str = option(
        "127.0.0.1", text, "Listen here; 0.0.0.0 for everywhere. Default: 127.0.0.1.", "ADDRESS"
    )
    port: int = option(8000, _port, "0 picks a free one.")
    served_model_name: tuple[str, ...] = option(
        (), several(text), "The model's name in the API. Default: MODEL.", "NAME", repeats=True
    )
    api_key: str | None = option(
        None, _key, "Require this bearer token on every route but /health.", "KEY"
    )
    max_body_bytes: int = option(4 * 2**20, byte_count, "Refuse a larger request with 413.", "SIZE")
    max_n: int = option(64, whole(1), "Refuse a request for more answers with 400.")
    max_queued: int = option(
        1024, whole(0), "Sequences that may wait beyond a full batch; then 429."
    )
    drain_timeout: float = option(
        30.0,
        real("a number, 0 or more", lambda number: number >= 0),
        "How long open requests may go on after SIGTERM.",
        "SECONDS",
    )
    trust_remote_code: bool = option(False, switch, "Accepted, but no repository code is run.")
