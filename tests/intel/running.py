"""What the tests run in the child process that has Intel's Triton."""

from dataclasses import replace
from functools import partial
from unittest import mock

import torch

from accel.kernels.check import call_case, check_case
from accel.kernels.ops import make_case
from accel.settings import Settings
from accel.spi import ActivationProblem, Call, LinearProblem, NormProblem
from accel.spi.steps import MOST_FUSED
from accel.testing.conformance.subject import Subject
from accel_xpu.kernels import kernels
from tests.support.intel import compiler, cpu_runtime, onednn
from tests.support.intel.old_triton import compiling_for
from tests.support.strict_device import StrictDevice
from tests.xpu.machines import GPUS, machine
from tests.xpu.stand_ins import INT4_OP, device_of, registry_on

on_cpu_runtime = partial(compiling_for, "cpu", cpu_runtime.ABILITIES)


def host_device(card):
    """The card as discovery gives it, with its tensors on the host."""
    return replace(device_of(machine(GPUS[card])), torch_device="cpu")


def triton_kernels(problem, device):
    """Those that autotuning may choose."""
    own = (each for each in kernels() if each.op == problem.op and each.name.startswith("triton"))
    return [kernel for kernel in own if not kernel.refusals(problem, device)]


def _builds(card, make_calls):
    binaries = {}

    def keep(binary, *_):
        binaries[binary.hash] = binary

    with compiling_for(card, compiler.abilities(card, GPUS[card]["sub_group"]), keep):
        make_calls(host_device(card))
    return [compiler.build(binary, card) for binary in binaries.values()]


def builds(card, problem, steps):
    """The machine code of each launch that the real host code makes in these steps."""

    def make_calls(device):
        for query_lens in steps:
            case = make_case(problem, query_lens, past_lens=[300] * len(query_lens))
            for kernel in triton_kernels(problem, device):
                call_case(kernel, problem, device, case)

    return _builds(card, make_calls)


def fused_builds(card, dtype, format, width, tokens):
    """The same for a layer's second half, as a graph holds it."""
    linear = partial(LinearProblem, dtype=dtype, format=format, in_features=width)
    problems = [
        linear(out_features=width),
        NormProblem(dtype=dtype, width=width, eps=1e-5),
        linear(out_features=256),
        ActivationProblem(dtype=dtype, width=128),
    ]
    x, update, residual, normed, gate_up, activated = (
        torch.zeros(tokens, size, dtype=getattr(torch, dtype)) for size in (*[width] * 4, 256, 128)
    )
    arguments = (x, update), (residual, update, normed), (normed, gate_up), (gate_up, activated)

    def make_calls(device):
        calls = [
            Call(
                _best(problem, device).bind(problem, device, *make_case(problem, [1]).constants),
                own,
            )
            for problem, own in zip(problems, arguments, strict=True)
        ]
        for first in (0, 2):
            if fusion := calls[first].op.fuse(calls[first : first + MOST_FUSED]):
                fusion.run()

    return _builds(card, make_calls)


def _best(problem, device):
    return min(triton_kernels(problem, device), key=lambda kernel: (-kernel.priority, kernel.name))


def executed_faults(card, name, problem, steps):
    """What a kernel gets wrong in each step, as Intel's SPIR-V and with the card's tiles."""
    device, launches = host_device(card), []
    (kernel,) = (each for each in triton_kernels(problem, device) if each.name == name)

    def launch(*arguments):
        launches.append(cpu_runtime.launch(*arguments))

    with on_cpu_runtime(launch):
        cases = (make_case(problem, lengths, past_lens=past) for lengths, past in steps)
        faults = [fault for case in cases for fault in check_case(kernel, problem, device, case)]
    assert launches
    return faults


def onednn_faults(problem, tokens, swaps_nibbles=False):
    def matmul(x, codes, *rest):
        pairs = codes.view(torch.uint8)
        swapped = (pairs << 4 | pairs >> 4).view(torch.int32)
        return onednn.int4_matmul(x, swapped if swaps_nibbles else codes, *rest)

    (kernel,) = (each for each in kernels() if each.name == "onednn-int4")
    with StrictDevice(ops={INT4_OP: matmul}).context():
        device = device_of(machine(GPUS["A770"]))
        return check_case(kernel, problem, device, make_case(problem, (tokens,)))


def model_outcome(card, family):
    """A small int4 model against transformers, in graphs: the outcome, and what ran."""
    from accel.testing.conformance import models

    ran = set()

    def matmul(*arguments):
        ran.add("oneDNN")
        return onednn.int4_matmul(*arguments)

    def launch(binary, grid, *arguments):
        ran.add(binary.name)
        gpu.launch(partial(cpu_runtime.launch, binary, grid), *arguments)

    gpu, device = StrictDevice(ops={INT4_OP: matmul}), device_of(machine(GPUS[card]))
    device = replace(device, total_memory=2**28, free_memory=2**28)
    registry = registry_on(gpu, device)
    # The CPU runtime is slow, so the steps are few. The other tests do the self-tests' work.
    with (
        on_cpu_runtime(launch),
        mock.patch.multiple(models, _PROMPT_LENS=(3, 35), _OUTPUT_TOKENS=3),
        mock.patch("accel.registry.kernels.KernelPicker._faults_at_size", return_value=[]),
        mock.patch("accel.kernels.check.self_test", return_value=[]),
    ):
        subject = Subject(Settings(strict=True), device, lambda: registry)
        outcome = models.check_model(subject, "float16", "sym_int4", family)
    return outcome, ran
