"""Backends with one flaw each.

Each is the sound backend with one part replaced. Other processes rebuild them by name.
"""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from accel.kernels.portable import FEATURES
from accel.spi import (
    NO_SLOT,
    Call,
    Checks,
    CollectivePlan,
    Discovery,
    Kernel,
    Probe,
    Replay,
    Setting,
    lazy,
    run_calls,
)
from tests.plugins import registry_of, toy_backend, toy_device

NAME = "toy"
DEVICE = toy_device(
    dtypes=("float32", "bfloat16"), shares_host_memory=True, total_memory=2**32, free_memory=2**32
)
LOOPBACK = Setting("GLOO_SOCKET_IFNAME", "lo", "Both ranks are on this host.")
GLOO = CollectivePlan(transport="gloo", settings=(LOOPBACK,), shares_devices=True)


@dataclass
class Flaw:
    #: The check that has to catch it, and words from its report.
    check: str
    words: str
    op: str | None = None
    kernel: dict = field(default_factory=dict)
    backend: dict = field(default_factory=dict)
    checks: dict = field(default_factory=dict)


def sound_bind(op):
    return lazy(f"accel.kernels.ops.{op}:bind_{op}")


def registry(name=None):
    """The plugins of the backend with this flaw; by default, of the sound one."""
    flaw = FLAWS[name] if name else Flaw("", "")
    kernels = [
        Kernel(name="own", op=op, backend=NAME, bind=sound_bind(op), features=features)
        for op, features in FEATURES.items()
    ]
    backend = toy_backend(
        devices=[DEVICE],
        replay=Replay(record=lambda calls, device: lambda: run_calls(calls), any_step=True),
        collective_plan=lambda rank, facts: GLOO,
    )
    return registry_of(
        backends=[replace(backend, **flaw.backend)],
        kernels=[replace(k, **flaw.kernel) if k.op == flaw.op else k for k in kernels],
        checks=[Checks(backend=NAME, **flaw.checks)],
    )


FLAWS = {}


def wrong_kernel(check, words):
    """Registers `function(bind, problem, *arguments)`, where `bind(problem, *constants)` is sound.

    With no arguments, `bind()` gives the sound op for this problem.
    """
    op = check.split("/")[1]

    def register(function):
        def bind(problem, device, *constants):
            def sound(changed=problem, *other):
                return sound_bind(op)(changed, device, *(other or constants))

            sound.constants, sound.memory = constants, {}
            return lambda *arguments: function(sound, problem, *arguments)

        FLAWS[function.__name__] = Flaw(check, words, op, {"bind": bind})
        return function

    return register


def with_parts(weight, **parts):
    return replace(weight, parts={**weight.parts, **parts})


@wrong_kernel("kernels/linear/own/float32/sym_int4", "out differs")
def swapped_nibbles(bind, problem, x, out):
    weight, bias = bind.constants
    codes = weight.parts["codes"]
    bind(problem, with_parts(weight, codes=codes << 4 | codes >> 4), bias)(x, out)


@wrong_kernel("kernels/linear/own/float32/sym_int8", "on extreme values")
def unsigned_scales(bind, problem, x, out):
    weight, bias = bind.constants
    bind(problem, with_parts(weight, scales=weight.parts["scales"].abs()), bias)(x, out)


@wrong_kernel("kernels/linear/own/float32/bias", "out differs")
def bias_dropped(bind, problem, x, out):
    bind(problem, bind.constants[0], None)(x, out)


@wrong_kernel("kernels/linear/own/float32/fp32", "wrote outside out")
def write_past_the_end(bind, problem, x, out):
    bind()(x, out)
    if len(out):
        out.as_strided((out.shape[1] + 1,), (1,), out[-1].storage_offset())[-1] = 0


@wrong_kernel("kernels/linear/own/float32/fp32", "in strided rows")
def strides_ignored(bind, problem, x, out):
    bind()(x.as_strided(x.shape, (x.shape[1], 1)), out)


