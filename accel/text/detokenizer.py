"""Turns tokens into text as they come, in whole characters and without the stop string."""

from __future__ import annotations

from collections.abc import Callable, Sequence

#: What a decoder gives for the first bytes of a character whose last ones have not come yet.
_INCOMPLETE = "\ufffd"
#: Prompt tokens decoded with the first new one, whose leading space SentencePiece would drop.
_CONTEXT_TOKENS = 8
#: Pending tokens are decoded again for each new one, so an endless run of them must be cut.
_MOST_PENDING = 32
#: An incomplete character has at most this many bytes, and so tokens.
_OPEN_TOKENS = 3


class Detokenizer:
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
        #: The stop string that has ended the text.
        self.stopped: str | None = None

    def push(self, token_id: int) -> str:
        """The text that this token makes certain."""
        self._pending.append(token_id)
        text = self._text_of(self._pending)
        if not text or text.endswith(_INCOMPLETE):
            if not self._decode([token_id, token_id]):  # special; one alone could be a space
                self._pending.pop()
            return self._settle(text) if len(self._pending) > _MOST_PENDING else ""
        self._context, self._pending = self._pending, []
        return self._release(text, final=False)

    def finish(self) -> str:
        """Whatever was still held back."""
        if self.stopped:
            return ""
        text, self._pending = self._text_of(self._pending), []
        # Where generation ended inside a character, that character is left out.
        return self._release(text.rstrip(_INCOMPLETE), final=True)

    def _settle(self, text: str) -> str:
        """Release the start of a run of invalid bytes, whose text is `text`."""
        settled = self._pending[:-_OPEN_TOKENS]
        start = self._text_of(settled)
        if not text.startswith(start):  # the cut would fall inside a character
            return ""
        self._context = settled
        del self._pending[:-_OPEN_TOKENS]
        return self._release(start, final=False)

    def _text_of(self, token_ids: list[int]) -> str:
        known = len(self._decode(self._context))
        return self._decode(self._context + token_ids)[known:]

    def _release(self, text: str, final: bool) -> str:
        if not self._stop:
            return text
        text = self._held + text
        if found := [(at, stop) for stop in self._stop if (at := text.find(stop)) >= 0]:
            (end, self.stopped), self._held = min(found), ""
            return text[:end]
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
