"""The convolution and the scan. Decoding sequences go together, and a prompt goes by chunks."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor

from accel.kernels.ops.convolution import ReferenceConvolution
from accel.kernels.ops.scan import ReferenceScan, ScanInputs
from accel.kernels.ops.states import StateSpan, first_state, save_state, state_spans
from accel.kernels.portable.pieces import scratch_bytes
from accel.spi import Batch, ConvolutionProblem, Device, ScanProblem

_CHUNK_TOKENS = 64
#: Temporaries of the size of its state that one decoding sequence needs at a time.
_STATE_COPIES = 3


def _runs(batch: Batch, state: Tensor, most_bytes: int) -> Iterator[list[StateSpan]]:
    """Neighbours that each add one token to a state, as many as fit; any other sequence alone."""
    most = max(1, most_bytes // (_STATE_COPIES * state[0].nbytes))
    for decode, run in itertools.groupby(state_spans(batch), _decodes):
        while some := list(itertools.islice(run, most if decode else 1)):
            yield some


def _decodes(span: StateSpan) -> bool:
    return span.stop - span.start == 1 and not span.fresh


def _states_of(run: list[StateSpan], state: Tensor, batch: Batch) -> Tensor:
    return state.index_select(0, batch.block_tables[run[0].sequence : run[-1].sequence + 1, 0])


class TorchConvolution(ReferenceConvolution):
    def __init__(
        self, problem: ConvolutionProblem, device: Device, weight: Tensor, bias: Tensor | None
    ) -> None:
        super().__init__(problem, device, weight, bias)
        self._most_bytes = scratch_bytes(device)

    def __call__(self, x: Tensor, state: Tensor, batch: Batch, out: Tensor) -> None:
        for run in _runs(batch, state, self._most_bytes):
            if not _decodes(run[0]):
                self.run_sequence(run[0], x, state, batch, out)
                continue
            own = slice(run[0].start, run[-1].stop)
            result, inputs = self.convolve(x[own].unsqueeze(1), _states_of(run, state, batch))
            out[own] = result.squeeze(1)
            state.index_copy_(0, batch.slots[own].long(), inputs[:, 1:])


class TorchScan(ReferenceScan):
    def __init__(
        self,
        problem: ScanProblem,
        device: Device,
        log_rate: Tensor,
        step_bias: Tensor,
        skip: Tensor | None,
    ) -> None:
        super().__init__(problem, device, log_rate, step_bias, skip)
        self._most_bytes = scratch_bytes(device)

    def run_step(self, inputs: ScanInputs, state: Tensor, batch: Batch, out: Tensor) -> None:
        for run in _runs(batch, state, self._most_bytes):
            span, stop = run[0], run[-1].stop
            if _decodes(span):
                rows, current = inputs.rows(span.start, stop), _states_of(run, state, batch)
                out[span.start : stop], current = self.advance(rows, current)
                state.index_copy_(0, batch.slots[span.start : stop].long(), current)
            elif span.may_save.start == span.start:
                self.run_sequence(span, inputs, state, batch, out)
            else:
                current = first_state(state, batch, span)
                for start in range(span.start, stop, _CHUNK_TOKENS):
                    end = min(start + _CHUNK_TOKENS, stop)
                    out[start:end], current = self._advance_chunk(inputs.rows(start, end), current)
                save_state(state, batch, stop - 1, current)

    def _advance_chunk(self, inputs: ScanInputs, current: Tensor) -> tuple[Tensor, Tensor]:
        """Several tokens of one sequence, as matrix products over each head."""
        query, key, value, log_decay, strength = (t.transpose(0, 1) for t in self.terms(inputs))
        tokens = log_decay.shape[1]
        # From token j to token i. A difference of running sums would lose small terms to large.
        between = log_decay.expand(-1, -1, tokens).tril(-1).cumsum(1).exp().tril()
        from_start = log_decay.cumsum(1).exp()
        if self.problem.delta_rule:
            # What a token writes depends on what each earlier one wrote: a triangular system.
            unmixing = _unit_lower_inverse(strength * between * (key @ key.mT))
            written = unmixing @ (strength * (value - from_start * (key @ current)))
        else:
            written = strength * value
        result = from_start * (query @ current) + (between * (query @ key.mT)) @ written
        current = from_start[:, -1:] * current + (key.mT * between[:, -1:]) @ written
        return (result.transpose(0, 1) + self.skip * value.transpose(0, 1)).flatten(1), current


def _unit_lower_inverse(lower: Tensor) -> Tensor:
    """The inverse of the identity plus what is below the diagonal, by blocks that double in size.

    Unlike torch's triangular solver, it needs only matmuls, which every device has.
    """
    size = lower.shape[-1]
    places = torch.arange(size, device=lower.device)
    # Its highest bit is the size of the blocks that an element joins.
    apart = (places.unsqueeze(1) ^ places).tril()
    inverse = torch.eye(size, device=lower.device)
    for level in range((size - 1).bit_length()):
        inverse = inverse - inverse @ torch.where(apart >> level == 1, lower, 0.0) @ inverse
    return inverse
