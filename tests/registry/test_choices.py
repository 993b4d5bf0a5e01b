from dataclasses import replace

import pytest

from accel.kernels.ops.linear import bind_linear
from accel.registry.devices import choose_device
from accel.registry.kernels import KernelPicker
from accel.spi import Backend, Finding, InputError, Kernel, LaunchError, LinearProblem
from tests.plugins import registry_of, toy_backend, toy_device

NO_DRIVER = Finding.error("driver-missing", "The card has no driver.")
PROBLEM = LinearProblem(dtype="float32", format="sym_int4", in_features=64, out_features=300)


@pytest.fixture
def machine():
    return registry_of(
        backends=[
            toy_backend("slow"),
            toy_backend("card", [toy_device("card", index=i) for i in (0, 1)], priority=1),
            toy_backend("broken", [], [NO_DRIVER], priority=2),
            Backend(name="crashing", discover=lambda facts: 1 / 0, priority=3),
        ]
    )


def test_auto_takes_the_best_working_backend_and_says_why(machine):
    choice = choose_device(machine, "auto", {})
    assert choice.device.label == "card:0"
    said = {finding.code: finding for finding in choice.findings}
    assert said["driver-missing"].severity == said["discovery-failed"].severity == "warning"
    assert "broken" in said["device-chosen"].message


def test_an_explicit_device_never_falls_back(machine):
    assert choose_device(machine, "CARD:1", {}).device.index == 1
    with pytest.raises(LaunchError, match="no driver"):
        choose_device(machine, "broken", {})
    with pytest.raises(LaunchError, match="card:0, card:1"):
        choose_device(machine, "card:2", {})
    for name in ("crad", "card:x", "auto:1"):
        with pytest.raises(InputError):
            choose_device(machine, name, {})


def kernel(name, priority, bind=bind_linear, **fields):
    return Kernel(name=name, op="linear", backend="toy", bind=bind, priority=priority, **fields)


def picker(*kernels, **options):
    return KernelPicker(registry_of(kernels=kernels), toy_device(), **options)


def test_every_reason_for_a_refusal_is_kept():
    picky = kernel("picky", 2, objections=lambda problem, device: ["too wide", "too old"])
    able = kernel("able", 1, features=frozenset({"bias"}))
    choice = picker(able, picky).choose(replace(PROBLEM, bias=True))
    assert choice.kernel is able
    assert choice.refused == {"picky": ("does not implement bias", "too wide", "too old")}


def swapped_nibbles(problem, device, weight, bias):
    codes = weight.parts["codes"]
    swapped = replace(weight, parts={**weight.parts, "codes": codes >> 4 | codes << 4})
    return bind_linear(problem, device, swapped, bias)


def spoiled(spoil):
    def bind(*arguments):
        linear = bind_linear(*arguments)
        return lambda x, out: (linear(x, out), spoil(x, out))

    return bind


@pytest.mark.parametrize(
    "bind, fault",
    [
        (swapped_nibbles, "out differs"),
        (spoiled(lambda x, out: out[1:, -1].fill_(float("nan"))), "out differs"),
        (spoiled(lambda x, out: x.zero_()), "changed its input x"),
        (spoiled(lambda x, out: out.as_strided([out.shape[1] + 1], [1])[-1].zero_()), "outside"),
        (spoiled(lambda x, out: 1 / 0), "ZeroDivisionError"),
    ],
)
def test_a_wrong_kernel_is_dropped_with_a_finding_and_the_next_is_tried(bind, fault):
    chooser = picker(kernel("wrong", 2, bind), kernel("right", 1))
    assert chooser.choose(PROBLEM).kernel.name == "right"
    [finding] = chooser.findings()
    assert finding.code == "kernel-self-test-failed"
    assert fault in finding.evidence["faults"]


def test_the_reference_is_the_last_resort_unless_strict():
    picky = kernel("picky", 1, objections=lambda problem, device: ["too old"])
    lenient = picker(picky)
    assert lenient.choose(PROBLEM).kernel.name == "reference"
    assert "too old" in lenient.findings()[0].evidence["linear"]
    with pytest.raises(LaunchError, match="picky: too old"):
        picker(picky, strict=True).choose(PROBLEM)


def test_a_forced_kernel_is_used_or_fails_with_its_reasons():
    kernels = kernel("best", 3), kernel("wrong", 2, swapped_nibbles), kernel("last", 1)
    assert picker(*kernels, forced={"linear": "last"}).choose(PROBLEM).kernel.name == "last"
    with pytest.raises(LaunchError, match="failed its self-test"):
        picker(*kernels, forced={"linear": "wrong"}).choose(PROBLEM)
    with pytest.raises(InputError, match="best, wrong, last, reference"):
        picker(*kernels, forced={"linear": "nope"}).choose(PROBLEM)
