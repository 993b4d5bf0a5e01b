"""Every CUDA rule, on a machine where it fires and on one a step away where it does not."""

import pytest

from accel.spi import Rank
from accel_cuda.checks import CHECKS
from accel_cuda.compatibility import coverage
from accel_cuda.nccl import collective_plan, selected_interfaces
from tests.cuda.machines import (
    A6000,
    GTX_1050,
    H100,
    RTX_4090,
    RTX_5070,
    V100,
    driver_804,
    failing,
    library,
    machine,
    toolkit,
    uuid,
)
from tests.validation.machines import (
    GiB,
    MiB,
    assert_fires_and_misses,
    changed,
    codes_on,
    facts_of,
    findings_on,
    host,
    rules_of,
)

RULES = rules_of(*CHECKS)
ONE = machine(H100)
VOLTA = machine(V100, built_for="12.6")
TWO = changed(machine(H100, H100), launch={"tensor_parallel_size": 2})
FOUR_APART = changed(machine(*[RTX_4090] * 4, peers=False), launch={"tensor_parallel_size": 4})
TWO_HOSTS = changed(TWO, launch={"pipeline_parallel_size": 2, "local_world_size": 2})
DOCKER = {"container": "docker"}
NO_LIBRARY = {"load_error": "libcuda.so.1: cannot open shared object file", "init": None}
NO_NVML = {"error": 12, "error_text": "NVML Shared Library Not Found", "cards": []}
SMALL_SHM = {"total": 64 * MiB, "free": 64 * MiB}
VLLM = {"engine": "vllm"}
MIG_CARD = ONE.facts["nvml"]["cards"][0] | {"mig_instances": []}
MIG_INSTANCE = {"name": "H100 2g.20gb", "uuid": f"MIG-{uuid(7)}", "total_memory": 20 * GiB}
FIRST, SECOND = TWO.facts["nvml"]["cards"]
SECOND_IS_BUSY = {"cards": [FIRST, SECOND | {"free_memory": 9 * GiB}]}
CONTAINER = {"image": "vllm/vllm-openai", "gpus": None, "devices": []}
UNWRITABLE = {"triton": {"path": "/.triton/cache", "writable": False}}


def visible(snapshot, value, **launch):
    return changed(snapshot, env={"CUDA_VISIBLE_DEVICES": value}, launch=launch)


def on_driver(card, driver_cuda, built_for):
    return machine(card, driver="550.54.15", driver_cuda=driver_cuda, built_for=built_for)


ROCM_TORCH = {"version": "2.13.0+rocm7.2", "cuda": None, "hip": "7.2.26015"}
RADEON = changed(host(), torch=ROCM_TORCH, launch={"device": "cuda"})

