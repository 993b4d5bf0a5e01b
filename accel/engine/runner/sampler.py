"""From logits to tokens: penalties before the sampling kernel, log-probabilities after it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from accel.engine.runner.readback import Later, Readback
from accel.engine.scheduling.sampling_params import MOST_LOGPROBS
from accel.engine.step import Sampled, SamplingMetadata, Score
from accel.spi import BoundOp, Sampling

#: Stands for a probability of zero, as in OpenAI's API, since JSON has no infinity.
_LEAST_LOGPROB = -9999.0


class SampledRows:
    """Queues what a step returns of each row of logits.

    `choose` leaves the tokens in `out`, and gives for each row a number that is finite only if
    its logits are. It may change the logits.
    """

    def __init__(
        self,
        logits: Tensor,
        metadata: Sequence[SamplingMetadata],
        choose: Callable[[], Later],
        out: Tensor,
        readback: Readback,
    ) -> None:
        self._metadata = metadata
        self._logits: dict[int, Later] = {}
        #: For each row that is scored, its index among those.
        self._scored: dict[int, int] = {}
        for row, each in enumerate(metadata):
            if each.keep_logits:
                self._logits[row] = readback.add(logits[row])
            if each.logprobs is not None:
                self._scored[row] = len(self._scored)
        if scored := list(self._scored):
            index = _send(scored, np.int64, logits)
            logprobs = logits.index_select(0, index).float().log_softmax(-1)
        self._spreads = choose()
        self._token_ids = readback.add(out)
        if scored:
            self._scores = ScoredRows(logprobs, out.index_select(0, index), readback)

    def read(self) -> list[Sampled | None]:
        """None for a row whose logits are not finite."""
        pairs = zip(self._token_ids().tolist(), self._spreads().tolist(), strict=True)
        rows = [Sampled(int(token)) if math.isfinite(spread) else None for token, spread in pairs]
        for row in (*self._logits, *self._scored):
            if sampled := rows[row]:
                if row in self._logits:
                    sampled.logits = self._logits[row]().tobytes()
                if (top := self._metadata[row].logprobs) is not None:
                    sampled.score = self._scores.read(self._scored[row], top)
        return rows


class ScoredRows:
    """Queues the scores of one given token in each row of float32 log-probabilities."""

    def __init__(self, logprobs: Tensor, token_ids: Tensor, readback: Readback) -> None:
        chosen = logprobs.gather(1, token_ids.long()[:, None])
        # Always as many, so that the order of ties does not depend on the rest of the batch.
        top = logprobs.topk(min(MOST_LOGPROBS, logprobs.shape[1]))
        self._top_ids = readback.add(top.indices)
        self._values = readback.add(torch.cat([chosen, top.values], 1).clamp(min=_LEAST_LOGPROB))

    @classmethod
    def of_logits(cls, logits: Tensor, token_ids: Sequence[int], readback: Readback) -> ScoredRows:
        return cls(logits.float().log_softmax(-1), _send(token_ids, np.int64, logits), readback)

    def read(self, row: int, top: int) -> Score:
        own, *others = self._values()[row, : 1 + top].tolist()
        return Score(own, self._top_ids()[row, :top].astype(int).tolist(), others)


def choose_tokens(
    logits: Tensor,
    metadata: Sequence[SamplingMetadata],
    sample: BoundOp,
    sampling: Sampling,
    out: Tensor,
    readback: Readback,
) -> Later:
    """For a kernel without the feature `adjustments`, which are made here, in the logits."""
    sizes, vocab_size = spreads(logits, readback), logits.shape[1]
    adjusted = {
        row: each
        for row, each in enumerate(metadata)
        if each.repeated_ids or each.bias_ids or each.banned_ids or each.allowed
    }
    if adjusted:
        _penalize(logits, adjusted)
    sampling.all_greedy, sampling.any_truncated = True, False
    for row, each in enumerate(metadata):
        if each.temperature:
            sampling.all_greedy = False
            sampling.any_truncated |= each.top_p < 1 or each.top_k < vocab_size
            if each.min_p:
                _apply_min_p(logits[row], each, sampling.top_p[row])
    sample(logits, sampling, out)
    return sizes


def spreads(rows: Tensor, readback: Readback) -> Later:
    """For each row, a number that is finite only if all of the row's are."""
    if not (rows.is_cpu and rows.dtype == torch.float32):
        return readback.add(torch.linalg.vector_norm(rows, math.inf, -1, dtype=torch.float32))
    # torch would wake threads of its own, which then compete with the CPU kernels' threads.
    values = rows.numpy()
    largest = np.maximum(np.maximum.reduce(values, 1), -np.minimum.reduce(values, 1))
    return lambda: largest


