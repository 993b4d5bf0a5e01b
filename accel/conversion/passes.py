"""Takes whole texts through a model one layer at a time, so that only that layer is in memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from accel.checkpoints.filenames import CONFIG
from accel.checkpoints.schemes import Scheme
from accel.checkpoints.source import ModelSource, open_model
from accel.kernels.batches import BatchBuilder
from accel.models.caches import Cache, CacheGroup, CacheKind
from accel.models.decoder import Binder, Bound, Values, new_buffers
from accel.models.families import describe
from accel.models.layers.vocabulary import LAST_HIDDEN, LOGITS
from accel.models.layout import ModelLayout, caches_of
from accel.models.parts import Input, Matrix, Op
from accel.models.precision import Precision, plan_precision
from accel.models.weights import Weights
from accel.registry.kernels import KernelPicker
from accel.registry.plugins import Registry
from accel.settings import DUMMY, Settings
from accel.spi import (
    DTYPE_BYTES,
    Backend,
    Batch,
    Device,
    ExpertsProblem,
    Finding,
    Format,
    InputError,
    run_calls,
)
from accel.spi.steps import prepare_calls
from accel.validation.launch import Launch
from accel.validation.preflight import check_launch

#: No backend has kernels for it, so every op there is the reference.
HOST = Device(
    backend="host",
    name="host",
    torch_device="cpu",
    total_memory=0,
    free_memory=0,
    dtypes=tuple(DTYPE_BYTES),
)

Texts = Sequence[Sequence[int]]
#: Told what is being done, the steps of it that are done, and all of them.
StageProgress = Callable[[str, int, int], None]


class Chosen(NamedTuple):
    backend: Backend
    device: Device
    findings: Sequence[Finding]


def choose_device(settings: Settings, registry: Registry) -> Chosen:
    launch = Launch(device=settings.device, dtype=settings.dtype, low_bit=settings.low_bit)
    preflight = check_launch(registry, launch, skip_checks=settings.skip_checks)
    device = preflight.choice.device
    device = replace(device, threads=settings.threads or device.threads)
    return Chosen(preflight.choice.backend, device, preflight.findings)


@dataclass(frozen=True)
class Model:
    """A whole model, laid out for a device on which it does not have to fit."""

    source: ModelSource
    layout: ModelLayout

    @classmethod
    def open(cls, settings: Settings, registry: Registry, device: Device) -> Model:
        if settings.load_format == DUMMY:
            message = "Random weights can be neither converted nor verified."
            raise InputError(Finding.error("setting-invalid", message, "Drop --load-format dummy."))
        source = open_model(settings.model, settings.revision)
        spec = describe(source.read_json(CONFIG))
        return cls(
            source, ModelLayout(spec, plan_precision(source, spec, settings, registry, device))
        )

    def at(self, precision: Precision) -> Model:
        return replace(self, layout=ModelLayout(self.layout.spec, precision))

    def unquantized(self) -> Model:
        """With every matrix in the dense format, whatever it is stored as."""
        dense = self.layout.precision.dense
        alike = replace(self.layout.precision, body=dense, head=dense, asked=dense)
        return self.at(replace(alike, storage=Scheme(), picked={}))

    def longest_text(self, wanted: int) -> int:
        return min(wanted, self.layout.spec.long_rope_from or self.layout.spec.max_positions)

    def binder(self, picker: KernelPicker, weights: Weights, texts: Texts) -> Binder:
        return Binder(self.layout, picker, weights, max(map(len, texts)), None, None)


def in_format(op: Op, format: Format) -> Op:
    """A matmul, with its matrices in another format."""
    constants = (replace(c, format=format) if isinstance(c, Matrix) else c for c in op.constants)
    what = op.what
    if isinstance(what, ExpertsProblem):
        what = replace(what, up_format=what.up_format and format.name, down_format=None)
    return Op(replace(what, format=format.name), tuple(constants), op.arguments)  # type: ignore[type-var]


class LayerPass:
    """The buffers of some texts, and the caches of the layer that is being run.

    With `after`, it is one decoding step: the last token of that pass's first text, over the caches
    that that pass has just filled. `but_last` leaves out each text's last token, but not its room.
    """

    def __init__(
        self,
        layout: ModelLayout,
        device: Device,
        texts: Texts,
        after: LayerPass | None = None,
        but_last: bool = False,
    ) -> None:
        self._layout, self._device = layout, device
        texts = texts[:1] if after else texts
        part = slice(-1 if after else 0, -1 if but_last else None)
        token_ids = [token for text in texts for token in text[part]]
        self.buffers = new_buffers(layout, len(token_ids), device, torch.zeros)
        lengths = [len(text) for text in texts]
        self._batches = {group: self._batch(group, lengths, part) for group in layout.cache_groups}
        self.caches: dict[Cache, Tensor] = after.caches if after else {}
        self._last_reader = {
            cache: index for index, layer in enumerate(layout.layers) for cache in caches_of(layer)
        }
        ids = torch.tensor(token_ids, dtype=torch.int32).to(device.torch_device)
        self.values = Values(self.buffers, [(Input.TOKEN_IDS, ids), *self._batches.items()])

    def decoding_passes(self, texts: Texts) -> list[LayerPass]:
        """What has to run after this pass, in each layer, to decode its first text's last token."""
        layout, device = self._layout, self._device
        if not any(group.kind is CacheKind.RECURRENT for group in layout.cache_groups):
            return [LayerPass(layout, device, texts, after=self)]
        # Keys can be written twice, but a state that has a token cannot give it back.
        before = LayerPass(layout, device, texts[:1], but_last=True)
        return [before, LayerPass(layout, device, texts, after=before)]

    def run(self, ops: Sequence[Bound]) -> None:
        for cache in (each for op in ops for each in op.arguments if isinstance(each, Cache)):
            if cache not in self.caches:
                self._allocate(cache)
            self.values[cache] = self.caches[cache]
        calls = self.values.calls(ops)
        run_calls(prepare_calls(calls) + calls)
        for cache in self.caches:
            self.values.pop(cache, None)

    def logits(self, head: Sequence[Bound], hidden: Tensor) -> Tensor:
        """float32, on the host."""
        layout = self._layout
        logits = self._zeros(layout.precision.activations, len(hidden), layout.spec.vocab_size)
        run_calls(Values({LAST_HIDDEN: hidden, LOGITS: logits}).calls(head))
        return logits.to("cpu").float()

    def _allocate(self, cache: Cache) -> None:
        for done in [each for each in self.caches if self._last_reader[each] < cache.layer]:
            del self.caches[done]
        blocks = self._batches[cache.group].block_tables.numel()
        self.caches[cache] = self._zeros(cache.dtype, blocks, *cache.block_shape)

    def _batch(self, group: CacheGroup, lengths: list[int], part: slice) -> Batch:
        builder, width = BatchBuilder(group.block_size), group.blocks_for(max(lengths))
        for text, length in enumerate(lengths):
            start, stop, _ = part.indices(length)
            if group.kind is CacheKind.RECURRENT:
                builder.add_recurrent(start, stop, [text, text])
            else:
                builder.add(start, stop, range(text * width, (text + 1) * width))
        return builder.build(self._device.torch_device)

    def _zeros(self, dtype: str, *shape: int) -> Tensor:
        return torch.zeros(shape, dtype=getattr(torch, dtype), device=self._device.torch_device)
