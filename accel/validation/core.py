"""The facts and rules that hold for every backend."""

from __future__ import annotations

from pathlib import Path

from accel.spi.validation import EVERY_BACKEND, Checks, Derived, Facts, Probe, ProbeFailed
from accel.validation.isolation import CRASHED, EXITED

_HOST = "accel.validation.host"
_SOFTWARE = "accel.validation.software"
_BUILDS = "accel.validation.builds"

#: Distributions that are compiled against one version of torch.
EXTENSIONS = (
    *("flash-attn", "flash-attn-3", "xformers", "vllm", "sgl-kernel", "deepspeed", "apex"),
    *("torchvision", "torchaudio", "mamba-ssm", "causal-conv1d", "autoawq-kernels", "exllamav2"),
)
#: Interfaces that lead to containers and virtual machines, and as a rule to no other host.
_BRIDGES = ("docker", "br-", "veth", "virbr", "cni", "podman", "lxcbr", "lxdbr")


def _interface_names(facts: Facts) -> dict[str, list[str]]:
    usable = [each for each in facts["interfaces"] if each["up"] and (each["ipv4"] or each["ipv6"])]
    routed = [each["name"] for each in usable if not each["loopback"]]
    return {
        "usable": [each["name"] for each in usable],
        "routed": sorted(routed, key=lambda name: name.startswith(_BRIDGES)),
    }


def _torch_crash(facts: Facts) -> str | None:
    """How importing torch ended its process, if it did. A hang may be only a slow disk."""
    try:
        facts["torch_import"]
    except ProbeFailed as failure:
        return failure.reason if failure.reason.startswith((CRASHED, EXITED)) else None
    return None


CORE_CHECKS = Checks(
    backend=EVERY_BACKEND,
    probes=(
        Probe(name="system", target=f"{_HOST}:system", isolated=False),
        Probe(name="shm", target=f"{_HOST}:shared_memory", isolated=False),
        Probe(name="interfaces", target=f"{_HOST}:interfaces", isolated=False),
        Probe(
            name="host_name",
            target=f"{_HOST}:host_name",
            when=lambda facts: (
                facts["launch"]["spans_hosts"] and "GLOO_SOCKET_IFNAME" not in facts["env"]
            ),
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
        Probe(
            name="torch",
            target=f"{_SOFTWARE}:torch_build",
            when=lambda facts: facts["launch"]["uses_torch"],
            isolated=False,
        ),
        Probe(
            name="torch_import",
            target=f"{_SOFTWARE}:torch_import",
            when=lambda facts: facts["torch"] is not None,
            timeout_s=20,
            doctor_only=True,
            advice="See where it stops with `python -X importtime -c 'import torch'`."
            " On a slow disk, raise --probe-timeout.",
        ),
        Probe(
            name="extensions",
            target=f"{_BUILDS}:extensions",
            needs=("packages",),
            when=lambda facts: bool(facts["torch"] and facts["packages"].keys() & EXTENSIONS),
            timeout_s=30,
            doctor_only=True,
            advice="Import each of them after torch, to see which one it is.",
        ),
        Probe(name="compiler", target=f"{_BUILDS}:compiler", isolated=False),
        Probe(name="caches", target=f"{_BUILDS}:caches", isolated=False),
    ),
    derived=(Derived("interface_names", _interface_names), Derived("torch_crash", _torch_crash)),
    variables=(
        *("PATH", "LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH", "CC", "CXX"),
        *("CONDA_PREFIX", "VIRTUAL_ENV", "OMP_NUM_THREADS", "GLOO_SOCKET_IFNAME"),
        *("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"),
        *("VLLM_TARGET_DEVICE", "VLLM_PP_LAYER_PARTITION"),
        *("TORCH_EXTENSIONS_DIR", "TRITON_CACHE_DIR", "TRITON_HOME", "XDG_CACHE_HOME"),
    ),
    packages=(
        *("accel-backends", "torch", "*triton*", "numpy", "transformers", "sglang", "ray"),
        *EXTENSIONS,
    ),
    rule_files=(Path(__file__).with_name("rules.yaml"),),
)