def _penalize(logits: Tensor, rows: Mapping[int, SamplingMetadata]) -> None:
    if repeating := {row: each for row, each in rows.items() if each.repeated_ids}:
        _update(
            logits,
            {row: each.repeated_ids for row, each in repeating.items()},
            [[each.repetition_penalty] * len(each.repeated_ids) for each in repeating.values()],
            lambda old, penalty: torch.where(old > 0, old / penalty, old * penalty),
        )
    if biased := {row: each for row, each in rows.items() if each.bias_ids}:
        token_ids = {row: each.bias_ids for row, each in biased.items()}
        _update(logits, token_ids, [each.bias_values for each in biased.values()], torch.add)
    if banned := {row: each.banned_ids for row, each in rows.items() if each.banned_ids}:
        logits.view(-1).index_fill_(0, _places(logits, banned), -torch.inf)
    if masks := {row: each.allowed for row, each in rows.items() if each.allowed}:
        _apply_masks(logits, masks)


def _apply_masks(logits: Tensor, masks: Mapping[int, bytes]) -> None:
    size = logits.shape[1]
    packed = ~np.stack([np.frombuffer(mask, np.uint8, -(-size // 8)) for mask in masks.values()])
    if logits.is_cpu and logits.dtype == torch.float32:  # without torch's threads, as in `spreads`
        forbidden = np.unpackbits(packed, axis=1, count=size, bitorder="little").view(bool)
        for row, places in zip(masks, forbidden, strict=True):
            np.putmask(logits[row].numpy(), places, -np.inf)
        return
    bits = _send([1 << bit for bit in range(8)], np.uint8, logits)
    places = (_send(packed, np.uint8, logits)[..., None] & bits).flatten(1)[:, :size].bool()
    index = _send(list(masks), np.int64, logits)
    logits.index_copy_(0, index, logits.index_select(0, index).masked_fill_(places, -torch.inf))


def _apply_min_p(logits: Tensor, metadata: SamplingMetadata, top_p: Tensor) -> None:
    """Drop the unlikely tokens now, and raise top-p so that it cuts where it would have."""
    wide = logits.float()
    weights = ((wide - wide.amax()) / metadata.temperature).exp()
    if metadata.top_p < 1:
        kept = weights.topk(metadata.top_k).values if metadata.top_k < len(weights) else weights
        share = (kept * (kept >= metadata.min_p)).sum() / kept.sum()
        top_p.copy_((metadata.top_p / share).nan_to_num(1.0).clamp(max=1))
    logits.masked_fill_(weights < metadata.min_p, -torch.inf)


def _update(
    logits: Tensor,
    token_ids: Mapping[int, Sequence[int]],
    operands: Sequence[Sequence[float]],
    change: Callable[[Tensor, Tensor], Tensor],
) -> None:
    """Change only the logits of these tokens in each row, computing in float32."""
    flat, index = logits.view(-1), _places(logits, token_ids)
    operand = _send(np.concatenate(operands), np.float32, logits)
    changed = change(flat.index_select(0, index).float(), operand)
    limits = torch.finfo(logits.dtype)
    flat.index_copy_(0, index, changed.clamp(limits.min, limits.max).to(logits.dtype))


def _places(logits: Tensor, token_ids: Mapping[int, Sequence[int]]) -> Tensor:
    places = [np.asarray(ids) + row * logits.shape[1] for row, ids in token_ids.items()]
    return _send(np.concatenate(places), np.int64, logits)


def _send(values: object, dtype: type, beside: Tensor) -> Tensor:
    return torch.from_numpy(np.asarray(values, dtype)).to(beside.device, non_blocking=True)