CASES = {
    "torch-built-for-rocm": (RADEON, changed(ONE, torch=ROCM_TORCH)),
    "forward-compat-804": (driver_804(), changed(driver_804(), libcuda={"init": 0})),
    "compat-lib-shadows-driver-803": (
        failing(ONE, 803, **library("/usr/local/cuda/compat", "575.57.08")),
        changed(ONE, libcuda=library("/usr/local/cuda/compat", "590.44.01")),
    ),
    "fabric-manager-802": (failing(ONE, 802), failing(ONE, 803)),
    "driver-library-mismatch": (
        changed(failing(ONE, 999), nvml={"error": 18, "cards": []}),
        changed(failing(ONE, 999), nvml=NO_NVML),
    ),
    "libcuda-stub-loaded": (
        failing(ONE, 34, **library("/usr/local/cuda/lib64/stubs", None)),
        failing(ONE, 35),
    ),
    "gpu-permission-denied": (
        changed(failing(ONE, 100), nvml={"error": 4, "error_text": "No permission", "cards": []}),
        changed(ONE, nvml={"error": 4, "error_text": "No permission", "cards": []}),
    ),
    "container-without-gpu": (
        changed(ONE, system=DOCKER, libcuda=NO_LIBRARY, nvml=NO_NVML, nvidia={"nodes": []}),
        changed(ONE, libcuda=NO_LIBRARY, nvml=NO_NVML, nvidia={"nodes": []}),
    ),
    "container-without-gpu/script": (
        changed(ONE, launch={"container": CONTAINER}),
        changed(ONE, launch={"container": CONTAINER | {"devices": ["nvidia.com/gpu=all"]}}),
    ),
    "too-few-devices": (
        changed(ONE, launch={"container": CONTAINER | {"gpus": "2"}}),
        changed(ONE, launch={"container": CONTAINER | {"gpus": "device=0"}}),
    ),
    "driver-missing": (
        changed(ONE, libcuda=NO_LIBRARY, nvml=NO_NVML),
        changed(ONE, libcuda=NO_LIBRARY, nvml=NO_NVML, system=DOCKER),
    ),
    "driver-too-old": (on_driver(H100, "12.9", "13.0"), on_driver(H100, "12.0", "12.8")),
    "driver-older-than-torch": (on_driver(H100, "12.4", "12.8"), on_driver(H100, "12.8", "12.8")),
    "cuda-visible-devices-hides-gpu": (visible(ONE, "1"), visible(ONE, "0")),
    "cuda-visible-devices-truncated": (visible(TWO, "0,7,1"), visible(TWO, "1,0")),
    "mig-without-instance": (
        changed(failing(ONE, 100), nvml={"cards": [MIG_CARD]}),
        changed(
            failing(ONE, 0),
            nvml={"cards": [MIG_CARD | {"mig_instances": [MIG_INSTANCE]}]},
        ),
    ),
    "gpu-lost": (changed(ONE, nvml={"cards": [{"index": 0, "error": "GPU is lost"}]}), ONE),
    "cuda-init-failed": (failing(ONE, 999), failing(ONE, 802)),
    "nvml-unavailable": (changed(ONE, nvml=NO_NVML), changed(failing(ONE, 804), nvml=NO_NVML)),
    "torch-build-lacks-accelerator": (
        changed(ONE, torch={"version": "2.11.0+cpu", "cuda": None}),
        changed(ONE, torch={"version": "2.11.0"}),
    ),
    "gpu-arch-too-old-for-wheel": (machine(V100), VOLTA),
    "gpu-arch-too-new-for-wheel": (
        machine(RTX_5070, built_for="12.6"),
        machine(RTX_4090, built_for="12.6"),
    ),
    "gpu-arch-needs-ptx": (
        changed(machine(RTX_5070), torch_architectures=["sm_90", "compute_90"]),
        changed(ONE, torch_architectures=["sm_90", "compute_90"]),
    ),
    "gpu-arch-unchecked": (
        changed(ONE, torch_architectures=None),
        changed(ONE, torch_architectures=None, torch_cuda={"architectures": ["sm_90"]}),
    ),
    "torch-cuda-init-failed": (
        changed(ONE, torch_cuda={"error": "RuntimeError: out of memory"}),
        changed(on_driver(H100, "12.4", "13.0"), torch_cuda={"error": "RuntimeError: too old"}),
    ),
    "bf16-unsupported": (
        changed(VOLTA, launch=VLLM | {"dtype": "bfloat16"}),
        changed(VOLTA, launch=VLLM | {"dtype": "float16"}),
    ),
    "fp8-unsupported": (
        changed(machine(A6000), launch={"engine": "sglang", "low_bit": "fp8"}),
        changed(machine(RTX_4090), launch={"engine": "sglang", "low_bit": "fp8"}),
    ),
    "gpu-arch-too-old-for-kernel": (VOLTA, machine(("A100", [8, 0], 40))),
    "cuda-visible-devices-uuid": (
        visible(ONE, f"GPU-{uuid(0)}", **VLLM),
        visible(ONE, f"GPU-{uuid(0)}"),
    ),
    "gpu-memory-in-use": (
        changed(TWO, nvml=SECOND_IS_BUSY),
        changed(TWO, nvml=SECOND_IS_BUSY, launch={"tensor_parallel_size": 1}),
    ),
    "nvcc-too-old-for-gpu": (
        changed(machine(RTX_5070), nvcc=toolkit("12.6.85", "13.2.0")),
        changed(machine(RTX_5070), nvcc=toolkit("12.8.61", "13.2.0")),
    ),
    "cuda-launch-blocking": (
        changed(ONE, env={"CUDA_LAUNCH_BLOCKING": "1"}),
        changed(ONE, env={"CUDA_LAUNCH_BLOCKING": "0"}),
    ),
    "duplicate-gpu-ranks": (
        changed(TWO, launch={"tensor_parallel_size": 4}),
        changed(TWO, launch={"tensor_parallel_size": 4, "local_world_size": 2}),
    ),
    "collective-backend-missing": (
        changed(TWO, torch_import={"transports": ["gloo"]}),
        changed(ONE, torch_import={"transports": ["gloo"]}),
    ),
    "nccl-ifname-matches-nothing": (
        changed(TWO, env={"NCCL_SOCKET_IFNAME": "eth2"}),
        changed(TWO, env={"NCCL_SOCKET_IFNAME": "eth2,ens"}),
    ),
    "nccl-wrong-interface": (
        changed(TWO_HOSTS, env={"NCCL_SOCKET_IFNAME": "lo"}),
        changed(TWO, env={"NCCL_SOCKET_IFNAME": "lo"}),
    ),
    "shm-too-small": (
        changed(FOUR_APART, shm=SMALL_SHM, system=DOCKER),
        changed(FOUR_APART, shm={"total": GiB, "free": GiB - MiB}, system=DOCKER),
    ),
    "p2p-unsupported": (FOUR_APART, changed(FOUR_APART, launch={"tensor_parallel_size": 1})),
    "nccl-gid-index-set": (
        changed(TWO_HOSTS, env={"NCCL_IB_GID_INDEX": "3"}),
        changed(TWO_HOSTS, env={"NCCL_IB_GID_INDEX": "3"}, packages={"nvidia-nccl-cu13": "2.20.5"}),
    ),
    "nccl-transport-disabled": (
        changed(TWO, env={"NCCL_P2P_DISABLE": "1"}),
        changed(FOUR_APART, env={"NCCL_P2P_DISABLE": "1"}),
    ),
    "c-compiler-missing": (
        changed(ONE, compiler={"cc": None, "builds": False}),
        changed(ONE, compiler={"cc": "/usr/bin/clang"}),
    ),
    "python-headers-missing": (
        changed(ONE, compiler={"headers": False, "builds": False}),
        changed(ONE, compiler={"headers": False}, env={"CPATH": "/opt/python/include"}),
    ),
    "c-compiler-broken": (
        changed(ONE, compiler={"builds": False, "error": "stdlib.h: No such file"}),
        changed(ONE, compiler={"builds": False, "headers": False}),
    ),
    "triton-cache-unwritable": (
        changed(ONE, caches=UNWRITABLE),
        changed(ONE, caches={"extensions": UNWRITABLE["triton"]}),
    ),
    "triton-missing": (
        changed(ONE, python={"has_triton": False}),
        changed(ONE, python={"has_triton": False}, launch={"engine": "deepspeed"}),
    ),
    "triton-libcuda-not-found": (
        changed(ONE, triton_libcuda=False),
        changed(ONE, triton_libcuda=False, libcuda=NO_LIBRARY),
    ),
    "triton-needs-newer-driver": (
        changed(on_driver(H100, "12.8", "12.8"), packages={"triton": "3.9.0"}),
        changed(on_driver(A6000, "12.8", "12.8"), packages={"triton": "3.9.0"}),
    ),
    "nvcc-gcc-mismatch": (
        changed(ONE, nvcc=toolkit("11.5.119", "11.2.0")),
        changed(ONE, nvcc=toolkit("11.5.119", "11.1.0")),
    ),
    "nvcc-torch-mismatch": (
        changed(ONE, nvcc=toolkit("12.9.41", "13.2.0")),
        changed(ONE, nvcc=toolkit("13.2.10", "13.2.0")),
    ),
    "cuda-toolkit-missing": (
        changed(ONE, launch={"engine": "deepspeed"}),
        changed(ONE, launch=VLLM),
    ),
    "cuda-toolkit-missing/headers": (
        changed(ONE, nvcc=toolkit("13.0.88", "13.2.0") | {"headers_on_path": False}),
        changed(ONE, nvcc=toolkit("13.0.88", "13.2.0")),
    ),
    "multiple-platforms-detected": (
        changed(ONE, launch=VLLM | {"device": "cpu"}, packages={"vllm": "0.7.2+cpu"}),
        changed(ONE, launch=VLLM | {"device": "cpu"}, packages={"vllm": "0.7.2"}),
    ),
}


