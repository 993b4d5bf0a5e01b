"""Each rule on a snapshot where it fires and on one that just misses; and whole machines."""

from dataclasses import replace

import pytest

from accel.validation.rules import load_rules
from accel.validation.snapshot import save_snapshot
from accel_xpu.checks import CHECKS
from accel_xpu.discovery import discover
from tests.validation.machines import GiB, MiB, changed
from tests.xpu.machines import (
    A770,
    B580,
    IPEX,
    LIBRARIES,
    UHD770,
    card,
    codes_on,
    facts_of,
    findings_on,
    machine,
    oneccl_shm,
    pair,
)

FILES = [load_rules(path) for path in CHECKS.rule_files if "accel_xpu" in path.parts]
RULES = {rule.id: rule for file in FILES for rule in file.rules}

ONE, TWO = machine(A770), pair()
VLLM = {"engine": "vllm"}
ONE_VLLM, TWO_VLLM = changed(ONE, launch=VLLM), changed(TWO, launch=VLLM)
TWO_HOSTS = changed(TWO, launch={"tensor_parallel_size": 4, "local_world_size": 2})
NO_GPUS = {"gpus": []}
NO_BY_PATH = {"by_path": {"links": 0, "dangling": []}}
SHM = {"FI_PROVIDER": "shm", "CCL_ATL_SHM": "1"}
TOOLKIT = "/opt/intel/oneapi/compiler/2025.2/lib"
MKL_MISSING = "ImportError: libmkl_sycl.so.3: cannot open shared object file"
CONTAINER = {"image": "image", "gpus": None, "devices": [], "mounts": [], "privileged": False}
WITH_IPEX = changed(ONE, packages={IPEX: "2.13.10+xpu"})
#: Drivers before 25.44 know no better name for it.
B60 = pair(B580 | {"name": "Intel(R) Graphics [0xe211]", "device_id": "e211"})
B70 = pair(B580 | {"device_id": "e223"})


def with_card(*cards):
    return changed(ONE, xpu_cards={"cards": list(cards)})


def env(snapshot=TWO, **variables):
    return changed(snapshot, env=variables)


def small_shm(free, snapshot=TWO, **variables):
    """A launch that uses shared memory alone, on 16 CPUs and with no oneCCL to ask."""
    return changed(snapshot, SHM | variables, shm={"total": free, "free": free}, oneccl=None)


