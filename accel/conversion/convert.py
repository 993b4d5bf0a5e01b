"""`accel convert`: writes a model as a low-bit checkpoint."""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from torch import Tensor

from accel.checkpoints.atomic import new_folder
from accel.checkpoints.base import CACHE_SCALES, Checkpoint, Reordered
from accel.checkpoints.destination import Destination, refuse_gguf_name
from accel.checkpoints.filenames import CONFIG
from accel.checkpoints.schemes import Scheme
from accel.checkpoints.slicing import cut
from accel.checkpoints.writer import Item, write_checkpoint
from accel.conversion.budget import spend, units_of
from accel.conversion.calibration import calibrated_layers
from accel.conversion.options import Conversion
from accel.conversion.passes import HOST, Model, StageProgress, Texts, choose_device
from accel.conversion.sensitivity import measure_costs
from accel.conversion.texts import CALIBRATION_LENGTH, file_texts, generated_texts
from accel.engine.runner.runner import on_device
from accel.lowbit.convert import require_finite
from accel.lowbit.formats import ASYM_INT4, BLOCK_SIZE, DENSE_DTYPES, SYM_INT4, SYM_INT8
from accel.lowbit.grids import GRIDS
from accel.models.cache_range import with_safe_cache
from accel.models.layout import ModelLayout, weights_of
from accel.models.parts import Matrix, Op, Vector
from accel.models.weights import CheckpointWeights, open_checkpoint
from accel.registry.kernels import KernelPicker
from accel.registry.plugins import Registry, load_registry
from accel.settings import AUTO, Settings
from accel.spi import FP8_CACHE, Finding, InputError, Weight
from accel.spi.text import size_text

_SENSITIVITY_TOKENS = 2048
#: A tensor's header entry, checksum, line in the index and line in the config, less its name.
_ENTRY_BYTES, _NAME_COPIES, _MOST_PARTS = 170, 4, 4


@dataclass(frozen=True)
class Converted:
    folder: Path
    #: Of every file in the folder.
    bytes: int
    bytes_by_format: Mapping[str, int]
    calibration_tokens: int
    findings: tuple[Finding, ...]


def convert(
    settings: Settings,
    out: Path,
    how: Conversion | None = None,
    registry: Registry | None = None,
    progress: StageProgress = lambda what, done, total: None,
) -> Converted:
    """Without `low_bit`, a quantized model keeps its formats and any other becomes sym_int4."""
    refuse_gguf_name(out)
    how, registry = how or Conversion(), registry or load_registry(settings.disable_plugin)
    settings = replace(settings, kv_cache_dtype=AUTO)
    chosen = choose_device(settings, registry) if how.calibration else None
    device = chosen.device if chosen else HOST
    model = Model.open(settings, registry, device)
    measures = how.calibration or how.max_size is not None
    if not settings.low_bit and (measures or not model.layout.precision.storage.usual):
        model = Model.open(replace(settings, low_bit=SYM_INT4.name), registry, device)
    findings = [*(chosen.findings if chosen else ()), *model.layout.findings()]
    if measures:
        _require_four_bits(model)
        model = model.at(replace(model.layout.precision, storage=Scheme()))
    config, companions = model.source.read_json(CONFIG), model.source.companions()
    if dtype := DENSE_DTYPES.get(model.layout.precision.body.name):
        config = {**config, **{key: dtype for key in ("dtype", "torch_dtype") if key in config}}
    other_bytes = sum(map(len, companions.values())) + len(json.dumps(config, indent=2))
    spare = None if how.max_size is None else _spare_bytes(model.layout, how.max_size, other_bytes)

    inputs = model.source.own_files()
    if how.calibration not in (None, AUTO):
        inputs.append(Path(str(how.calibration)))
    with new_folder(Destination(out, how.overwrite, inputs)) as folder:
        checkpoint = open_checkpoint(model.source, model.layout)
        texts = _texts(model, settings, registry, how, progress) if measures else []
        if spare is not None:
            progress("Measuring sensitivity", 0, 1)
            model = _within_budget(model, checkpoint, registry, texts, spare)
        with on_device(chosen.backend, device) if chosen else nullcontext():
            layers: Iterator[dict[str, Weight]] = itertools.repeat({})
            if chosen:
                forced = settings.forced_kernels
                picker = KernelPicker(registry, device, settings.strict, forced=forced, eager=True)
                layout, _ = with_safe_cache(model.layout, CheckpointWeights(checkpoint))
                layers = calibrated_layers(model.at(layout.precision), checkpoint, picker, texts)
            items = _items(model.layout, checkpoint, layers, progress)
            scales = _cache_scales(model.layout, checkpoint)
            sizes = write_checkpoint(folder, config, itertools.chain(items, scales))
        for name, content in companions.items():
            (folder / name).write_bytes(content)
        total = sum(path.stat().st_size for path in folder.iterdir())
    return Converted(out, total, sizes, sum(map(len, texts)) if chosen else 0, tuple(findings))


