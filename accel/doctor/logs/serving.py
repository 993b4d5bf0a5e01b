"""The ordinary life of a server: it starts, refuses a bad request, and is told to stop."""

from __future__ import annotations

import re
from collections.abc import Sequence

from accel.doctor.logs.matching import Sighting
from accel.doctor.logs.patterns import spellings
from accel.doctor.logs.scanner import Hit, Scan
from accel.doctor.logs.signatures import Kind

#: What Accel, vLLM, SGLang, TGI, llama.cpp and ollama say once the model is loaded.
_READY = spellings(
    "<Application startup complete|fired up and ready to roll|: Connected$"
    "|server is listening on|srv {}: listening on http|llama runner started in"
    "|llama-server started in|Serving {} at http|Serving {}, ... at http>"
)
_REFUSED = spellings("<HTTP/1.1|request: POST {} {}> <400|404|413|422>")
_STOPPING = spellings(
    "<Application shutdown complete|Gracefully exiting|cleaning up before exit"
    "|starting graceful shutdown>"
)
PATTERNS = (*_READY, *_REFUSED, *_STOPPING)

#: The causes that one request can have, on a server with nothing wrong.
_OF_A_REQUEST = ("prompt-too-long", "model-not-found", "chat-template-refused")
#: How shells, Docker, systemd and llama.cpp report SIGINT and SIGTERM.
_SIGNALLED = re.compile(r"\bTerminated\b|second interrupt|(code|status)\W+(130|143|15/TERM)\b")
#: SGLang ends itself with SIGKILL. A later "Killed" is the next launch's.
_SELF_KILL_LINES = 5


def ready_line(scan: Scan) -> Hit | None:
    """The last line at which a server said that it had started."""
    return next(reversed(scan.of(_READY)), None)


def without_clean_stop(scan: Scan) -> Scan:
    """The log without the reports of a signal on which its server shut down in good order."""
    stops = scan.of(_STOPPING)
    if not stops:
        return scan
    stop = stops[-1].line
    after = {hit.line: hit.whole.strip() for hit in scan.tail if hit.line > stop}
    dropped = {
        line
        for line, text in after.items()
        if _SIGNALLED.search(text) or (text == "Killed" and line <= stop + _SELF_KILL_LINES)
    }
    headings = [line for line, text in after.items() if "Traceback (most" in text]
    interrupts = [line for line, text in after.items() if text.endswith("KeyboardInterrupt")]
    if headings and interrupts:
        traceback = range(headings[0], interrupts[-1] + 1)
        raised = {hit.line for hit in scan.tail if hit.is_raised}
        dropped |= {line for line in after if line in traceback} - raised
    return scan.without(dropped)


def only_refused(code: str, seen: Sequence[Sighting], scan: Scan) -> bool:
    """Whether the cause is a request's, and a running server answered its last error with a 4xx."""
    ready, refusals = ready_line(scan), scan.of(_REFUSED)
    if code not in _OF_A_REQUEST or not ready or not refusals:
        return False
    failures = [s for s in seen if s.signature.kind is not Kind.HINT and s.last.line > ready.line]
    return all(
        s.last.line <= refusals[-1].line
        and (s.code in _OF_A_REQUEST or s.signature.kind is Kind.ERROR)
        for s in failures
    )
