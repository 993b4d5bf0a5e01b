"""The rules and the plan against real oneCCL and libfabric. `make test-oneccl` runs these."""

import os
import re
import shlex

import pytest

from accel.validation.rules import load_rules
from accel_xpu.checks import CHECKS
from accel_xpu.oneccl.needs import region_bytes
from tests.xpu.sandbox import in_sandbox, libraries

pytestmark = pytest.mark.oneccl

OLD, NEW = "2021.17.2", "2022.1.2"  # with libfabric 2.2 and 2.6
MIB, CPUS = 2**20, os.sysconf("SC_NPROCESSORS_ONLN")
#: With two CPUs these are 64 MB, 100 MB and 4 GB.
SMALL, MIDDLING, ROOMY = 32 * MIB * CPUS, 50 * MIB * CPUS, 2048 * MIB * CPUS

SHM = {"FI_PROVIDER": "shm", "CCL_ATL_SHM": "1"}
NO_SHM_PLUGIN, EMPTY_FOLDER = "a folder without shm", "an empty folder"
WORKS, SHARES, SILENT = "works", "works with shared memory", "works without shared memory"
TOO_SMALL = ("shm-too-small", "can't create providers for name shm")


def unavailable(name):
    return ("ofi-provider-unavailable", f"can't create providers for name {name}")


def invalid(name):
    return ("env-value-invalid", name)


#: The variables, the size of /dev/shm and the outcome: one that works, or our code and their text.
TRUTH_TABLE = [
    (SHM, ROOMY, SHARES),
    (SHM, SMALL, TOO_SMALL),
    (SHM, MIDDLING, {OLD: TOO_SMALL, NEW: SHARES}),
    (SHM | {"FI_PROVIDER_PATH": NO_SHM_PLUGIN}, ROOMY, unavailable("shm")),
    (SHM | {"FI_PROVIDER_PATH": None}, ROOMY, {OLD: SHARES, NEW: unavailable("shm")}),
    ({"FI_PROVIDER": "shm"}, ROOMY, ("ccl-shm-not-enabled", "not requested from CCL level")),
    ({}, SMALL, WORKS),
    ({"FI_PROVIDER_PATH": None}, ROOMY, {OLD: WORKS, NEW: unavailable("tcp")}),
    ({"FI_PROVIDER_PATH": EMPTY_FOLDER}, ROOMY, unavailable("tcp")),
    *((SHM | {"FI_PROVIDER": name}, SMALL, SILENT) for name in ("tcp", "shm,tcp", None)),
    *((SHM | {"FI_PROVIDER": name}, ROOMY, SHARES) for name in ("tcp", "shm,tcp")),
    *(
        ({"FI_PROVIDER": name}, ROOMY, WORKS)
        for name in (None, "shm,tcp", "^psm3", "^shm,psm3", "TCP")
    ),
    ({"FI_PROVIDER": ""}, ROOMY, unavailable("<default>")),
    ({"FI_PROVIDER": "tpc"}, ROOMY, unavailable("tpc")),
    ({"FI_PROVIDER": "verbs"}, ROOMY, unavailable("verbs")),
    ({"FI_PROVIDER": "tcp;ofi_rxm"}, ROOMY, {OLD: unavailable("tcp;ofi_rxm"), NEW: WORKS}),
    ({"FI_TCP_IFACE": "eth9"}, ROOMY, {OLD: WORKS, NEW: ("ccl-iface-unusable", "fi_enable")}),
]

