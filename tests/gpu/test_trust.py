"""What a load does when the device, a kernel or a graph is not to be trusted."""

from dataclasses import replace
from functools import partial

import pytest
import torch

import accel
from accel.engine.runner.fusion import Fuser, fusion_fault
from accel.kernels.portable import portable_kernels
from accel.kernels.reference import reference_kernel
from accel.registry.kernels import KernelPicker
from accel.spi import Call, Fusion, LaunchError, NormProblem, Replay, run_calls
from tests import plugins
from tests.gpu.cards import card, registry_of
from tests.tiny import assert_matches_transformers

NORM = NormProblem(dtype="float32", width=8, eps=1e-5)
SOUND = replace(reference_kernel(NORM, "cuda"), name="sound")
ILLEGAL = "CUDA error: an illegal memory access was encountered"


def choose_after(gpu, failure):
    first = replace(SOUND, name="first", priority=1, bind=lambda *given: failure)
    with gpu.context():
        return KernelPicker(registry_of(gpu, card(), [first, SOUND]), card()).choose(NORM)


def raising(error):
    def call(*arguments, **options):
        raise error

    return call


def test_a_kernel_that_kills_the_device_is_named_and_no_other_is_blamed(gpu):
    def kill(*arguments):
        gpu.ops[torch.ops.aten.ones.default] = raising(RuntimeError(ILLEGAL))
        raise RuntimeError(f"{ILLEGAL}\nCompile with TORCH_USE_CUDA_DSA")

    assert choose_after(gpu, raising(RuntimeError("too many threads"))).kernel.name == "sound"
    with pytest.raises(LaunchError) as failure:
        choose_after(gpu, kill)
    (finding,) = failure.value.findings
    assert finding.code == "device-lost"
    assert finding.message.endswith(f"the norm kernel first: RuntimeError: {ILLEGAL}.")


def test_a_full_device_is_no_fault_of_a_kernel(gpu):
    with pytest.raises(torch.OutOfMemoryError):
        choose_after(gpu, raising(torch.OutOfMemoryError()))


def load(folder, record, kernels=None, **backend):
    offered = [
        replace(kernel, capturable=True, pads_prompts=True, layout=None)
        for kernel in portable_kernels("toy")
    ]
    replay = record and Replay(record=record, prompt_tokens=lambda device: 32)
    backends = [plugins.toy_backend(replay=replay, **backend)]
    registry = plugins.registry_of(backends=backends, kernels=[*offered, *(kernels or ())])
    return accel.LLM(folder, registry=registry, max_num_seqs=4, max_num_batched_tokens=64)


def whole(calls, device):
    return partial(run_calls, calls)


def with_ids_of_the_recording(calls, device):
    (op, (first, *rest)), *others = calls
    stale = first.clone() if first.dtype == torch.int32 else first
    return partial(run_calls, [(op, (stale, *rest)), *others])


def short_in_one_size(calls, device):
    return partial(run_calls, calls[:-1] if len(calls[0].args[0]) == 16 else calls)


@pytest.mark.parametrize(
    ("record", "words"),
    [
        (whole, None),
        (with_ids_of_the_recording, "a replay of 32 tokens differs from the eager step"),
        (short_in_one_size, "a replay of 16 tokens differs from the eager step"),
    ],
)
def test_a_replay_that_differs_from_its_eager_step_never_serves(tiny_llama, record, words):
    llm = load(tiny_llama, record)
    said = [finding.message for finding in llm.findings if finding.code == "replay-unavailable"]
    assert (llm.replays, [words in each for each in said]) == (not words, [True] * bool(words))
    assert_matches_transformers(llm, tiny_llama, lengths=(12, 3, 9))


def test_a_step_too_large_for_the_device_fails_at_load(tiny_llama):
    def bind(problem, device, *constants):
        op = reference_kernel(problem, "toy").bind(problem, device, *constants)
        return lambda x, *rest: (raising(torch.OutOfMemoryError()) if len(x) > 50 else op)(x, *rest)

    hungry = replace(SOUND, name="hungry", backend="toy", priority=99, bind=bind)
    with pytest.raises(LaunchError, match="ran out of memory while loading"):
        load(tiny_llama, None, [hungry], free_memory=lambda device: device.free_memory)


def test_prompts_stay_out_of_graphs_unless_the_paged_kernels_ask_for_them(tiny_llama):
    sizes = []

    def record(calls, device):
        sizes.append(len(calls[0].args[0]))
        return whole(calls, device)

    (rotary,) = (kernel for kernel in portable_kernels("toy") if kernel.op == "rotary")
    llm = load(tiny_llama, record, [replace(rotary, name="old", priority=99, pads_prompts=False)])
    assert llm.replays and sizes == [4, 2, 1]


def test_a_fusion_that_writes_the_cache_wrongly_is_a_fault():
    x, cache = torch.zeros(2, 8), torch.ones(50, 1, 2, 8)
    calls = [Call(lambda x, cache: cache[1, 0].copy_(x), (x, cache))]
    assert not fusion_fault(Fusion(1, lambda: cache[1, 0].copy_(x), "right"), calls, 0.01)
    assert fusion_fault(Fusion(1, lambda: None, "lost"), calls, 0.01)


@pytest.mark.parametrize("factor", [4, 5])
def test_a_fusion_is_used_only_if_it_gives_what_its_calls_do(factor):
    class Double:
        def __call__(self, x, out):
            out.copy_(2 * x)

        def fuse(self, calls):
            (x, middle), (_, out) = calls[0].args, calls[-1].args
            run = lambda: (middle.copy_(2 * x), out.copy_(factor * x))  # noqa: E731
            return Fusion(2, run, "twice") if len(calls) > 1 else None

    x, middle, out = torch.zeros(3, 2, 20)
    fuser = Fuser(card(torch_device="cpu"), "float32")
    calls = fuser([Call(Double(), (x, middle)), Call(Double(), (middle, out))])
    assert (len(calls), len(fuser.findings)) == ((1, 0) if factor == 4 else (2, 1))
    x.fill_(1)
    run_calls(calls)
    assert out.unique().tolist() == [4]
