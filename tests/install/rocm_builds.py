"""Compiles the kernels of the rocm backend. It runs as a script, where accel-rocm is installed.

Its arguments are a device as `accel devices` gives it, and `usual` or `more`.
"""

import json
import sys
from dataclasses import replace

import triton
from triton.backends.compiler import GPUTarget

from accel.kernels.batches import run_prepared
from accel.kernels.ops import OPS, definition_of, make_case, smaller
from accel.registry.plugins import load_registry
from accel.spi import Device

MORE_FORMATS = ("bf16", "sym_int8", "nf4", "fp8_e4m3", "q4_k", "mxfp4")


class Driver:
    """All that Triton asks of a driver before it compiles."""

    def __init__(self, target):
        self.target = GPUTarget("hip", target, 64 if target.startswith("gfx9") else 32)

    def get_current_target(self):
        return self.target

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0


def problems(op, scope):
    """At a model's sizes. The usual one is the first, in 4 bits where it has weights."""
    found = list(definition_of(op).model_sized("bfloat16"))
    usual = next(each for each in found if getattr(each, "format", "sym_int4") == "sym_int4")
    others = [each for each in found if each != usual]
    more = [each for each in others if getattr(each, "format", "bf16") in MORE_FORMATS]
    return [smaller(each) for each in ([usual] if scope == "usual" else more)]


def main(described, scope):
    fields = {name: value for name, value in json.loads(described).items() if name != "label"}
    device = replace(Device(**fields), torch_device="cpu")
    triton.runtime.driver.set_active(Driver(device.details["target"]))
    run, binaries, built = triton.runtime.JITFunction.run, {}, []

    def compile_only(self, *args, grid, warmup, **kwargs):
        binary = run(self, *args, grid=grid, warmup=True, **kwargs)
        binaries[binary.hash] = binary

    triton.runtime.JITFunction.run = compile_only
    for op in OPS:
        kernel = next(k for k in load_registry().ranked_kernels("rocm", op) if k.name == "triton")
        for problem in problems(op, scope):
            assert not kernel.refusals(problem, device)
            for query_lens in ((1,), (40, 1)):
                case = make_case(problem, query_lens, past_lens=[300] * len(query_lens))
                bound = kernel.bind(problem, device, *case.constants)
                run_prepared(bound, *case.arguments.values())
        built += [
            {
                "op": op,
                "name": binary.name,
                "shared_bytes": binary.metadata.shared,
                "for_target": device.details["target"].encode() in binary.asm["hsaco"],
                "matrix_cores": any(word in binary.asm["amdgcn"] for word in ("v_mfma", "v_wmma")),
            }
            for binary in binaries.values()
        ]
        binaries.clear()
    print(json.dumps(built))


if __name__ == "__main__":
    main(*sys.argv[1:])
