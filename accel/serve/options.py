"""The server's own options. Every command imports them, so this module stays light."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator

from accel.options import OptionGroup, option
from accel.settings import AUTO, PoolingChoice
from accel.values import (
    ByteCount,
    Count,
    PathText,
    PositiveCount,
    Several,
    Switch,
    Text,
    expected,
    real,
    whole,
)

_LAST_PORT = 65535
#: A key that was read from a file often ends in a newline, which no header can carry.
_Key = Annotated[Text, AfterValidator(lambda key: key.strip())]


def _origins(given: tuple[str, ...]) -> tuple[str, ...]:
    # vLLM takes a JSON list.
    listed = [each for text in given for each in (json.loads(text) if text[0] == "[" else [text])]
    origins = tuple(str(each).lower().rstrip("/") for each in listed)
    if not all(re.fullmatch(r"\*|[a-z][\w+.-]*://[^/\s*]+", origin) for origin in origins):
        raise ValueError
    return origins


_Origins = Annotated[
    Several[Text], AfterValidator(_origins), expected("* or an origin, such as https://example.com")
]


@dataclass(frozen=True, repr=False)  # a repr would show the key
class ServerOptions(OptionGroup):
    """Where the server listens, whom it answers, and its limits."""

    host: Text = option(
        "127.0.0.1", "Listen here; 0.0.0.0 for everywhere. Default: 127.0.0.1.", "ADDRESS"
    )
    port: Annotated[int, whole(0, _LAST_PORT)] = option(8000, "0 picks a free one.")
    served_model_name: Several[Text] = option(
        (), "The model's name in the API. Default: MODEL.", "NAME", repeats=True
    )
    api_key: _Key | None = option(None, "Require this key on every route but /health.", "KEY")
    max_body_bytes: ByteCount = option(4 * 2**20, "Refuse a larger request with 413.", "SIZE")
    max_n: PositiveCount = option(64, "Refuse a request for more answers with 400.")
    max_reply_tokens: PositiveCount = option(
        2**20, "The most tokens in all of a request's answers."
    )
    max_queued: Count = option(1024, "Sequences that may wait beyond a full batch; then 429.")
    drain_timeout: Annotated[float, real(0)] = option(
        30.0, "How long open requests may go on after SIGTERM.", "SECONDS"
    )
    access_log: Switch = option(True, "Log each request, but no prompt or key. Default: on.")
    allowed_origins: _Origins = option(
        (), "Let pages from this origin call the API; * for all.", "ORIGIN", repeats=True
    )
    ssl_certfile: PathText | None = option(None, "Serve HTTPS with this PEM chain.", "FILE")
    ssl_keyfile: PathText | None = option(None, "Its key, unless that file has it too.", "FILE")
    pooling: PoolingChoice = option(
        AUTO, "Embed with last or mean. Default: the model's own, if it has any.", "MODE"
    )
    trust_remote_code: Switch = option(False, "Accepted, but no repository code is run.")
