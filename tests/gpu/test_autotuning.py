"""Autotuning, on a clock that only the kernels move."""

from dataclasses import replace
from functools import partial

import pytest
import torch

from accel.kernels import timing
from accel.kernels.ops import make_case
from accel.kernels.reference import reference_kernel
from accel.registry import timings
from accel.registry.kernels import KernelPicker
from accel.spi import AttentionProblem, Kernel, LinearProblem, Replay, run_calls
from tests.gpu.cards import card, registry_of

LINEAR = LinearProblem(dtype="float32", format="sym_int4", in_features=32, out_features=8)
ATTENTION = AttentionProblem(
    dtype="float32",
    cache_dtype="float32",
    heads=1,
    kv_heads=1,
    head_dim=8,
    block_size=16,
    scale=0.3,
)
HOST = card(torch_device="cpu")


class Field:
    """Kernels that compute what the reference does, in as many seconds as they are told to take."""

    def __init__(self, gpu):
        self.gpu, self.now, self.kernels, self.ran = gpu, 0.0, [], []

    def enter(self, name, seconds, layout="shared", op="linear", capturable=True, spoil=None):
        def bind(problem, device, *constants):
            reference = reference_kernel(problem, device.backend).bind(problem, device, *constants)

            def run(*arguments):
                self.now += seconds(len(arguments[0]))
                self.ran.append(name)
                reference(*arguments)
                if spoil:
                    spoil(arguments[-1])

            return run

        self.kernels.append(
            Kernel(
                name=name,
                op=op,
                backend="cuda",
                bind=bind,
                priority=-len(self.kernels),
                capturable=capturable,
                layout=layout,
            )
        )

    def picker(self, device=HOST, **options):
        return KernelPicker(registry_of(self.gpu, device, self.kernels), device, **options)

    def serving(self, picker, problem, *steps):
        """The kernel that runs each step."""
        self.ran.clear()
        picker.choose(problem)
        self.ran.clear()
        for query_lens in steps:
            case = make_case(problem, query_lens)
            picker.bind(problem, *case.constants)(*case.arguments.values())
        return self.ran


@pytest.fixture
def field(gpu, monkeypatch):
    field = Field(gpu)
    monkeypatch.setattr(timing, "perf_counter", lambda: field.now)
    # This clock has no noise and no cache, so one call says it all.
    for name in ("_MOST_COPIES", "_ROUNDS", "_RUNS_A_ROUND"):
        monkeypatch.setattr(timing, name, 1)
    return field


def test_the_faster_kernel_wins_each_shape_class(field):
    field.enter("narrow", lambda tokens: tokens)
    field.enter("wide", lambda tokens: 40)
    picker = field.picker()
    served = field.serving(picker, LINEAR, [1], [32], [33], [300])
    assert served == ["narrow", "narrow", "wide", "wide"]
    assert picker.names() == {"linear": "narrow+wide"}
    assert picker.choose(LINEAR).seconds["up to 16 tokens"] == {"narrow": 16, "wide": 40}
    assert picker.findings() == []


def test_one_layout_takes_every_class_so_that_weights_are_kept_once(field):
    field.enter("narrow", lambda tokens: tokens, layout="a")
    field.enter("wide", lambda tokens: 20, layout="b")
    assert field.serving(field.picker(), LINEAR, [1], [300]) == ["wide", "wide"]


@pytest.mark.parametrize(("seconds", "winner"), [(0.98, "first"), (0.9, "second")])
def test_a_near_tie_goes_by_priority(field, seconds, winner):
    field.enter("first", lambda tokens: 1)
    field.enter("second", lambda tokens: seconds)
    assert field.picker().choose(LINEAR).kernel.name == winner


def test_a_kernel_without_a_layout_keeps_its_priority(field):
    field.enter("slow", lambda tokens: 9, layout=None)
    field.enter("fast", lambda tokens: 1)
    assert field.picker().choose(LINEAR).kernel.name == "slow"


@pytest.mark.parametrize("options", [{"self_test": False}, {"forced": {"linear": "slow"}}])
def test_a_plan_or_a_forced_kernel_has_no_race(field, options):
    field.enter("slow", lambda tokens: 9)
    field.enter("fast", lambda tokens: 1)
    assert field.picker(**options).choose(LINEAR).kernel.name == "slow"
    assert "fast" not in field.ran


def wrong_on_prompts(out):
    out *= 1 + (len(out) > 64)


def fails_on_prompts(out):
    if len(out) > 64:
        raise RuntimeError("out of shared memory")


@pytest.mark.parametrize(
    ("spoil", "fault"),
    [
        (wrong_on_prompts, "up to 128 tokens: out differs"),
        (fails_on_prompts, "up to 128 tokens: RuntimeError: out of shared memory"),
        (torch.Tensor.zero_, "out differs"),
    ],
)
def test_a_fast_but_broken_kernel_is_dropped_with_a_finding(field, spoil, fault):
    field.enter("sound", lambda tokens: 9)
    field.enter("broken", lambda tokens: 1, spoil=spoil)
    picker = field.picker()
    assert picker.choose(LINEAR).kernel.name == "sound"
    (finding,) = picker.findings()
    assert finding.code == "kernel-self-test-failed"
    assert finding.evidence["faults"].startswith(fault)


