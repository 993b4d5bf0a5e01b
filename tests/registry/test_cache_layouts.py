"""Kernels that need a cache of their own, and a call before each step."""

from dataclasses import replace

import pytest

import accel
from accel.kernels.portable import portable_kernels
from accel.kernels.reference import reference_kernel
from accel.spi import CacheLayout, Kernel
from tests import tiny
from tests.plugins import registry_of, toy_backend

LAYOUT = CacheLayout(name="library", block_size=64, token_major=True, finite=True)


class LibraryOp:
    """The reference, held to what such a library demands."""

    def __init__(self, problem, device, *constants):
        self.op = reference_kernel(problem, "toy").bind(problem, device, *constants)
        self.prepared, self.calls, self.lengths = 0, 0, None

    def prepare(self, batch):
        self.prepared += 1
        self.lengths = list(batch.host_context_lens)

    def __call__(self, *arguments):
        self.calls += 1
        (batch,) = (each for each in arguments if hasattr(each, "slots"))
        assert self.lengths == list(batch.host_context_lens)
        for cache in (each for each in arguments if getattr(each, "ndim", 0) == 4):
            assert cache.shape[2] == 64 and cache.transpose(1, 2).is_contiguous()
            assert cache.isfinite().all()
        self.op(*arguments)


def load(folder, **attention):
    bound = []

    def bind(*given):
        bound.append(LibraryOp(*given))
        return bound[-1]

    rotary = Kernel(
        name="library", op="rotary", backend="toy", bind=bind, priority=99, cache=LAYOUT
    )
    kernels = [rotary, replace(rotary, op="attention", **attention), *portable_kernels("toy")]
    kernels = [replace(kernel, layout=None) for kernel in kernels]
    registry = registry_of(backends=[toy_backend()], kernels=kernels)
    return accel.LLM(folder, registry=registry, strict=True, kv_cache_tokens=256), bound


def test_a_group_gets_its_block_size_and_layout_and_prepares_once_a_step(tiny_llama):
    llm, bound = load(tiny_llama)
    assert (llm.kernels["rotary"], llm.kernels["attention"]) == ("library", "library")
    tiny.assert_matches_transformers(llm, tiny_llama, lengths=(12, 70), max_tokens=6)
    assert (bound[-1].prepared, bound[-1].calls) == (6, 12)


@pytest.mark.parametrize(
    "flaw",
    [
        {"objections": lambda *given: ["is too old"]},
        {"bind": lambda *given: lambda *arguments: None},
    ],
)
def test_a_group_is_dropped_as_one(tiny_llama, flaw):
    llm, _ = load(tiny_llama, **flaw)
    assert (llm.kernels["rotary"], llm.kernels["attention"]) == ("torch", "torch-sdpa")
    assert ("kernel-self-test-failed" in [f.code for f in llm.findings]) == ("bind" in flaw)
    tiny.assert_matches_transformers(llm, tiny_llama, lengths=(12, 70))
