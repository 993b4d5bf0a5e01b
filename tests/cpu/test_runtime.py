"""Replay, the thread team, packed memory, and what the bound ops refuse."""

import ctypes
import gc
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import psutil
import pytest
import torch

from accel.kernels.ops import make_case
from accel.spi import (
    AccelError,
    AttentionProblem,
    Call,
    EmbeddingProblem,
    ExpertsProblem,
    InputError,
    LinearProblem,
    NormProblem,
    RotaryProblem,
    run_calls,
)
from accel_cpu import library, memory
from accel_cpu.replay import record
from tests.cpu.native import KERNEL, bind, device
from tests.plugins import toy_device

F32 = {"dtype": "float32"}
PAGED = {**F32, "heads": 4, "kv_heads": 2, "head_dim": 8, "block_size": 4, "cache_dtype": "float16"}
LINEAR = LinearProblem(**F32, format="sym_int4", in_features=256, out_features=256)
EMBEDDING = EmbeddingProblem(**F32, format="sym_int4", vocab_size=256, width=256)
EXPERTS = ExpertsProblem(**F32, format="fp16", experts=3, top_k=2, width=8, inner=8)
ROTARY = RotaryProblem(**PAGED)
ATTENTION = AttentionProblem(**PAGED, scale=1.0)


def mixed_step(token_ids, out):
    """Two native calls, one in Python, and two more native ones."""
    (weight,) = make_case(EMBEDDING, [1]).constants
    embed, linear = bind(EMBEDDING, weight), bind(LINEAR, weight, None)
    norm = bind(NormProblem(**F32, width=256, eps=1e-5), torch.ones(256))
    a, b = torch.empty_like(out), torch.empty_like(out)
    return [
        Call(embed, (token_ids, a)),
        Call(linear, (a, b)),
        Call(torch.Tensor.neg_, (b,)),
        Call(norm, (a, b, b)),
        Call(linear, (b, out)),
    ]


def test_a_replay_keeps_its_calls_alive_and_reads_current_values(monkeypatch):
    token_ids, out, expected = torch.zeros(3, dtype=torch.int32), *torch.zeros(2, 3, 256)
    calls = mixed_step(token_ids, out)
    scratch = weakref.ref(calls[1].args[0])
    runs, run = [], library.load().run
    monkeypatch.setattr(library.load(), "run", lambda *given: runs.append(run(*given)))
    replay = record(calls, device())
    del calls
    gc.collect()
    assert scratch() is not None
    assert not runs

    for ids in ([1, 2, 3], [200, 0, 7]):
        token_ids.copy_(torch.tensor(ids))
        run_calls(mixed_step(token_ids, expected))
        runs.clear()
        replay()
        assert torch.equal(out, expected)
        assert len(runs) == 2


def test_python_threads_may_call_at_once_with_teams_of_any_size():
    case = make_case(LINEAR, [9])
    x, expected = case.arguments.values()
    bind(LINEAR, *case.constants, threads=1)(x, expected)

    def agrees(threads):
        op, outs = bind(LINEAR, *case.constants, threads=threads), torch.empty(30, 9, 256)
        for out in outs:
            op(x, out)
        return bool((outs == expected).all())

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(agrees, [2, 2, 3, 16]))


FORK_AND_MEMORY = """
import os, resource, threading, torch
from accel.kernels.ops import make_case
from accel.spi import AccelError, LinearProblem
from tests.cpu.native import bind

torch.set_num_threads(1)
problem = LinearProblem(dtype="float32", format="sym_int8", in_features=4096, out_features=64)
case = make_case(problem, [8])
op, (x, expected) = bind(problem, *case.constants, threads=3), case.arguments.values()
op(x, expected)

def agrees():
    out = torch.empty_like(expected)
    op(x, out)
    return torch.equal(out, expected)

forking = True
def keep_busy():
    while forking:
        op(x, expected.clone())
busy = threading.Thread(target=keep_busy)
busy.start()
for _ in range(5):
    if not os.fork():
        os._exit(0 if agrees() else 1)
    assert os.wait()[1] == 0
forking = False
busy.join()

used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**28, resource.RLIM_INFINITY))
try:
    op(x[:1].expand(10**6, -1), torch.empty(1, 64).expand(10**6, -1))
except AccelError as error:
    print(error.findings[0].code, agrees())
"""


def test_forking_during_a_call_and_running_out_of_memory(pytestconfig):
    command = [sys.executable, "-c", FORK_AND_MEMORY]
    done = subprocess.run(
        command, cwd=pytestconfig.rootpath, capture_output=True, text=True, timeout=120
    )
    assert done.stdout.split() == ["out-of-memory", "True"], done.stderr


