"""Divides each device's memory between weights, step buffers and the KV cache."""

from __future__ import annotations

import bisect
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from accel.models.caches import Cache, CacheGroup
from accel.models.layout import ModelLayout
from accel.models.spec import ModelSpec
from accel.planning.cache import TYPICAL_TOKENS, CacheShape
from accel.settings import Settings
from accel.speculative_config import OFF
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
#: A default context leaves room for this many tokens of typical sequences, if it is no shorter.
LEAST_SHARED_TOKENS = 4 * TYPICAL_TOKENS
#: Sampling widens the logits, and sorting them takes 64-bit indices.
_SORTED_LOGIT_BYTES = 8


@dataclass(frozen=True, kw_only=True)
class MemoryPlan:
    """The limits that the engine runs within, and the bytes behind them."""

    max_model_len: int
    #: The rows that a step samples. It is above the setting where drafts need more.
    max_num_seqs: int
    max_num_batched_tokens: int
    #: The whole model's cache groups, and the blocks of each, which every rank has.
    groups: tuple[CacheGroup, ...]
    blocks: tuple[int, ...]
    #: The tokens that the cache holds, in sequences of a typical length.
    cache_tokens: int
    weight_bytes: int
    buffer_bytes: int
    #: One block of each group, in all of its caches.
    block_bytes: tuple[int, ...]
    findings: tuple[Finding, ...]
    #: Experts in host memory, with their buffers. The other bytes are the device's.
    host_bytes: int = 0

    @property
    def blocks_by_group(self) -> dict[CacheGroup, int]:
        return dict(zip(self.groups, self.blocks, strict=True))

    @property
    def kv_bytes(self) -> int:
        return _dot(self.blocks, self.block_bytes)

    def within(self, others: Iterable[MemoryPlan]) -> MemoryPlan:
        """With the smallest cache and context among these: every rank holds the same blocks."""
        plans = [self, *others]
        shortest = min(plans, key=lambda plan: plan.max_model_len)
        return replace(
            self,
            max_model_len=shortest.max_model_len,
            blocks=tuple(map(min, zip(*(plan.blocks for plan in plans), strict=True))),
            cache_tokens=min(plan.cache_tokens for plan in plans),
            findings=shortest.findings,
        )