@pytest.mark.parametrize("rule", sorted(RULES.keys() | CASES.keys()))
def test_each_rule_fires_and_has_a_near_miss(rule):
    assert_fires_and_misses(RULES[rule], *CASES[rule])


@pytest.mark.parametrize(
    "snapshot",
    [
        ONE,
        TWO,
        TWO_HOSTS,
        machine(RTX_4090),
        visible(TWO, f"GPU-{uuid(1)},GPU-01"),
        changed(ONE, shm=SMALL_SHM, env={"NCCL_SOCKET_IFNAME": "none", "NCCL_DEBGU": "x"}),
        changed(machine(A6000), launch=VLLM | {"low_bit": "fp8"}),
    ],
    ids=["H100", "two", "two hosts", "sm_89 on sm_86", "UUIDs", "one rank", "fp8 with a fallback"],
)
def test_a_healthy_machine_has_nothing_to_report(snapshot):
    assert codes_on(snapshot) == []


@pytest.mark.parametrize(
    "snapshot",
    [
        VOLTA,
        on_driver(H100, "12.4", "12.8"),
        machine(H100, GTX_1050),
        changed(TWO, shm=SMALL_SHM, system=DOCKER),
        changed(FOUR_APART, shm=SMALL_SHM, system=DOCKER, env={"NCCL_SHM_DISABLE": "1"}),
        changed(ONE, compiler={"cc": None, "builds": False}),
        changed(driver_804(), launch={"engine": "accel", "device": "auto"}),
    ],
    ids=["V100", "minor CUDA", "display card", "NVLink", "shm cured", "no gcc", "auto"],
)
def test_a_launch_that_runs_gets_warnings_and_no_error(snapshot):
    assert codes_on(snapshot, "error") == []
    assert codes_on(snapshot, "warning")


