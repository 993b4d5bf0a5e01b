"""Divides a device's memory between weights, step buffers and the KV cache."""

from __future__ import annotations

from dataclasses import dataclass

from accel.models.layout import BLOCK_SIZE, ModelLayout
from accel.settings import Settings
from accel.spi import DTYPE_BYTES, Device, Finding, InputError, LaunchError
from accel.spi.text import size_text

#: A CPU is compute-bound long before this, and a longer step would only stall other streams.
_HOST_STEP_TOKENS = 512
_DEVICE_STEP_TOKENS = 2048
#: Left free for the runtime, kernels' scratch space and graphs: a share of memory, up to a limit.
_RESERVE_SHARE = 0.05
_MOST_RESERVE = 2**30
#: A context shorter than this is of no use, so it is never chosen unasked.
_LEAST_CONTEXT = 256


@dataclass(frozen=True, kw_only=True)
class MemoryPlan:
    """The limits that the engine runs within, and the bytes behind them."""

    max_model_len: int
    max_num_seqs: int
    max_num_batched_tokens: int
    kv_blocks: int
    weight_bytes: int
    buffer_bytes: int
    kv_bytes: int
    findings: tuple[Finding, ...]


def plan_memory(layout: ModelLayout, settings: Settings, device: Device) -> MemoryPlan:
    """Raises LaunchError, with what would fit, where the launch does not."""
    spec = layout.spec
    if (settings.max_model_len or 0) > spec.max_positions:
        raise InputError(
            Finding.error(
                "context-too-long",
                f"--max-model-len is {settings.max_model_len}, and the model has only "
                f"{spec.max_positions} positions.",
                f"Pass --max-model-len {spec.max_positions} or less.",
            )
        )
    context = settings.max_model_len or spec.max_positions
    value_bytes = DTYPE_BYTES[layout.precision.activations]
    token_bytes = layout.token_bytes()

    def within_one_allocation(count: int, bytes_each: int) -> int:
        limit = device.max_allocation
        return count if limit is None else min(count, (limit - 1) // bytes_each)

    default_tokens = _HOST_STEP_TOKENS if device.shares_host_memory else _DEVICE_STEP_TOKENS
    tokens = settings.max_num_batched_tokens or default_tokens
    tokens = within_one_allocation(tokens, max(token_bytes))
    # Sampling widens the logits, and sorting them takes 64-bit indices.
    sequences = within_one_allocation(min(settings.max_num_seqs, tokens), spec.vocab_size * 8)
    buffer_bytes = (
        tokens * sum(token_bytes)
        + sequences * spec.vocab_size * value_bytes
        + layout.table_bytes(context)
    )

    budget = memory_budget(settings, device)
    block_bytes = layout.kv_block_bytes
    room = budget - layout.weight_bytes - buffer_bytes
    if room < block_bytes * blocks_for(min(context, _LEAST_CONTEXT)):
        raise LaunchError(_weights_do_not_fit(layout, settings, device, buffer_bytes))
    blocks = min(room // block_bytes, sequences * blocks_for(context))
    if settings.kv_cache_tokens:
        blocks = min(blocks, blocks_for(settings.kv_cache_tokens))
    blocks = within_one_allocation(blocks, layout.block_bytes)

    capacity = blocks * BLOCK_SIZE
    findings: tuple[Finding, ...] = ()
    if capacity < context:
        shortage = f"The KV cache holds {capacity} tokens, fewer than a context of {context}"
        more = "--kv-cache-tokens" if settings.kv_cache_tokens else "--gpu-memory-utilization"
        if settings.max_model_len:
            fix = f"Pass --max-model-len {capacity}, or raise {more}."
            raise LaunchError(Finding.error("kv-cache-too-small", f"{shortage}.", fix))
        message = f"{shortage}, so the context is cut to that."
        findings = (Finding.warning("context-shortened", message, f"For more, raise {more}."),)
    return MemoryPlan(
        max_model_len=min(context, capacity),
        max_num_seqs=sequences,
        max_num_batched_tokens=tokens,
        kv_blocks=blocks,
        weight_bytes=layout.weight_bytes,
        buffer_bytes=buffer_bytes,
        kv_bytes=blocks * block_bytes,
        findings=findings,
    )


def blocks_for(tokens: int) -> int:
    return -(-tokens // BLOCK_SIZE)


def memory_budget(settings: Settings, device: Device) -> int:
    """The bytes that weights, buffers and cache may take together."""
    reserve = min(_MOST_RESERVE, device.total_memory * _RESERVE_SHARE)
    allowed = device.total_memory * settings.gpu_memory_utilization
    return max(0, int(min(allowed, device.free_memory - reserve)))


def _weights_do_not_fit(
    layout: ModelLayout, settings: Settings, device: Device, buffer_bytes: int
) -> Finding:
    fixes = ["a smaller model"]
    if layout.precision.body.name != "sym_int4":
        fixes.insert(0, "--low-bit sym_int4")
    if device.total_memory * settings.gpu_memory_utilization <= memory_budget(settings, device) + 1:
        fixes.append("a higher --gpu-memory-utilization")
    else:
        fixes.append("ending other programs that hold memory")
    return Finding.error(
        "weights-do-not-fit",
        f"The model does not fit on {device.label}: it needs {size_text(layout.weight_bytes)} for "
        f"weights, {size_text(buffer_bytes)} for buffers and some KV cache, and may use "
        f"{size_text(memory_budget(settings, device))}.",
        f"Try {', or '.join(fixes)}.",
        free=size_text(device.free_memory),
        total=size_text(device.total_memory),
    )