@dataclass(frozen=True)
class StepLimits:
    """What sizes a step's buffers and the cache. It is the same on every rank."""

    context: int
    cache: CacheShape
    #: A GPU's sampler applies penalties and masks itself, from buffers of its own.
    samples_on_gpu: bool

    def buffer_bytes(self, layout: ModelLayout) -> int:
        return self.cache.step_tokens * sum(layout.token_bytes()) + layout.table_bytes(self.context)

    def logit_bytes(self, layout: ModelLayout) -> int:
        """With their hidden states and the sampler's buffers. Only the last stage has these."""
        vocabulary, value_bytes = layout.spec.vocab_size, DTYPE_BYTES[layout.precision.activations]
        row = (vocabulary + layout.spec.hidden_size) * value_bytes
        if self.samples_on_gpu:  # a bias for each token, and two sets of tokens as bits
            row += vocabulary * DTYPE_BYTES["float32"] + 2 * -(-vocabulary // 8)
        return self.cache.sequences * row


@dataclass(frozen=True, kw_only=True)
class Footprint:
    """What one rank holds, before the size of the cache is known."""

    device: Device
    weight_bytes: int
    buffer_bytes: int
    caches: Sequence[Cache]
    #: Names the rank in a finding.
    label: str
    host_bytes: int = 0


def block_bytes(caches: Sequence[Cache], groups: Sequence[CacheGroup]) -> tuple[int, ...]:
    """One block of each group, in all of these caches."""
    return tuple(sum(c.block_bytes for c in caches if c.group == group) for group in groups)


def plan_again(
    plan: MemoryPlan, layout: ModelLayout, settings: Settings, device: Device
) -> MemoryPlan:
    """One rank's plan, for the memory that its device has now. Raises LaunchError if too little."""
    shape = CacheShape(plan.groups, plan.max_num_batched_tokens, plan.max_num_seqs)
    footprint = Footprint(
        device=device,
        weight_bytes=plan.weight_bytes,
        buffer_bytes=plan.buffer_bytes,
        caches=layout.caches,
        label=device.label,
    )
    limits = StepLimits(_context(layout.spec, settings), shape, not device.is_cpu)
    return plan.within(size_cache([footprint], limits, settings))


def step_limits(layout: ModelLayout, settings: Settings, devices: Sequence[Device]) -> StepLimits:
    tokens = settings.max_num_batched_tokens or min(
        device.step_tokens or (_HOST_STEP_TOKENS if device.is_cpu else _DEVICE_STEP_TOKENS)
        for device in devices
    )
    tokens = _in_one_allocation(tokens, max(layout.token_bytes()), devices)
    row_bytes = layout.spec.vocab_size * _SORTED_LOGIT_BYTES
    config = settings.speculative_config
    drafts = config.num_speculative_tokens if config and config.method != OFF else 0
    rows = max(settings.max_num_seqs, 1 + drafts)
    sequences = _in_one_allocation(min(rows, tokens), row_bytes, devices)
    shape = CacheShape(layout.cache_groups, tokens, sequences)
    on_gpu = not all(device.is_cpu for device in devices)
    return StepLimits(_context(layout.spec, settings), shape, on_gpu)


def size_cache(
    footprints: Sequence[Footprint], limits: StepLimits, settings: Settings
) -> list[MemoryPlan]:
    """Each rank's plan, with as many blocks as the fullest has room for."""
    shape, size = limits.cache, limits.cache.block_size
    rooms = [_Room(rank, shape.groups, settings) for rank in footprints]

    def fits(context: int, tokens: int = 0) -> bool:
        blocks = shape.blocks(context, tokens)
        return all(room.holds(blocks) for room in rooms)

    def in_blocks(tokens: int) -> int:
        return -(-tokens // size) * size

    def most(limit: int, holds: Callable[[int], bool]) -> int:
        """The largest multiple of a block, up to the one that holds `limit`."""
        steps = range(size, in_blocks(limit) + 1, size)
        return bisect.bisect(steps, False, key=lambda tokens: not holds(tokens)) * size

    least = shape.blocks(min(limits.context, LEAST_CONTEXT))
    fullest = min(rooms, key=lambda room: room.left(least))
    if fullest.left(least) < 0:
        raise LaunchError(_weights_do_not_fit(fullest.rank, settings))
    running = min(shape.sequences, settings.max_num_seqs)
    allowed = settings.kv_cache_tokens or running * in_blocks(limits.context)
    context = min(limits.context, most(min(allowed, limits.context), fits))
    if not settings.max_model_len:
        # The longest context of all could leave a windowed or recurrent group one sequence.
        roomy = most(context, lambda tokens: fits(tokens, min(tokens, LEAST_SHARED_TOKENS)))
        context = min(context, max(roomy, LEAST_CONTEXT))
    findings = (_shortage(context, limits.context, settings),) if context < limits.context else ()

    allowed = min(allowed, running * in_blocks(context))
    if not settings.kv_cache_tokens and any(_takes_host_memory(rank.device) for rank in footprints):
        allowed = min(allowed, max(context, LEAST_SHARED_TOKENS))
    tokens = most(allowed, lambda tokens: fits(context, tokens))
    return [
        MemoryPlan(
            max_model_len=context,
            max_num_seqs=shape.sequences,
            max_num_batched_tokens=shape.step_tokens,
            groups=shape.groups,
            blocks=tuple(shape.blocks(context, tokens)),
            cache_tokens=max(tokens, in_blocks(context)),
            weight_bytes=room.rank.weight_bytes,
            buffer_bytes=room.rank.buffer_bytes,
            block_bytes=room.block_bytes,
            findings=findings,
            host_bytes=room.rank.host_bytes,
        )
        for room in rooms
    ]


class _Room:
    """What one rank has left for its caches."""

    def __init__(self, rank: Footprint, groups: Sequence[CacheGroup], settings: Settings) -> None:
        self.rank, self.block_bytes = rank, block_bytes(rank.caches, groups)
        self._bytes = memory_budget(settings, rank.device) - rank.weight_bytes - rank.buffer_bytes
        self._largest = [
            max((cache.block_bytes for cache in rank.caches if cache.group == group), default=0)
            for group in groups
        ]

    def left(self, blocks: Sequence[int]) -> int:
        return self._bytes - _dot(blocks, self.block_bytes)

    def holds(self, blocks: Sequence[int]) -> bool:
        limit = self.rank.device.max_allocation
        allocations = map(operator.mul, blocks, self._largest)
        return self.left(blocks) >= 0 and (limit is None or max(allocations) < limit)


def summed(plans: Sequence[MemoryPlan]) -> MemoryPlan:
    """The ranks' common limits, with the bytes of all of them."""
    return replace(
        plans[0],
        weight_bytes=sum(plan.weight_bytes for plan in plans),
        buffer_bytes=sum(plan.buffer_bytes for plan in plans),
        host_bytes=sum(plan.host_bytes for plan in plans),
        block_bytes=tuple(map(sum, zip(*(plan.block_bytes for plan in plans), strict=True))),
    )


def memory_budget(settings: Settings, device: Device) -> int:
    """The bytes that weights, buffers and cache may take together."""
    allowed = device.total_memory * settings.gpu_memory_utilization
    return max(0, int(min(allowed, device.free_memory - reserve_bytes(device))))


def reserve_bytes(device: Device) -> int:
    return int(min(_MOST_RESERVE, device.total_memory * _RESERVE_SHARE))


def _dot(blocks: Sequence[int], block_bytes: Sequence[int]) -> int:
    return sum(count * size for count, size in zip(blocks, block_bytes, strict=True))


def _takes_host_memory(device: Device) -> bool:
    """Such as an integrated GPU, whose whole cache is taken from other programs at once."""
    return device.shares_host_memory and not device.lazy_memory


def _shortage(capacity: int, context: int, settings: Settings) -> Finding:
    """A warning, unless the context was asked for: then it raises."""
    shortage = f"The KV cache holds {capacity} tokens, fewer than a context of {context}"
    more = "--kv-cache-tokens" if settings.kv_cache_tokens else "--gpu-memory-utilization"
    if settings.max_model_len:
        fix = f"Pass --max-model-len {capacity}, or raise {more}."
        raise LaunchError(Finding.error("kv-cache-too-small", f"{shortage}.", fix))
    message = f"{shortage}, so the context is cut to that."
    return Finding.warning("context-shortened", message, f"For more, raise {more}.")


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
