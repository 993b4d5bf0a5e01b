"""A transformers model as a `Model`: paged where it can be, and else one sequence at a time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from accel.checkpoints.filenames import CONFIG
from accel.checkpoints.source import ModelSource
from accel.models.caches import Cache, CacheGroup
from accel.models.decoder import Progress
from accel.models.foreign import interfaces
from accel.models.foreign.check import check_paged
from accel.models.foreign.layout import ForeignLayout, OwnCache
from accel.models.foreign.loading import Filler
from accel.models.foreign.paged import PagedForward
from accel.registry.kernels import KernelPicker
from accel.spi import Batch, Call, Finding


class ForeignModel:
    """A step is one call into transformers, so it cannot be recorded."""

    is_first = is_last = True
    carried: Sequence[Tensor] = ()

    def __init__(
        self,
        layout: ForeignLayout,
        picker: KernelPicker,
        source: ModelSource,
        max_tokens: int,
        dummy: bool = False,
        progress: Progress | None = None,
    ) -> None:
        survey, dtype = layout.survey, getattr(torch, layout.precision.activations)
        kind = interfaces.decoder_class(source.read_json(CONFIG))
        model = interfaces.empty_model(kind, source.folder, dtype)
        interfaces.fuse_experts(model)
        filler = Filler(model, layout, picker, progress)
        self.findings: list[Finding] = []
        if dummy:
            filler.with_dummies()
        else:
            self.findings = filler.from_checkpoint(source)

        self._halves = interfaces.Halves(model, survey.module)
        self._forward: PagedForward | _OneSequence
        if survey.obstacle:
            self._forward = _OneSequence(self._halves, survey.own_cache)
        else:
            check_paged(model, self._halves, layout, picker)
            self._forward = PagedForward(self._halves, survey.attention, layout.precision, picker)
        self.caches, self.vocab_size = self._forward.caches, layout.spec.vocab_size
        shape = max_tokens, layout.spec.hidden_size
        self.hidden = torch.empty(shape, dtype=dtype, device=picker.device.torch_device)
        self.buffer_bytes = self.hidden.nbytes

    def forward_calls(
        self, token_ids: Tensor, batches: Mapping[CacheGroup, Batch], caches: Mapping[Cache, Tensor]
    ) -> list[Call]:
        forward, out = self._forward, self.hidden[: len(token_ids)]
        return [Call(lambda: out.copy_(forward(token_ids, batches, caches)), ())]

    def head_calls(self, hidden: Tensor, logits: Tensor) -> list[Call]:
        head = self._halves.head
        return [Call(lambda: logits.copy_(head(hidden)[:, : logits.shape[1]]), ())]


class _OneSequence:
    """Leaves the one running sequence's state in transformers' own cache."""

    caches: Sequence[Cache] = ()

    def __init__(self, halves: interfaces.Halves, own_cache: OwnCache | None) -> None:
        self._halves, self._own_cache = halves, own_cache
        self._token_ids = torch.empty(0)
        self._cache: Any = None

    def __call__(
        self, token_ids: Tensor, batches: Mapping[CacheGroup, Batch], caches: Mapping[Cache, Tensor]
    ) -> Tensor:
        (batch,), new, own = batches.values(), token_ids.long(), self._own_cache
        start, inputs = batch.host_context_lens[0] - len(new), dict[str, Any]()
        # Many of these caches can neither take several tokens at once nor give any back.
        if own and self._cache is not None and start == len(self._token_ids) and len(new) == 1:
            inputs[own.argument] = self._cache
            if own.needs_positions:
                inputs["position_ids"] = batch.positions.long()[None]
        self._cache = None
        self._token_ids = torch.cat([self._token_ids[:start], new]) if start else new
        read = new if inputs else self._token_ids
        hidden, output = self._halves.body(read, use_cache=own is not None, **inputs)
        self._cache = own and output.get(own.argument)
        return hidden[-len(new) :]