#: For each rule: where it fires, and the near miss.
CASES = {
    "xpu-kernel-driver-missing": (with_card(card(driver=None) | {"node": None}), ONE),
    "container-without-gpu": (
        changed(
            with_card(card(node={"exists": False, "usable": False})), system={"container": "docker"}
        ),
        with_card(card(), card(1, node={"exists": False, "usable": False})),
    ),
    "container-without-gpu/script": (
        changed(ONE, launch={"container": CONTAINER}),
        changed(ONE, launch={"container": CONTAINER | {"devices": ["/dev/dri/renderD128"]}}),
    ),
    "device-node-missing": (
        changed(ONE, launch={"container": CONTAINER | {"devices": ["/dev/dri/renderD140"]}}),
        changed(ONE, launch={"container": CONTAINER | {"devices": ["/dev/dri/renderD128"]}}),
    ),
    "ze-affinity-mask-hides-gpu/container": tuple(
        changed(
            ONE,
            env={"ZE_AFFINITY_MASK": mask},
            launch={"container": CONTAINER | {"devices": ["/dev/dri"]}},
        )
        for mask in ("1,2", "0,1")
    ),
    "render-group-missing": (with_card(card(node={"usable": False})), ONE),
    "resizable-bar-off": (
        with_card(card(largest_bar=256 * MiB)),
        with_card(card(gpu=UHD770, largest_bar=256 * MiB)),
    ),
    "level-zero-missing/loader": (
        changed(ONE, level_zero=NO_GPUS | {"loader_error": "libze_loader.so.1: cannot open"}),
        changed(ONE, level_zero=NO_GPUS),
    ),
    "level-zero-missing/driver": (
        changed(machine(UHD770), level_zero=NO_GPUS | {"driver_error": "cannot open"}),
        changed(ONE, level_zero=NO_GPUS | {"error": "zeInit returned 0x78000001"}),
    ),
    "ze-affinity-mask-hides-gpu": (
        changed(ONE, {"ZE_AFFINITY_MASK": "1"}, level_zero=NO_GPUS),
        env(ONE, ZE_AFFINITY_MASK="0"),
    ),
    "level-zero-no-device": (
        changed(ONE, level_zero=NO_GPUS),
        changed(with_card(card(node={"usable": False})), level_zero=NO_GPUS),
    ),
    "torch-build-lacks-accelerator": (
        changed(ONE, torch={"version": "2.13.0+cu130", "xpu": None}),
        oneccl_shm(),
    ),
    "oneapi-device-selector-invalid": (
        env(ONE, ONEAPI_DEVICE_SELECTOR="level_zero:gpu:0"),
        env(ONE, ONEAPI_DEVICE_SELECTOR="Level_Zero:gpu;!opencl:*"),
    ),
    "oneapi-device-selector-hides-gpu": (
        env(ONE, ONEAPI_DEVICE_SELECTOR="level_zero:1"),
        env(ONE, ONEAPI_DEVICE_SELECTOR="level_zero:0"),
    ),
    "oneapi-setvars-shadows-pip-runtime": (
        changed(ONE, toolkit_runtime={"folder": TOOLKIT, "version": "2025.2"}),
        changed(ONE, toolkit_runtime={"folder": TOOLKIT, "version": "2026.1"}),
    ),
    "oneapi-setvars-shadows-pip-runtime/script": (
        changed(ONE, launch={"sourced": ("/opt/intel/oneapi/setvars.sh",)}),
        oneccl_shm(),
    ),
    "oneapi-version-mismatch": (
        changed(WITH_IPEX, ipex_import={"error": MKL_MISSING, "xpu": False}),
        changed(WITH_IPEX, ipex_import={"error": "libGL.so.1: cannot open", "xpu": False}),
    ),
    "ipex-torch-mismatch": (changed(ONE, packages={IPEX: "2.8.10+xpu"}), WITH_IPEX),
    "ipex-import-failed": (
        changed(WITH_IPEX, ipex_import={"error": "AttributeError: op", "xpu": False}),
        WITH_IPEX,
    ),
    "torch-xpu-unavailable": (changed(ONE, torch_xpu=NO_GPUS), changed(ONE, torch_xpu=None)),
    "fp64-unsupported": (
        changed(ONE, torch={"version": "2.4.0+xpu"}),
        changed(machine(B580), torch={"version": "2.4.0+xpu"}),
    ),
    "arc-4gb-allocation-limit": (ONE_VLLM, changed(machine(B580), launch=VLLM)),
    "igpu-dgpu-mix": (
        changed(machine(A770, UHD770), launch={"engine": "ipex-llm"}),
        changed(machine(A770, UHD770), {"ONEAPI_DEVICE_SELECTOR": "level_zero:0"}, VLLM),
    ),
    "igpu-passed-over": (machine(A770, UHD770), changed(machine(UHD770), torch_xpu=None)),
    "ccl-topology-unavailable": (
        changed(ONE_VLLM, xpu_cards={"cards": [], "dxg": True}),
        changed(ONE, xpu_cards={"cards": [], "dxg": True}),
    ),
    "duplicate-gpu-ranks": (
        changed(ONE, launch={"tensor_parallel_size": 2}),
        changed(ONE, {"ZE_AFFINITY_MASK": "1", "LOCAL_RANK": "1"}, {"tensor_parallel_size": 2}),
    ),
    "collective-backend-missing": (
        changed(TWO, torch_import={"transports": []}, packages={"oneccl-bind-pt": "2.8.0+xpu"}),
        changed(TWO, torch_import={"transports": []}, packages={"oneccl-bind-pt": "2.13.0+xpu"}),
    ),
    "level-zero-too-old": (
        changed(TWO, level_zero={"has_zes_init": False}),
        changed(TWO, level_zero={"has_zes_init": False}, oneccl={"version": "2021.17.2"}),
    ),
    "shm-too-small": (small_shm(743 * MiB), small_shm(744 * MiB)),
    "ccl-shm-not-enabled": (env(FI_PROVIDER="shm"), env(FI_PROVIDER="shm,tcp")),
    "ccl-shm-across-hosts": (env(TWO_HOSTS, **SHM), env(TWO_HOSTS, CCL_ATL_SHM="1")),
    "env-value-invalid/provider": (env(FI_PROVIDER="tpc"), env(FI_PROVIDER="tpc,TCP")),
    "ofi-provider-unavailable/library": (
        changed(TWO, ofi_providers={"error": "cannot open", "version": None}, ofi_choice=None),
        TWO,
    ),
    "ofi-provider-unavailable": (
        changed(TWO, SHM, ofi_providers={"loaded": ["tcp"], "working": ["tcp"]}, ofi_choice=None),
        oneccl_shm(),
    ),
    "ofi-provider-unavailable/path": (
        changed(TWO, oneccl={"provider_folder": f"{LIBRARIES}/libfabric"}),
        changed(TWO, oneccl={"provider_folder": f"{LIBRARIES}/prov"}),
    ),
    "ccl-launcher-mismatch/mpi": (
        env(CCL_ATL_TRANSPORT="MPI"),
        env(CCL_ATL_TRANSPORT="mpi", PMI_RANK="0"),
    ),
    "ccl-launcher-mismatch/pmix": (
        env(CCL_PROCESS_LAUNCHER="pmix"),
        env(CCL_PROCESS_LAUNCHER="pmix", PMIX_RANK="0"),
    ),
    "ccl-launcher-mismatch/place": (
        env(TWO_VLLM, CCL_PROCESS_LAUNCHER="none", CCL_LOCAL_RANK="0", CCL_LOCAL_SIZE="1"),
        env(TWO_VLLM, CCL_PROCESS_LAUNCHER="none"),
    ),
    "ccl-worker-affinity/count": (
        env(CCL_WORKER_COUNT="2", CCL_WORKER_AFFINITY="0-2"),
        env(CCL_WORKER_COUNT="2", CCL_WORKER_AFFINITY="0-2,7"),
    ),
    "ccl-worker-affinity/cpuset": (
        changed(TWO_VLLM, ccl_host={"cpuset": [0, 1, 2, 3]}),
        changed(TWO, ccl_host={"cpuset": [0, 1, 2, 3]}),  # Accel's plan pins them inside it
    ),
    "ccl-iface-unusable/rendezvous": (env(CCL_KVS_IFACE="eth2"), env(CCL_KVS_IFACE="ens")),
    "ccl-iface-unusable/tcp": (env(FI_TCP_IFACE="ens"), env(FI_TCP_IFACE="ens5")),
    "ccl-pidfd-unavailable": (
        changed(TWO, {"CCL_ZE_IPC_EXCHANGE": "sockets"}, ccl_host={"pidfd": False}),
        changed(TWO, ccl_host={"pidfd": False}, oneccl={"version": "2021.13"}),
    ),
    "ccl-dri-by-path-missing": (
        changed(TWO, xpu_cards=NO_BY_PATH, ccl_host={"pidfd": False}),
        changed(TWO, xpu_cards=NO_BY_PATH),
    ),
    "ccl-allreduce-hangs": (changed(B60, oneccl={"version": "2022.1.1"}), B60),
    "ccl-sycl-kernels-fault": (B70, env(B70, CCL_ENABLE_SYCL_KERNELS="0")),
    "xpu-graphs-on-several-cards": tuple(
        env(snapshot, VLLM_XPU_ENABLE_XPU_GRAPH="1") for snapshot in (TWO_VLLM, ONE_VLLM)
    ),
    "opencl-driver-hidden": (changed(ONE, xpu_opencl={"gpus": 0}), ONE),
    "triton-xpu-overwritten": (changed(ONE, xpu_toolchain={"damaged": "triton-xpu"}), ONE),
    "vllm-xpu-kernels-unused": tuple(
        changed(ONE, packages={"vllm-xpu-kernels": version}) for version in ("0.1.16.2", "0.1.13.1")
    ),
    "ccl-host-only-plugin": (env(CCL_PLUGIN="ONECCL_LEGACY_CPU"), env(CCL_PLUGIN="ONECCL_LEGACY")),
    "ccl-rehearsal-failed": (changed(TWO, ccl_rehearsal={"passed": False, "error": "no"}), TWO),
    "ccl-rehearsal-passed": (TWO, changed(TWO, launch={"rehearse": False})),
    "check-skipped/oneccl-missing": (changed(TWO, oneccl=None), changed(ONE, oneccl=None)),
    "check-skipped/rehearsal": (changed(TWO, oneccl={"version": "2021.15", "c_api": None}), TWO),
    "c-compiler-missing/xpu": (changed(ONE, xpu_toolchain={"cxx": None}), ONE),
    "level-zero-missing/headers": (changed(ONE, xpu_toolchain={"error": "no ze_api.h"}), ONE),
    "env-value-invalid/tile-mask": (
        env(ONE, ZE_AFFINITY_MASK="0.1"),
        env(ONE, ZE_AFFINITY_MASK="0.1", ZE_FLAT_DEVICE_HIERARCHY="COMPOSITE"),
    ),
    "sycl-cache-persistent": (env(SYCL_CACHE_PERSISTENT="1"), env(SYCL_CACHE_PERSISTENT="0")),
    "env-has-no-effect/device-filter": (env(SYCL_DEVICE_FILTER="gpu"), TWO),
    "env-has-no-effect/command-lists": (
        env(
            UR_L0_USE_IMMEDIATE_COMMANDLISTS="0", SYCL_PI_LEVEL_ZERO_USE_IMMEDIATE_COMMANDLISTS="1"
        ),
        env(SYCL_PI_LEVEL_ZERO_USE_IMMEDIATE_COMMANDLISTS="1"),
    ),
    "env-has-no-effect/dg2-allreduce": (
        env(CCL_DG2_ALLREDUCE="1"),
        env(ONE, CCL_DG2_ALLREDUCE="1"),
    ),
    "env-has-no-effect/too-new": (
        changed(TWO, {"CCL_KVS_MODE": "mpi"}, oneccl={"version": "2021.12"}),
        changed(TWO, {"CCL_KVS_MODE": "mpi"}, oneccl={"version": "2021.13"}),
    ),
}


