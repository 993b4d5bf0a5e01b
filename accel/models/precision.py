"""Decides the dtypes and formats of a launch from the model, the settings and the device."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from accel.checkpoints.base import Storage, Stored, unsupported
from accel.checkpoints.schemes import Scheme
from accel.checkpoints.source import ModelSource
from accel.lowbit.formats import DENSE_DTYPES, DENSE_FORMATS, FORMATS, SYM_INT8, resolve_alias
from accel.models.parts import EXPERT, Matrix
from accel.models.spec import ModelSpec, Names
from accel.registry.plugins import Registry
from accel.settings import AUTO, DUMMY, Settings
from accel.spi import FP8_CACHE, Device, Finding, Format, LaunchError
from accel.spi.text import size_text


@dataclass(frozen=True, kw_only=True)
class Precision:
    activations: str
    cache: str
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
    findings: tuple[Finding, ...] = ()

    def stored(self, module: str) -> Stored | None:
        """How the checkpoint holds a module. The first expert stands for all."""
        return self.storage.stored(module.replace(EXPERT, "0"))

    def format_of(self, module: str, names: Names) -> Format:
        """The format for a checkpoint module's matrix: as stored, unless another is asked for."""
        if module in self.picked:
            return self.picked[module]
        stored, is_head = self.stored(module), module in (names.embedding, names.head)
        if stored is None or not self._keeps(stored, is_head):
            return self.head if is_head else self.asked or self.dense
        # Only a layer's plain products can have their input reordered.
        if stored.scattered_groups and (is_head or EXPERT in module):
            return SYM_INT8
        return _known(stored.format, self.formats)

    def rounded_again(self, matrices: Iterable[Matrix], weight_bytes: int) -> list[Finding]:
        """Says which quantized matrices do not keep their values exactly."""
        changes = {
            piece.module: (stored.foreign or stored.format, matrix.format.name)
            for matrix in matrices
            for piece in matrix.pieces
            if (stored := self.stored(piece.module))
            and matrix.format.name not in DENSE_DTYPES
            and (stored.foreign or stored.format != matrix.format.name)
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
        return not stored.foreign and usual is not None and asked.name == usual.format


def plan_precision(
    source: ModelSource, spec: ModelSpec, settings: Settings, registry: Registry, device: Device
) -> Precision:
    """From the config and, where they are at hand, the headers. It downloads no weights."""
    name, notes = resolve_alias(settings.low_bit or "")
    asked = registry.format(name) if name else None
    precision = choose_precision(spec.stored_dtype, settings.dtype, asked, device)
    storage = source.storage(read_headers=settings.load_format != DUMMY)
    formats = registry.formats
    return replace(
        precision,
        cache=precision.cache if settings.kv_cache_dtype == AUTO else FP8_CACHE,
        body=precision.body
        if asked or not storage.usual
        else _known(storage.usual.format, formats),
        storage=storage,
        formats=formats,
        findings=(*notes, *precision.findings),
    )


def choose_precision(stored: str, dtype: str, low_bit: Format | None, device: Device) -> Precision:
    """`stored` is the checkpoint's dtype, and `dtype` the value of `--dtype`."""
    wanted = stored if dtype == AUTO else dtype
    findings: tuple[Finding, ...] = ()
    if wanted in device.dtypes:
        activations = cache = wanted
    elif device.dtypes == ("float32",):
        # Sixteen bits are only stored. In a cache, float16's precision beats bfloat16's range.
        activations, cache = "float32", "float16" if dtype == AUTO else wanted
    else:
        substitute = "float16" if "float16" in device.dtypes else device.dtypes[0]
        code = "bf16-unsupported" if wanted == "bfloat16" else "dtype-unsupported"
        lacks = f"{device.label} ({device.name}) does not compute in {wanted}"
        if dtype != AUTO:
            fix = f"Pass --dtype {substitute}."
            raise LaunchError(Finding.error(code, f"{lacks}.", fix, supported=device.dtypes))
        findings = (Finding.warning(code, f"{lacks}, so the model runs in {substitute}."),)
        activations = cache = wanted = substitute

    dense = DENSE_FORMATS[wanted]
    body = low_bit or dense
    # The head's errors land on the logits directly, so it never goes below 8 bits.
    head = body if body.name in DENSE_DTYPES else SYM_INT8
    return Precision(
        activations=activations,
        cache=cache,
        body=body,
        head=head,
        dense=dense,
        asked=low_bit,
        findings=findings,
    )


def _known(name: str, formats: Mapping[str, Format]) -> Format:
    if name not in formats:
        raise unsupported(f"{name} (a format that no loaded plugin defines)")
    return formats[name]