@pytest.mark.parametrize("rule", ["shm-too-small", "gpu-arch-too-old-for-wheel", "fp8-unsupported"])
def test_a_warning_becomes_an_error_where_the_launch_would_fail(rule):
    assert codes_on(CASES[rule][0], "error") == [rule]


@pytest.mark.parametrize("system", [{}, DOCKER])
@pytest.mark.parametrize(("device", "severity"), [("cuda", "error"), ("auto", "warning")])
def test_a_rocm_torch_is_named_and_kept(device, severity, system):
    snapshot = changed(RADEON, launch={"device": device}, system=system)
    assert codes_on(snapshot) == codes_on(snapshot, severity) == ["torch-built-for-rocm"]
    said = " ".join(map(str, findings_on(snapshot)))
    assert "accel-rocm" in said and "reinstall" not in said and "--gpus" not in said


def test_a_rocm_torch_beside_an_nvidia_card_is_not_to_be_replaced_unawares():
    finding, *_ = findings_on(changed(ONE, torch=ROCM_TORCH))
    assert "for ROCm" in finding.message and finding.fix.startswith("To keep it")


def test_a_fault_that_only_torch_shows_is_an_error_under_auto_too():
    snapshot = changed(CASES["torch-cuda-init-failed"][0], launch={"device": "auto"})
    assert codes_on(snapshot, "error") == ["torch-cuda-init-failed"]


def test_a_missing_compiler_stops_an_engine_with_no_fallback():
    snapshot = changed(CASES["c-compiler-missing"][0], launch=VLLM)
    assert codes_on(snapshot, "error") == ["c-compiler-missing"]


@pytest.mark.parametrize("code", [802, 803, 804])
def test_numbered_errors_keep_their_codes_whatever_else_is_wrong(code):
    snapshot = changed(
        failing(on_driver(H100, "12.4", "13.0"), code),
        nvml={"error": 18, "cards": []},
        env={"CUDA_VISIBLE_DEVICES": ""},
        system=DOCKER,
    )
    assert codes_on(snapshot)[0].endswith(f"-{code}")


