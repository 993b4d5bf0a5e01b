"""Divides each device's memory between weights, step buffers and the KV cache."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from accel.models.layout import KV_BLOCK_SIZE, ModelLayout
from accel.models.spec import ModelSpec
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
LEAST_CONTEXT = 256
#: Sampling widens the logits, and sorting them takes 64-bit indices.
_SORTED_LOGIT_BYTES = 8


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

    def within(self, others: Iterable[MemoryPlan]) -> MemoryPlan:
        """With the smallest cache and context among these: every rank holds the same blocks."""
        least = min(self, *others, key=lambda plan: plan.kv_blocks)
        return replace(
            self,
            max_model_len=least.max_model_len,
            kv_blocks=least.kv_blocks,
            kv_bytes=self.kv_bytes // self.kv_blocks * least.kv_blocks,
            findings=least.findings,
        )


@dataclass(frozen=True)
class StepLimits:
    """What sizes a step's buffers. It is the same on every rank."""

    context: int
    tokens: int
    sequences: int

    def buffer_bytes(self, layout: ModelLayout) -> int:
        return self.tokens * sum(layout.token_bytes()) + layout.table_bytes(self.context)

    def logit_bytes(self, layout: ModelLayout) -> int:
        """Only the last stage has these."""
        return self.sequences * layout.spec.vocab_size * DTYPE_BYTES[layout.precision.activations]


@dataclass(frozen=True, kw_only=True)
class Footprint:
    """What one rank holds, before the size of the cache is known."""

    device: Device
    weight_bytes: int
    buffer_bytes: int
    #: One block in one cache, and in all of the rank's caches.
    block_bytes: int
    kv_block_bytes: int
    #: Names the rank in a finding.
    label: str


def plan_memory(layout: ModelLayout, settings: Settings, device: Device) -> MemoryPlan:
    """For one layout on one device. Raises LaunchError where it does not fit."""
    limits = step_limits(layout, settings, [device])
    logit_bytes = limits.logit_bytes(layout) if layout.is_last else 0
    footprint = Footprint(
        device=device,
        weight_bytes=layout.weight_bytes,
        buffer_bytes=limits.buffer_bytes(layout) + logit_bytes,
        block_bytes=layout.block_bytes,
        kv_block_bytes=layout.kv_block_bytes,
        label=device.label,
    )
    return size_cache([footprint], limits, settings)[0]


def step_limits(layout: ModelLayout, settings: Settings, devices: Sequence[Device]) -> StepLimits:
    on_host = any(device.shares_host_memory for device in devices)
    default_tokens = _HOST_STEP_TOKENS if on_host else _DEVICE_STEP_TOKENS
    tokens = settings.max_num_batched_tokens or default_tokens
    tokens = _in_one_allocation(tokens, max(layout.token_bytes()), devices)
    row_bytes = layout.spec.vocab_size * _SORTED_LOGIT_BYTES
    sequences = _in_one_allocation(min(settings.max_num_seqs, tokens), row_bytes, devices)
    return StepLimits(_context(layout.spec, settings), tokens, sequences)


def size_cache(
    footprints: Sequence[Footprint], limits: StepLimits, settings: Settings
) -> list[MemoryPlan]:
    """Each rank's plan, with as many blocks as the fullest has room for."""

    def room(rank: Footprint) -> int:
        left = memory_budget(settings, rank.device) - rank.weight_bytes - rank.buffer_bytes
        return left // rank.kv_block_bytes

    context, fullest = limits.context, min(footprints, key=room)
    if room(fullest) < blocks_for(min(context, LEAST_CONTEXT)):
        raise LaunchError(_weights_do_not_fit(fullest, settings))
    blocks = min(room(fullest), limits.sequences * blocks_for(context))
    if settings.kv_cache_tokens:
        blocks = min(blocks, blocks_for(settings.kv_cache_tokens))
    blocks = min(_in_one_allocation(blocks, f.block_bytes, [f.device]) for f in footprints)

    capacity = blocks * KV_BLOCK_SIZE
    findings: tuple[Finding, ...] = ()
    if capacity < context:
        shortage = f"The KV cache holds {capacity} tokens, fewer than a context of {context}"
        more = "--kv-cache-tokens" if settings.kv_cache_tokens else "--gpu-memory-utilization"
        if settings.max_model_len:
            fix = f"Pass --max-model-len {capacity}, or raise {more}."
            raise LaunchError(Finding.error("kv-cache-too-small", f"{shortage}.", fix))
        message = f"{shortage}, so the context is cut to that."
        findings = (Finding.warning("context-shortened", message, f"For more, raise {more}."),)
    return [
        MemoryPlan(
            max_model_len=min(context, capacity),
            max_num_seqs=limits.sequences,
            max_num_batched_tokens=limits.tokens,
            kv_blocks=blocks,
            weight_bytes=rank.weight_bytes,
            buffer_bytes=rank.buffer_bytes,
            kv_bytes=blocks * rank.kv_block_bytes,
            findings=findings,
        )
        for rank in footprints
    ]


def summed(plans: Sequence[MemoryPlan]) -> MemoryPlan:
    """The ranks' common limits, with the bytes of all of them."""
    return replace(
        plans[0],
        weight_bytes=sum(plan.weight_bytes for plan in plans),
        buffer_bytes=sum(plan.buffer_bytes for plan in plans),
        kv_bytes=sum(plan.kv_bytes for plan in plans),
    )


def blocks_for(tokens: int) -> int:
    return -(-tokens // KV_BLOCK_SIZE)


def memory_budget(settings: Settings, device: Device) -> int:
    """The bytes that weights, buffers and cache may take together."""
    reserve = min(_MOST_RESERVE, device.total_memory * _RESERVE_SHARE)
    allowed = device.total_memory * settings.gpu_memory_utilization
    return max(0, int(min(allowed, device.free_memory - reserve)))


def _context(spec: ModelSpec, settings: Settings) -> int:
    if (settings.max_model_len or 0) > spec.max_positions:
        raise InputError(
            Finding.error(
                "context-too-long",
                f"--max-model-len is {settings.max_model_len}, and the model has only "
                f"{spec.max_positions} positions.",
                f"Pass --max-model-len {spec.max_positions} or less.",
            )
        )
    return settings.max_model_len or spec.max_positions


def _in_one_allocation(count: int, bytes_each: int, devices: Iterable[Device]) -> int:
    limits = (device.max_allocation for device in devices if device.max_allocation is not None)
    return min([count, *((limit - 1) // bytes_each for limit in limits)])


def _weights_do_not_fit(rank: Footprint, settings: Settings) -> Finding:
    device, budget = rank.device, memory_budget(settings, rank.device)
    fixes = ["a smaller model"]
    if settings.low_bit != "sym_int4":
        fixes.insert(0, "--low-bit sym_int4")
    if device.total_memory * settings.gpu_memory_utilization <= budget + 1:
        fixes.append("a higher --gpu-memory-utilization")
    else:
        fixes.append("ending other programs that hold memory")
    return Finding.error(
        "weights-do-not-fit",
        f"The model does not fit on {rank.label}: it needs {size_text(rank.weight_bytes)} for "
        f"weights, {size_text(rank.buffer_bytes)} for buffers and some KV cache, and may use "
        f"{size_text(budget)}.",
        f"Try {', or '.join(fixes)}. `accel plan` with the same flags says what would fit.",
        free=size_text(device.free_memory),
        total=size_text(device.total_memory),
    )
