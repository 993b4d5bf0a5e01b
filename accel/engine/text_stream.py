"""Turns tokens into text as they come, in whole characters and without the stop string."""

from __future__ import annotations

from collections.abc import Callable, Sequence

#: What a decoder gives for the first bytes of a character whose last ones have not come yet.
_INCOMPLETE = "\ufffd"
#: Prompt tokens decoded with the first new one, whose leading space SentencePiece would drop.
_CONTEXT_TOKENS = 8


class TextStream:
    """The pieces that it returns add up to the same text however the tokens fall."""

    def __init__(
        self, decode: Callable[[Sequence[int]], str], prompt: Sequence[int], stop: Sequence[str]
    ) -> None:
        self._decode, self._stop = decode, stop
        self._context = list(prompt[-_CONTEXT_TOKENS:])
        while _INCOMPLETE in decode(self._context):
            del self._context[0]
        #: Tokens whose text is not known yet.
        self._pending: list[int] = []
        #: Text that may turn out to begin a stop string.
        self._held = ""
        self.stopped = False

    def push(self, token_id: int) -> str:
        """The text that this token makes certain."""
        self._pending.append(token_id)
        text = self._pending_text()
        if not text or text.endswith(_INCOMPLETE):
            return ""
        self._context, self._pending = self._pending, []
        return self._release(text, final=False)

    def finish(self) -> str:
        """Whatever was still held back."""
        if self.stopped:
            return ""
        text, self._pending = self._pending_text(), []
        # Where generation ended inside a character, that character is left out.
        return self._release(text.rstrip(_INCOMPLETE), final=True)

    def _pending_text(self) -> str:
        known = len(self._decode(self._context))
        return self._decode(self._context + self._pending)[known:]

    def _release(self, text: str, final: bool) -> str:
        text = self._held + text
        if found := [at for stop in self._stop if (at := text.find(stop)) >= 0]:
            self.stopped, self._held = True, ""
            return text[: min(found)]
        certain = len(text) if final else self._possible_stop_at(text)
        self._held = text[certain:]
        return text[:certain]

    def _possible_stop_at(self, text: str) -> int:
        """Where the longest ending that begins a stop string starts."""
        longest = max(map(len, self._stop), default=0)
        for at in range(max(0, len(text) - longest), len(text)):
            if any(stop.startswith(text[at:]) for stop in self._stop):
                return at
        return len(text)
