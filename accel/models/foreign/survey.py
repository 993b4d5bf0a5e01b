"""Learns what a transformers model does, by running a few tokens through it without its weights.

A model's own flags are no safe guide to whether it can be paged, so that is tried too.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from accel.checkpoints.base import unsupported
from accel.checkpoints.filenames import CONFIG
from accel.checkpoints.schemes import CONFIG_KEY, OWN_METHOD
from accel.checkpoints.source import ModelSource
from accel.models.config import Config
from accel.models.foreign import interfaces
from accel.models.foreign.layout import FusedExperts, KernelWeight, OwnCache, Survey
from accel.models.foreign.paging import try_paging
from accel.models.foreign.stand_ins import put, stand_in
from accel.models.spec import LayerSpec, ModelSpec, Names
from accel.spi import Finding, InputError
from accel.spi.text import exception_text

#: The context of a model whose config names no limit.
_DEFAULT_CONTEXT = 2048
_TOKENS = 5
#: Of the largest hidden value. Recurrent layers decode by other steps than they read a prompt by.
_CACHE_TOLERANCE = 1e-3
#: Distinct rows of a probe that is looked up, of which a table may have hundreds of millions.
_DISTINCT_ROWS = 1021
_PRODUCT, _TRANSPOSED, _LOOKUP, _OTHER = "product", "transposed product", "lookup", "other"


def describe_foreign(source: ModelSource) -> ModelSpec | None:
    """None unless transformers has this model as a decoder."""
    values = source.read_json(CONFIG)
    if interfaces.decoder_class(values) is None:
        return None
    is_ours = (values.get(CONFIG_KEY) or {}).get("quant_method") == OWN_METHOD
    if not is_ours and (storage := source.storage(read_headers=False)).usual:
        raise unsupported(f"{storage.label} {storage.usual.format} in {values['model_type']}")
    return _describe(source.folder, json.dumps(values))


@functools.lru_cache(maxsize=4)  # a plan asks several times
def _describe(folder: Path, config_text: str) -> ModelSpec:
    values = json.loads(config_text)
    config = Config(values)
    stored_dtype = config.stored_dtype(config.section("text_config").stored_dtype())
    try:
        model = interfaces.empty_model(interfaces.decoder_class(values), folder, torch.float32)
        with torch.no_grad():
            return _survey(model, values["model_type"], stored_dtype)
    except Exception as error:
        message = (
            f"The engine has no {values['model_type']} family, and transformers fails to run this "
            f"config on text: {exception_text(error)}"
        )
        fix = f"Check {CONFIG}, and that transformers {transformers.__version__} runs the model."
        raise InputError(Finding.error("architecture-unknown", message, fix)) from error


class _Probe:
    """Notes how a parameter is used, and answers with values that cost next to nothing."""

    def __init__(self, names: list[str], shape: torch.Size, seed: int) -> None:
        self.names, self.shape = names, shape
        self.uses: set[str] = set()
        self.top_k = 0
        self._seed = seed

    def values(self, *shape: int) -> Tensor:
        """Rows are windows of one vector, so a matrix takes only its height plus its width."""
        noise = torch.randn(sum(shape) + 1, generator=torch.Generator().manual_seed(self._seed))
        noise = 1 + noise / 5 if len(shape) < 2 else noise / shape[-1] ** 0.5
        return noise.as_strided(shape, [1] * len(shape))

    def multiply(self, x: Tensor, expert: int | None, transposed: bool) -> Tensor:
        self.uses.add(_TRANSPOSED if transposed else _PRODUCT)
        columns = torch.arange(self.shape[-1 if transposed else -2]) + 1 + (expert or 0)
        return x[..., columns % x.shape[-1]].tanh()

    def look_up(self, token_ids: Tensor) -> Tensor:
        self.uses.add(_LOOKUP)
        return self.values(_DISTINCT_ROWS, self.shape[-1])[token_ids % _DISTINCT_ROWS]

    def expanded(self) -> Tensor:
        self.uses.add(_OTHER)
        return self.values(*self.shape)

    def run_experts(self, x: Tensor, expert_ids: Tensor, weights: Tensor) -> Tensor:
        self.top_k = expert_ids.shape[-1]
        return x.tanh() * weights.sum(-1, keepdim=True)

    @property
    def suits_a_kernel(self) -> bool:
        return self.uses == {_TRANSPOSED} or (bool(self.uses) and self.uses <= {_PRODUCT, _LOOKUP})

    def as_weight(self) -> KernelWeight:
        transposed = _TRANSPOSED in self.uses
        rows, columns = reversed(self.shape[-2:]) if transposed else self.shape[-2:]
        return KernelWeight(
            tuple(self.names),
            rows,
            columns,
            experts=self.shape[0] if len(self.shape) == 3 else 0,
            transposed=transposed,
            multiplied=self.uses != {_LOOKUP},
            looked_up=_LOOKUP in self.uses,
        )


def _survey(model: Any, family: str, stored_dtype: str) -> ModelSpec:
    text = model.config.get_text_config()
    positions = max(getattr(text, "max_position_embeddings", None) or 0, 0) or _DEFAULT_CONTEXT
    fused, probes = interfaces.fuse_experts(model), _install_probes(model)
    # From the middle of the vocabulary, where there are no special tokens.
    token_ids = torch.arange(_TOKENS) * 3 + text.vocab_size // 2

    trunk, output = _run_whole(model, token_ids)
    halves = interfaces.Halves(model, trunk)
    hidden, _ = halves.body(token_ids, use_cache=False)
    usual_attention = model.config._attn_implementation
    calls, obstacle = try_paging(model, halves, token_ids, positions)
    interfaces.use_attention(model, usual_attention)
    own_cache = _try_own_cache(model, halves, token_ids, hidden) if obstacle else None

    unread = tuple(_unreached_parts(model, probes))
    probes = {name: probe for name, probe in probes.items() if not name.startswith(unread)}
    for name, module in model.named_modules():
        probe = probes.get(f"{name}.weight")
        if probe and not probe.uses and type(module) is nn.Linear:  # an expert that was not chosen
            probe.uses.add(_PRODUCT)
    experts = []
    for name in fused:
        gate_up, down = probes.pop(f"{name}.gate_up_proj"), probes.pop(f"{name}.down_proj")
        experts.append(FusedExperts(gate_up.as_weight(), down.as_weight(), gate_up.top_k))
    survey = Survey(
        module=trunk,
        weights=tuple(probe.as_weight() for probe in probes.values() if probe.suits_a_kernel),
        experts=tuple(experts),
        dense=tuple((name, p.shape.numel()) for name, p in probes.items() if not p.suits_a_kernel),
        unread=unread,
        attention=calls,
        obstacle=obstacle,
        own_cache=own_cache,
    )
    embedding = _module_of(model.get_input_embeddings(), probes)
    head = _module_of(model.get_output_embeddings(), probes)
    return ModelSpec(
        family=family,
        stored_dtype=stored_dtype,
        vocab_size=min(text.vocab_size, output.logits.shape[-1]),
        hidden_size=hidden.shape[-1],
        layers=(LayerSpec(survey, None),),
        max_positions=positions,
        tied_embeddings=embedding == head,
        names=Names(embedding=embedding, head=head),
        norm_eps=0.0,
    )


def _install_probes(model: nn.Module) -> dict[str, _Probe]:
    """One for each parameter, under its first name."""
    names: dict[Tensor, list[str]] = {}
    for name, parameter in model.named_parameters(remove_duplicate=False):
        names.setdefault(parameter, []).append(name)
    probes: dict[str, _Probe] = {}
    for tensor, own in names.items():
        probe = probes[own[0]] = _Probe(own, tensor.shape, seed=len(probes))
        if tensor.dim() in (2, 3):
            put(model, own, stand_in(probe, tensor, "cpu"))
        else:
            put(model, own, probe.values(*tensor.shape))
    return probes


def _module_of(module: Any, probes: dict[str, _Probe]) -> str:
    """Its name, or that of the module that it is tied to."""
    held = getattr(getattr(module, "weight", None), "held", None)
    return next((name for name, p in probes.items() if p is held), "").removesuffix(".weight")


def _run_whole(model: Any, token_ids: Tensor) -> tuple[str, Any]:
    """The output, and the submodule after which `Halves` can cut the forward, if there is one."""
    finished: list[str] = []
    with ExitStack() as hooks:
        for name, module in model.named_modules():
            if name and isinstance(module, transformers.PreTrainedModel):
                note = functools.partial(lambda name, *details: finished.append(name), name)
                hooks.enter_context(module.register_forward_hook(note))
        output = model(input_ids=token_ids[None], use_cache=False)
    for name in reversed(finished):  # the outermost ends last
        halves = interfaces.Halves(model, name)
        try:
            logits = halves.head(halves.body(token_ids, use_cache=False)[0][1:])
        except Exception:  # the head needs more than the hidden state
            continue
        if torch.allclose(logits, output.logits[0, 1:], atol=1e-4, equal_nan=True):
            return name, output
    return "", output


def _try_own_cache(
    model: Any, halves: interfaces.Halves, token_ids: Tensor, hidden: Tensor
) -> OwnCache | None:
    """None unless decoding the last token from transformers' cache gives its `hidden` state."""
    name, last = interfaces.cache_argument(model), len(token_ids) - 1

    def values(cache: Any) -> int:
        held = (each for layer in getattr(cache, "layers", ()) for each in vars(layer).values())
        return sum(each.numel() for each in held if isinstance(each, Tensor))

    for positions in ({}, {"position_ids": torch.tensor([[last]])}):
        if (cache := halves.body(token_ids[:last], use_cache=True)[1].get(name)) is None:
            break
        before = values(cache)
        decoded, _ = halves.body(token_ids[last:], use_cache=True, **{name: cache}, **positions)
        if (decoded - hidden[last]).abs().max() <= _CACHE_TOLERANCE * hidden[last].abs().max():
            return OwnCache(name, bool(positions), max(0, values(cache) - before))
    return None


def _unreached_parts(model: nn.Module, probes: dict[str, _Probe]) -> Iterator[str]:
    used = [name for probe in probes.values() if probe.uses for name in probe.names]
    for name, module in model.named_modules():
        is_part = name and isinstance(module, transformers.PreTrainedModel)
        if is_part and not any(each.startswith(f"{name}.") for each in used):
            yield f"{name}."
