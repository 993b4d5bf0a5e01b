"""Discovery through sysfs trees, and through the real Level Zero loader over a stand-in driver."""

import ctypes.util
import os
import subprocess
import sys
from contextlib import contextmanager

import pytest

from accel.spi import Severity
from accel.validation.launch import Launch
from accel_xpu import cards, level_zero
from tests.xpu.hosts import GIB

A770 = "Intel(R) Arc(TM) A770 Graphics"
IPEX = "intel-extension-for-pytorch"
WORKING_IPEX = "from types import SimpleNamespace\n_C = SimpleNamespace(_has_xpu=lambda: {xpu})"
NOBODY = 65534


def errors(discovery):
    return [finding.code for finding in discovery.findings if finding.severity is Severity.ERROR]


def codes(discovery):
    return [finding.code for finding in discovery.findings]


def test_one_a770_is_described_without_importing_torch(host):
    host.add_gpu("a770")
    discovery = host.discover()
    (device,) = discovery.devices
    assert (device.name, device.torch_device, device.total_memory) == (A770, "xpu:0", 16 * GIB)
    assert device.features == {"xmx", "fp16", "bf16"}
    assert device.dtypes == ("float16", "bfloat16", "float32")
    assert device.max_allocation == 4 * GIB - 2**21
    assert device.details == {
        "kind": "discrete",
        "id": "56a0",
        "execution_units": 512,
        "sub_group": 8,
        "largest_allocation": 4 * GIB - 8192,
        "driver": "1.6.33578",
        "torch": "2.13.0+xpu",
        "free_memory": "the driver does not say, so all of it counts until a model loads",
    }
    assert not device.shares_host_memory and not discovery.findings
    assert "torch" not in sys.modules


def test_a_b580_has_fp64_and_is_still_held_under_4_gib(host):
    host.add_gpu("b580", driver="xe")
    (device,) = host.discover().devices
    assert "fp64" in device.features
    assert device.max_allocation < 4 * GIB < device.details["largest_allocation"]


def test_free_memory_is_the_drivers_where_it_has_a_figure(host):
    host.add_gpu("b580", driver="xe")
    (device,) = host.discover().devices
    assert (device.free_memory, device.total_memory) == (9 * GIB, 12 * GIB)
    assert "free_memory" not in device.details


def test_an_igpu_has_no_more_free_memory_than_its_host(host):
    """Unlike a CPU's, its KV cache takes all its pages at once."""
    host.add_gpu("uhd770")
    (host.root / "proc").mkdir()
    (host.root / "proc/meminfo").write_text("MemFree:  1024 kB\nMemAvailable:   10485760 kB\n")
    (device,) = host.discover().devices
    assert (device.free_memory, device.total_memory) == (8 * GIB, 28 * GIB)


def test_a_card_is_preferred_to_the_igpu_beside_it(host):
    host.add_gpu("uhd770")
    host.add_gpu("a770")
    discovery = host.discover()
    assert [(device.label, device.name) for device in discovery.devices] == [("xpu:0", A770)]
    assert codes(discovery) == ["igpu-passed-over"]
    assert "UHD Graphics 770" in discovery.findings[0].message


def test_the_igpu_can_be_asked_for(host, monkeypatch):
    host.add_gpu("a770")
    host.add_gpu("uhd770")
    monkeypatch.setenv("ZE_AFFINITY_MASK", "1")
    (device,) = host.discover().devices
    assert device.shares_host_memory and device.details["kind"] == "integrated"
    assert (device.dtypes, device.features) == (("float16", "float32"), {"fp16"})
    assert device.max_allocation == 2 * GIB


