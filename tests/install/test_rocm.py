"""examples/accel-rocm, installed beside the wheel. A stand-in takes the place of a ROCm torch."""

import json

import pytest

from accel.kernels.ops import OPS
from tests.install.environment import ROOT, codes

pytestmark = pytest.mark.wheel

TARGETS = ("gfx942", "gfx1100")
#: The local data share of a workgroup, on both.
SHARED_BYTES = 64 * 2**10
#: An integrated GPU that the build has no code for comes first, as it does on a Ryzen.
TORCH = {
    "__init__.py": "from torch import cuda",
    "version.py": "__version__ = '2.13.0+rocm7.2'\ncuda = None\nhip = '7.2.26015'",
    "distributed.py": """
class Backend: backend_list = ["gloo", "nccl"]
is_available = is_gloo_available = is_nccl_available = lambda: True
""",
    "cuda.py": """
from types import SimpleNamespace
TARGETS = "gfx1036", "gfx942:sramecc+:xnack-", "gfx1100"
def device_count(): return len(TARGETS)
def get_arch_list(): return ["gfx90a", "gfx942", "gfx1100"]
def mem_get_info(index): return 23 * 2**30, 24 * 2**30
def get_device_properties(index):
    return SimpleNamespace(name=f"AMD {index}", gcnArchName=TARGETS[index], total_memory=24 * 2**30,
                           multi_processor_count=48, is_integrated=int(index == 0))
""",
}


@pytest.fixture(scope="module")
def rocm_torch(tmp_path_factory):
    """The variable that puts it on the path."""
    package = tmp_path_factory.mktemp("rocm") / "torch"
    package.mkdir()
    for name, source in TORCH.items():
        (package / name).write_text(source)
    return {"PYTHONPATH": str(package.parent)}


@pytest.fixture(scope="module")
def rocm(installed):
    with installed.removing("accel-rocm", "triton"):
        installed.install(ROOT / "examples/accel-rocm", "triton")
        yield installed


@pytest.fixture(scope="module")
def cards(rocm, rocm_torch):
    backends = {each["name"]: each for each in rocm.accel("devices", **rocm_torch)["backends"]}
    return {device["details"]["target"]: device for device in backends["rocm"]["devices"]}


def test_it_stays_out_of_the_way_of_another_torch(rocm):
    assert rocm.accel("devices")["auto"] == "cpu:0"


def test_it_finds_the_cards_that_torch_has_code_for(cards):
    found = {target: (card["label"], card["torch_device"]) for target, card in cards.items()}
    assert found == {"gfx942": ("rocm:1", "cuda:1"), "gfx1100": ("rocm:2", "cuda:2")}


def test_the_doctor_chooses_it_and_gives_its_rule(rocm, rocm_torch):
    diagnosis = rocm.accel("doctor", "--tensor-parallel-size", 2, **rocm_torch)
    assert (diagnosis["device"], diagnosis["complete"]) == ("rocm:1", True)
    assert "rocm-target-not-built" in codes(diagnosis)


def test_its_collective_plan_keeps_to_loopback_unless_told_otherwise(rocm):
    script = """
from accel.spi import Rank
from accel_rocm import collective_plan
for hosts, environ in (1, {}), (2, {}), (1, {"NCCL_SOCKET_IFNAME": "eth0"}):
    rank = Rank(rank=0, world_size=2 * hosts, local_rank=0, local_world_size=2, environ=environ)
    plan = collective_plan(rank, {})
    print(plan.transport, *(setting.value for setting in plan.settings))
"""
    assert rocm.run("python", "-c", script).splitlines() == ["nccl lo", "nccl", "nccl"]


def test_device_cuda_points_to_it(rocm, rocm_torch):
    first, *_ = rocm.accel("doctor", "--device", "cuda", status=3, **rocm_torch)["findings"]
    assert first["code"] == "torch-built-for-rocm" and "Pass `--device rocm`" in first["fix"]


@pytest.mark.parametrize("scope", ["usual", pytest.param("more", marks=pytest.mark.full)])
@pytest.mark.parametrize("target", TARGETS)
def test_its_kernels_compile(rocm, cards, target, scope):
    script = ROOT / "tests/install/rocm_builds.py"
    built = json.loads(rocm.run("python", script, json.dumps(cards[target]), scope))
    assert scope != "usual" or {binary["op"] for binary in built} == set(OPS)
    for binary in built:
        assert binary["for_target"] and binary["shared_bytes"] <= SHARED_BYTES, binary
    assert {"linear", "attention"} <= {binary["op"] for binary in built if binary["matrix_cores"]}
