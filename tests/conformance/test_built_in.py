"""The built-in backends, by the same kit as an outsider's."""

import dataclasses
import sys
from dataclasses import replace

import pytest

from accel import spi
from accel.kernels.ops import OPS, definition_of, variants
from accel.kernels.portable import FEATURES, portable_kernels
from accel.lowbit.formats import FORMATS
from accel.testing.supervisor import Status
from accel_cuda.kernels import kernels as cuda_kernels
from tests.conformance.running import failures, outcomes
from tests.gpu import cards
from tests.plugins import registry_of, toy_backend
from tests.support.interpreter import interpret_on
from tests.support.strict_device import StrictDevice
from tests.validation.machines import changed
from tests.xpu import machines, stand_ins

DTYPES = ("float32", "float16", "bfloat16")


def test_the_kit_knows_every_op_feature_and_format():
    kinds = [kind for kind in vars(spi).values() if dataclasses.is_dataclass(kind)]
    kinds = [kind for kind in kinds if issubclass(kind, spi.Problem) and hasattr(kind, "op")]
    assert {kind.op for kind in kinds} == set(OPS)
    for kind in kinds:
        named = variants(kind.op, "float32", FORMATS)
        problems = [problem for each in named.values() for problem in each]
        for feature in FEATURES[kind.op]:
            assert all(feature in problem.features for problem in named[feature])
        assert (FORMATS.keys() <= named.keys()) == definition_of(kind.op).has_weights
        # So a field that is added to a problem cannot go untested.
        for field in dataclasses.fields(kind):
            assert any(getattr(each, field.name) != field.default for each in problems), field.name


@pytest.mark.parametrize(
    "sections",
    [
        ("discovery", "refusals", "kernels", "model", "replay", "collectives"),
        pytest.param(("sizes",), marks=pytest.mark.full),
    ],
)
def test_the_cpu_backend_conforms_with_no_reference_kernel(cli, sections):
    outcome = cli("conform", "--device", "cpu", "--json", *(f"--only={each}" for each in sections))
    report = outcome.json
    others = {check["name"]: check for check in report["checks"] if check["status"] != "passed"}
    # The engine applies them itself. Only a device graph gains from a kernel that does.
    assert others.keys() <= {"kernels/sample/native/float32/adjustments"}, others
    assert (outcome.status, report["failed"], report["skipped"]) == (0, 0, len(others))
    assert report["passed"] == len(report["checks"]) - len(others)
    assert {(cell["op"], cell["kernel"]) for cell in report["matrix"]} == {
        (op, "native") for op in OPS
    }


@pytest.fixture
def cuda(monkeypatch):
    """Gives the CUDA backend's plugins, with the strict device for a card."""
    gpu = StrictDevice(ops=cards.CUDA_OPS)
    interpret_on(gpu, monkeypatch)
    registry = cards.registry_of(gpu, cards.card(), cuda_kernels())
    return lambda: registry


@pytest.mark.full
def test_cuda_kernels_refuse_honestly(cuda):
    assert failures(outcomes(cuda, "refusals", "discovery/devices", "discovery/memory")) == {}


def test_some_cuda_kernels(cuda):
    """The interpreter is slow, so this takes one of Triton's kernels and several of torch's."""
    some = ["torch-int4", "torch-fp8/float16", "triton/float16/route/plain"]
    some += ["torch/float16/plain", "torch-sdpa/float16/window"]
    only = [f"kernels/{each}" for each in some]
    assert failures(outcomes(cuda, "refusals/reasons", "refusals/torch-int4", *only)) == {}


@pytest.mark.full
def test_torchs_kernels_at_large_sizes():
    """On the host: the strict device would fill a large cache, and the interpreter take hours."""
    device = replace(cards.card(torch_device="cpu"), backend="toy", dtypes=("bfloat16",))
    registry = registry_of(
        backends=[toy_backend(devices=[device])], kernels=portable_kernels("toy")
    )
    only = (f"sizes/{variant}" for variant in ("plain", "sym_int4", "window", "delta-rule"))
    assert failures(outcomes(lambda: registry, *only)) == {}


@pytest.mark.full
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("op", OPS)
@pytest.mark.timeout(1800)  # the interpreter takes minutes over the experts
def test_every_cuda_kernel(cuda, op, dtype):
    results = outcomes(cuda, f"kernels/{op}/{dtype}")
    assert failures(results) == {}
    assert not [path for path in results if "/reference/" in path]


@pytest.mark.parametrize(
    "only",
    [
        "onednn-int4",
        *(pytest.param(f"ipex/{dtype}", marks=pytest.mark.full) for dtype in DTYPES[1:]),
    ],
)
def test_the_xpu_backends_own_kernels(monkeypatch, only):
    gpu = StrictDevice(ops={stand_ins.INT4_OP: stand_ins.int4_matmul})
    monkeypatch.setitem(sys.modules, "intel_extension_for_pytorch", stand_ins.ipex_module(gpu))
    monkeypatch.delitem(sys.modules, "accel_xpu.ipex", raising=False)
    arc = changed(machines.machine(machines.A770), packages={machines.IPEX: "2.13.10+xpu"})
    registry = stand_ins.registry_on(gpu, stand_ins.device_of(arc))
    try:
        assert failures(outcomes(lambda: registry, f"kernels/{only}")) == {}
    finally:
        sys.modules.pop("accel_xpu.ipex", None)


def test_the_reference_is_checked_on_a_device_where_it_would_take_over():
    gpu = StrictDevice()
    registry = cards.registry_of(gpu, cards.card(), [])
    results = outcomes(lambda: registry, "rotary/float16/latent", "attention/float16/window")
    assert {path.split("/")[2]: each.status for path, each in results.items()} == {
        "reference": Status.PASSED
    }


def test_a_kernel_that_reads_the_host_lists_may_not_claim_to_be_capturable():
    sdpa = replace(cards.cuda_kernel("attention", "torch-sdpa"), capturable=True)
    registry = cards.registry_of(StrictDevice(), cards.card(), [sdpa])
    (detail,) = failures(outcomes(lambda: registry, "kernels/attention/float16/window")).values()
    assert "on a replay on new inputs" in detail
