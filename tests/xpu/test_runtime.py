"""The calls into `torch.xpu`, against stand-ins that are held to its real signatures."""

from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import create_autospec

import pytest
import torch

import accel_xpu
from accel.engine.runner.replay import is_eager
from accel.kernels import graphs
from accel.settings import Settings
from accel.spi import Call, LaunchError
from accel_xpu import runtime
from accel_xpu.discovery import discover
from tests.validation.machines import GiB
from tests.xpu.machines import A770, B580, facts_of, machine

FIRST, SECOND = discover(facts_of(machine(A770, B580))).devices


@pytest.fixture
def xpu(monkeypatch):
    """`xpu(name, function)` puts a function in the place of one of torch.xpu's."""

    def stand_in(name, function):
        mock = create_autospec(getattr(torch.xpu, name), side_effect=function)
        monkeypatch.setattr(torch.xpu, name, mock)
        return mock

    return stand_in


def test_the_context_makes_the_device_current(xpu):
    started = xpu("init", None)
    xpu("is_available", lambda: True)
    xpu("device_count", lambda: 2 if started.called else 4)  # a selector has hidden two
    xpu("get_device_properties", lambda index: SimpleNamespace(**(A770, B580)[index]))
    xpu("device", nullcontext)
    with runtime.context(SECOND) as current:
        assert current == 1
    with pytest.raises(LaunchError, match=r"has .*A770.* as xpu:1"):
        runtime.context(replace(SECOND, name=FIRST.name))


def test_a_torch_that_sees_no_device_is_a_clear_error(xpu):
    xpu("device_count", lambda: 0)
    with pytest.raises(LaunchError, match="sees no XPU device"):
        runtime.context(FIRST)


@pytest.mark.parametrize(
    ("answer", "free"),
    [([(9 * GiB, 16 * GiB)], 9), ([(16 * GiB, 16 * GiB)], 12), (RuntimeError("unsupported"), 12)],
    ids=["another process", "a figure that never falls", "no figure"],
)
def test_free_memory(xpu, answer, free):
    xpu("get_device_properties", lambda index: SimpleNamespace(total_memory=16 * GiB))
    xpu("memory_reserved", lambda index: 4 * GiB)
    xpu("mem_get_info", answer)
    assert runtime.free_memory(FIRST) == free * GiB


def test_graphs_need_torch_2_11():
    (backend,) = accel_xpu.accel_backends()
    older, newer = (
        replace(FIRST, details={"torch": name}) for name in ("2.10.0+xpu", "2.11.0+xpu")
    )
    assert backend.replay.objection(older) == "needs torch 2.11, and this is 2.10.0+xpu"
    assert backend.replay.objection(newer) is None


@pytest.mark.skipif(not hasattr(torch.xpu, "XPUGraph"), reason="torch has it from 2.11")
def test_a_step_is_captured_in_an_xpu_graph(xpu, monkeypatch):
    log = []
    stream = SimpleNamespace(wait_stream=lambda other: None)
    graph = SimpleNamespace(replay=lambda: log.append("replay"))
    monkeypatch.setattr(graphs, "_capture_stream", lambda device: stream)
    xpu("current_stream", lambda: stream)
    xpu("stream", nullcontext)
    xpu("XPUGraph", lambda: graph)
    capture = xpu("graph", lambda *arguments, **options: nullcontext(log.append("capture")))
    runtime.record([Call(log.append, ("op",))], FIRST)()
    assert log == ["op", "capture", "op", "replay"]
    assert capture.call_args.args == (graph,)


@pytest.mark.parametrize(
    ("settings", "eager"),
    [
        ({}, False),
        ({"tensor_parallel_size": 2}, True),
        ({"pipeline_parallel_size": 2}, True),
        ({"tensor_parallel_size": 2, "enforce_eager": False}, False),
    ],
)
def test_several_cards_run_eagerly_unless_told_otherwise(settings, eager):
    (backend,) = accel_xpu.accel_backends()
    assert is_eager(Settings(**settings), backend.replay) is eager