OTHER_VARIABLES = [
    ({"CCL_ATL_TRANSPORT": "tcp"}, invalid("CCL_ATL_TRANSPORT")),
    ({"CCL_ATL_SHM": "true"}, invalid("CCL_ATL_SHM")),
    ({"CCL_PROCESS_LAUNCHER": "torch"}, invalid("CCL_PROCESS_LAUNCHER")),
    ({"CCL_WORKER_COUNT": "0"}, invalid("worker_count")),
    ({"CCL_KVS_MODE": "tcp"}, invalid("CCL_KVS_MODE")),
    ({"CCL_LOG_LEVEL": "warning"}, invalid("CCL_LOG_LEVEL")),
    ({"CCL_PLUGIN": "oneccl_legacy_cpu"}, invalid("CCL_PLUGIN")),
    ({"CCL_WORKER_AFFINITY": "0"}, ("ccl-worker-affinity", "expected at least 2 values")),
    ({"CCL_WORKER_AFFINITY": "1-0"}, ("ccl-worker-affinity", "first and last values")),
    ({"CCL_WORKER_AFFINITY": f"0,{CPUS}"}, ("ccl-worker-affinity", "pthread_create")),
    ({"CCL_WORKER_AFFINITY": f"0,0,{CPUS}", "CCL_ATL_TRANSPORT": "OFI"}, WORKS),
    ({"CCL_KVS_IFACE": "eth9"}, ("ccl-iface-unusable", "can't find interface")),
    ({"CCL_KVS_IFACE": None}, ("ccl-iface-unusable", "can't find interface")),
    ({"CCL_KVS_IFACE": "l", "CCL_WORKER_CONT": "0"}, WORKS),
]

FOUNDING = SHM | {
    "CCL_WORKER_COUNT": "2",
    "CCL_ATL_TRANSPORT": "ofi",
    "CCL_ZE_IPC_EXCHANGE": "sockets",
    "CCL_DG2_ALLREDUCE": "1",
}
DOCTOR = ("-m", "accel", "doctor", "--device", "xpu", "--tensor-parallel-size", "2", "--json")


def providers(release):
    return next(libraries(release).glob("**/libtcp-fi.so")).parent


def launch(release, shm_bytes, environ, engine="vllm"):
    return in_sandbox(release, shm_bytes, environ, "-m", "tests.xpu.sandbox", engine)


def by_hand(release):
    """The settings with which two ranks meet over tcp without Accel's plan."""
    return {
        "CCL_ATL_TRANSPORT": "ofi",
        "FI_PROVIDER": "tcp",
        "FI_PROVIDER_PATH": str(providers(release)),
        "CCL_KVS_IFACE": "lo",
        "FI_TCP_IFACE": "lo",
    }


def codes(result, severity):
    return [finding["code"] for finding in result["findings"] if finding["severity"] == severity]


def assert_agree(result, outcome):
    if outcome in (WORKS, SHARES, SILENT):
        assert (result["passed"], codes(result, "error")) == (True, []), result["log"][-2000:]
        assert ("requested and available" in result["log"]) == (outcome == SHARES)
        assert ("shm-too-small" in codes(result, "warning")) == (outcome == SILENT)
    else:
        code, text = outcome
        assert not result["passed"] and text in result["log"]
        # A name that no libfabric has is a bad value as well.
        assert code in codes(result, "error")
        assert set(codes(result, "error")) <= {code, "env-value-invalid"}


def row_name(value):
    return " ".join(f"{k}={v}" for k, v in value.items()) if isinstance(value, dict) else None


@pytest.mark.parametrize("release", [OLD, NEW])
@pytest.mark.parametrize(("environ", "shm_bytes", "outcome"), TRUTH_TABLE, ids=row_name)
def test_the_rules_agree_with_the_library(tmp_path, release, environ, shm_bytes, outcome):
    environ = by_hand(release) | environ
    if environ["FI_PROVIDER_PATH"] == NO_SHM_PLUGIN:
        (tmp_path / "libtcp-fi.so").symlink_to(providers(release) / "libtcp-fi.so")
    if environ["FI_PROVIDER_PATH"] in (NO_SHM_PLUGIN, EMPTY_FOLDER):
        environ["FI_PROVIDER_PATH"] = str(tmp_path)
    expected = outcome[release] if isinstance(outcome, dict) else outcome
    assert_agree(launch(release, shm_bytes, environ), expected)


@pytest.mark.parametrize(("environ", "outcome"), OTHER_VARIABLES, ids=row_name)
def test_the_rules_on_other_variables_agree_too(environ, outcome):
    assert_agree(launch(NEW, ROOMY, by_hand(NEW) | environ), outcome)


