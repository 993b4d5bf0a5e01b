"""The rules for every backend, and the entry point of a launch."""

from dataclasses import replace

import pytest

from accel.spi import LaunchError
from accel.validation.launch import Launch
from accel.validation.preflight import check_launch
from tests.validation.machines import (
    REGISTRY,
    assert_fires_and_misses,
    changed,
    codes_on,
    host,
    rules_of,
)

RULES = rules_of()
VLLM = changed(host(), launch={"engine": "vllm"})
TWO = changed(host(), launch={"tensor_parallel_size": 2})
TWO_HOSTS = changed(TWO, launch={"local_world_size": 1})
UNRESOLVED = {"resolves": False, "loopback": True}
UNWRITABLE = {"extensions": {"path": "/.cache/torch_extensions", "writable": False}}
FLASH = {"name": "flash-attn", "version": "2.8.3", "file": "a.so", "error": "undefined symbol: x"}
WITH_FLASH = changed(VLLM, packages={"flash-attn": "2.8.3"})
OTHER_PYTHON = {"other_on_path": "/opt/conda/bin/python"}


def import_ends(reason):
    snapshot = host()
    del snapshot.facts["torch_import"]
    return replace(snapshot, failures={"torch_import": reason})


CASES = {
    "torch-missing": (changed(host(), torch=None), changed(host(), torch={"version": None})),
    "torch-import-failed": (changed(host(), torch_import={"error": "OSError: libx.so"}), host()),
    "torch-import-failed/crash": (
        import_ends("it crashed with signal 4 (Illegal instruction)."),
        import_ends("it hung, and was stopped after 20 s."),
    ),
    "cpu-instruction-missing": (
        changed(host(), system={"cpu_flags": ["sse4_2"]}, launch={"engine": "ollama"}),
        changed(host(), system={"cpu_flags": ["sse4_2"]}),
    ),
    "extension-abi-mismatch": (changed(WITH_FLASH, extensions=[FLASH]), WITH_FLASH),
    "gloo-wrong-interface/host-name": (
        changed(TWO_HOSTS, host_name=UNRESOLVED),
        changed(TWO_HOSTS, host_name=UNRESOLVED, env={"GLOO_SOCKET_IFNAME": "ens5"}),
    ),
    "gloo-wrong-interface/absent": (
        changed(TWO, env={"GLOO_SOCKET_IFNAME": "ens5,eth2"}),
        changed(TWO, env={"GLOO_SOCKET_IFNAME": "ens5,lo"}),
    ),
    "extension-cache-unwritable": (
        changed(VLLM, caches=UNWRITABLE),
        changed(host(), caches=UNWRITABLE),
    ),
    "python-differs": (changed(VLLM, python=OTHER_PYTHON), changed(host(), python=OTHER_PYTHON)),
}


@pytest.mark.parametrize("rule", sorted(RULES.keys() | CASES.keys()))
def test_each_rule_fires_and_has_a_near_miss(rule):
    assert_fires_and_misses(RULES[rule], *CASES[rule])


def test_a_machine_with_no_gpu_has_nothing_to_report_under_auto():
    assert codes_on(host()) == codes_on(VLLM) == []


def test_a_broken_extension_stops_only_an_engine_that_loads_it():
    broken = CASES["extension-abi-mismatch"][0]
    assert codes_on(broken, "error") == ["extension-abi-mismatch"]
    assert codes_on(changed(broken, launch={"engine": "accel"}), "error") == []


def test_an_error_stops_a_launch_unless_checks_are_skipped(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "no-such-link")
    launch = Launch(device="cpu", tensor_parallel_size=2)
    with pytest.raises(LaunchError) as raised:
        check_launch(REGISTRY, launch)
    assert raised.value.findings[0].code == "gloo-wrong-interface"
    assert check_launch(REGISTRY, launch, skip_checks=True).choice.device.label == "cpu:0"
