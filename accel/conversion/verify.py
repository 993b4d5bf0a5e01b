"""`accel verify`: how far a launch is from the float32 model, and whether a kernel is to blame."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from accel.conversion.checking import Checked, CheckingPicker
from accel.conversion.options import Comparison
from accel.conversion.passes import HOST, LayerPass, Model, StageProgress, Texts, choose_device
from accel.conversion.texts import built_in_texts, file_texts
from accel.engine.runner.runner import on_device
from accel.models.cache_range import with_safe_cache
from accel.models.decoder import Bound
from accel.models.layers.layer import NORMED
from accel.models.parts import Matrix, Op
from accel.models.weights import CheckpointWeights, open_checkpoint
from accel.registry.kernels import KernelPicker
from accel.registry.plugins import Registry, load_registry
from accel.settings import Settings
from accel.spi import Finding, InputError

_TEXT_LENGTH = 256
_LOGIT_ROWS = 128


@dataclass(frozen=True)
class Drift:
    """The first op whose kernel does not give what the reference gives from the same inputs."""

    #: Its index, or where else in the model it is.
    layer: int | str
    op: str
    kernel: str
    modules: tuple[str, ...]
    error: float
    allowed: float

    @property
    def place(self) -> str:
        return f"layer {self.layer}" if isinstance(self.layer, int) else f"the {self.layer}"

    def finding(self) -> Finding:
        of = f" ({', '.join(self.modules)})" if self.modules else ""
        return Finding.error(
            "kernel-drift",
            f"The first drift is in {self.place}: kernel {self.kernel} for {self.op}{of} differs "
            f"from the reference by {self.error:.2g} (allowed: {self.allowed:.2g}).",
            f"Pass --kernel {self.op}=reference, and report this to the kernel's authors.",
        )


@dataclass(frozen=True)
class Verified:
    tokens: int
    #: The mean over tokens of KL(reference, launch), in nats.
    kl: float
    top_token_agreement: float
    perplexity: float
    reference_perplexity: float
    drift: Drift | None
    device: str
    format: str
    weight_bytes: int
    kernels: dict[str, str]
    findings: tuple[Finding, ...]


def verify(
    settings: Settings,
    how: Comparison | None = None,
    registry: Registry | None = None,
    progress: StageProgress = lambda what, done, total: None,
) -> Verified:
    """Both models go through the text one layer at a time, so neither has to fit in memory."""
    how, registry = how or Comparison(), registry or load_registry(settings.disable_plugin)
    chosen = choose_device(settings, registry)
    model = Model.open(settings, registry, chosen.device)
    exact, notes = _reference_model(model, settings, how, registry)
    if how.text:
        texts = file_texts(model, Path(how.text), how.tokens, _TEXT_LENGTH, spread=False)
    else:
        texts = built_in_texts(model, how.tokens, _TEXT_LENGTH)
    weights = CheckpointWeights(open_checkpoint(model.source, model.layout))
    layout, cache_notes = with_safe_cache(model.layout, weights)
    model, notes = model.at(layout.precision), [*cache_notes, *notes]

    picker = CheckingPicker(
        registry, chosen.device, settings.strict, forced=settings.forced_kernels
    )
    with on_device(chosen.backend, chosen.device):
        actual = _Pass(model, picker, texts, "Checking kernels", progress)
        expected = _Pass(exact, KernelPicker(registry, HOST), texts, "Running float32", progress)
        kl, agreement, loss, exact_loss = _compare(actual.logits(), expected.logits(), texts)
    drifted = [actual.drift.finding()] if actual.drift else []
    return Verified(
        tokens=sum(map(len, texts)),
        kl=kl,
        top_token_agreement=agreement,
        perplexity=loss,
        reference_perplexity=exact_loss,
        drift=actual.drift,
        device=chosen.device.label,
        format=model.layout.precision.body.name,
        weight_bytes=model.layout.weight_bytes,
        kernels=picker.names(),
        findings=(*drifted, *chosen.findings, *model.layout.findings(), *notes, *picker.findings()),
    )


def _reference_model(
    model: Model, settings: Settings, how: Comparison, registry: Registry
) -> tuple[Model, list[Finding]]:
    name = how.reference or settings.model
    revision = None if how.reference else settings.revision
    exact = Model.open(Settings(model=name, revision=revision, dtype="float32"), registry, HOST)
    sizes = [each.layout.spec.vocab_size for each in (model, exact)]
    if sizes[0] != sizes[1]:
        message = f"{settings.model} has {sizes[0]} tokens and {name} has {sizes[1]}."
        fix = "Give --reference the model that this one was converted from."
        raise InputError(Finding.error("reference-mismatch", message, fix))
    if exact.layout.precision.storage.usual is None:
        return exact, []
    message = f"{name} is quantized, so the figures leave out what its quantization lost."
    fix = "Pass --reference with the 16-bit model."
    return exact.unquantized(), [Finding.warning("reference-quantized", message, fix)]


def _compare(
    actual: Iterator[Tensor], expected: Iterator[Tensor], texts: Texts
) -> tuple[float, float, float, float]:
    """KL, agreement, and each side's perplexity."""
    following = torch.tensor([token for text in texts for token in (*text[1:], -1)])
    kl, agreed, losses = 0.0, 0, torch.zeros(2, dtype=torch.float64)
    for ours, theirs, tokens in zip(actual, expected, following.split(_LOGIT_ROWS), strict=True):
        ours, theirs = ours.log_softmax(-1), theirs.log_softmax(-1)
        kl += float((theirs.exp() * (theirs - ours)).sum())
        agreed += int((ours.argmax(-1) == theirs.argmax(-1)).sum())
        known = (tokens >= 0).nonzero().flatten()
        losses -= torch.stack([side[known, tokens[known]].sum() for side in (ours, theirs)])
    ours, theirs = (losses / (len(following) - len(texts))).exp()
    return max(kl, 0.0) / len(following), agreed / len(following), float(ours), float(theirs)