def _require_four_bits(model: Model) -> None:
    if (name := model.layout.precision.body.name) not in GRIDS:
        message = f"--calibration and --max-size start from a 4-bit format, and {name} is not one."
        fix = f"Pass --low-bit with one of: {', '.join(GRIDS)}."
        raise InputError(Finding.error("setting-invalid", message, fix))


def _spare_bytes(layout: ModelLayout, max_size: int, other_bytes: int) -> int:
    """What the budget leaves once everything is in its smallest form."""
    tensors = layout.tensor_shapes().items()
    entries = sum(
        (_MOST_PARTS if len(shape) > 1 else 1) * (_ENTRY_BYTES + _NAME_COPIES * len(name))
        for name, shape in tensors
    )
    least = layout.weight_bytes + entries + other_bytes
    if least > max_size:
        message = (
            f"The model does not fit in {size_text(max_size)}: in {layout.precision.body.name} it "
            f"takes {size_text(least)}."
        )
        fix = f"Pass --max-size {math.ceil(least / 1e6)}MB or more."
        raise InputError(Finding.error("max-size-too-small", message, fix, least_bytes=least))
    return max_size - least


def _texts(
    model: Model, settings: Settings, registry: Registry, how: Conversion, progress: StageProgress
) -> Texts:
    tokens = how.calibration_tokens
    if how.calibration not in (None, AUTO):
        return file_texts(
            model, Path(str(how.calibration)), tokens, CALIBRATION_LENGTH, spread=True
        )
    progress("Writing sample text", 0, 1)
    tokens = tokens if how.calibration else min(tokens, _SENSITIVITY_TOKENS)
    return generated_texts(model, settings, registry, tokens)


def _within_budget(
    model: Model, checkpoint: Checkpoint, registry: Registry, texts: Texts, spare_bytes: int
) -> Model:
    precision = model.layout.precision
    least = precision.body.bytes_for(1, BLOCK_SIZE)
    finer = (format for format in (ASYM_INT4, SYM_INT8) if format.bytes_for(1, BLOCK_SIZE) > least)
    ladder = [precision.body, *finer]
    # The beginnings of many texts, since variety says more than length.
    length = max(2 * BLOCK_SIZE, _SENSITIVITY_TOKENS // len(texts))
    sample = [text[:length] for text in texts[: _SENSITIVITY_TOKENS // length]]
    costs = measure_costs(model, checkpoint, registry, sample, ladder)
    picked = spend(list(units_of(model.layout)), ladder, costs, spare_bytes)
    return model.at(replace(precision, picked=picked))


def _cache_scales(layout: ModelLayout, checkpoint: Checkpoint) -> Iterator[Item]:
    if checkpoint.has_cache_scales:
        precision = replace(layout.precision, cache=FP8_CACHE, storage=checkpoint)
        for name in ModelLayout(layout.spec, precision).tensor_shapes():
            if name.endswith(CACHE_SCALES):
                yield name, checkpoint.tensor(name).clone()


def _items(
    layout: ModelLayout,
    checkpoint: Checkpoint,
    calibrated: Iterator[dict[str, Weight]],
    progress: StageProgress,
) -> Iterator[Item]:
    written: set[str] = set()

    def items_of(ops: Sequence[Op], ready: Mapping[str, Weight]) -> Iterator[Item]:
        for weight in weights_of(ops):
            for each in weight.each() if isinstance(weight, Matrix) else [weight]:
                for name, shape in each.shapes():
                    if name not in written:
                        written.add(name)
                        yield (
                            name,
                            ready.get(name.removesuffix(".weight")) or read(each, name, shape),
                        )

    def read(
        weight: Matrix | Vector, name: str, shape: tuple[int, ...]
    ) -> Tensor | Weight | Reordered:
        if isinstance(weight, Vector):
            require_finite(vector := checkpoint.tensor(name).clone(), name)
            return vector
        stored = checkpoint.matrix(name.removesuffix(".weight"), *shape)
        if weight.reordered_width and isinstance(stored, Reordered):
            require_finite(stored.weight, name)
            return stored
        return cut(stored, [range(shape[0])], range(shape[1]), weight.format, name)

    yield from items_of([*layout.entry, *layout.exit, *layout.head], {})
    for index, layer in enumerate(layout.layers):
        progress("Converting layers", index, len(layout.layers))
        yield from items_of(layer, next(calibrated))
