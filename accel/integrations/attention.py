"""The backend's attention kernel, registered through transformers' attention interface.

It takes what is purely causal: a prompt or a decode step without padding. Whatever needs a mask,
a position bias or a gradient goes to torch's SDPA on the same device, as it did before.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface

from accel.api.accelerator import Accelerator, dtype_name
from accel.kernels.batches import BatchBuilder, run_prepared
from accel.spi import DTYPE_BYTES, AttentionProblem, Batch, BoundOp, Finding
from accel.spi.problems import KV_BLOCK_SIZE

_SDPA = "sdpa"
#: Arguments that change the arithmetic in ways that are left to SDPA.
_EXTRAS = ("position_bias", "s_aux", "softcap", "head_mask")


def use_accel_attention(model: Any, accelerator: Accelerator) -> None:
    current = model.config._attn_implementation
    if current != _SDPA:
        message = f"The model keeps its {current} attention; Accel's only stands in for SDPA."
        accelerator.report(Finding.info("attention-not-replaced", message))
        return
    name = f"accel_{accelerator.device.backend}"
    AttentionInterface.register(name, _Attention(accelerator))
    AttentionMaskInterface.register(name, AttentionMaskInterface()[_SDPA])
    model.set_attn_implementation(name)


class _Attention:
    def __init__(self, accelerator: Accelerator) -> None:
        self._accelerator = accelerator
        self._sdpa = AttentionInterface()[_SDPA]
        self._bound = functools.cache(self._bind)

    def __call__(
        self,
        module: nn.Module,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attention_mask: Tensor | None,
        **options: Any,
    ) -> tuple[Tensor, Tensor | None]:
        """Tensors are `[batch, heads, tokens, head_dim]`; the result has tokens before heads."""
        is_causal = options.get("is_causal")
        is_causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
        if (
            torch.compiler.is_compiling()
            or attention_mask is not None
            or not is_causal
            or key.shape != value.shape
            or dtype_name(key.dtype) not in DTYPE_BYTES
            or query.requires_grad
            or options.get("dropout")
            or any(options.get(extra) is not None for extra in _EXTRAS)
        ):
            result: tuple[Tensor, None]
            result = self._sdpa(module, query, key, value, attention_mask, **options)
            return result
        if query.shape[2] > 1:
            # Without a mask this is a first step, and any further keys are a static cache's blanks.
            key, value = key[:, :, : query.shape[2]], value[:, :, : query.shape[2]]
        return self._attend(query, key, value, options.get("scaling")), None

    def _attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        """Each KV head counts as a sequence, so that padding its tokens makes them whole blocks."""
        (size, heads, tokens, head_dim), (_, kv_heads, context, _) = query.shape, key.shape
        group = heads // kv_heads
        accelerator, dtype, attention = self._bound(
            query.device, query.dtype, key.dtype, group, head_dim, scale
        )

        def blocks(cache: Tensor) -> Tensor:
            padded = torch.constant_pad_nd(cache, (0, 0, 0, -context % KV_BLOCK_SIZE))
            return padded.contiguous().view(-1, 1, KV_BLOCK_SIZE, head_dim)

        if tokens > 1:
            query = torch.unflatten(query, 1, (kv_heads, group)).transpose(2, 3)
        flat = query.to(dtype).contiguous().view(-1, group, head_dim)
        out = torch.empty_like(flat)
        batch = _batch(size * kv_heads, tokens, context, query.device)
        with accelerator.context():
            run_prepared(attention, flat, blocks(key), blocks(value), batch, out)
        if tokens > 1:
            out = out.view(query.shape).transpose(1, 2)
        return out.reshape(size, tokens, heads, head_dim).to(query.dtype)

    def _bind(
        self,
        device: torch.device,
        query_dtype: torch.dtype,
        cache_dtype: torch.dtype,
        heads: int,
        head_dim: int,
        scale: float | None,
    ) -> tuple[Accelerator, torch.dtype, BoundOp]:
        accelerator = self._accelerator.on(device)
        dtype = accelerator.compute_dtype(query_dtype)
        problem = AttentionProblem(
            dtype=dtype_name(dtype),
            heads=heads,
            kv_heads=1,
            head_dim=head_dim,
            block_size=KV_BLOCK_SIZE,
            cache_dtype=dtype_name(cache_dtype),
            scale=head_dim**-0.5 if scale is None else scale,
        )
        return accelerator, dtype, accelerator.bind(problem)


@functools.lru_cache(maxsize=4)  # every layer of a step asks for the same
def _batch(sequences: int, tokens: int, context: int, device: torch.device) -> Batch:
    builder, width = BatchBuilder(KV_BLOCK_SIZE), -(-context // KV_BLOCK_SIZE)
    for sequence in range(sequences):
        builder.add(context - tokens, context, range(sequence * width, (sequence + 1) * width))
    return builder.build(device)
