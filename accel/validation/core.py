"""The facts and rules that hold for every backend."""

from __future__ import annotations

from pathlib import Path

from accel.spi.validation import EVERY_BACKEND, Checks, Probe

_HOST = "accel.validation.host"
_SOFTWARE = "accel.validation.software"

CORE_CHECKS = Checks(
    backend=EVERY_BACKEND,
    probes=(
        Probe(name="system", target=f"{_HOST}:system", isolated=False),
        Probe(name="shm", target=f"{_HOST}:shared_memory", isolated=False),
        Probe(name="interfaces", target=f"{_HOST}:interfaces", isolated=False),
        Probe(
            name="host_name",
            target=f"{_HOST}:host_name",
            when=lambda facts: facts["launch"]["spans_hosts"],
            timeout_s=3,
            advice="Check that `getent hosts $(hostname)` answers at once.",
        ),
        Probe(name="python", target=f"{_SOFTWARE}:python", isolated=False),
        Probe(
            name="packages",
            target=f"{_SOFTWARE}:packages",
            needs=("package_patterns",),
            isolated=False,
        ),
        Probe(name="torch", target=f"{_SOFTWARE}:torch_build", isolated=False),
        Probe(
            name="torch_import",
            target=f"{_SOFTWARE}:torch_import",
            when=lambda facts: facts["torch"] is not None,
            timeout_s=20,
            doctor_only=True,
            advice="See where it stops with `python -X faulthandler -X importtime -c 'import torch'`."
            " On a slow disk, raise --probe-timeout.",
        ),
    ),
    variables=(
        *("PATH", "LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH", "CC", "CXX"),
        *("CONDA_PREFIX", "VIRTUAL_ENV", "OMP_NUM_THREADS", "GLOO_SOCKET_IFNAME"),
        *("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "VLLM_TARGET_DEVICE"),
        *("TORCH_EXTENSIONS_DIR", "TRITON_CACHE_DIR", "TRITON_HOME", "XDG_CACHE_HOME"),
    ),
    packages=(
        *("accel-backends", "torch", "torchvision", "torchaudio", "*triton*", "numpy"),
        *("transformers", "vllm", "sglang", "deepspeed", "ray"),
    ),
    rule_files=(Path(__file__).with_name("rules.yaml"),),
)