@wrong_kernel("kernels/linear/own/float32/fp32", "on a long step")
def one_tile_only(bind, problem, x, out):
    bind()(x[:128], out[:128])


@wrong_kernel("kernels/linear/own/float32/fp32", "on no tokens")
def empty_step_fails(bind, problem, x, out):
    x.max()
    bind()(x, out)


@wrong_kernel("kernels/linear/own/float32/fp32", "on NaN in another token")
def one_scale_for_all_tokens(bind, problem, x, out):
    scale = x.abs().max() if len(x) else 1
    bind()(x / scale, out)
    out *= scale


@wrong_kernel("kernels/linear/own/float32/fp32", "on a second call")
def scratch_not_cleared(bind, problem, x, out):
    bind()(x, out)
    total = bind.memory.setdefault("scratch", out.new_zeros(256, out.shape[1]))[: len(x)]
    out.copy_(total.add_(out))


@wrong_kernel("refusals/linear/own/unknown-format", "out differs")
def any_values_taken_as_dense(bind, problem, x, out):
    out.copy_(x.float() @ bind.constants[0].parts["values"].float().T)


@wrong_kernel("kernels/attention/own/float32/plain", "out differs")
def mask_off_by_one(bind, problem, query, keys, values, batch, out):
    starts = batch.host_query_starts
    shorter = [
        length - (length > end - start)
        for length, start, end in zip(batch.host_context_lens, starts, starts[1:], strict=False)
    ]
    bind()(query, keys, values, replace(batch, host_context_lens=shorter), out)


@wrong_kernel("kernels/attention/own/float32/window", "out differs")
def window_ignored(bind, problem, *arguments):
    bind(replace(problem, window=None))(*arguments)


@wrong_kernel("kernels/attention/own/bfloat16/window", "out differs")
def window_one_too_long(bind, problem, *arguments):
    bind(replace(problem, window=problem.window + 1))(*arguments)


@wrong_kernel("kernels/attention/own/float32/plain", "out differs")
def scale_assumed(bind, problem, *arguments):
    bind(replace(problem, scale=problem.head_dim**-0.5))(*arguments)


@wrong_kernel("kernels/attention/own/float32/plain", "got nan")
def unwritten_slots_masked_by_zero(bind, problem, query, keys, values, batch, out):
    bind()(query, keys, values, batch, out)
    out += 0 * values[batch.block_tables[:, 0]].sum()


@wrong_kernel("kernels/rotary/own/float32/plain", "key_cache differs")
def padding_written_to_the_cache(bind, problem, query, key, value, keys, values, batch):
    slots = batch.slots.masked_fill(batch.slots == NO_SLOT, 0)
    bind()(query, key, value, keys, values, replace(batch, slots=slots))


@wrong_kernel("kernels/rotary/own/float32/plain", "changed its input key")
def key_used_as_scratch(bind, problem, query, key, *rest):
    bind()(query, key, *rest)
    key.zero_()


@wrong_kernel("kernels/rotary/own/float32/float16-cache", "on extreme values")
def cache_overflows_to_zero(bind, problem, query, key, value, *rest):
    bind()(query, key, value.masked_fill(value.abs() > 65504, 0), *rest)


@wrong_kernel("kernels/rotary/own/float32/write-only", "key_cache differs")
def key_left_unwritten(bind, problem, query, key, value, keys, values, batch):
    bind()(query, key, value, keys.clone(), values, batch)


@wrong_kernel("kernels/norm/own/float32/plain", "out differs")
def eps_ignored(bind, problem, *arguments):
    bind(replace(problem, eps=0))(*arguments)


@wrong_kernel("kernels/norm/own/float32/plain", "on a call in place")
def output_cleared_first(bind, problem, x, addend, out):
    bind()(x, addend, out.zero_())


@wrong_kernel("kernels/activation/own/float32/plain", "on extreme values")
def exponential_overflows(bind, problem, gate_up, out):
    gate, up = gate_up.chunk(2, dim=1)
    out.copy_(gate * (gate.exp() / (1 + gate.exp())) * up)


