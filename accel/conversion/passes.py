"""Takes whole texts through a model one layer at a time, so that only that layer is in memory."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from accel.checkpoints.schemes import Scheme
from accel.checkpoints.source import CONFIG, ModelSource, open_model
from accel.models.decoder import Binder, Bound, Values
from accel.models.families import describe
from accel.models.layers.vocabulary import LAST_HIDDEN, LOGITS
from accel.models.layout import KV_BLOCK_SIZE, ModelLayout
from accel.models.parts import Input, Matrix, Op
from accel.models.precision import Precision, plan_precision
from accel.models.weights import Weights
from accel.registry.kernels import KernelPicker
from accel.registry.plugins import Registry
from accel.settings import DUMMY, Settings
from accel.spi import DTYPE_BYTES, Backend, Batch, Device, Finding, Format, InputError, run_calls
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
        source = open_model(settings.model)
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
        return min(wanted, self.layout.long_rope_from or self.layout.spec.max_positions)

    def binder(self, picker: KernelPicker, weights: Weights, texts: Texts) -> Binder:
        return Binder(self.layout, picker, weights, max(map(len, texts)), None, None)


def in_format(op: Op, format: Format) -> Op:
    """A product, with its matrices in another format."""
    constants = (replace(c, format=format) if isinstance(c, Matrix) else c for c in op.constants)
    return Op(replace(op.what, format=format.name), tuple(constants), op.arguments)  # type: ignore[type-var]


class LayerPass:
    """The buffers of some texts, and one cache, which each layer uses in turn.

    With `after`, it is one decoding step: the last token of that stream's first text, over the
    cache that that stream has just filled.
    """

    def __init__(
        self, layout: ModelLayout, device: Device, texts: Texts, after: LayerPass | None = None
    ) -> None:
        self._layout, self._device = layout, device
        texts = texts[:1] if after else texts
        skipped = len(texts[0]) - 1 if after else 0
        token_ids = [token for text in texts for token in text[skipped:]]
        self.buffers = {
            name: self._zeros(dtype, len(token_ids), *filter(None, [width]))
            for name, (width, dtype) in layout.buffers().items()
        }
        batch = self._batch([len(text) for text in texts], skipped)
        shape = batch.block_tables.numel(), *layout.block_shape
        self._caches: list[Tensor] = (
            after._caches
            if after
            else [
                self._zeros(layout.precision.cache, *shape) for _ in range(layout.caches_per_layer)
            ]
        )
        caches = zip((Input.KEY_CACHE, Input.VALUE_CACHE), self._caches, strict=False)
        inputs = {Input.TOKEN_IDS: self._int32(token_ids), Input.BATCH: batch, **dict(caches)}
        self.values = Values(self.buffers, inputs)  # type: ignore[arg-type]

    def run(self, ops: Sequence[Bound]) -> None:
        run_calls(self.values.calls(ops))

    def logits(self, head: Sequence[Bound], hidden: Tensor) -> Tensor:
        """float32, on the host."""
        layout = self._layout
        logits = self._zeros(layout.precision.activations, len(hidden), layout.spec.vocab_size)
        run_calls(Values({LAST_HIDDEN: hidden, LOGITS: logits}, {}).calls(head))
        return logits.to("cpu").float()

    def _batch(self, lengths: list[int], skipped: int) -> Batch:
        width = -(-max(lengths) // KV_BLOCK_SIZE)
        spans = [range(skipped, length) for length in lengths]
        starts = [0, *itertools.accumulate(map(len, spans))]
        slots = [
            text * width * KV_BLOCK_SIZE + at for text, span in enumerate(spans) for at in span
        ]
        return Batch(
            positions=self._int32([at for span in spans for at in span]),
            slots=self._int32(slots),
            query_starts=self._int32(starts),
            context_lens=self._int32(lengths),
            block_tables=self._int32(range(len(lengths) * width)).view(-1, width),
            host_query_starts=starts,
            host_context_lens=lengths,
        )

    def _int32(self, values: Sequence[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.int32).to(self._device.torch_device)

    def _zeros(self, dtype: str, *shape: int) -> Tensor:
        return torch.zeros(shape, dtype=getattr(torch, dtype), device=self._device.torch_device)
