"""Snapshots of made-up machines with Intel GPUs."""

from dataclasses import replace

from accel.registry.plugins import load_registry
from accel.validation.preflight import examine
from accel.validation.snapshot import SavedFacts
from tests.validation.machines import GiB, changed, host

REGISTRY = load_registry()
IPEX = "intel-extension-for-pytorch"
VLLM_KERNELS = "vllm-xpu-kernels"
LIBRARIES = "/srv/env/lib"

A770 = {
    "name": "Intel(R) Arc(TM) A770 Graphics",
    "device_id": "56a0",
    "integrated": False,
    "memory": 16 * GiB,
    "largest_allocation": 4 * GiB - 8192,
    "execution_units": 512,
    "sub_group": 8,
    "xmx": True,
    "fp16": True,
    "bf16": True,
    "fp64": False,
    "platform": 0,
    "driver_version": "1.6.33578",
    "tiles": [],
}
B580 = A770 | {
    "name": "Intel(R) Arc(TM) B580 Graphics",
    "device_id": "e20b",
    "memory": 12 * GiB,
    "largest_allocation": 11 * GiB,
    "execution_units": 160,
    "sub_group": 16,
    "fp64": True,
}
UHD770 = A770 | {
    "name": "Intel(R) UHD Graphics 770",
    "integrated": True,
    "xmx": False,
    "bf16": False,
}
PANTHER_LAKE = B580 | {"name": "Intel(R) Arc(TM) B390", "device_id": "b080", "integrated": True}
METEOR_LAKE = UHD770 | {"name": "Intel(R) Arc(TM) Graphics", "device_id": "7d55", "fp64": True}
GPUS = {"A770": A770, "B580": B580, "Panther Lake": PANTHER_LAKE, "Meteor Lake": METEOR_LAKE}


def card(number=0, gpu=A770, node=None, **changes):
    """A card as sysfs shows it. `node` has changes to its render node."""
    path = f"/dev/dri/renderD{128 + number}"
    return {
        "address": "0000:00:02.0" if gpu["integrated"] else f"0000:{number + 3:02x}:00.0",
        "device_id": gpu["device_id"],
        "integrated": gpu["integrated"],
        "driver": "xe" if gpu is B580 else "i915",
        "largest_bar": 16 * GiB,
        "node": {"path": path, "exists": True, "usable": True, "gid": 109, "group": "render"}
        | (node or {}),
        **changes,
    }


def machine(*gpus):
    """A healthy machine with these GPUs, torch 2.13 for XPU and the oneCCL that comes with it."""
    discrete = [gpu for gpu in gpus if not gpu["integrated"]]
    facts = {
        "torch": {"version": "2.13.0+xpu", "xpu": "20260100"},
        "torch_import": {"transports": ["gloo", "xccl"]},
        "packages": {"torch": "2.13.0+xpu", "triton-xpu": "3.7.0", "intel-sycl-rt": "2026.1.0"},
        "xpu_cards": {
            "cards": [card(number, gpu) for number, gpu in enumerate(gpus)],
            "dxg": False,
            "bus_hidden": False,
            "by_path": {"links": len(gpus), "dangling": []},
        },
        "level_zero": {
            **dict.fromkeys(("loader_error", "driver_error", "error")),
            "gpus": [gpu | {"uuid": f"gpu-{number}"} for number, gpu in enumerate(gpus)],
        },
        "torch_xpu": {
            "imported": True,
            "error": None,
            "gpus": [{"name": g["name"], "memory": g["memory"]} for g in discrete or gpus],
        },
        "toolkit_runtime": None,
        "xpu_toolchain": {"cxx": "/usr/bin/g++", "error": None, "damaged": None},
        "xpu_opencl": {"error": None, "gpus": len(gpus)},
        "vllm_kernels_import": None,
        "ipex_import": {"error": None, "xpu": True},
        "oneccl": {
            "folder": LIBRARIES,
            "version": "2022.1.2",
            "c_api": f"{LIBRARIES}/libccl.so.2",
            "libfabric": f"{LIBRARIES}/libfabric.so",
            "default_provider_path": f"{LIBRARIES}:{LIBRARIES}/prov",
            "provider_folder": LIBRARIES,
        },
        "ccl_host": {"pidfd": True, "cpuset": list(range(16))},
        "ofi_providers": {
            "error": None,
            "version": "2.6",
            "loaded": ["shm", "tcp", "verbs"],
            "working": ["shm", "tcp"],
        },
        "ofi_choice": "tcp",
        "ccl_rehearsal": {"passed": True, "seconds": 0.7, "error": None},
    }
    return changed(host(), launch={"device": "xpu"}, **facts)


def pair(gpu=A770):
    """Two cards, and a launch of two ranks."""
    return changed(machine(gpu, gpu), launch={"tensor_parallel_size": 2})


def oneccl_shm():
    """ipex-llm's vLLM on four Arc cards, in Docker with its default /dev/shm, on 48 threads."""
    exports = (
        "CCL_WORKER_COUNT=2 FI_PROVIDER=shm CCL_ATL_TRANSPORT=ofi CCL_ZE_IPC_EXCHANGE=sockets "
        "CCL_ATL_SHM=1 CCL_DG2_ALLREDUCE=1 SYCL_CACHE_PERSISTENT=1 "
        "SYCL_PI_LEVEL_ZERO_USE_IMMEDIATE_COMMANDLISTS=1"
    )
    snapshot = changed(
        machine(*[A770] * 4),
        env=dict(export.split("=") for export in exports.split()),
        launch={
            "engine": "ipex-llm",
            "dtype": "float16",
            "tensor_parallel_size": 2,
            "sourced": ("/opt/intel/oneapi/setvars.sh", "/opt/intel/1ccl-wks/setvars.sh"),
        },
        system={"container": "docker", "root": True, "online_cpus": 48},
        shm={"total": 2**26, "free": 67067904},
        torch={"version": "2.1.0a0+cxx11.abi", "xpu": None},
        torch_import={"transports": ["gloo"]},
        oneccl={"version": "2021.11", "c_api": None},
        ccl_host={"pidfd": False, "cpuset": list(range(48))},
        ofi_providers={"version": "1.18", "working": ["tcp"]},
        ofi_choice=None,
    )
    packages = {"torch": "2.1.0a0+cxx11.abi", IPEX: "2.1.10+xpu", "oneccl-bind-pt": "2.1.100+xpu"}
    return replace(snapshot, facts=snapshot.facts | {"packages": packages})


def facts_of(snapshot):
    return SavedFacts(REGISTRY.checks, snapshot)


def findings_on(snapshot):
    return examine(REGISTRY, facts_of(snapshot))[1]


def codes_on(snapshot, *severities):
    wanted = severities or ("error", "warning", "skipped")
    return [finding.code for finding in findings_on(snapshot) if finding.severity in wanted]
