"""The facts that the XPU rules read, and when each probe has a bearing."""

from __future__ import annotations

from pathlib import Path

from accel.kernels import triton
from accel.spi import Checks, Derived, Facts, Probe, lazy
from accel_xpu import NAME, stack

_HERE = Path(__file__).parent
_FABRIC_NEEDS = ("oneccl", "ccl_env")


def _torch_can_look(facts: Facts) -> bool:
    return stack.may_have_gpu(facts) and stack.torch_has_xpu(facts)


def _ipex_may_load(facts: Facts) -> bool:
    if not stack.matches_torch(facts, stack.IPEX):
        return False
    # A CPU build beside an integrated GPU is common, and not worth an import at each launch.
    for_xpu = stack.torch_has_xpu(facts) or NAME in facts["packages"][stack.IPEX]
    asked_for = facts["launch"]["device"].lower().startswith(NAME)
    return bool(asked_for or (for_xpu and stack.may_have_gpu(facts)))


def _triton_may_build(facts: Facts) -> bool:
    return bool(
        not stack.in_other_image(facts) and _torch_can_look(facts) and facts["xpu_torch"]["triton"]
    )


def _oneccl_is_used(facts: Facts) -> bool:
    return bool(facts["launch"]["world_size"] > 1 and facts["launch"]["uses_torch"])


def _libfabric_is_used(facts: Facts) -> bool:
    return bool(_oneccl_is_used(facts) and facts["oneccl"] and facts["ccl_transport"]["libfabric"])


def _can_rehearse(facts: Facts) -> bool:
    return bool(
        _libfabric_is_used(facts) and facts["launch"]["rehearse"] and facts["oneccl"]["c_api"]
    )


_DEVICE_PROBES = (
    Probe(name="xpu_cards", target="accel_xpu.cards:probe", isolated=False),
    Probe(
        name="level_zero",
        target="accel_xpu.level_zero:probe",
        when=stack.may_have_gpu,
        advice="Look for GPU resets in `dmesg`, and update Intel's compute runtime.",
    ),
    Probe(
        name="xpu_opencl", target="accel_xpu.opencl:probe", when=_torch_can_look, standalone=True
    ),
    Probe(
        name="toolkit_runtime",
        target="accel_xpu.software:toolkit_runtime",
        needs=("env",),
        isolated=False,
    ),
    Probe(
        name="torch_xpu",
        target="accel_xpu.software:torch_xpu",
        when=_torch_can_look,
        timeout_s=30,
        doctor_only=True,
        advice="Try `python -X faulthandler -c 'import torch; torch.xpu.init()'`.",
    ),
    # Not for the doctor alone: a failing IPEX exits, so a launch may not be the first to import it.
    Probe(
        name="ipex_import",
        target="accel_xpu.software:ipex_import",
        when=_ipex_may_load,
        timeout_s=60,
    ),
    Probe(
        name="vllm_kernels_import",
        target="accel_xpu.software:vllm_kernels_import",
        when=lambda facts: _torch_can_look(facts) and stack.vllm_kernels_match(facts),
        timeout_s=60,
    ),
    Probe(
        name="xpu_toolchain",
        target="accel_xpu.toolchain:probe",
        when=_triton_may_build,
        isolated=False,
    ),
)

_COLLECTIVE_PROBES = (
    Probe(
        name="oneccl",
        target="accel_xpu.oneccl.install:locate",
        needs=("env",),
        when=lambda facts: not stack.in_other_image(facts),
        isolated=False,
    ),
    Probe(name="ccl_host", target="accel_xpu.oneccl.install:host_limits", when=_oneccl_is_used),
    *(
        Probe(
            name=f"ofi_{question}",
            target=f"accel_xpu.oneccl.fabric:{question}",
            needs=_FABRIC_NEEDS,
            when=_libfabric_is_used,
            advice="Set FI_LOG_LEVEL=debug to see which provider stops it.",
        )
        for question in ("providers", "choice")
    ),
    Probe(
        name="ccl_rehearsal",
        target="accel_xpu.oneccl.rehearsal:probe",
        needs=_FABRIC_NEEDS,
        when=_can_rehearse,
        timeout_s=20,
        doctor_only=True,
    ),
)

CHECKS = Checks(
    backend=NAME,
    probes=(*_DEVICE_PROBES, *_COLLECTIVE_PROBES),
    derived=(
        Derived("xpu_in_other_image", stack.in_other_image),
        Derived("xpu_reachable", stack.reachable_cards),
        Derived("xpu_selector_fault", stack.selector_fault),
        Derived("xpu_gpus", stack.visible_gpus),
        Derived("xpu_gpu_count", stack.gpu_count),
        Derived("xpu_torch", stack.torch_add_ons),
        Derived("ipex", stack.ipex),
        Derived("vllm_kernels", stack.vllm_kernels),
        Derived("xpu_lacks_opencl", stack.lacks_opencl),
        Derived("ccl_used", _oneccl_is_used),
        Derived("ccl_env", lazy("accel_xpu.oneccl.settings:effective_environ")),
        Derived("ccl_pidfd", lazy("accel_xpu.oneccl.settings:has_pidfd")),
        Derived("ccl_exchange", lazy("accel_xpu.oneccl.settings:handle_exchange")),
        Derived("ccl_transport", lazy("accel_xpu.oneccl.needs:transport")),
        Derived("ofi_names_no_provider", lazy("accel_xpu.oneccl.needs:names_no_provider")),
        Derived("xpu_absent_nodes", stack.absent_nodes),
        Derived("xpu_mask_is_beyond", stack.mask_is_beyond),
        Derived("ccl_shm", lazy("accel_xpu.oneccl.needs:shared_memory")),
        Derived("ccl_workers", lazy("accel_xpu.oneccl.needs:workers")),
    ),
    variables=(
        # The rendezvous variables that hold a host's name or address stay out of snapshots.
        *("CCL_[!KOP]*", "CCL_K[!V]*", "CCL_KVS_[!I]*", "CCL_KVS_I[!P]*"),
        *("CCL_O[!C]*", "CCL_P[!O]*", "FI_*", "ZE_*", "ZES_*", "SYCL_*", "UR_*", "ONEAPI_*"),
        *("I_MPI_ROOT", "I_MPI_OFI_LIBRARY", "I_MPI_PIN_INFO"),
        *("OCL_ICD_VENDORS", "VLLM_XPU_ENABLE_XPU_GRAPH"),
        *("MPI_LOCALRANKID", "MPI_LOCALNRANKS", "PMI_RANK", "PMI_SIZE", "PMIX_RANK"),
    ),
    packages=(
        *(stack.IPEX, stack.TORCH_CCL, stack.VLLM_KERNELS, *stack.TRITON),
        *("oneccl", "impi-rt", "modified-libfabric", "intel-sycl-rt"),
    ),
    rule_files=(
        *(_HERE / "rules" / f"{name}.yaml" for name in ("devices", "variables", "oneccl")),
        triton.RULES,
        _HERE / "rules" / "toolchain.yaml",
    ),
    is_wanted=stack.is_wanted,
    signature_files=tuple(
        _HERE / "signatures" / f"{name}.yaml" for name in ("messages", "statuses", "readings")
    ),
)
