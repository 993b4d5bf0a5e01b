"""Decides the dtypes and formats of a launch from the model, the settings and the device."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from accel.checkpoints.base import Storage, Stored, unsupported
from accel.checkpoints.naming import EXPERT
from accel.checkpoints.schemes import Scheme
from accel.checkpoints.source import ModelSource
from accel.lowbit.formats import (
    DENSE_DTYPES,
    DENSE_FORMATS,
    FORMATS,
    SMALL_BLOCKS,
    SYM_INT8,
    resolve_alias,
)
from accel.models.parts import Matrix
from accel.models.spec import ModelSpec, Names
from accel.registry.plugins import Registry
from accel.settings import AUTO, DUMMY, Settings
from accel.spi import FP8_CACHE, Device, Finding, Format, LaunchError
from accel.spi.problems import KV_BLOCK_SIZE
from accel.spi.text import size_text

#: The code of the finding that a loaded model's cache is not the planned float16.
BFLOAT16_CACHE = "kv-cache-bfloat16"


@dataclass(frozen=True, kw_only=True)
class Precision:
    activations: str
    cache: str
    kv_block_size: int = KV_BLOCK_SIZE
    #: Most of the layers' matrices.
    body: Format
    #: The embedding and the output head, where they are stored as floating point.
    head: Format
    #: Matrices whose width does not suit a low-bit format.
    dense: Format
    #: The value of `--low-bit`.
    asked: Format | None = None
    storage: Storage = field(default_factory=Scheme, compare=False)
    formats: Mapping[str, Format] = field(default_factory=lambda: FORMATS, compare=False)
    #: Modules whose format has been picked one by one.
    picked: Mapping[str, Format] = field(default_factory=dict, hash=False)
    #: The cache is float16 only for its precision, and is bfloat16 if the weights need the range.
    cache_follows_weights: bool = False
    #: The layers whose routed experts are in host memory, where they compute in float32.
    host_layers: tuple[int, ...] = ()
    findings: tuple[Finding, ...] = ()

    def after(self, findings: Iterable[Finding]) -> Precision:
        """What a model has whose load gave these findings."""
        widened = any(finding.code == BFLOAT16_CACHE for finding in findings)
        return replace(self, cache="bfloat16", cache_follows_weights=False) if widened else self

    def stored(self, module: str) -> Stored | None:
        """How the checkpoint holds a module, or all of a layer's experts."""
        return self.storage.planned(module)

    def format_of(self, module: str, names: Names) -> Format:
        """The format for a checkpoint module's matrix: as stored, unless another is asked for."""
        if module in self.picked:
            return self.picked[module]
        stored = self.stored(module)
        is_head = module in (names.embedding, names.layer_embedding, names.head)
        if stored is None or not self._keeps(stored, is_head):
            return self.head if is_head else self.asked or self.dense
        # Only a layer's plain products can have their input reordered.
        if stored.scattered_groups and (is_head or EXPERT in module):
            return SYM_INT8
        return _known(stored.format, self.formats)

    def in_small_blocks(self, format: Format) -> Format:
        """The format that takes over where a checkpoint's wide groups would have to be cut."""
        return SMALL_BLOCKS.get(format.name, format) if self.storage.usual else format

    def rounded_again(self, matrices: Iterable[Matrix], weight_bytes: int) -> list[Finding]:
        """Says which quantized matrices do not keep their values exactly."""
        changes = {
            piece.module: (stored.foreign or stored.format, matrix.format.name)
            for matrix in matrices
            for piece in matrix.pieces
            if (stored := self.stored(piece.module))
            and matrix.format.name not in DENSE_DTYPES
            and (stored.foreign or not stored.is_held_by(matrix.format))
        }
        if not changes:
            return []
        before, after = (
            ", ".join(sorted(set(side))) for side in zip(*changes.values(), strict=True)
        )
        message = (
            f"{len(changes)} matrices are stored as {before} and are rounded again, to {after}. "
            f"The weights take {size_text(weight_bytes)}."
        )
        fix = "" if after == SYM_INT8.name else "Converting the 16-bit checkpoint loses less."
        return [Finding.warning("weights-requantized", message, fix, first=next(iter(changes)))]

    def _keeps(self, stored: Stored, is_head: bool) -> bool:
        asked, usual = self.asked, self.storage.usual
        if asked is None or (is_head and asked.name not in DENSE_DTYPES):
            return True
        # Naming the format that a mixed checkpoint mostly has does not flatten it.
        return not stored.foreign and usual is not None and usual.is_held_by(asked)