def test_every_rule_has_a_case():
    assert CASES.keys() == RULES.keys()


@pytest.mark.parametrize("name", CASES)
def test_a_rule_fires_and_misses(name):
    firing, near_miss = CASES[name]
    finding, *_ = RULES[name].findings(facts_of(firing))
    assert finding in findings_on(firing)
    assert "unknown" not in f"{finding.message} {finding.fix}".split()
    assert not list(RULES[name].findings(facts_of(near_miss)))
    assert "rule-failed" not in codes_on(firing) + codes_on(near_miss)


@pytest.mark.parametrize(
    ("name", "version", "refused", "accepted"),
    [
        ("CCL_ATL_TRANSPORT", None, "tcp", "OFI"),
        ("CCL_ATL_SHM", None, "true", "0"),
        ("CCL_ZE_IPC_EXCHANGE", None, "socket", "none"),
        ("CCL_ZE_IPC_EXCHANGE", "2021.14.1", "none", "sockets"),
        ("CCL_ZE_IPC_EXCHANGE", "2021.11", "pid", "none"),
        ("CCL_PROCESS_LAUNCHER", None, "torch", "torchrun"),
        ("CCL_PROCESS_LAUNCHER", "2021.13", "torchrun", "torch"),
        ("CCL_LOCAL_RANK", None, "-1", "0"),
        ("CCL_LOCAL_SIZE", None, "0", "2"),
        ("CCL_WORKER_COUNT", None, "0", "1"),
        ("CCL_KVS_MODE", None, "tcp", "occp"),
        ("CCL_KVS_MODE", "2021.17.2", "occp", "pmix_ofi"),
        ("CCL_KVS_MODE", "2021.14", "pmix_ofi", "mpi"),
        ("CCL_KVS_CONNECTION_TIMEOUT", None, "soon", "300"),
        ("CCL_LOG_LEVEL", None, "warning", "warn"),
        ("CCL_PLUGIN", None, "oneccl_legacy", "ONECCL_LEGACY"),
        ("FI_PROVIDER", None, "", "^psm3"),
        ("FI_SHM_RX_SIZE", None, "0", "1024"),
        ("ZE_FLAT_DEVICE_HIERARCHY", None, "flat", "COMBINED"),
        ("ZE_AFFINITY_MASK", None, "0;1", "0,1"),
        ("SYCL_CACHE_PERSISTENT", None, "yes", "0"),
        ("UR_L0_USE_IMMEDIATE_COMMANDLISTS", None, "on", "2"),
        ("UR_L0_ENABLE_RELAXED_ALLOCATION_LIMITS", None, "true", "1"),
    ],
)
def test_values_by_version(name, version, refused, accepted):
    """With no oneCCL installed, which None stands for, the newest known release decides."""
    installed = changed(TWO, oneccl=version and {"version": version})
    assert "env-value-invalid" in codes_on(env(installed, **{name: refused}))
    assert "env-value-invalid" not in codes_on(env(installed, **{name: accepted}))


