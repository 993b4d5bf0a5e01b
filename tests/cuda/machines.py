"""Snapshots of machines with NVIDIA cards, in the shape that the real probes give."""

from tests.validation.machines import GiB, changed, host

H100 = ("NVIDIA H100 80GB HBM3", [9, 0], 80)
A6000 = ("NVIDIA RTX A6000", [8, 6], 48)
RTX_3090 = ("NVIDIA GeForce RTX 3090", [8, 6], 24)
RTX_4090 = ("NVIDIA GeForce RTX 4090", [8, 9], 24)
RTX_5070 = ("NVIDIA GeForce RTX 5070 Ti", [12, 0], 16)
V100 = ("Tesla V100-SXM2-32GB", [7, 0], 32)
GTX_1050 = ("NVIDIA GeForce GTX 1050", [6, 1], 2)

ARCHITECTURES = {
    "11.1": "sm_37 sm_50 sm_60 sm_70 sm_75 sm_80 sm_86",
    "11.8": "sm_37 sm_50 sm_60 sm_70 sm_75 sm_80 sm_86 sm_90",
    "12.1": "sm_50 sm_60 sm_70 sm_75 sm_80 sm_86 sm_90",
    "12.6": "sm_50 sm_60 sm_70 sm_75 sm_80 sm_86 sm_90",
    "12.8": "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120",
    "13.0": "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120",
}


def library(folder, version):
    return {
        "path": f"{folder}/libcuda.so.1",
        "folder": folder,
        "version": version,
        "compat": "compat" in folder,
        "stub": "stubs" in folder,
    }


def uuid(index):
    return f"{index + 1:02x}000000-0000-0000-0000-000000000000"


def machine(
    *cards, driver="580.105.08", driver_cuda="13.0", torch="2.11.0", built_for="13.0", peers=True
):
    """A machine on which the driver starts, for `--device cuda`."""
    own = library("/usr/lib/x86_64-linux-gnu", driver)
    indices = range(len(cards))
    described = [
        {"name": name, "capability": capability, "total_memory": size * GiB}
        for name, capability, size in cards
    ]
    return changed(
        host(),
        launch={"device": "cuda"},
        torch={"version": f"{torch}+cu{built_for.replace('.', '')}", "cuda": built_for},
        torch_architectures=ARCHITECTURES[built_for].split(),
        torch_cuda={"error": None, "architectures": None},
        packages={"nvidia-nccl-cu13": "2.28.9"},
        triton_libcuda=True,
        nvidia={
            "present": True,
            "pci_cards": len(cards),
            "pci_drivers": ["nvidia"],
            "nodes": [*(f"nvidia{index}" for index in indices), "nvidiactl"],
            "kernel_module": driver,
            "libcuda_copies": [own],
        },
        nvml={
            "error": None,
            "driver": driver,
            "cards": [
                card
                | {"index": index, "uuid": f"GPU-{uuid(index)}", "mig_instances": None}
                | {"free_memory": card["total_memory"] - GiB // 2}
                for index, card in enumerate(described)
            ],
        },
        libcuda={
            **own,
            "init": 0,
            "visible_devices": None,
            "cuda": driver_cuda,
            "devices": [
                card | {"uuid": uuid(index), "peers": [i for i in indices if peers and i != index]}
                for index, card in enumerate(described)
            ],
        },
    )


def failing(snapshot, code, **more):
    """The same machine, with cuInit answering this code."""
    return changed(snapshot, libcuda={"init": code, "devices": None, **more})


def toolkit(version, gcc, home="/usr"):
    return {
        "home": home,
        "chosen_by": "PATH",
        "path": f"{home}/bin/nvcc",
        "version": version,
        "gcc_path": "/usr/bin/gcc",
        "gcc": gcc,
        "headers": f"{home}/include",
        "headers_on_path": True,
    }


def old_gpu():
    v100 = machine(V100, driver="470.82.01", driver_cuda="11.4", torch="1.10.1", built_for="11.1")
    return changed(v100, launch={"engine": "deepspeed"}, nvcc=toolkit("11.0.221", "7.5.0"))


def old_nvcc():
    return changed(
        machine(A6000, driver="535.183.01", driver_cuda="12.2", torch="2.3.1", built_for="12.1"),
        launch={"engine": "deepspeed"},
        nvcc=toolkit("11.5.119", "11.4.0"),
        python={"executable": "/usr/bin/python3", "other_on_path": "/opt/conda/envs/m/bin/python"},
    )


def driver_804():
    cards = [RTX_3090] * 4
    four = machine(*cards, driver="515.105.01", driver_cuda="11.8", torch="2.0.0", built_for="11.8")
    compat = library("/usr/local/cuda-11.8/compat", "520.61.05")
    return changed(
        failing(four, 804, **compat),
        launch={"engine": "tgi", "tensor_parallel_size": 4},
        system={"container": "docker", "root": True},
        nvidia={"libcuda_copies": [compat, *four.facts["nvidia"]["libcuda_copies"]]},
    )