@pytest.mark.parametrize(
    ("environ", "kept"),
    [
        ({}, [0, 1, 2, 3]),
        ({"ZE_AFFINITY_MASK": "1,3"}, [1, 3]),
        ({"ONEAPI_DEVICE_SELECTOR": "level_zero:0,2"}, [0, 2]),
        ({"ONEAPI_DEVICE_SELECTOR": "*:gpu;!level_zero:1"}, [0, 2, 3]),
        # The selector numbers what the mask has left.
        ({"ZE_AFFINITY_MASK": "2,3", "ONEAPI_DEVICE_SELECTOR": "level_zero:1"}, [3]),
    ],
)
def test_four_cards_under_a_mask_and_a_selector(host, monkeypatch, environ, kept):
    for _ in range(4):
        host.add_gpu("a770")
    every = [device.identity for device in host.discover().devices]
    assert len(set(every)) == 4
    for name, value in environ.items():
        monkeypatch.setenv(name, value)
    devices = host.discover().devices
    assert [device.identity for device in devices] == [every[index] for index in kept]
    assert [device.torch_device for device in devices] == [f"xpu:{n}" for n in range(len(kept))]


@pytest.mark.parametrize(
    ("hierarchy", "selector", "gibibytes"),
    [("FLAT", "", [64, 64]), ("COMPOSITE", "", [128]), ("COMPOSITE", "level_zero:0.1", [64])],
)
def test_tiles_follow_the_hierarchy(host, monkeypatch, hierarchy, selector, gibibytes):
    host.add_gpu("max1550")
    monkeypatch.setenv("ZE_FLAT_DEVICE_HIERARCHY", hierarchy)
    monkeypatch.setenv("ONEAPI_DEVICE_SELECTOR", selector)
    assert [device.total_memory // GIB for device in host.discover().devices] == gibibytes


@pytest.mark.parametrize(
    ("name", "value", "code"),
    [
        ("ZE_AFFINITY_MASK", "1", "ze-affinity-mask-hides-gpu"),
        ("ONEAPI_DEVICE_SELECTOR", "opencl:gpu", "oneapi-device-selector-hides-gpu"),
        ("ONEAPI_DEVICE_SELECTOR", "level_zero:gpu:0", "oneapi-device-selector-invalid"),
    ],
)
def test_a_setting_that_hides_the_card_is_named(host, monkeypatch, name, value, code):
    host.add_gpu("a770")
    monkeypatch.setenv(name, value)
    discovery = host.discover()
    assert (discovery.devices, errors(discovery)) == ((), [code])


def test_without_an_intel_gpu_nothing_is_started(host, monkeypatch):
    host.add_function("0000:01:00.0", 0x030000, 0x10DE)
    monkeypatch.setattr(subprocess, "Popen", None)
    (finding,) = host.discover(Launch()).findings
    assert (finding.code, finding.severity) == ("device-absent", Severity.INFO)


@pytest.mark.parametrize(
    ("card", "code"),
    [
        ({"driver": None}, "xpu-kernel-driver-missing"),
        ({"driver": "vfio-pci"}, "xpu-kernel-driver-missing"),
        ({"node": False}, "container-without-gpu"),
        ({"driver": "xe", "bar": 256 * 2**20}, "resizable-bar-off"),
        ({}, "level-zero-no-device"),
    ],
)
def test_the_broken_link_comes_first(host, card, code):
    host.add_gpu("a770", level_zero=False, **card)
    discovery = host.discover()
    assert (discovery.devices, errors(discovery)[0]) == ((), code)


@contextmanager
def not_root():
    """access(2) goes by the real user, and root may open anything."""
    was_root = os.getuid() == 0
    if was_root:
        os.setresuid(NOBODY, 0, 0)
    try:
        yield
    finally:
        if was_root:
            os.setresuid(0, 0, 0)


def test_no_permission(host):
    node = host.add_gpu("a770", level_zero=False)
    with not_root():
        assert cards.probe()["cards"][0]["node"]["usable"]
    node.chmod(0o000)
    facts = host.facts()
    with not_root():
        facts["xpu_cards"]
    (finding,) = [found for found in facts.findings("xpu") if found.severity is Severity.ERROR]
    assert finding.code == "render-group-missing"
    assert "/dev/dri/renderD128" in finding.message


def test_one_card_of_two_in_a_container_is_no_fault(host):
    host.add_gpu("a770")
    host.add_gpu("a770", node=False, level_zero=False)
    discovery = host.discover()
    assert (len(discovery.devices), discovery.findings) == (1, ())


def test_a_cards_virtual_functions_are_no_cards(host):
    host.add_gpu("a770")
    (host.add_function("0000:03:00.1", 0x030000, 0x8086) / "physfn").symlink_to("../0000:03:00.0")
    assert [card["address"] for card in cards.probe()["cards"]] == ["0000:03:00.0"]


def test_the_loader_without_a_driver(host, monkeypatch):
    host.add_gpu("a770")
    monkeypatch.setenv("ZE_ENABLE_ALT_DRIVERS", "libze_absent.so")
    facts = host.facts()
    assert facts["level_zero"]["error"] == "zeInit returned 0x78000001"
    # On a machine that does have Intel's driver, the loader's failure has another cause.
    installed = ctypes.util.find_library("ze_intel_gpu")
    expected = "level-zero-no-device" if installed else "level-zero-missing"
    assert errors(host.discover()) == [expected]


def test_no_loader(monkeypatch):
    monkeypatch.setattr(level_zero, "LOADER", "libze_absent.so.1")
    assert "libze_absent.so.1: cannot open" in level_zero.probe()["loader_error"]


@pytest.mark.parametrize(("fault", "told"), [("crash", "signal 6"), ("hang", "hung")])
def test_a_driver_that_crashes_or_hangs_is_a_finding(host, fault, told):
    host.add_gpu("a770")
    host.use_driver(fault)
    discovery = host.discover(timeout_s=2 if fault == "hang" else None)
    assert (discovery.devices, errors(discovery)) == ((), ["discovery-failed"])
    assert told in discovery.findings[0].message


def test_a_torch_without_xpu_is_an_error_for_a_card_and_no_news_for_an_igpu(host):
    host.install_torch("2.13.0+cpu")
    host.add_gpu("uhd770")
    (finding,) = host.discover().findings
    assert (finding.code, finding.severity) == ("torch-build-lacks-accelerator", Severity.INFO)
    host.add_gpu("a770")
    assert errors(host.discover()) == ["torch-build-lacks-accelerator"]


def test_the_doctor_asks_torch_as_well(host):
    host.add_gpu("a770")
    (device,) = host.discover(thorough=True).devices
    assert (device.total_memory, device.free_memory) == (15 * GIB, 14 * GIB)
    host.install_torch(source="class xpu:\n    is_available = device_count = int")
    cause, *_ = host.facts(thorough=True).findings("xpu")
    assert (cause.code, cause.severity) == ("torch-xpu-unavailable", Severity.ERROR)


def test_a_setvars_runtime_in_front_of_pips(host, monkeypatch):
    host.add_gpu("a770")
    toolkit = host.root / "opt/intel/oneapi/compiler/2025.2/lib"
    toolkit.mkdir(parents=True)
    (toolkit / "libur_loader.so.0").touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(toolkit))
    host.install("intel-sycl-rt", "2025.1.1")
    failure = f"{toolkit}/libur_loader.so.0: version `LIBUR_LOADER_0.11' not found"
    host.install_torch(source=f"raise ImportError({failure!r})")
    discovery = host.discover(thorough=True)
    assert errors(discovery) == ["oneapi-setvars-shadows-pip-runtime"]
    assert discovery.findings[0].evidence["found"] == str(toolkit)


