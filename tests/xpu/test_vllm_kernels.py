"""vllm-xpu-kernels, over a stand-in. `make test-intel` holds that to the real package."""

from dataclasses import replace

import pytest
import torch

from accel.kernels.ops import make_case
from accel.lowbit.formats import FORMATS
from accel.spi import FP8_CACHE, AttentionProblem, RotaryProblem
from accel.testing.conformance.trials import Trials
from tests.support.strict_device import StrictDevice
from tests.tiny import load_oracle, save_llama
from tests.validation.machines import changed
from tests.xpu import vllm_stand_in
from tests.xpu.machines import A770, B580, VLLM_KERNELS, machine
from tests.xpu.stand_ins import INT4_OP, device_of, int4_matmul
from tests.xpu.test_kernels import INT4, distance, faults, int4_oracle, kernel, load

PAGED = {"heads": 4, "kv_heads": 2, "head_dim": 64, "block_size": 64}
ATTENTION = AttentionProblem(dtype="float16", cache_dtype="float16", scale=0.1, **PAGED)


def with_package(gpu=B580, version="0.1.13.1", torch_version="2.13.0+xpu"):
    packages = {VLLM_KERNELS: version, "triton-xpu": None}
    return changed(machine(gpu), packages=packages, torch={"version": torch_version})


@pytest.fixture
def gpu():
    return StrictDevice(ops={INT4_OP: int4_matmul})


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    shape = {"num_attention_heads": 2, "num_key_value_heads": 1, "attention_bias": True}
    return save_llama(tmp_path_factory.mktemp("llama"), dtype=torch.float16, **shape)


def test_a_model_in_graphs_matches_transformers(gpu, llama):
    with vllm_stand_in.installed():
        llm = load(gpu, llama, with_package(), low_bit="sym_int4")
        assert distance(llm, int4_oracle(llama)) < 0.005
    assert (llm.kernels["attention"], llm.kernels["rotary"]) == ("vllm-flash", "torch-finite")
    assert llm.kernels["linear"] == "torch-tiles+vllm-int4" and gpu.replayed


@pytest.mark.parametrize("schema", ["q_scale", "no q_scale"])
@pytest.mark.parametrize("changes", [{"cache_dtype": FP8_CACHE}, {"window": 20, "sinks": True}])
def test_attention_on_hostile_steps(gpu, schema, changes):
    older = vllm_stand_in.ATTENTION.replace("Tensor? q_scale, ", "")
    problem, device = replace(ATTENTION, **changes), device_of(with_package())
    trials = Trials(kernel("attention", "vllm-flash"), problem, device, FORMATS)
    schemas = {"q_scale": vllm_stand_in.ATTENTION, "no q_scale": older}
    with vllm_stand_in.installed(schema=schemas[schema]), gpu.context():
        found = {where: trial() for where, trial in trials.usual() + trials.hostile(gpu.replay)}
    assert found and not {where: each for where, each in found.items() if each}


def test_drafts_go_to_the_decode_kernel(gpu):
    with vllm_stand_in.installed() as calls:
        assert faults(gpu, "vllm-flash", ATTENTION, (3, 1, 40), device_of(with_package())) == []
    assert [(len(call.seqused_k), call.max_seqlen_q) for call in calls] == [(4, 1), (1, 40)]


def test_an_overflow_stays_among_the_keys_and_out_of_the_values():
    problem = RotaryProblem(dtype="float16", cache_dtype="float16", **PAGED)
    case = make_case(problem, (1,))
    _, key, value, key_cache, value_cache, _ = case.arguments.values()
    key[:], value[:, 0], value[:, 1] = torch.nan, torch.nan, torch.inf
    key_cache[:] = value_cache[:] = 0
    device = replace(device_of(with_package()), torch_device="cpu")
    with vllm_stand_in.installed():
        kernel("rotary", "torch-finite").bind(problem, device, *case.constants)(
            *case.arguments.values()
        )
    assert value_cache.isfinite().all() and key_cache.isnan().any()


@pytest.mark.parametrize(
    ("name", "format"),
    [("vllm-int4", "sym_int4_g128"), ("vllm-fp8", "fp8_e4m3"), ("vllm-fp8", "fp8_e5m2")],
)
def test_matmuls(gpu, name, format):
    problem = replace(INT4, format=format, in_features=256)
    with vllm_stand_in.installed():
        assert faults(gpu, name, problem, (5,), device_of(with_package(A770))) == []


@pytest.mark.parametrize(
    ("snapshot", "changes", "reason"),
    [
        (with_package(A770), {}, "needs sub-groups of 16"),
        (with_package(version="0.1.16.2"), {}, "matches torch"),
        (with_package(), {"soft_cap": 50.0}, "does not implement soft-cap"),
        (with_package(), {"head_dim": 512}, "not compiled for heads of 512"),
        (with_package(B580, "0.1.16.2", "2.14.0+xpu"), {"head_dim": 512}, None),
    ],
)
def test_refusals(snapshot, changes, reason):
    problem = replace(ATTENTION, **changes)
    reasons = kernel("attention", "vllm-flash").refusals(problem, device_of(snapshot))
    assert [reason in each for each in reasons] == [True] * bool(reason)


def test_a_build_without_the_shape_is_dropped_and_never_falls_back_to_its_own_loop(gpu, llama):
    def not_compiled(call):
        raise RuntimeError("Paged decode kernel not compiled for this configuration.")

    with vllm_stand_in.installed(not_compiled):
        llm = load(gpu, llama, with_package())
    assert (llm.kernels["attention"], llm.kernels["rotary"]) == ("torch-sdpa", "torch")
    assert any("not compiled" in each.evidence.get("faults", "") for each in llm.findings)
    assert distance(llm, load_oracle(llama)) < 0.005