class _Pass:
    """The texts through a model: as prompts, and on a device also as one decoding step."""

    def __init__(
        self, model: Model, picker: KernelPicker, texts: Texts, what: str, progress: StageProgress
    ) -> None:
        layout = self._layout = model.layout
        weights = CheckpointWeights(open_checkpoint(model.source, layout))
        bind = model.binder(picker, weights, texts).bind
        self._stream = LayerPass(layout, picker.device, texts)
        streams = [self._stream]
        if isinstance(picker, CheckingPicker):
            streams += self._stream.decoding_passes(texts)
        self.drift: Drift | None = None
        stages: list[tuple[int | str, list[Op]]] = [
            ("embedding", layout.entry),
            *enumerate(layout.layers),
            ("last norm", layout.exit),
        ]
        for index, (place, ops) in enumerate(stages):
            progress(what, index, len(stages))
            bound = bind(ops)
            for stream in streams:
                stream.run(bound)
            self._note_drift(place, ops, bound)
        self._head = bind(layout.head)
        if len(streams) > 1:
            streams[-1].logits(self._head, streams[-1].buffers[NORMED])

    def logits(self) -> Iterator[Tensor]:
        for hidden in self._stream.buffers[NORMED].split(_LOGIT_ROWS):
            logits = self._stream.logits(self._head, hidden)
            self._note_drift("head", self._layout.head, self._head)
            yield logits

    def _note_drift(self, place: int | str, ops: Sequence[Op], bound: Sequence[Bound]) -> None:
        for op, (checked, _) in zip(ops, bound, strict=True):
            if self.drift is None and isinstance(checked, Checked) and checked.fault:
                matrices = (each for each in op.constants if isinstance(each, Matrix))
                modules = tuple(piece.module for matrix in matrices for piece in matrix.pieces)
                self.drift = Drift(
                    place, checked.problem.op, checked.kernel, modules, *checked.fault
                )
