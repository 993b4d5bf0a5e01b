"""What Accel assumes of vllm-xpu-kernels, against its wheel. Its libraries need torch for XPU."""

import functools
import re
import runpy
from dataclasses import replace
from itertools import chain

import pytest

from accel_xpu.vllm import CACHE, COMPILED, SMALL_GROUP
from tests.support.intel.stack import VLLM_KERNELS
from tests.support.strict_device import StrictDevice
from tests.xpu import vllm_stand_in
from tests.xpu.stand_ins import device_of
from tests.xpu.test_kernels import faults
from tests.xpu.test_vllm_kernels import ATTENTION, with_package


@pytest.mark.parametrize(
    ("library", "schema"),
    [
        ("_vllm_fa2_C", vllm_stand_in.ATTENTION),
        ("_xpu_C", vllm_stand_in.INT4),
        ("_xpu_C", vllm_stand_in.FP8),
    ],
    ids=["attention", "int4", "fp8"],
)
def test_the_stand_in_has_its_schemas(library, schema):
    assert schema.encode() in (VLLM_KERNELS / f"{library}.abi3.so").read_bytes()


def test_every_shape_that_is_offered_has_both_kernels_in_its_library():
    library = (VLLM_KERNELS / "libattn_kernels_xe_2.so").read_bytes()

    def compiled(template):
        """The numbers and flags in each mangled name of that template."""
        names = re.findall(template + rb"\w*?(?:Lb[01]E)+", library)
        return {
            tuple(map(int, re.findall(rb"(?:Li|Lb|head)(\d+)[EL]", name.replace(b"Lb", b"ELb"))))
            for name in set(names)
        }

    decodes, prefills = compiled(b"decode_policy_qpacked_head"), compiled(b"chunk_policy_head")
    for size, large_group, window, sinks in chain(*COMPILED.values()):
        tile = SMALL_GROUP * (1 + large_group)
        # A window takes the place of the causal mask, which decoding never has.
        # A mangled name gives a repeated type only as a reference to the first.
        sizes = dict.fromkeys((tile, size, CACHE.block_size))
        assert (*sizes, False, window, sinks) in decodes
        assert (size, True, not window, window, sinks, False) in prefills


@functools.cache
def _its_wrapper():
    return runpy.run_path(str(VLLM_KERNELS / "flash_attn_interface.py"))


@pytest.mark.parametrize("changes", [{}, {"window": 20, "sinks": True}])
@pytest.mark.parametrize("query_lens", [(1, 1, 0), (3, 40, 1)])
def test_its_own_reference_reads_the_arguments_as_they_are_meant(changes, query_lens):
    def attend(call):
        return _its_wrapper()["_fallback_varlen_attn"](
            *(call.q.float(), call.k.float(), call.v.float(), call.cu_seqlens_q, None),
            *(call.seqused_k, call.block_table, call.softmax_scale, call.is_causal),
            *((call.window_size_left, call.window_size_right), call.softcap),
            s_aux=call.softmax_sink,
        )[0]

    def contiguous(call):
        """Only that reference, and not its kernels, needs a block's tokens before its heads."""
        call.k, call.v = call.k.contiguous(), call.v.contiguous()
        return attend(call)

    problem, device = replace(ATTENTION, **changes), device_of(with_package())
    with vllm_stand_in.installed(contiguous):
        assert faults(StrictDevice(), "vllm-flash", problem, query_lens, device) == []
