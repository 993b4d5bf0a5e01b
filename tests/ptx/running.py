"""What the tests run in the child process: kernels and models, on the PTX executor."""

from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from unittest import mock

import pytest
import torch

from accel.engine.runner.fusion import Fuser
from accel.kernels.check import check_case, padded_prompt_case
from accel.kernels.ops import make_case
from accel.lowbit.formats import FORMATS
from accel.settings import Settings
from accel.spi import (
    ActivationProblem,
    Call,
    LinearProblem,
    NormProblem,
    RotaryProblem,
    SampleProblem,
    run_calls,
)
from accel.testing.conformance.subject import Subject
from accel.testing.conformance.trials import Trials
from accel_cuda.kernels import kernels
from tests.gpu.cards import SHARED_KIB, card, cuda_kernel, registry_of
from tests.support.ptx.driver import PtxDriver
from tests.support.strict_device import StrictDevice

#: Hopper has its own tensor-core instructions, and Ada those of the other recent cards.
ARCHITECTURES = [90, 89, *(pytest.param(each, marks=pytest.mark.full) for each in (75, 120))]


def half_of(architecture):
    return "bfloat16" if architecture >= 80 else "float16"


@contextmanager
def on_card(architecture, gpu=None, executes=True):
    with PtxDriver(architecture, SHARED_KIB[architecture] * 1024, gpu, executes).active() as driver:
        yield driver


def triton_only():
    """torch's kernels run only what Triton's refuse, and autotuning has nothing to time."""
    offered = [kernel for kernel in kernels() if kernel.name != "triton-tiles"]
    return [replace(kernel, layout=None) for kernel in offered]


def kernel_faults(architecture, name, problem, steps, hostile=False, ignores_barriers=False):
    """What a kernel gets wrong in each step."""
    device, kernel = card(architecture, "cpu"), cuda_kernel(problem.op, name)
    with on_card(architecture) as driver:
        driver.ignores_barriers = ignores_barriers
        faults = [
            f"{fault}, on {step}"
            for step in steps
            for fault in check_case(
                kernel, problem, device, make_case(problem, step[0], past_lens=step[1])
            )
        ]
        for where, trial in Trials(kernel, problem, device, FORMATS).hostile(None) * hostile:
            faults += [f"{fault}, {where}" for fault in trial()]
    assert driver.launches
    return faults


def fused_launches(architecture, tokens):
    """The launches of a layer's second half once it is fused, and the fuser's findings."""
    dtype, device = half_of(architecture), card(architecture, "cpu")
    linear = partial(LinearProblem, dtype=dtype, format="sym_int4", bias=True)
    problems = [
        linear(in_features=2048, out_features=160),
        NormProblem(dtype=dtype, width=160, eps=1e-5),
        linear(in_features=160, out_features=2 * 76),
        ActivationProblem(dtype=dtype, width=76, function="gelu-tanh"),
    ]
    x, update, residual, normed, gate_up, activated = (
        torch.zeros(tokens, width, dtype=getattr(torch, dtype))
        for width in (2048, 160, 160, 160, 2 * 76, 76)
    )
    arguments = (x, update), (residual, update, normed), (normed, gate_up), (gate_up, activated)
    calls = [
        Call(cuda_kernel(p.op, "triton").bind(p, device, *make_case(p, [1]).constants), own)
        for p, own in zip(problems, arguments, strict=True)
    ]
    return _fuse(architecture, calls)


def fused_rotary_launches(architecture, heads, kv_heads, head_dim, unrotated):
    """Likewise for the QKV matmul and the rotation, in a step that writes to the first blocks."""
    dtype, device, tokens = half_of(architecture), card(architecture, "cpu"), 9
    widths = [count * head_dim for count in (heads, kv_heads, kv_heads)]
    sizes = {"heads": heads, "kv_heads": kv_heads, "head_dim": head_dim, "unrotated": unrotated}
    problems = [
        LinearProblem(
            dtype=dtype, format="sym_int4", bias=True, in_features=2048, out_features=sum(widths)
        ),
        RotaryProblem(dtype=dtype, cache_dtype=dtype, block_size=16, **sizes),
    ]
    cases = [make_case(problem, [tokens]) for problem in problems]
    (x, _), (*_, key_cache, value_cache, batch) = (case.arguments.values() for case in cases)
    batch.slots.copy_(torch.arange(tokens))
    out = x.new_zeros(tokens, sum(widths))
    inputs = (part.unflatten(1, (-1, head_dim)) for part in out.split(widths, 1))
    arguments = (x, out), (*inputs, key_cache, value_cache, batch)
    calls = [
        Call(cuda_kernel(p.op, "triton").bind(p, device, *case.constants), own)
        for p, case, own in zip(problems, cases, arguments, strict=True)
    ]
    return _fuse(architecture, calls)


def _fuse(architecture, calls):
    with on_card(architecture) as driver:
        fuser = Fuser(card(architecture, "cpu"), half_of(architecture))
        fused = fuser(calls)
        driver.launches.clear()
        run_calls(fused)
    return [name for name, _, _ in driver.launches], [dict(f.evidence) for f in fuser.findings]


def padded_faults(problem):
    case, kernel = padded_prompt_case(problem, FORMATS), cuda_kernel(problem.op, "triton")
    with on_card(90):
        return check_case(kernel, problem, card(90, "cpu"), case)


def sampled(logits, rules, draws):
    """The sampler's tokens and finite flags, for each row's temperature, top-k, top-p and min-p."""
    problem = SampleProblem(dtype="float32", vocab_size=logits.shape[1], adjusts=True)
    _, sampling, adjustments, out, finite = make_case(problem, [len(logits)]).arguments.values()
    fields = sampling.temperature, sampling.top_k, sampling.top_p, adjustments.min_p
    for field, values in zip(fields, zip(*rules, strict=True), strict=True):
        field[:] = torch.tensor(values)
    sampling.uniform[:], adjustments.repetition_penalty[:] = draws, 1
    adjustments.biased[:] = adjustments.masked[:] = 0
    with on_card(90):
        sample = cuda_kernel("sample", "triton").bind(problem, card(90, "cpu"))
        sample(logits, sampling, adjustments, out, finite)
    return out.tolist(), finite.tolist()


def model_outcome(architecture, dtype, low_bit, family, self_tests):
    """A small model against transformers, in graphs on the strict device."""
    from accel.kernels import check
    from accel.testing.conformance.models import check_model

    gpu, device = StrictDevice(), card(architecture)
    registry = registry_of(gpu, device, triton_only())
    subject = Subject(Settings(strict=True), device, lambda: registry)
    self_test = check.self_test if self_tests else lambda *arguments: []
    with on_card(architecture, gpu) as driver, mock.patch.object(check, "self_test", self_test):
        outcome = check_model(subject, dtype, low_bit, family)
    assert driver.launches
    return outcome
