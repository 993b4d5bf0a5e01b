"""All that the runner knows of a model, and of the other ranks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Protocol

from accel.models.caches import Cache, CacheGroup
from accel.spi import Batch, Call

if TYPE_CHECKING:
    from torch import Tensor


class Model(Protocol):
    """One rank's part of a loaded model. Its state between steps is in its caches.

    It returns calls and runs nothing, so that the runner can record them.
    """

    #: Whether this is the pipeline's first stage, and its last.
    is_first: bool
    is_last: bool
    vocab_size: int
    #: `[most tokens, width]`: where the last stage leaves each token's final hidden state.
    hidden: Tensor

    @property
    def caches(self) -> Sequence[Cache]:
        """What the runner has to allocate."""

    @property
    def carried(self) -> Sequence[Tensor]:
        """The buffers, with a row for each token, that pass from one stage to the next."""

    def forward_calls(
        self, token_ids: Tensor, batches: Mapping[CacheGroup, Batch], caches: Mapping[Cache, Tensor]
    ) -> list[Call]: ...

    def head_calls(self, hidden: Tensor, logits: Tensor) -> list[Call]:
        """From some rows of `hidden` to their logits."""


class RankLinks(Protocol):
    """A rank's ways to the others. Every tensor is contiguous and on the rank's device."""

    def all_reduce(self, tensor: Tensor) -> None:
        """Sum in place over the ranks of this stage."""

    def all_reduce_world(self, tensor: Tensor) -> None:
        """Sum in place over the ranks of all stages."""

    def receive(self, tensor: Tensor) -> None:
        """Fill from the stage before."""

    def send(self, tensor: Tensor) -> None:
        """Pass to the stage after. The tensor may be overwritten once this returns."""