def plan_precision(
    source: ModelSource, spec: ModelSpec, settings: Settings, registry: Registry, device: Device
) -> Precision:
    """From the config and, where they are at hand, the headers. It downloads no weights."""
    name, notes = resolve_alias(settings.low_bit or "")
    asked = registry.format(name) if name else None
    precision = choose_precision(spec.family, spec.stored_dtype, settings.dtype, asked, device)
    if settings.kv_cache_dtype != AUTO:
        precision = replace(precision, cache=FP8_CACHE, cache_follows_weights=False)
    storage = source.storage(settings.load_format != DUMMY, spec.names.naming)
    formats = registry.formats
    return replace(
        precision,
        body=precision.body
        if asked or not storage.usual
        else _known(storage.usual.format, formats),
        storage=storage,
        formats=formats,
        findings=(*notes, *precision.findings),
    )


def choose_precision(
    family: str, stored: str, dtype: str, low_bit: Format | None, device: Device
) -> Precision:
    """`stored` is the checkpoint's dtype, and `dtype` the value of `--dtype`."""
    wanted = stored if dtype == AUTO else dtype
    activations, findings = _activations(family, wanted, dtype != AUTO, device)
    # Beside float32 activations, sixteen bits are only stored. Otherwise all has one dtype.
    storage = wanted if activations == "float32" else activations
    cache_follows_weights = dtype == AUTO and storage != activations

    dense = DENSE_FORMATS[storage]
    body = low_bit or dense
    # The head's errors land on the logits directly, so it never goes below 8 bits.
    head = body if body.name in DENSE_DTYPES else SYM_INT8
    return Precision(
        activations=activations,
        cache="float16" if cache_follows_weights else storage,
        cache_follows_weights=cache_follows_weights,
        body=body,
        head=head,
        dense=dense,
        asked=low_bit,
        findings=findings,
    )


def overflows_float16(family: str) -> bool:
    """Whether its activations are known to pass float16's range. The list follows vLLM's."""
    return "gemma" in family or family in ("glm4", "plamo2")


def _activations(
    family: str, wanted: str, is_asked: bool, device: Device
) -> tuple[str, tuple[Finding, ...]]:
    """The dtype to compute in, with a warning where it takes the place of `wanted`."""
    if device.dtypes == ("float32",):
        return "float32", ()
    overflows = overflows_float16(family)
    if wanted in device.dtypes and (is_asked or wanted != "float16" or not overflows):
        return wanted, ()
    preferred = ("bfloat16", "float32") if overflows else ("float16",)
    substitute = next(name for name in (*preferred, *device.dtypes) if name in device.dtypes)
    if wanted in device.dtypes:
        message = f"{family} overflows float16, so the model runs in {substitute}."
        return substitute, () if substitute == wanted else (
            Finding.info("float16-overflows", message),
        )

    code = "bf16-unsupported" if wanted == "bfloat16" else "dtype-unsupported"
    lacks = f"{device.label} ({device.name}) does not compute in {wanted}"
    if is_asked:
        fix = "Drop --dtype." if overflows else f"Pass --dtype {substitute}."
        raise LaunchError(Finding.error(code, f"{lacks}.", fix, supported=device.dtypes))
    if overflows:
        lacks += f", and {family} overflows float16"
    return substitute, (Finding.warning(code, f"{lacks}, so the model runs in {substitute}."),)


def _known(name: str, formats: Mapping[str, Format]) -> Format:
    if name not in formats:
        raise unsupported(f"{name} (a format that no loaded plugin defines)")
    return formats[name]
