"""How a rank joins the others: through torch's xccl, or else Intel's retired ccl bindings."""

from __future__ import annotations

from functools import partial

from accel.spi import CollectivePlan, Facts, Finding, Rank, Setting, Severity, Stage, rule_findings
from accel_xpu import NAME
from accel_xpu.oneccl.install import GPU_PLUG_IN, TORCH_CCL_MODULE, loaded_by_name
from accel_xpu.oneccl.rank import load
from accel_xpu.oneccl.settings import planned

#: Each host has its own interfaces, folders and CPUs, and each rank its own place.
_PER_RANK_VARIABLES = (
    *("CCL_LOCAL_RANK", "CCL_LOCAL_SIZE", "CCL_WORKER_AFFINITY", "CCL_WORKER_MEM_AFFINITY"),
    *("CCL_KVS_IFACE", "CCL_ROOT", "CCL_OFI_LIBRARY_PATH", "CCL_LOG_LEVEL", "CCL_ZE_IPC_EXCHANGE"),
    *("FI_TCP_IFACE", "FI_VERBS_IFACE", "FI_PROVIDER_PATH", "FI_LOG_LEVEL"),
)
_NO_TRANSPORT = Finding.error(
    "collective-backend-missing",
    "This torch has no xccl transport, and no oneccl_bindings_for_pytorch matches it.",
    "Install torch's current XPU wheel, from https://download.pytorch.org/whl/xpu.",
)


def collective_plan(rank: Rank, facts: Facts) -> CollectivePlan:
    if rank.world_size == 1:
        return CollectivePlan(transport="xccl")  # oneCCL is never started
    world = {"local_world_size": rank.local_world_size, "spans_hosts": rank.spans_hosts}
    settings = planned(facts, rank.environ, rank.local_rank, world)
    judged = rule_findings(facts, NAME, [Stage.COLLECTIVE], rank)
    findings = [finding for finding in judged if finding.severity is not Severity.INFO]
    findings += [
        _replaced(setting, rank.environ[setting.name])
        for setting in settings
        if rank.environ.get(setting.name, setting.value) != setting.value
    ]
    native = _has_xccl(facts)
    bindings = not native and facts["xpu_torch"]["torch_ccl_matches"]
    if not (native or bindings or any(finding.code == _NO_TRANSPORT.code for finding in findings)):
        findings.insert(0, _NO_TRANSPORT)
    return CollectivePlan(
        transport="ccl" if bindings else "xccl",
        imports=(TORCH_CCL_MODULE,) if bindings else (),
        load_libraries=None if bindings else partial(_load_oneccl, facts),
        settings=tuple(settings),
        shared_variables=("CCL_", "FI_"),
        per_rank_variables=_PER_RANK_VARIABLES,
        findings=tuple(findings),
    )


def _load_oneccl(facts: Facts) -> None:
    """As the rehearsal does, but with the plug-in for GPU memory."""
    if oneccl := facts["oneccl"]:
        for library in loaded_by_name(oneccl, GPU_PLUG_IN):
            load(library)


def _has_xccl(facts: Facts) -> bool:
    if imported := facts["torch_import"]:
        return "xccl" in imported["transports"]
    from torch import distributed

    return distributed.is_available() and distributed.is_xccl_available()


def _replaced(setting: Setting, found: str) -> Finding:
    return Finding.warning(
        "env-value-replaced",
        f"{setting.name} is {found!r}, and this rank needs {setting.value}, so Accel sets that.",
        f"Run `unset {setting.name}`.",
        variable=setting.name,
        found=found,
        needed=setting.value,
    )
