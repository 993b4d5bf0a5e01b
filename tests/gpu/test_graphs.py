"""The order of a capture, against a stand-in for `torch.cuda` that keeps a log."""

import gc
import weakref
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch

from accel.kernels import graphs
from accel.spi import Call, LaunchError
from accel_cuda.runtime import REPLAY
from tests.gpu.cards import card

DEVICE = card(torch_device="cuda:0")


@pytest.fixture
def runtime(monkeypatch):
    state = SimpleNamespace(log=[], stream="usual", capturing=False, pools=[], invalidated=False)

    @contextmanager
    def stream(entered):
        before, state.stream = state.stream, entered.name
        try:
            yield
        finally:
            state.stream = before

    @contextmanager
    def graph(graph, pool, stream, capture_error_mode):
        assert (stream.name, capture_error_mode) == ("side", "thread_local")
        state.pools.append(pool or object())
        graph.pool = lambda used=state.pools[-1]: used
        state.capturing = True
        yield
        state.capturing = False
        if state.invalidated:
            raise RuntimeError("operation failed due to a previous error during capture")

    monkeypatch.setattr(torch.cuda, "Stream", lambda device: SimpleNamespace(name="side"))
    monkeypatch.setattr(torch.cuda, "stream", stream)
    monkeypatch.setattr(torch.cuda, "graph", graph)
    replay = lambda: state.log.append("replay")  # noqa: E731
    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: SimpleNamespace(replay=replay))
    yield state
    graphs._capture_stream.cache_clear()


def test_nothing_runs_on_the_capture_stream_outside_a_capture(runtime):
    """Its cuBLAS workspace would go with the first graph to be destroyed: pytorch#193402."""

    def op():
        runtime.log.append((runtime.stream, runtime.capturing, gc.isenabled()))

    REPLAY.record([Call(op, ())], DEVICE)()
    assert runtime.log == [("usual", False, True), ("side", True, False), "replay"]


def test_live_graphs_share_a_pool_and_a_dead_pool_is_never_used_again(runtime):
    recorded = [REPLAY.record([], DEVICE) for _ in range(2)]
    recorded.clear()
    REPLAY.record([], DEVICE)
    first, second, third = runtime.pools
    assert first is second is not third


def test_a_graph_keeps_its_tensors_alive(runtime):
    tensor = torch.zeros(1)
    alive, replay = weakref.ref(tensor), REPLAY.record([Call(id, (tensor,))], DEVICE)
    del tensor
    assert alive() is not None
    del replay
    assert alive() is None


@pytest.mark.parametrize("invalidated", [False, True])
def test_a_failed_capture_gives_its_true_cause(runtime, invalidated):
    """Only one that torch has been able to end leaves the process fit to run eagerly."""

    def op():
        if runtime.capturing:
            runtime.invalidated = invalidated
            raise RuntimeError("operation not permitted when stream is capturing")

    with pytest.raises(
        LaunchError if invalidated else RuntimeError, match="not permitted"
    ) as error:
        REPLAY.record([Call(op, ())], DEVICE)
    assert ("--enforce-eager" in str(error.value)) == invalidated
    assert runtime.stream == "usual" and gc.isenabled()