def test_when_every_racer_fails_the_next_kernel_runs(field):
    field.enter("first", lambda tokens: 1, spoil=fails_on_prompts)
    field.enter("plain", lambda tokens: 1, layout=None)
    field.enter("second", lambda tokens: 1, spoil=wrong_on_prompts)
    choice = field.picker().choose(LINEAR)
    assert (choice.kernel.name, set(choice.refused)) == ("plain", {"first", "second"})


@pytest.mark.parametrize(
    ("slower", "options", "decoder"),
    [
        (2, {}, "recordable"),
        (2, {"eager": True}, "quick"),
        (1000, {}, "quick"),
        (10, {}, "quick"),
        (10, {"step": [ATTENTION, *[LINEAR] * 48]}, "recordable"),
    ],
)
def test_a_kernel_that_no_graph_holds_competes_on_the_whole_step(field, slower, options, decoder):
    field.enter("recordable", lambda tokens: slower * 1e-4, op="attention")
    field.enter("quick", lambda tokens: 1e-4, op="attention", capturable=False)
    field.gpu.replay = Replay(record=lambda calls, _: partial(run_calls, calls))
    picker = field.picker(**options)
    assert field.serving(picker, ATTENTION, [1, 1], [5], [5, 1]) == [decoder, "quick", "quick"]
    assert picker.choose(ATTENTION).kernel.capturable is (decoder == "recordable")


@pytest.mark.parametrize("eager", [False, True])
def test_short_calls_are_timed_in_a_graph_unless_steps_run_eagerly(gpu, field, eager):
    field.enter("first", lambda tokens: 1e-5)
    field.enter("second", lambda tokens: 1e-5)
    with gpu.context():
        field.picker(card(), eager=eager).choose(LINEAR)
    assert bool(gpu.replayed) is not eager


@pytest.mark.parametrize(
    ("unrecordable", "decoder"), [({"slow", "quick"}, "quick"), ({"quick"}, "slow")]
)
def test_a_failed_recording_drops_no_kernel(gpu, field, unrecordable, decoder):
    def record(calls, device):
        run_calls(calls)
        if field.ran[-1] in unrecordable:
            raise RuntimeError("this device has no graphs")
        return partial(run_calls, calls)

    gpu.replay = Replay(record=record)
    field.enter("slow", lambda tokens: 2e-5)
    field.enter("quick", lambda tokens: 1e-5)
    picker = field.picker()
    assert field.serving(picker, LINEAR, [1], [300]) == [decoder, "quick"]
    assert picker.findings() == []


@pytest.fixture
def rivals(field):
    """The seconds of two kernels, which a test may change."""
    seconds = {"first": 1, "second": 2}
    for name in seconds:
        field.enter(name, lambda tokens, name=name: seconds[name])
    return seconds


def test_a_later_load_takes_the_same_kernels_unless_the_card_or_the_driver_differs(field, rivals):
    def winner(**details):
        device = replace(card(torch_device="cpu", **details), identity=details["uuid"])
        return field.picker(device).choose(LINEAR).kernel.name

    assert winner(uuid="a", driver="580") == "first"
    rivals["first"] = 3
    assert winner(uuid="b", driver="580") == "first"
    assert winner(uuid="a", driver="590") == "second"
    for file in timings.cache_folder().iterdir():
        file.write_text('{"1 token": ')
    assert winner(uuid="a", driver="580") == "second"


def test_ranks_on_other_hosts_follow_the_first(field, rivals, monkeypatch, tmp_path):
    pickers = []
    for host in "ab":
        monkeypatch.setattr(timings, "cache_folder", lambda host=host: tmp_path / host)
        pickers.append(field.picker())
        pickers[-1].choose(LINEAR)
        rivals["first"] = 3
    assert [picker.names()["linear"] for picker in pickers] == ["first", "second"]
    shared = [dict(picker.timings.used) for picker in pickers]
    for picker in pickers:
        picker.adopt_timings(shared)
    assert [picker.names()["linear"] for picker in pickers] == ["first", "first"]


def test_timings_that_cannot_be_saved_are_a_warning(field, rivals, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setattr(timings, "cache_folder", lambda: tmp_path / "file" / "below")
    picker = field.picker()
    assert picker.choose(LINEAR).kernel.name == "first"
    assert [finding.code for finding in picker.findings()] == ["autotuning-not-saved"]


@pytest.mark.parametrize(("slower_by", "tokens"), [(1e-4, 512), (1e-2, 0)])
def test_short_prompts_leave_their_graphs_only_for_a_large_gain(field, slower_by, tokens):
    field.enter("recordable", lambda tokens: 1e-4 + slower_by, op="attention")
    field.enter("quick", lambda tokens: 1e-4, op="attention", capturable=False)
    field.kernels[0] = replace(field.kernels[0], pads_prompts=True)
    field.gpu.replay = replace(field.gpu.replay, record=lambda calls, _: partial(run_calls, calls))
    assert field.picker().choose(ATTENTION).recordable_tokens == tokens