@pytest.mark.parametrize(
    ("slip", "meant"),
    [
        ("CCL_ZE_IPC_EXHANGE", "CCL_ZE_IPC_EXCHANGE"),
        ("CCL_WORKERS_COUNT", "CCL_WORKER_COUNT"),
        ("CCL_KVS_INFACE", "CCL_KVS_IFACE"),
        ("FI_PROVIDERS", "FI_PROVIDER"),
        ("ZE_AFINITY_MASK", "ZE_AFFINITY_MASK"),
        ("ONEAPI_DEVICE_SELECTER", "ONEAPI_DEVICE_SELECTOR"),
    ],
)
def test_a_near_miss_of_a_name(slip, meant):
    (finding,) = (f for f in findings_on(env(**{slip: "1"})) if f.code == "env-name-unknown")
    assert finding.evidence["needed"] == meant


def test_names_that_are_merely_unlisted_pass():
    assert codes_on(env(CCL_SYCL_ALLREDUCE_ARC="1", CCL_ALLGATHERV="ring", FI_HMEM="ze")) == []


def test_the_addresses_of_other_hosts_stay_out_of_the_facts():
    private = dict.fromkeys(("CCL_KVS_IP_PORT", "CCL_OCCP_SERVER_HOSTNAME", "CCL_POD_ADDR"), "x")
    assert facts_of(env(CCL_KVS_IFACE="lo", **private))["env"] == {"CCL_KVS_IFACE": "lo"}


