"""What the scheduler knows of a request."""

from __future__ import annotations

import hashlib
import sys
from dataclasses import dataclass, field

from accel.engine.scheduling.block_pool import block_key
from accel.engine.scheduling.tables import Table


@dataclass(eq=False)
class TokenSequence:
    """The tokens of one request, and its place in the cache."""

    #: The prompt and the accepted tokens, and never a draft.
    token_ids: list[int]
    #: Only sequences with the same salt share blocks.
    salt: str = ""
    rotary_offset: int = 0
    #: Whether a token is sampled after its last.
    generates: bool = True
    #: Whether a token can be sampled before the host knows the one before it.
    runs_ahead: bool = True
    #: No token at or past this position is computed on a guess.
    horizon: int = sys.maxsize
    #: No more than this many tokens are taken from the prefix cache.
    most_cached: int = sys.maxsize
    #: Guesses at the next tokens, which its next step checks as far as there is room.
    drafts: list[int] = field(default_factory=list)

    #: Tokens whose state is in the cache, or will be before any later step runs.
    computed: int = 0
    #: Its steps in flight that sample.
    awaited: int = 0
    #: One for each cache group; None unless it is running.
    tables: list[Table] | None = None
    #: The lengths at which its recurrent state is kept for other sequences.
    checkpoints: set[int] = field(default_factory=set)
    #: The keys of its full blocks, as far as they have been needed.
    keys: list[bytes] = field(default_factory=list)
    #: Tokens of the prompt that were found in the cache; None until its first turn.
    cached_tokens: int | None = None
    #: The number of the last step that it was in, and its index there.
    last_step: int = -1
    last_index: int = 0
    removed: bool = False

    @property
    def accepted(self) -> int:
        """The computed tokens that the host knows and that cannot be rejected."""
        known = len(self.token_ids)
        return self.computed if self.computed < known else known

    def key(self, index: int, block_size: int) -> bytes:
        keys = self.keys
        while len(keys) <= index:
            start = len(keys) * block_size
            previous = keys[-1] if keys else self._root_key()
            keys.append(block_key(previous, self.token_ids[start : start + block_size]))
        return keys[index]

    def _root_key(self) -> bytes:
        """All that a block's values depend on besides tokens. No block's key has this length."""
        return hashlib.sha512(ascii((self.rotary_offset, self.salt)).encode()).digest()
