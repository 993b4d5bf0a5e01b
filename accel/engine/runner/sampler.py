"""From logits to tokens: penalties before the sampling kernel, log-probabilities after it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from accel.engine.scheduling.sampling_params import MOST_LOGPROBS
from accel.engine.step import Sampled, SamplingMetadata

#: Stands for a probability of zero, as in OpenAI's API, since JSON has no infinity.
_LEAST_LOGPROB = -9999.0


def choose_tokens(
    logits: Tensor,
    draws: Sequence[SamplingMetadata | None],
    sample: Callable[[], object],
    sampled: Tensor,
) -> list[Sampled]:
    """One result for each row that has a draw. `sample` fills `sampled` from `logits`.

    Reading the results back is the step's one wait for the device, unless logits are kept.
    """
    wanted = {row: draw for row, draw in enumerate(draws) if draw}
    kept = {
        row: logits[row].to("cpu", torch.float32, copy=True)
        for row, draw in wanted.items()
        if draw.keep_logits
    }
    scored = [row for row, draw in wanted.items() if draw.logprobs is not None]
    scores = _Scores(logits, scored) if scored else None
    _penalize(logits, wanted)
    sample()
    token_ids, reports = scores.read(sampled) if scores else (sampled.tolist(), {})

    results = []
    for row, draw in wanted.items():
        result = Sampled(token_ids[row], kept.get(row))
        if row in reports:
            logprob, top_ids, top_logprobs = reports[row]
            result = result._replace(
                logprob=logprob,
                top_ids=top_ids[: draw.logprobs],
                top_logprobs=top_logprobs[: draw.logprobs],
            )
        results.append(result)
    return results


class _Scores:
    """The log-probabilities of some rows."""

    def __init__(self, logits: Tensor, rows: Sequence[int]) -> None:
        self._rows = rows
        self._index = _send(rows, np.int64, logits)
        self._logprobs = logits.index_select(0, self._index).float().log_softmax(-1)

    def read(
        self, sampled: Tensor
    ) -> tuple[list[int], dict[int, tuple[float, list[int], list[float]]]]:
        """Every row's token; and for these rows, its score and the likeliest tokens with theirs."""
        chosen = self._logprobs.gather(1, sampled.index_select(0, self._index).long()[:, None])
        # Always as many, so that the order of ties does not depend on the rest of the batch.
        count = min(MOST_LOGPROBS, self._logprobs.shape[1])
        top = self._logprobs.topk(count)
        scores = torch.cat([chosen, top.values], 1).nan_to_num(_LEAST_LOGPROB)
        # One copy for all three; float32 holds any token id exactly.
        parts = [sampled, top.indices, scores.clamp(min=_LEAST_LOGPROB)]
        packed = torch.cat([part.flatten().float() for part in parts]).cpu()
        token_ids, top_ids, values = torch.split(packed, [part.numel() for part in parts])
        listed = zip(
            self._rows,
            top_ids.int().view(-1, count).tolist(),
            values.view(-1, 1 + count).tolist(),
            strict=True,
        )
        return token_ids.int().tolist(), {
            row: (own, ids, rest) for row, ids, (own, *rest) in listed
        }


def _penalize(logits: Tensor, draws: dict[int, SamplingMetadata]) -> None:
    if repeating := {row: draw for row, draw in draws.items() if draw.repeated_ids}:
        _update(
            logits,
            {row: draw.repeated_ids for row, draw in repeating.items()},
            [[draw.repetition_penalty] * len(draw.repeated_ids) for draw in repeating.values()],
            lambda old, penalty: torch.where(old > 0, old / penalty, old * penalty),
        )
    if biased := {row: draw for row, draw in draws.items() if draw.bias_ids}:
        token_ids = {row: draw.bias_ids for row, draw in biased.items()}
        _update(logits, token_ids, [draw.bias_values for draw in biased.values()], torch.add)


def _update(
    logits: Tensor,
    token_ids: dict[int, Sequence[int]],
    operands: Sequence[Sequence[float]],
    change: Callable[[Tensor, Tensor], Tensor],
) -> None:
    """Change only the logits of these tokens in each row, computing in float32."""
    flat, width = logits.view(-1), logits.shape[1]
    places = np.concatenate([np.asarray(ids) + row * width for row, ids in token_ids.items()])
    index = _send(places, np.int64, logits)
    operand = _send(np.concatenate(operands), np.float32, logits)
    changed = change(flat.index_select(0, index).float(), operand)
    limits = torch.finfo(logits.dtype)
    flat.index_copy_(0, index, changed.clamp(limits.min, limits.max).to(logits.dtype))


def _send(values: object, dtype: type, beside: Tensor) -> Tensor:
    return torch.from_numpy(np.asarray(values, dtype)).to(beside.device, non_blocking=True)
