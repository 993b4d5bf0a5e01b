"""The probes, derived facts and rule files of the CUDA backend."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from accel.kernels import triton
from accel.spi import EVERY_BACKEND, Checks, Derived, Facts, Probe, lazy

_HERE = Path(__file__).parent
_RULES = _HERE / "rules"
_DRIVER_ADVICE = (
    "See whether `nvidia-smi` answers, and what `sudo dmesg | grep NVRM` shows."
    " Where the driver is only slow to start, `sudo nvidia-smi -pm 1` keeps it up."
)
#: Without persistence mode, the driver takes some seconds to bring up each card.
_DRIVER_TIMEOUT_S = 20


def _is_present(facts: Facts) -> bool:
    return bool(facts["nvidia"]["present"])


def _is_wanted(facts: Facts) -> bool:
    container = facts["launch"]["container"] or {}
    image, devices = container.get("image", ""), " ".join(container.get("devices", ()))
    if re.search(r"rocm|xpu|cpu|vulkan|intel|/dev/kfd|amd\.com", f"{image} {devices}"):
        return bool(container["gpus"])
    return bool(
        container.get("gpus")
        or "nvidia" in devices
        or re.search(r"cuda|cu1\d\d|^(vllm-openai|sglang|text-generation-inference)\b", image)
        or facts["env"].get("CUDA_VISIBLE_DEVICES", "") not in ("", "-1")
    )


def _has_cuda_torch(facts: Facts) -> bool:
    return bool(facts["torch"] and facts["torch"].get("cuda"))


def _should_start(facts: Facts) -> bool:
    return _has_cuda_torch(facts) and bool(facts["libcuda"]) and facts["libcuda"]["init"] == 0


_LOADS_THE_DRIVER: dict[str, Any] = {
    "when": _is_present,
    "standalone": True,
    "timeout_s": _DRIVER_TIMEOUT_S,
    "advice": _DRIVER_ADVICE,
}
_PROBES = (
    Probe(name="nvidia", target="accel_cuda.probes.files:nvidia", isolated=False),
    Probe(name="nvml", target="accel_cuda.probes.nvml:probe", **_LOADS_THE_DRIVER),
    Probe(
        name="libcuda",
        target="accel_cuda.probes.libcuda:probe",
        needs=("nvidia",),
        **_LOADS_THE_DRIVER,
    ),
    Probe(
        name="torch_architectures",
        target="accel_cuda.probes.torch_build:architectures",
        needs=("torch",),
        when=_has_cuda_torch,
        isolated=False,
    ),
    Probe(
        name="torch_cuda",
        target="accel_cuda.probes.torch_build:start",
        when=_should_start,
        timeout_s=2 * _DRIVER_TIMEOUT_S,
        doctor_only=True,
        advice="Try `python -X faulthandler -c 'import torch; torch.cuda.init()'`.",
    ),
    Probe(
        name="triton_libcuda",
        target="accel_cuda.probes.files:triton_libcuda",
        # Asking for the compiler here has it tried while the driver starts.
        needs=("nvidia", "compiler"),
        when=_is_present,
        isolated=False,
    ),
    Probe(name="nvcc", target="accel_cuda.probes.toolkit:probe", doctor_only=True),
)

CHECKS = (
    Checks(
        backend="cuda",
        probes=_PROBES,
        is_wanted=_is_wanted,
        derived=(
            Derived("cuda", lazy("accel_cuda.cards:cuda")),
            Derived("cuda_wheel", lazy("accel_cuda.compatibility:cuda_wheel")),
            Derived("nvcc_host", lazy("accel_cuda.compatibility:nvcc_host")),
            Derived("nccl", lazy("accel_cuda.nccl:nccl")),
        ),
        variables=(
            *("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "CUDA_HOME", "CUDA_PATH"),
            *("CUDA_LAUNCH_BLOCKING", "NVIDIA_VISIBLE_DEVICES", "NVIDIA_DRIVER_CAPABILITIES"),
            *("TRITON_LIBCUDA_PATH", "TORCH_CUDA_ARCH_LIST", "NCCL_*"),
        ),
        packages=("nvidia-nccl-*", "nvidia-ml-py", "accel-rocm"),
        rule_files=(
            _RULES / "driver.yaml",
            _RULES / "cards.yaml",
            _RULES / "nccl.yaml",
            triton.RULES,
            _RULES / "toolchain.yaml",
        ),
        signature_files=tuple(
            _HERE / "signatures" / f"{name}.yaml"
            for name in ("facts", "driver", "builds", "nccl", "statuses", "readings")
        ),
    ),
    Checks(backend=EVERY_BACKEND, rule_files=(_RULES / "coexistence.yaml",)),
)
