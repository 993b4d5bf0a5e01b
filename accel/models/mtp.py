"""A checkpoint's multi-token prediction head, as a model of one layer."""

from __future__ import annotations

from dataclasses import replace

from accel.models.spec import ModelSpec, MtpInput
from accel.spi import Finding, InputError


def prediction_head(spec: ModelSpec) -> ModelSpec:
    """Its layer is like the model's last, and it shares the embedding and the output head."""
    names, count = spec.names, len(spec.layers)
    appended = f"{names.layers}.{count}"
    if f"{appended}." in names.unused:  # DeepSeek and GLM store it as one more layer
        entry = MtpInput(f"{appended}.enorm", f"{appended}.hnorm", f"{appended}.eh_proj")
        names = replace(names, first_layer=count, final_norm=f"{appended}.shared_head.norm")
    elif "mtp." in names.unused:  # Qwen
        entry = MtpInput("mtp.pre_fc_norm_embedding", "mtp.pre_fc_norm_hidden", "mtp.fc")
        names = replace(names, layers="mtp.layers", final_norm="mtp.norm")
    else:
        message = f"This {spec.family} model has no prediction head that Accel can run."
        fix = "In --speculative-config, use the method ngram or draft_model."
        raise InputError(Finding.error("prediction-head-missing", message, fix))
    everything_else = ("",)
    # It has no earlier layer to share an indexer with.
    whole = [each for each in spec.layers if all(b.reads_layer is None for b in each.blocks)]
    return replace(
        spec, layers=(whole[-1],), names=replace(names, unused=everything_else), mtp_input=entry
    )