@pytest.mark.parametrize(("release", "libfabric"), [(OLD, "2.2"), (NEW, "2.6")])
def test_the_size_that_is_called_needed_is_within_a_percent_of_the_truth(release, libfabric):
    needed = CPUS * region_bytes(8192, 8192, libfabric)
    script = (
        "import json; from accel_xpu.oneccl import fabric, install; import os;"
        "oneccl = install.locate({'env': os.environ});"
        "print(json.dumps(fabric.providers({'oneccl': oneccl, 'ccl_env': {}})))"
    )
    for size, enough in ((needed, True), (needed * 99 // 100, False)):
        answer = in_sandbox(release, size, by_hand(release), "-c", script)
        assert (answer["version"], "shm" in answer["working"]) == (libfabric, enough)


@pytest.mark.parametrize("release", [OLD, NEW])
def test_the_plan_alone_makes_a_fresh_install_work(release):
    assert not launch(release, SMALL, {})["passed"]
    assert_agree(launch(release, SMALL, {}, engine="accel"), WORKS)


def test_no_name_that_the_library_prints_is_taken_for_a_slip():
    log = launch(NEW, ROOMY, by_hand(NEW))["log"]
    names = set(re.findall(r"\| (CCL_[A-Z0-9_]+): ", log))
    assert len(names) > 50
    table = next(
        table
        for path in CHECKS.rule_files
        for table in load_rules(path).variables
        if table.library == "oneCCL"
    )
    facts = {"env": dict.fromkeys(names, "1"), "ccl_used": True, "oneccl": None}
    assert [f.message for f in table.findings(facts) if f.code == "env-name-unknown"] == []


def test_the_founding_case_end_to_end():
    environ, size = by_hand(NEW) | FOUNDING, min(64 * MIB, SMALL)
    assert "fi_getinfo error: ret -61" in launch(NEW, size, environ)["log"]

    findings = {f["code"]: f for f in in_sandbox(NEW, size, environ, *DOCTOR)["findings"]}
    assert "ret -61" in findings["ccl-rehearsal-failed"]["message"]
    assert "ofi-provider-unavailable" not in findings
    cause = findings["shm-too-small"]
    assert cause["severity"] == "error"
    assert cause["evidence"]["needed"] == CPUS * region_bytes(8192, 8192, "2.6") > size

    enlarge, *exports = re.findall(r"`([^`]+)`", cause["fix"])
    larger = re.search(r"size=([0-9]+g)", enlarge)[1]
    assert launch(NEW, larger, environ)["passed"]
    assert exports
    for command in exports:
        changes = dict(word.split("=") for word in shlex.split(command)[1:])
        result = launch(NEW, size, environ | changes)
        assert (result["passed"], codes(result, "error")) == (True, []), command


@pytest.mark.parametrize("release", [OLD, NEW])
def test_ranks_and_the_rehearsal_load_a_oneccl_that_is_off_the_loaders_path(release):
    """As pip installs it. The plug-in for host memory plays the one for GPU memory."""
    environ = {"LD_LIBRARY_PATH": None, "CCL_ROOT": str(libraries(release).parent)}
    findings = in_sandbox(release, ROOMY, environ, *DOCTOR)["findings"]
    assert "ccl-rehearsal-passed" in [finding["code"] for finding in findings]
    statuses = [
        in_sandbox(release, ROOMY, environ, "-m", "tests.xpu.first_call", how)
        for how in ("planned", "bare")
    ]
    assert statuses[0] == 0 != statuses[1]


def test_the_doctor_rehearses_and_leaves_nothing_behind():
    script = (
        "import json, os, subprocess, sys;"
        "said = json.loads(subprocess.run([sys.executable, *sys.argv[1:]], stdout=-1).stdout);"
        "print(json.dumps(said | {'left': os.listdir('/dev/shm')}))"
    )
    # The second rank fails only after both have made their regions.
    for affinity, code in (("0,0", "ccl-rehearsal-passed"), (f"0,{CPUS}", "ccl-rehearsal-failed")):
        result = in_sandbox(
            OLD, ROOMY, SHM | {"CCL_WORKER_AFFINITY": affinity}, "-c", script, *DOCTOR
        )
        assert code in [finding["code"] for finding in result["findings"]]
        assert result["left"] == []