@pytest.mark.parametrize(
    ("snapshot", "wheel"),
    [
        (machine(V100), "'torch==2.11.*' --index-url https://download.pytorch.org/whl/cu126"),
        (
            on_driver(H100, "12.8", "13.0"),
            "'torch==2.11.*' --index-url https://download.pytorch.org/whl/cu128",
        ),
        (
            machine(RTX_5070, driver_cuda="12.8", torch="2.13.0", built_for="12.6"),
            "'torch==2.11.*' --index-url https://download.pytorch.org/whl/cu128",
        ),
        (  # a release whose builds the table does not list
            machine(V100, torch="2.16.0"),
            "'torch==2.14.*' --index-url https://download.pytorch.org/whl/cu126",
        ),
        (machine(("K80", [3, 7], 12)), "No current build of torch"),
    ],
)
def test_the_suggested_torch_suits_the_card_and_the_driver(snapshot, wheel):
    assert wheel in findings_on(snapshot)[0].fix


def test_the_fix_for_a_package_suits_the_user():
    snapshot = CASES["python-headers-missing"][0]
    assert "`sudo apt install python3.12-dev`" in findings_on(snapshot)[0].fix
    as_root = changed(snapshot, system={"root": True, "package_manager": "dnf"})
    assert "`dnf install python3.12-devel`" in findings_on(as_root)[0].fix


@pytest.mark.parametrize(
    ("env", "code"),
    [
        ({"NCCL_P2P_DISABLE": "true"}, "env-value-invalid"),
        ({"NCCL_DEBUG": "DEBUG"}, "env-value-invalid"),
        ({"CUDA_DEVICE_ORDER": "PCI"}, "env-value-invalid"),
        ({"NCCL_SOCKET_IFNAMES": "ens5"}, "env-name-unknown"),
        ({"NCCL_DEBUG": "info", "NCCL_IB_SL": "1", "NCCL_MIN_CTAS": "4"}, None),
    ],
)
def test_variables(env, code):
    assert codes_on(changed(TWO, env=env)) == ([code] if code else [])


def test_coverage_agrees_with_torchs_own_table():
    import torch

    if not (table := getattr(torch.cuda, "DEVICE_REQUIREMENT", None)):
        pytest.skip("this torch is older than the table")
    # CUDA 13 renamed sm_101 to sm_110, which only torch's table follows.
    known = [code for code in table if code not in (101, 110)]
    for built in known:
        for card in known:
            covered = coverage(divmod(card, 10), [f"sm_{built}"]) == "native"
            assert covered == (card in table[built]), (built, card)


@pytest.mark.parametrize(
    ("setting", "selected"),
    [
        ("eth", ["eth0", "eth1"]),
        ("=eth", []),
        ("=eth0,lo", ["lo", "eth0"]),
        ("^docker,lo", ["eth0", "eth1"]),
        ("^=docker", ["lo", "eth0", "eth1", "docker0"]),
        ("", None),
    ],
)
def test_interface_names_are_read_as_nccls_guide_says(setting, selected):
    assert selected_interfaces(setting, ["lo", "eth0", "eth1", "docker0"]) == selected


def plan(snapshot, world_size=2, **environ):
    rank = Rank(rank=1, world_size=world_size, local_rank=1, local_world_size=2, environ=environ)
    return collective_plan(rank, facts_of(snapshot))


def test_the_plan_is_nccl_with_one_card_a_rank_and_keeps_the_users_values():
    one_host = plan(machine(H100, H100))
    assert (one_host.transport, one_host.shares_devices, one_host.findings) == ("nccl", False, ())
    settings = {setting.name: setting.value for setting in one_host.settings}
    assert settings == {"NCCL_DEBUG": "WARN", "NCCL_SOCKET_IFNAME": "lo"}
    assert plan(TWO, world_size=4, NCCL_DEBUG="INFO").settings == ()


def test_the_plan_checks_each_ranks_own_environment():
    def codes(*arguments, **environ):
        return [finding.code for finding in plan(*arguments, **environ).findings]

    assert codes(machine(H100, H100), NCCL_SOCKET_IFNAME="ib") == ["nccl-ifname-matches-nothing"]
    assert codes(ONE) == ["duplicate-gpu-ranks"]
    assert codes(TWO, CUDA_VISIBLE_DEVICES="1") == []
    small = changed(machine(RTX_4090, RTX_4090, peers=False), shm={"total": MiB, "free": MiB})
    assert codes(small) == ["shm-too-small", "p2p-unsupported"]