@pytest.mark.parametrize("gpu", [A770, B580], ids=["A770", "B580"])
@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("engine", ["accel", "vllm"])
def test_a_healthy_machine_has_no_error(cli, tmp_path, gpu, ranks, engine):
    launch = {"device": "auto", "engine": engine, "tensor_parallel_size": ranks}
    save_snapshot(changed(machine(*[gpu] * ranks), launch=launch), tmp_path / "healthy.json")
    outcome = cli("doctor", "--snapshot", tmp_path / "healthy.json", "--json")
    assert (outcome.status, outcome.json["device"], outcome.json["complete"]) == (0, "xpu:0", True)
    warnings = [f["code"] for f in outcome.json["findings"] if f["severity"] == "warning"]
    assert warnings == (["arc-4gb-allocation-limit"] if (gpu, engine) == (A770, "vllm") else [])


def test_the_founding_case_gives_its_cause_first(cli, tmp_path):
    save_snapshot(oneccl_shm(), tmp_path / "founding.json")
    outcome = cli("doctor", "--snapshot", tmp_path / "founding.json", "--json")
    cause, *others = outcome.json["findings"]
    assert (outcome.status, cause["code"]) == (3, "shm-too-small")
    assert (cause["evidence"]["found"], cause["evidence"]["needed"]) == (67067904, 3 * GiB)
    assert "`--shm-size=7g`" in cause["fix"]
    assert "FI_SHM_TX_SIZE" not in cause["fix"], "short queues would still need 768 MiB"
    assert "error" not in [finding["severity"] for finding in others]


def test_the_same_log_with_room_in_shm_blames_the_provider():
    roomy = changed(
        oneccl_shm(), shm={"total": 8 * GiB, "free": 8 * GiB}, ofi_providers={"loaded": ["tcp"]}
    )
    assert codes_on(roomy, "error") == ["ofi-provider-unavailable"]


def test_shared_memory_that_is_only_wished_for_is_a_warning():
    snapshot = small_shm(64 * MiB, FI_PROVIDER="tcp")
    assert (codes_on(snapshot, "error"), codes_on(snapshot, "warning")) == ([], ["shm-too-small"])


def test_one_rank_gets_no_collective_findings():
    wrong = SHM | {"CCL_WORKER_COUNT": "0", "CCL_ZE_IPC_EXHANGE": "x", "CCL_KVS_IFACE": "eth9"}
    snapshot = changed(ONE, wrong, shm={"total": MiB, "free": MiB}, xpu_cards=NO_BY_PATH)
    assert findings_on(snapshot) == ()


