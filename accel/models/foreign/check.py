"""Compares the paged forward with transformers' own, on the loaded weights."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from accel.kernels.batches import BatchBuilder
from accel.kernels.caches import new_cache
from accel.models.foreign.interfaces import EAGER, Halves, use_attention
from accel.models.foreign.layout import ForeignLayout
from accel.models.foreign.paged import PagedForward
from accel.registry.kernels import KernelPicker
from accel.spi import Finding, LaunchError

#: Two sequences, and the tokens that each step takes of each.
_LENGTH = 6
_STEPS = ((range(2), range(1)), (range(2, 3), range(1, 3)), (range(3, 6), range(3, 6)))
#: Of a token's length, for the median token. It leaves room for kernels that round activations.
_TOLERANCES = {"float32": 0.02, "float16": 0.05, "bfloat16": 0.1}
_END = "the final hidden state"


def check_paged(model: Any, halves: Halves, layout: ForeignLayout, picker: KernelPicker) -> None:
    """Raises LaunchError, with the first module that differs.

    After each attention module the paged run goes on from transformers' output, so that roundings
    do not add up over the layers.
    """
    device, vocab_size = picker.device.torch_device, layout.spec.vocab_size
    noise = torch.Generator().manual_seed(0)
    token_ids = torch.randint(vocab_size // 4, vocab_size // 2, (2, _LENGTH), generator=noise)
    token_ids, names = token_ids.to(device), {call.module for call in layout.survey.attention}

    use_attention(model, EAGER)
    outputs: list[list[tuple[str, Tensor]]] = []

    def record(name: str, out: Tensor) -> Tensor:
        outputs[-1].append((name, out.reshape(_LENGTH, -1).clone()))
        return out

    with _watching(model, names, record):
        for sequence in token_ids:
            outputs.append([])
            record(_END, halves.body(sequence, use_cache=False)[0])
    use_attention(model)

    # The cache's rounding is not what is checked.
    precision = replace(layout.precision, cache=layout.precision.activations)
    forward = PagedForward(halves, layout.survey.attention, precision, picker)
    dtype = getattr(torch, precision.cache)
    caches = {
        cache: new_cache((2, *cache.block_shape), dtype, device, picker.cache_layout)
        for cache in forward.caches
    }
    errors: list[list[Tensor]] = [[] for _ in outputs[0]]

    def compare(spans: tuple[range, ...], places: Iterator[int], name: str, out: Tensor) -> Tensor:
        place = next(places)
        expected = _packed([each[place][1] for each in outputs], spans)
        error = (out.reshape(expected.shape) - expected).float().norm(dim=1)
        errors[place].append(error / expected.float().norm(dim=1).clamp(min=1e-20))
        return expected.view(out.shape)

    for spans in _STEPS:
        builder = BatchBuilder(precision.kv_block_size)
        for block, span in enumerate(spans):
            builder.add(span.start, span.stop, [block])
        batches = {group: builder.build(device) for group in layout.cache_groups}
        in_step = partial(compare, spans, iter(range(len(errors))))
        with _watching(model, names, in_step):
            in_step(_END, forward(_packed(list(token_ids), spans), batches, caches))

    for (name, _), each in zip(outputs[0], errors, strict=True):
        # NaN passes here. Each request that meets it is told so.
        if (error := float(torch.cat(each).median())) > _TOLERANCES[precision.activations]:
            message = (
                f"Over a paged cache, this {layout.spec.family} model differs from transformers' "
                f"own forward by {error:.0%}, first at {name}."
            )
            fix = "Run it in transformers, with accel.optimize_model for the low-bit weights."
            raise LaunchError(Finding.error("transformers-forward-differs", message, fix))


def _packed(sequences: list[Tensor], spans: tuple[range, ...]) -> Tensor:
    return torch.cat([rows[s.start : s.stop] for rows, s in zip(sequences, spans, strict=True)])


@contextmanager
def _watching(
    model: nn.Module, names: set[str], watch: Callable[[str, Tensor], Tensor]
) -> Iterator[None]:
    """`watch` sees what each of these modules returns, and says what to go on with."""

    def hook(name: str, module: nn.Module, arguments: Any, output: Any) -> Any:
        if isinstance(output, Tensor):
            return watch(name, output)
        return watch(name, output[0]), *output[1:]

    with ExitStack() as hooks:
        for name in names:
            hooks.enter_context(
                model.get_submodule(name).register_forward_hook(partial(hook, name))
            )
        yield
