"""Lists the calls of a step of any shape, over tensors that never move."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor

from accel.engine.runner.adjustments import AdjustingSampler
from accel.engine.runner.inputs import InputBuffers, StepShape
from accel.models.caches import Cache
from accel.models.protocol import Model
from accel.spi import Call


class StepCalls:
    """With a `sampler`, the calls end by sampling from every row of logits."""

    def __init__(
        self,
        model: Model,
        caches: Mapping[Cache, Tensor],
        inputs: InputBuffers,
        sampler: AdjustingSampler | None,
        most_rows: int,
    ) -> None:
        self.model, self.inputs, self.sampler, self._caches = model, inputs, sampler, caches
        logit_rows = most_rows if model.is_last else 0
        self._selected = model.hidden.new_empty(logit_rows, model.hidden.shape[1])
        self.logits = model.hidden.new_empty(logit_rows, model.vocab_size)
        #: The ids that the newest step has sampled, and whether the logits of each were finite.
        self.sampled = model.hidden.new_zeros(most_rows, dtype=torch.int32)
        self.finite = torch.zeros_like(self.sampled)

    def outputs(self, rows: int) -> tuple[Tensor, Tensor]:
        """The logits of a step that has this many, and the ids sampled from them."""
        return self.logits[:rows], self.sampled[:rows]

    def of(self, shape: StepShape) -> list[Call]:
        """Without tokens, only the head, on rows that an earlier list has left."""
        model, inputs, rows = self.model, self.inputs, shape.logit_rows
        calls = []
        if shape.tokens:
            batches = inputs.batches(shape.tokens, shape.sequences)
            calls += model.forward_calls(inputs.token_ids(shape.tokens), batches, self._caches)
        if not rows or not model.is_last:
            return calls
        hidden, logits = model.hidden[:rows], self.logits[:rows]
        if rows != shape.tokens:
            hidden = self._selected[:rows]
            calls.append(Call(_select_rows, (model.hidden, inputs.logit_rows(rows), hidden)))
        calls += model.head_calls(hidden, logits)
        if self.sampler:
            given = inputs.sampling(rows), self.sampler.adjustments(inputs, rows)
            outputs = self.sampled[:rows], self.finite[:rows]
            calls.append(Call(self.sampler.op, (logits, *given, *outputs)))
        return calls


def _select_rows(source: Tensor, rows: Tensor, out: Tensor) -> None:
    torch.index_select(source, 0, rows, out=out)