@wrong_kernel("kernels/route/own/float32/plain", "on extreme values")
def ties_go_to_the_last(bind, problem, logits, expert_ids, weights):
    bind()(logits.flip(1), expert_ids, weights)
    expert_ids.copy_(problem.experts - 1 - expert_ids)


@wrong_kernel("kernels/experts/own/float32/nf4", "out differs")
def experts_not_weighted(bind, problem, x, expert_ids, weights, out):
    bind()(x, expert_ids, weights * 0 + 1 / problem.top_k, out)


@wrong_kernel("kernels/sample/own/float32/plain", "out differs")
def top_p_ignored(bind, problem, logits, sampling, out):
    bind()(logits, replace(sampling, top_p=sampling.top_p * 0 + 1), out)


@wrong_kernel("kernels/sample/own/float32/plain", "out of range")
def no_token_for_nan(bind, problem, logits, sampling, out):
    bind()(logits, sampling, out)
    out[logits.isnan().any(1)] = problem.vocab_size


def record_copies(calls, device):
    """It keeps the first input as it was when the step was recorded."""
    frozen = [Call(op, (args[0].clone(), *args[1:])) for op, args in calls]
    return lambda: run_calls(frozen)


def record_short(calls, device):
    """It has room for a few calls, and says nothing of the others."""
    kept = [*calls[:8], *calls[8:][-2:]]
    return lambda: run_calls(kept)


def discover_with_torch(facts):
    import torch

    return Discovery((replace(DEVICE, threads=torch.get_num_threads()),))


def plan_that_sets(rank, facts):
    os.environ["TOY_RANK"] = str(rank.rank)
    return GLOO


def plan_for(transport):
    imports = ("tests.conformance.transports",)
    return lambda rank, facts: replace(GLOO, transport=transport, imports=imports)


def finding(*devices):
    return {"discover": lambda facts: Discovery(devices)}


FLAWS |= {
    "stale_replay": Flaw(
        "kernels/linear/own/float32/fp32",
        "on a replay on new inputs",
        backend={"replay": Replay(record=record_copies, any_step=True)},
    ),
    "replay_drops_calls": Flaw(
        "replay/llama/float32",
        "logits differ",
        backend={"replay": Replay(record=record_short, any_step=True)},
    ),
    "bare_refusal": Flaw(
        "refusals/reasons", "a list of reasons", "norm", {"objections": lambda *asked: "no"}
    ),
    "misspelt_feature": Flaw(
        "refusals/reasons", "Did you mean window?", "attention", {"features": {"windows"}}
    ),
    "misspelt_op": Flaw("refusals/reasons", "Did you mean norm?", "norm", {"op": "rmsnorm"}),
    "more_free_than_total": Flaw(
        "discovery/devices", "bytes free", backend=finding(replace(DEVICE, total_memory=1))
    ),
    "one_index_twice": Flaw("discovery/devices", "share an index", backend=finding(DEVICE, DEVICE)),
    "free_memory_negative": Flaw(
        "discovery/memory", "gives -1 bytes", backend={"free_memory": lambda device: -1}
    ),
    "discovery_needs_torch": Flaw(
        "discovery/without-torch", "import of torch", backend={"discover": discover_with_torch}
    ),
    "rules_not_shipped": Flaw(
        "discovery/rules", "absent.yaml", checks={"rule_files": (Path("absent.yaml"),)}
    ),
    "probe_gives_no_json": Flaw(
        "discovery/rules",
        "no JSON",
        checks={"probes": (Probe(name="toy", target="builtins:set", isolated=False),)},
    ),
    "plan_sets_variables": Flaw(
        "collectives/plan", "set TOY_RANK", backend={"collective_plan": plan_that_sets}
    ),
    "all_reduce_wrong_in_16_bits": Flaw(
        "collectives/two-ranks",
        "bfloat16 values is not their sum",
        backend={"collective_plan": plan_for("lossy")},
    ),
}