def test_triton_is_offered_only_where_it_can_build(host, monkeypatch):
    host.add_gpu("a770")
    host.install("triton-xpu", "3.7.0")
    assert "triton" in host.discover().devices[0].features
    monkeypatch.setenv("CC", "no-such-compiler")
    assert "triton" not in host.discover().devices[0].features


def test_triton_needs_the_headers_of_level_zero(host, monkeypatch):
    host.add_gpu("a770")
    host.install("triton-xpu", "3.7.0")
    compiler = host.root / "c++"
    compiler.write_text('#!/bin/sh\nexec g++ -nostdinc "$@"\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", str(compiler))
    assert "triton" not in host.discover().devices[0].features
    (finding,) = host.facts().findings("xpu")
    assert (finding.code, finding.severity) == ("level-zero-missing", Severity.WARNING)
    assert "ze_api.h was not found" in finding.evidence["found"]


@pytest.mark.parametrize(
    ("version", "source", "offered", "findings"),
    [
        ("2.13.10+xpu", WORKING_IPEX.format(xpu=True), True, []),
        ("2.13.0", WORKING_IPEX.format(xpu=False), False, []),
        ("2.13.10+xpu", "raise AttributeError('no such op')", False, ["ipex-import-failed"]),
        ("2.13.10+xpu", "import os; os._exit(127)", False, ["ipex-import-failed"]),
        ("2.13.10+xpu", "import os; os.abort()", False, ["ipex-import-failed"]),
    ],
    ids=["matching", "cpu build", "raises", "exits", "crashes"],
)
def test_ipex_is_tried_in_a_child(host, version, source, offered, findings):
    host.add_gpu("a770")
    host.install(IPEX, version, intel_extension_for_pytorch=source)
    discovery = host.discover()
    assert ("ipex" in discovery.devices[0].features, codes(discovery)) == (offered, findings)


def test_an_ipex_for_another_torch_is_never_imported(host):
    host.add_gpu("a770")
    witness = host.root / "imported"
    source = f"open({str(witness)!r}, 'w')"
    host.install(IPEX, "2.8.10+xpu", intel_extension_for_pytorch=source)
    discovery = host.discover(thorough=True)
    assert "ipex" not in discovery.devices[0].features
    assert codes(discovery) == ["ipex-torch-mismatch"]
    assert not witness.exists()


def test_accel_devices_lists_the_cards(host, cli):
    host.add_gpu("a770")
    host.add_gpu("b580", driver="xe")
    outcome = cli("devices")
    assert outcome.status == 0
    assert all(text in outcome.out for text in ("xpu:0", "A770", "xpu:1", "B580", "xmx"))


@pytest.mark.parametrize(
    ("compiler", "usable"), [("intel", True), ("another", False), (None, False)]
)
def test_a_triton_whose_files_another_has_replaced_is_not_used(host, compiler, usable):
    host.add_gpu("a770")
    host.install("triton-xpu", "3.7.0")
    record = host.site / "triton_xpu-3.7.0.dist-info"
    (record / "METADATA").write_text("Name: triton-xpu\nVersion: 3.7.0\n")
    (record / "RECORD").write_text(f"libtriton.so,,{len('intel')}\n")
    if compiler:
        (host.site / "libtriton.so").write_text(compiler)
    assert ("triton" in host.discover().devices[0].features) == usable


@pytest.mark.parametrize(("source", "error"), [("", None), ("import os; os.abort()", "crashed")])
def test_vllm_xpu_kernels_is_first_imported_in_a_child(host, source, error):
    host.add_gpu("b580", driver="xe")
    modules = {f"vllm_xpu_kernels__{name}": source for name in ("_xpu_C", "_vllm_fa2_C")}
    host.install("vllm-xpu-kernels", "0.1.13.1", vllm_xpu_kernels="", **modules)
    discovery = host.discover()
    assert discovery.devices[0].details.get("vllm_kernels") == (None if error else "0.1.13.1")
    said = [f.message for f in discovery.findings if f.code == "vllm-xpu-kernels-unused"]
    assert [error in message for message in said] == [True] * bool(error)
    assert "vllm_xpu_kernels" not in sys.modules
