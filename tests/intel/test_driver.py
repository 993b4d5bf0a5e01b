"""Discovery and oneDNN over Intel's real driver, in its null mode and with no network."""

import pytest

from accel_xpu.opencl import probe as opencl_probe
from tests.support.intel import onednn
from tests.support.intel.stack import CARDS, on_null_driver
from tests.validation.machines import GiB, changed
from tests.xpu.machines import A770, GPUS, codes_on, machine
from tests.xpu.stand_ins import device_of

#: The narrowest sub-group, and whether it has XMX, has fp64 and is integrated.
EXPECTED = {
    "A770": (8, True, False, False),
    **dict.fromkeys(("B580", "B50", "B60", "B70", "Max"), (16, True, True, False)),
    **dict.fromkeys(("Panther Lake", "Lunar Lake"), (16, True, True, True)),
    "Meteor Lake": (8, False, True, True),
    "Arrow Lake": (8, True, True, True),
}
KEYS = ("sub_group", "xmx", "fp64", "integrated")


@pytest.mark.parametrize("card", CARDS)
def test_discovery(card):
    found = on_null_driver(card, "accel_xpu.level_zero:probe")
    (gpu,) = found["gpus"]
    assert tuple(gpu[key] for key in KEYS) == EXPECTED[card]
    if card in GPUS:  # the other tests' made-up machines
        assert all(GPUS[card][key] == gpu[key] for key in (*KEYS, "device_id", "bf16"))
    device = device_of(changed(machine(gpu), level_zero=found))
    assert device.details["id"] == CARDS[card].device_id
    assert device.details["sub_group"] == EXPECTED[card][0]
    assert device.max_allocation < 4 * GiB


@pytest.mark.parametrize("hidden", [False, True])
def test_a_missing_opencl_driver_is_named(hidden, tmp_path):
    environ = {"OCL_ICD_VENDORS": str(tmp_path)} if hidden else {}
    found = on_null_driver("A770", f"{opencl_probe.__module__}:probe", **environ)
    assert found == {"error": None, "gpus": 0 if hidden else 1}
    assert codes_on(changed(machine(A770), xpu_opencl=found)) == ["opencl-driver-hidden"] * hidden


@pytest.mark.parametrize("card", ["A770", "B580", "Panther Lake"])
def test_onednn_generates_a_fast_kernel_for_our_layout(card):
    """Its reference kernel would be right too, and a hundred times slower."""
    onednn.compiled()  # the compiler cannot run under the driver's C library
    problems = [
        (dtype, tokens, 4096, 4096, group)
        for dtype, group in (("float16", 128), ("bfloat16", 32))
        for tokens in (1, 16, 1024)
    ]
    names = on_null_driver(card, "tests.support.intel.onednn:gpu_kernels", problems)
    assert names == ["jit:gemm:any"] * len(problems)