def test_too_many_threads_is_an_error():
    with pytest.raises(AccelError, match="Lower --threads"):
        bind(LINEAR, *make_case(LINEAR, [1]).constants, threads=10**6)


def test_memory_committed_ahead_goes_to_the_loading_thread_and_the_rest_back(monkeypatch, tmp_path):
    monkeypatch.setattr(memory, "_SECOND_NUMA_NODE", tmp_path / "none")
    size, process = 2**27, psutil.Process()
    device = toy_device(threads=2, free_memory=4 * size, details={"instruction_set": "portable"})
    allocator, before = memory.Allocator(), process.memory_info().rss
    with memory.reserved(device, size):
        memory._reserve.get()._thread.join()
        assert process.memory_info().rss - before > size / 2
        region, start = allocator.take(100)
        ctypes.memset(start, 1, 100)
        assert allocator.take(size // 2)[0] is region
        assert allocator.take(size // 2)[0] is not region
        with ThreadPoolExecutor(1) as other:
            assert other.submit(allocator.take, 100).result()[0] is not region
        committed = process.memory_info().rss
    assert committed - process.memory_info().rss > size / 8
    assert ctypes.string_at(start, 101) == bytes([1] * 100 + [0])
    assert allocator.take(100)[0] is not region
    mapping = weakref.ref(region._mapping)
    del region
    assert mapping() is None


def test_a_tied_weight_is_packed_once_and_unmapped_with_its_last_op(monkeypatch):
    monkeypatch.setattr(memory, "allocator", memory.Allocator())
    (weight,) = make_case(EMBEDDING, [1]).constants
    embed, head = bind(EMBEDDING, weight), bind(LINEAR, weight, None)
    assert embed._weights.matrices == head._weights.matrices
    mapping = weakref.ref(head._weights.matrices[0]._region._mapping)
    del weight, embed
    assert mapping() is not None
    del head
    assert mapping() is None


@pytest.mark.parametrize(
    ("problem", "name", "spoil"),
    [
        (LINEAR, "x", lambda x: x.half()),
        (LINEAR, "x", lambda x: x[:, :128]),
        (LINEAR, "x", lambda x: x.T.contiguous().T),
        (LINEAR, "x", lambda x: x.to("meta")),
        (LINEAR, "out", lambda out: out[:2]),
        (EMBEDDING, "token_ids", lambda ids: ids.long()),
        (EMBEDDING, "token_ids", lambda ids: ids.repeat(2)[::2]),
        (ROTARY, "key", lambda key: key.repeat(1, 1, 2)[..., :8]),
        (ROTARY, "value_cache", lambda cache: cache[1:]),
        (ATTENTION, "key_cache", lambda cache: cache.float()),
    ],
)
def test_unfit_tensors_never_reach_the_c_code(problem, name, spoil):
    case = make_case(problem, [3])
    case.arguments[name] = spoil(case.arguments[name])
    with pytest.raises(InputError, match=f"cannot take {name}:"):
        bind(problem, *case.constants)(*case.arguments.values())


@pytest.mark.parametrize("value", [-2, 2**31 - 1])
@pytest.mark.parametrize(
    ("problem", "name", "message"),
    [
        (EMBEDDING, "token_ids", "outside the vocabulary"),
        (EXPERTS, "expert_ids", "expert that does not exist"),
        (ROTARY, "positions", "outside the rotary table"),
        (ROTARY, "slots", "slot is outside"),
        (ATTENTION, "block_tables", "block outside"),
        (ATTENTION, "context_lens", "lengths do not fit"),
        (ATTENTION, "query_starts", "lengths do not fit"),
    ],
)
def test_indices_are_checked_each_time_a_replay_runs(problem, name, message, value):
    case = make_case(problem, [3])
    call = Call(bind(problem, *case.constants), tuple(case.arguments.values()))
    replay = record([call], device())
    replay()
    holder = vars(case.arguments["batch"]) if "batch" in case.arguments else case.arguments
    holder[name][0] = value
    with pytest.raises(AccelError, match=message):
        replay()


@pytest.mark.parametrize(
    ("problem", "words"),
    [
        (replace(LINEAR, dtype="float16", format="nf3"), ["float16", "nf3"]),
        (replace(ROTARY, head_dim=7, cache_dtype="int8"), ["int8", "even"]),
        (replace(ATTENTION, latent_dim=9, heads=5), ["value of 9", "evenly"]),
    ],
)
def test_every_objection_is_given(problem, words):
    reasons = KERNEL[problem.op].refusals(problem, device())
    assert all(word in reason for word, reason in zip(words, reasons, strict=True))
