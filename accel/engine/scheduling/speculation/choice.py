"""Makes the speculator that a launch asks for."""

from __future__ import annotations

from accel.engine.scheduling.speculation.model import ModelDrafter
from accel.engine.scheduling.speculation.ngram import NgramDrafter
from accel.engine.scheduling.speculation.speculator import Speculator
from accel.engine.step import Submit
from accel.planning.launch import LaunchPlan
from accel.speculative_config import NGRAM, OFF, SpeculativeConfig


def speculator_for(
    plan: LaunchPlan,
    submit_draft: Submit,
    prefix_tokens: int | None,
) -> Speculator | None:
    # Drafts keep steps from overlapping, which costs a CPU nothing.
    config = plan.settings.speculative_config or SpeculativeConfig(
        method=NGRAM if plan.device.is_cpu else OFF
    )
    if config.method == OFF:
        return None
    if config.method == NGRAM:
        ngram = NgramDrafter(config.prompt_lookup_min, config.prompt_lookup_max)
        return Speculator(ngram, config.num_speculative_tokens)
    assert plan.draft is not None
    drafter = ModelDrafter(submit_draft, plan.draft, plan.layout.spec.vocab_size, prefix_tokens)
    return Speculator(drafter, config.num_speculative_tokens)
