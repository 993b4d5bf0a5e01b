"""Discovery through real child probes and the real NVML binding, over stand-in libraries."""

import importlib.machinery
import importlib.util
import json
import shutil

import pytest

from accel.spi import LaunchError
from accel.validation import host
from accel.validation.launch import Launch
from accel.validation.preflight import check_launch, examine
from accel.validation.probes import LiveFacts
from accel_cuda import cards
from accel_cuda.probes import files, toolkit
from tests.cuda import machines
from tests.cuda.stand_ins import build_driver, write_torch_build
from tests.validation.machines import REGISTRY, GiB


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return build_driver(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def rig(driver, tmp_path, monkeypatch):
    """Sets up a machine with the stand-in driver, and by default one healthy card."""
    find_spec, scan = importlib.util.find_spec, files.nvidia

    def set_up(cuda="13.0", container=None, libraries=None, on_bus=False, **variables):
        torch = write_torch_build(tmp_path / "torch", cuda, machines.ARCHITECTURES[cuda or "13.0"])
        spec = importlib.machinery.ModuleSpec("torch", None, origin=str(torch / "__init__.py"))
        monkeypatch.setattr(
            importlib.util, "find_spec", lambda name: spec if name == "torch" else find_spec(name)
        )
        if on_bus:
            add_pci_device(tmp_path, "0x10de", "0x030200")
        monkeypatch.setattr(files, "nvidia", lambda: scan(tmp_path))
        monkeypatch.setattr(host, "_container", lambda: container)
        monkeypatch.setenv("LD_LIBRARY_PATH", str(driver if libraries is None else libraries))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        for name, value in variables.items():
            monkeypatch.setenv(name if "CUDA_" in name else f"STAND_IN_{name}", str(value))

    return set_up


def add_pci_device(root, vendor, kind):
    device = root / "sys/bus/pci/devices" / f"{vendor}-{kind}"
    device.mkdir(parents=True)
    (device / "vendor").write_text(f"{vendor}\n")
    (device / "class").write_text(f"{kind}\n")


def launch(**settings):
    return check_launch(REGISTRY, Launch(**{"device": "cuda"} | settings))


def test_a_card_is_described_by_both_libraries(rig, driver):
    rig(CARDS=2)
    preflight = launch(device="auto")
    first, second = preflight.choice.devices
    assert (first.label, first.name, first.torch_device) == ("cuda:0", "Stand-in 0", "cuda:0")
    assert (first.total_memory, first.free_memory) == (80 * GiB, 79 * GiB)
    assert (second.identity, second.free_memory) == (f"GPU-{machines.uuid(1)}", 78 * GiB)
    assert first.dtypes == ("bfloat16", "float16", "float32")
    assert first.details == {
        "capability": [9, 0],
        "uuid": f"GPU-{machines.uuid(0)}",
        "driver": "580.105.08",
        "driver_cuda": "13.0",
        "libcuda": str(driver / "libcuda.so.1"),
        "torch": "2.11.0+cu130",
        "torch_cuda": "13.0",
    }
    assert [finding.code for finding in preflight.findings] == ["device-chosen"]

    # The made-up machines of the other tests have the shape of what the probes really give.
    made_up = machines.machine(machines.H100).facts
    for name, listed in (("nvml", "cards"), ("libcuda", "devices")):
        assert preflight.facts[name].keys() == made_up[name].keys()
        assert preflight.facts[name][listed][0].keys() == made_up[name][listed][0].keys()
    for name in ("nvidia", "system", "python", "compiler", "caches", "shm"):
        assert preflight.facts[name].keys() == made_up[name].keys()


@pytest.mark.parametrize(
    ("machine", "code"),
    [
        ({"INIT": 802}, "fabric-manager-802"),
        ({"INIT": 803, "NVML_INIT": 18}, "compat-lib-shadows-driver-803"),
        ({"INIT": 804, "CUDA": 12080}, "forward-compat-804"),
        ({"INIT": 34}, "libcuda-stub-loaded"),
        ({"INIT": 999}, "cuda-init-failed"),
        ({"INIT": 999, "NVML_INIT": 18}, "driver-library-mismatch"),
        ({"INIT": 100, "NVML_INIT": 4, "on_bus": True}, "gpu-permission-denied"),
        ({"INIT": 100, "NVML_INIT": 9, "on_bus": True}, "driver-missing"),
        ({"libraries": "", "on_bus": True}, "driver-missing"),
        ({"libraries": "", "on_bus": True, "container": "docker"}, "container-without-gpu"),
        ({"libraries": "", "container": "docker"}, "container-without-gpu"),
        ({"libraries": ""}, "device-absent"),
        ({"CARDS": 0}, "device-absent"),
        ({"CUDA_VISIBLE_DEVICES": ""}, "cuda-visible-devices-hides-gpu"),
        ({"CUDA_VISIBLE_DEVICES": "1"}, "cuda-visible-devices-hides-gpu"),
        ({"cuda": None}, "torch-build-lacks-accelerator"),
        ({"CUDA": 12040}, "driver-too-old"),
        ({"CAPABILITY": 70}, "gpu-arch-too-old-for-wheel"),
        ({"CAPABILITY": 120, "cuda": "12.6"}, "gpu-arch-too-new-for-wheel"),
    ],
    ids=str,
)
def test_each_failure_is_the_only_error_or_the_first(rig, machine, code):
    rig(**machine)
    with pytest.raises(LaunchError) as raised:
        launch()
    errors = [finding.code for finding in raised.value.findings if finding.severity == "error"]
    assert errors == [code] + ["driver-library-mismatch"] * (machine.get("INIT") == 803)


def test_804_names_the_library_that_was_loaded_and_its_fix_loads_the_other(rig, driver, tmp_path):
    compat = tmp_path / "compat"
    compat.mkdir()
    shutil.copy(driver / "libcuda.so.1", compat / "libcuda.so.590.44.01")
    (compat / "libcuda.so.1").symlink_to("libcuda.so.590.44.01")
    rig(libraries=f"{compat}:{driver}", INIT=804)
    cause = launch(device="auto").findings[0]
    assert (cause.code, cause.severity) == ("forward-compat-804", "warning")
    assert cause.evidence == {
        "file": str(compat / "libcuda.so.1"),
        "found": "590.44.01",
        "needed": "580.105.08",
    }
    assert f"`export LD_LIBRARY_PATH={driver}:$LD_LIBRARY_PATH`" in cause.fix


@pytest.mark.parametrize(
    ("setting", "names"),
    [("2,0", [2, 0]), (f"GPU-{machines.uuid(1)},GPU-03", [1, 2]), ("1,9,0", [1])],
)
def test_visible_devices_are_renumbered_and_keep_their_own_memory(rig, setting, names):
    rig(CARDS=3, CUDA_VISIBLE_DEVICES=setting)
    preflight = launch()
    seen = [(d.index, d.name, 79 - d.free_memory // GiB) for d in preflight.choice.devices]
    assert seen == [(index, f"Stand-in {card}", card) for index, card in enumerate(names)]
    foreseen, _ = cards.select_visible(preflight.facts["nvml"]["cards"], setting)
    assert [card["index"] for card in foreseen] == names


@pytest.mark.parametrize("setting", ["0,1", "1,0,1", "2,-1,0", "", "1gpu,0x", "7", " 1, 2"])
def test_indices_are_read_as_torch_reads_them(monkeypatch, setting):
    from torch.cuda import _parse_visible_devices

    installed = machines.machine(*[machines.H100] * 8).facts["nvml"]["cards"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", setting)
    visible, _ = cards.select_visible(installed, setting)
    assert [card["index"] for card in visible] == _parse_visible_devices()


def test_a_mig_instance_is_a_device(rig):
    identity = f"MIG-{machines.uuid(15)}"
    rig(MIG=1, CUDA_VISIBLE_DEVICES=identity)
    preflight = launch()
    device = preflight.choice.device
    assert (device.identity, device.total_memory, device.free_memory) == (
        identity,
        20 * GiB,
        16 * GiB,
    )
    assert preflight.findings == ()


def test_skip_checks_overrules_a_verdict_on_torch_but_not_a_driver_that_fails(rig):
    rig(CAPABILITY=70)
    preflight = check_launch(REGISTRY, Launch(device="cuda"), skip_checks=True)
    assert preflight.choice.device.label == "cuda:0"
    assert [(f.code, f.severity) for f in preflight.findings] == [
        ("gpu-arch-too-old-for-wheel", "warning")
    ]
    rig(INIT=804)
    with pytest.raises(LaunchError, match="804"):
        check_launch(REGISTRY, Launch(device="cuda"), skip_checks=True)


def test_an_old_card_runs_in_float16(rig):
    rig(CAPABILITY=70, cuda="12.6")
    preflight = launch()
    assert preflight.choice.device.dtypes == ("float16", "float32")
    assert [finding.code for finding in preflight.findings] == ["gpu-arch-too-old-for-kernel"]


def test_peer_access_and_a_lost_card_come_from_the_libraries(rig):
    rig(CARDS=3, PEERS=0, LOST_CARD=2)
    codes = [finding.code for finding in launch(tensor_parallel_size=2).findings]
    assert {"gpu-lost", "p2p-unsupported"} <= set(codes)


@pytest.mark.parametrize(("cc", "code"), [("no-such-cc", "missing"), ("false", "broken")])
def test_a_host_that_cannot_build_tritons_launcher_marks_the_device(rig, monkeypatch, cc, code):
    rig()
    monkeypatch.setenv("CC", cc)
    assert launch().choice.device.details["triton_blocker"]["code"] == f"c-compiler-{code}"


@pytest.mark.parametrize(("init", "ending"), [(-1, "Segmentation fault"), (-2, "hung")])
def test_a_driver_that_crashes_or_hangs_is_a_skipped_check(rig, init, ending):
    rig(INIT=init)
    facts = LiveFacts(REGISTRY.checks, Launch(device="cuda"), timeout_s=2 if init == -2 else None)
    choice, findings = examine(REGISTRY, facts)
    assert choice is None
    assert findings[0].code == "discovery-failed"
    (skipped,) = [finding for finding in findings if finding.evidence.get("probe") == "libcuda"]
    assert (skipped.severity, ending in skipped.message) == ("skipped", True)
    assert "nvidia-smi" in skipped.fix


def test_with_no_nvidia_hardware_auto_starts_no_process(rig, monkeypatch):
    rig(libraries="")
    monkeypatch.setattr("subprocess.Popen", lambda *_, **__: pytest.fail("a process was started"))
    preflight = launch(device="auto")
    assert [finding.code for finding in preflight.findings] == ["device-chosen"]
    assert preflight.choice.device.label == "cpu:0"


def test_accel_devices_lists_the_card(rig, cli):
    rig()
    assert json.loads(cli("devices", "--json").out)["auto"] == "cuda:0"


def test_the_file_system_tells_cards_from_other_devices(tmp_path, monkeypatch, driver):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    add_pci_device(tmp_path, "0x10de", "0x040300")
    add_pci_device(tmp_path, "0x8086", "0x030000")
    assert not files.nvidia(tmp_path)["present"]

    add_pci_device(tmp_path, "0x10de", "0x030000")
    (tmp_path / "proc/driver/nvidia").mkdir(parents=True)
    banner = "NVRM version: NVIDIA UNIX x86_64 Kernel Module  520.56.06  Thu Oct  6 2022\n"
    (tmp_path / "proc/driver/nvidia/version").write_text(banner)
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/ld.so.cache").write_text(f"glibc-ld.so.cache1.1\0{driver}/libcuda.so.1\0")
    found = files.nvidia(tmp_path)
    assert (found["pci_cards"], found["kernel_module"]) == (1, "520.56.06")
    assert [copy["version"] for copy in found["libcuda_copies"]] == ["580.105.08"]


def test_the_toolkit_is_chosen_as_torch_chooses_it(tmp_path, monkeypatch):
    from torch.utils.cpp_extension import _find_cuda_home

    for name, version in (("system", "11.5.119"), ("conda", "12.1.105")):
        nvcc = tmp_path / name / "bin" / "nvcc"
        nvcc.parent.mkdir(parents=True)
        nvcc.write_text(f"#!/bin/sh\necho 'Cuda compilation tools, release, V{version}'\n")
        nvcc.chmod(0o755)
    for variable in ("CUDA_HOME", "CUDA_PATH", "CC"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "system/bin"), prepend=":")
    found = toolkit.probe()
    assert (found["home"], found["version"]) == (_find_cuda_home(), "11.5.119")
    assert found.keys() == machines.toolkit("", "").keys()
    assert found["gcc"][0].isdigit()

    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "conda"))
    found = toolkit.probe()
    assert (found["home"], found["version"]) == (_find_cuda_home(), "12.1.105")
    assert found["chosen_by"] == "CUDA_HOME"
