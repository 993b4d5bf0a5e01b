"""Builds a transformers model without weights, and registers our attention, masks and experts."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers.integrations.moe import ExpertsInterface
from transformers.models.auto import modeling_auto

from accel.checkpoints.schemes import CONFIG_KEY
from accel.models.foreign.stand_ins import put

_OURS, EAGER = "accel_engine", "eager"
#: Takes the module, the query, key and value as `[1, heads, tokens, head_dim]`, the mask and other
#: options. Returns `[1, tokens, heads, head_dim]`.
Attend = Callable[..., Tensor]
_attend: ContextVar[Attend] = ContextVar("attend")


@dataclass(frozen=True, eq=False)
class MaskRule:
    """Stands for a mask. A model that computes with its mask fails on it, and so is found out."""

    #: Of the batch, head, query and key indices: whether the query sees the key.
    sees: Callable[..., Tensor]


def _attention(*arguments: Any, **options: Any) -> tuple[Tensor, None]:
    return _attend.get()(*arguments, **options), None


def _mask(*, mask_function: Callable[..., Tensor], **options: Any) -> MaskRule:
    return MaskRule(mask_function)


def _experts(module: Any, x: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
    out: Tensor = module.gate_up_proj.held.run_experts(x, top_k_index, top_k_weights)
    return out


transformers.AttentionInterface.register(_OURS, _attention)
transformers.AttentionMaskInterface.register(_OURS, _mask)
ExpertsInterface.register(_OURS, _experts)


def decoder_class(values: Mapping[str, Any]) -> Any:
    """The class, if transformers itself has this model as a decoder, alone or in a wrapper."""
    listed = values.get("architectures") or []
    tables = [modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES]
    if not values.get("is_encoder_decoder"):
        tables.append(modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES)
    for names in tables:
        name = names.get(str(values.get("model_type")))
        if name and (not listed or name in listed):
            return getattr(transformers, name)
    return None


def empty_model(kind: Any, folder: Path, dtype: torch.dtype) -> Any:
    """Its parameters are on the meta device, and its buffers on the host."""
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    vars(config).pop(CONFIG_KEY, None)
    if kind.config_class is config.sub_configs.get("text_config"):
        config = config.get_text_config()
    for each in (config, config.get_text_config()):
        each.return_dict = True
        each.output_attentions = each.output_hidden_states = each.output_router_logits = False
    # Implementations are always named here, since a config could name one to be downloaded.
    caps_scores = getattr(config.get_text_config(), "attn_logit_softcapping", None)
    attention = "sdpa" if kind._supports_sdpa and not caps_scores else EAGER
    with torch.device("meta"):
        options = {"dtype": dtype, "experts_implementation": EAGER}
        try:
            model = kind._from_config(config, attn_implementation=attention, **options)
        except ValueError:  # a part of it has no SDPA
            model = kind._from_config(config, attn_implementation=EAGER, **options)
    for name, buffer in list(model.named_buffers(remove_duplicate=False)):
        put(model, [name], torch.zeros_like(buffer, device="cpu"))
    with torch.random.fork_rng(devices=[]):
        model.initialize_weights()
    return model.eval().requires_grad_(False)


def fuse_experts(model: Any) -> list[str]:
    """Send the model's experts to the experts op, if that is what all compute. Returns them."""
    modules = {name: each for name, each in model.named_modules() if hasattr(each, "is_transposed")}
    if not modules or not all(map(_is_gated_silu, modules.values())):
        return []
    for module in modules.values():
        module.config._experts_implementation = _OURS
    return list(modules)


def _is_gated_silu(experts: Any) -> bool:
    return (
        {name for name, _ in experts.named_parameters()} == {"gate_up_proj", "down_proj"}
        and getattr(experts, "is_concatenated", True)
        and not (experts.is_transposed or getattr(experts, "has_post_expert_norm", False))
        and experts._apply_gate.__name__ == "_default_apply_gate"
        and type(getattr(experts, "act_fn", None)).__name__ in ("SiLU", "SiLUActivation")
    )


def use_attention(model: Any, implementation: str = _OURS) -> None:
    model.config._attn_implementation = implementation


@contextmanager
def attending(attend: Attend) -> Iterator[None]:
    """Whom this thread's calls of our attention go to."""
    token = _attend.set(attend)
    try:
        yield
    finally:
        _attend.reset(token)


def cache_argument(model: nn.Module) -> str:
    accepted = inspect.signature(model.forward).parameters
    return next((name for name in ("cache", "cache_params") if name in accepted), "past_key_values")


class _TrunkDone(Exception):
    """Carries the trunk's output past the head."""


class Halves:
    """A forward in two parts, so that the head runs only on the rows that are wanted.

    `trunk` names the submodule before the head. Without one, logits stand for the hidden state.
    """

    def __init__(self, model: Any, trunk: str) -> None:
        self._model = model
        self._trunk = model.get_submodule(trunk) if trunk else None
        self._output_type: Any = None

    def body(self, token_ids: Tensor, **inputs: Any) -> tuple[Tensor, Any]:
        """Each token's final hidden state, and the whole output."""
        if self._trunk is None:
            output = self._model(input_ids=token_ids[None], **inputs)
            return output.logits[0], output

        def stop(module: nn.Module, arguments: Any, output: Any) -> None:
            raise _TrunkDone(output)

        try:
            with self._trunk.register_forward_hook(stop):
                self._model(input_ids=token_ids[None], **inputs)
        except _TrunkDone as done:
            (output,) = done.args
        self._output_type = type(output)
        return output.last_hidden_state[0], output

    def head(self, hidden: Tensor) -> Tensor:
        """The model's own code after the trunk, which may scale or cap the logits."""
        if self._trunk is None:
            return hidden
        output = self._output_type(last_hidden_state=hidden[None])
        self._trunk.forward = lambda *arguments, **options: output
        try:
            token_ids = torch.zeros(1, len(hidden), dtype=torch.long, device=hidden.device)
            logits: Tensor = self._model(input_ids=token_ids, use_cache=False).logits[0]
        finally:
            del self._trunk.forward
        return logits