def test_every_blocker_comes_in_one_run_on_a_machine_with_no_card():
    bare = changed(
        machine(), launch={"tensor_parallel_size": 2}, torch={"version": "2.13.0", "xpu": None}
    )
    snapshot = small_shm(64 * MiB, bare, CCL_PROCESS_LAUNCHER="torch", CCL_ZE_IPC_EXCHANGE="drmfd")
    assert codes_on(snapshot, "error") == [
        "device-absent",
        "torch-build-lacks-accelerator",
        "env-value-invalid",
        "shm-too-small",
        "ccl-dri-by-path-missing",
    ]


def test_a_mask_for_each_rank_without_pidfd_is_the_reported_hang():
    denied = changed(TWO_VLLM, ccl_host={"pidfd": False}, system={"container": "docker"})
    assert "ccl-pidfd-unavailable" in codes_on(denied, "warning")
    (finding, *_) = findings_on(env(denied, ZE_AFFINITY_MASK="0", CCL_ZE_IPC_EXCHANGE="none"))
    assert (finding.code, finding.severity) == ("ccl-pidfd-unavailable", "error")
    assert "--cap-add SYS_PTRACE" in finding.fix


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", ["ccl-pidfd-unavailable", "ccl-dri-by-path-missing"]),
        ("-v /dev/dri/by-path:/dev/dri/by-path", []),
        ("--cap-add SYS_PTRACE", []),
        ("--cap-add SYS_PTRACE -e FI_PROVIDER=shm -e CCL_ATL_SHM=1", ["shm-too-small"]),
    ],
)
def test_a_docker_script_is_judged_by_its_options_and_not_the_hosts_software(
    cli, tmp_path, options, expected
):
    bare = changed(TWO, level_zero=NO_GPUS | {"loader_error": "cannot open"})
    save_snapshot(replace(bare, facts=bare.facts | {"packages": {}}), tmp_path / "host.json")
    script = tmp_path / "launch.sh"
    script.write_text(
        f"docker run --device /dev/dri {options} image "
        "vllm serve model --device xpu --tensor-parallel-size 2\n"
    )
    outcome = cli("doctor", "--snapshot", tmp_path / "host.json", "--script", script, "--json")
    errors = [f["code"] for f in outcome.json["findings"] if f["severity"] == "error"]
    assert errors == expected


@pytest.mark.parametrize(
    ("devices", "found"),
    [
        (["/dev/dri/renderD129", "/dev/dri/card1"], [1]),
        (["/dev/dri/renderD128", "/dev/dri/renderD129"], []),
        (["/dev/dri"], []),
    ],
)
def test_a_container_has_only_the_cards_that_it_is_given(devices, found):
    findings = findings_on(changed(TWO, launch={"container": CONTAINER | {"devices": devices}}))
    assert [f.evidence["found"] for f in findings if f.code == "duplicate-gpu-ranks"] == found


def test_ranks_that_a_cluster_places_may_be_elsewhere():
    launch = VLLM | {"tensor_parallel_size": 4, "hosts_unknown": True}
    snapshot = changed(TWO, {"CCL_WORKER_AFFINITY": "0,1"}, launch)
    doubts = ["duplicate-gpu-ranks", "ccl-worker-affinity"]
    assert codes_on(changed(snapshot, launch={"hosts_unknown": False}), "error") == doubts
    assert codes_on(snapshot, "error") == []
    assert set(doubts) <= set(codes_on(snapshot, "warning"))
    cause, *_ = findings_on(env(snapshot, CCL_KVS_IFACE="eth9"))
    assert cause.code == "ccl-iface-unusable" and "=lo" not in cause.fix


def test_an_engine_without_torch_needs_setvars_and_no_oneccl():
    launch = {"engine": "llama.cpp", "sourced": ("/opt/intel/oneapi/setvars.sh",)}
    toolkit = {"folder": TOOLKIT, "version": "2025.2"}
    snapshot = changed(pair(B580), {"CCL_WORKER_COUNT": "0"}, launch, toolkit_runtime=toolkit)
    assert findings_on(small_shm(MiB, snapshot)) == ()


def test_apptainer_has_the_hosts_shm_and_no_option_for_it():
    cause, *_ = findings_on(changed(small_shm(MiB), system={"container": "apptainer"}))
    assert "remount" in cause.fix and "--shm-size" not in cause.fix


def test_skip_checks_overrules_only_for_a_device_that_was_asked_for():
    refused = changed(ONE, launch={"skip_checks": True}, torch={"version": "2.13.0", "xpu": None})
    assert discover(facts_of(refused)).devices
    assert not discover(facts_of(changed(refused, launch={"device": "auto"}))).devices
