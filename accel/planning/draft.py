"""The model that drafts tokens. It is whole on the rank that samples."""

from __future__ import annotations

from dataclasses import dataclass, replace

from accel.checkpoints.filenames import CONFIG
from accel.checkpoints.source import ModelSource, open_model
from accel.models.families import describe
from accel.models.layout import ModelLayout, bytes_of
from accel.models.mtp import prediction_head
from accel.models.precision import plan_precision
from accel.planning.cache import CacheShape
from accel.planning.memory import MemoryPlan, StepLimits, block_bytes
from accel.registry.plugins import Registry
from accel.settings import Settings
from accel.speculative_config import DRAFT_MODEL, MTP
from accel.spi import Device, Finding, InputError
from accel.text.tokenizer_files import load_tokenizer

#: Drafts pay only while few requests run, so the draft's cache and steps are small.
_MOST_CACHE_TOKENS = 32768
_STEP_TOKENS = 512
_SEQUENCES = 16


@dataclass(frozen=True)
class DraftPlan:
    source: ModelSource
    layout: ModelLayout
    memory: MemoryPlan

    @property
    def reads_hidden(self) -> bool:
        return self.layout.spec.mtp_input is not None

    @property
    def bytes(self) -> int:
        return self.memory.weight_bytes + self.memory.buffer_bytes + self.memory.kv_bytes


def plan_draft(
    source: ModelSource, target: ModelLayout, settings: Settings, registry: Registry, device: Device
) -> DraftPlan | None:
    """None unless the settings ask for a draft model or a prediction head."""
    config = settings.speculative_config
    if config is None or config.method not in (DRAFT_MODEL, MTP):
        return None
    if config.method == MTP:
        # Its one layer runs once for each draft, so its experts stay on the device.
        precision = replace(target.precision, host_layers=())
        layout = ModelLayout(prediction_head(target.spec), precision)
    else:
        source = open_model(config.model, config.revision)
        spec = describe(source.read_json(CONFIG))
        precision = plan_precision(source, spec, settings, registry, device)
        layout = ModelLayout(spec, replace(precision, kv_block_size=target.precision.kv_block_size))
    weight_bytes = layout.weight_bytes
    if config.method == MTP and settings.world_size == 1:
        # The embedding and the output head are the model's own.
        weight_bytes = bytes_of([*target.ops, *layout.ops]) - target.weight_bytes

    spec = layout.spec
    longest = spec.long_rope_from or spec.max_positions
    context = min(settings.max_model_len or longest, longest, _MOST_CACHE_TOKENS)
    shape = CacheShape(layout.cache_groups, _STEP_TOKENS, _SEQUENCES)
    tokens = min(settings.kv_cache_tokens or _MOST_CACHE_TOKENS, _SEQUENCES * context)
    limits = StepLimits(context, shape, not device.is_cpu)
    memory = MemoryPlan(
        max_model_len=context,
        max_num_seqs=shape.sequences,
        max_num_batched_tokens=shape.step_tokens,
        groups=shape.groups,
        blocks=tuple(shape.blocks(context, tokens)),
        cache_tokens=max(context, tokens),
        weight_bytes=weight_bytes,
        buffer_bytes=limits.buffer_bytes(layout) + limits.logit_bytes(layout),
        block_bytes=block_bytes(layout.caches, shape.groups),
        findings=(),
    )
    return DraftPlan(source, layout, memory)


def require_same_vocabulary(source: ModelSource, settings: Settings) -> None:
    """One may have added tokens, or padding, that the other lacks."""
    config = settings.speculative_config
    if config is None or config.model is None:
        return
    draft = open_model(config.model, config.revision)
    ours, theirs = load_tokenizer(source), load_tokenizer(draft)
    if ours and theirs:
        vocabulary = ours.vocabulary()
        differing = (i for token, i in theirs.vocabulary().items() if vocabulary.get(token) != i)
        first = min((index for index in differing if index < len(vocabulary)), default=None)
        how = None if first is None else f"they differ at token {first}"
    else:
        sizes = [describe(each.read_json(CONFIG)).vocab_size for each in (source, draft)]
        how = None if sizes[0] == sizes[1] else "they have {} and {} tokens".format(*sizes)
    if how:
        message = f"{source.name} and its draft {draft.name} have other vocabularies: {how}."
        fix = "Use a smaller model of the same family as the draft."
        raise InputError(Finding.error("draft-vocabulary-differs", message, fix))
