"""A backend for AMD cards, on Accel's shared kernels. It has not run on a card."""

from functools import partial
from pathlib import Path

from accel import toolkit
from accel.kernels import portable, triton
from accel.spi import Backend, Checks, CollectivePlan, Probe, Replay, Setting, hookimpl, lazy
from accel_rocm.discovery import discover

ACCEL_API_VERSION = 1


@hookimpl
def accel_checks():
    cards = Probe(
        name="rocm_cards",
        target="accel_rocm.probe:cards",
        when=lambda facts: bool(facts["torch"] and facts["torch"].get("hip")),
        timeout_s=60,
        advice="See whether `rocminfo` answers.",
    )
    yield Checks(
        backend="rocm",
        probes=(cards,),
        variables=("HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HSA_OVERRIDE_GFX_VERSION"),
        rule_files=(Path(__file__).with_name("rules.yaml"), triton.RULES),
    )


def tunings(device):
    tiles = [{"tokens": 16, "rows": 32, "depth": 64}, {"tokens": 64, "rows": 64, "depth": 32}]
    return triton.Tunings.from_data({"programs": 4 * device.details["units"], "matmul": tiles})


def objections(problem, device):
    if "triton" not in device.features:
        yield "needs Triton, a C compiler and Python's headers"


@hookimpl
def accel_kernels():
    return [*triton.triton_kernels("rocm", tunings, objections), *portable.portable_kernels("rocm")]


def collective_plan(rank, facts):
    loopback = Setting("NCCL_SOCKET_IFNAME", "lo", "Every rank is on this host.")
    return CollectivePlan(
        transport="nccl",  # RCCL goes by NCCL's name, and reads its variables
        settings=() if rank.spans_hosts or loopback.name in rank.environ else (loopback,),
        shared_variables=("NCCL_ALGO", "NCCL_PROTO", "NCCL_P2P_DISABLE"),
    )


@hookimpl
def accel_backends():
    record = partial(
        lazy("accel.kernels.graphs:record_graph"),
        graph_class="CUDAGraph",
        capture_error_mode="thread_local",  # or RCCL's watchdog thread would end the capture
    )
    yield Backend(
        name="rocm",
        priority=110,  # above cuda's 100, which a ROCm torch cannot run
        discover=discover,
        context=toolkit.device_context,
        free_memory=toolkit.free_memory,
        overlap=toolkit.OVERLAP,
        replay=Replay(record=record),
        collective_plan=collective_plan,
    )
