"""Executes Triton's SPIR-V on Intel's OpenCL CPU runtime, which takes host pointers as they are."""

import ctypes
import functools
import struct
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p

from tests.support.compiling import launch_parameters
from tests.support.intel.stack import WHEEL_LIBRARIES, cached

#: It has no matrix units, so `tl.dot` becomes multiplications and sums.
ABILITIES = {"sub_group_sizes": [8, 16, 32], "has_bfloat16_conversions": False}

_DEVICE_TYPE_CPU = 2
_PROGRAM_BINARY_SIZES, _PROGRAM_BINARIES, _PROGRAM_BUILD_LOG = 0x1165, 0x1166, 0x1183
_SCALARS = {"i32": ctypes.c_int32, "i64": ctypes.c_int64, "fp32": ctypes.c_float}
_HEADER_BYTES = 20
_OP_EXTENSION, _OP_EXECUTION_MODE, _OP_CAPABILITY = 10, 16, 17
_KERNEL_ATTRIBUTES, _MAX_WORKGROUP_SIZE = 5892, 5893


def launch(binary, grid, *arguments):
    runtime, metadata = _runtime(), binary.metadata
    kernel = runtime.kernel(binary.asm["spv"], binary.name)
    given = list(launch_parameters(tuple(binary.src.signature.values()), arguments))
    for index, (kind, value) in enumerate(given):
        if kind.startswith("*"):
            runtime.call("clSetKernelArgSVMPointer", kernel, index, c_void_p(value.data_ptr()))
        else:
            scalar = _SCALARS[kind](value)
            size = c_size_t(ctypes.sizeof(scalar))
            runtime.call("clSetKernelArg", kernel, index, size, byref(scalar))
    if metadata.shared:
        runtime.call("clSetKernelArg", kernel, len(given), c_size_t(metadata.shared), None)
    threads, sizes = metadata.num_warps * metadata.threads_per_warp, c_size_t * 3
    ranges = sizes(grid[0] * threads, *grid[1:]), sizes(threads, 1, 1)
    runtime.call("clEnqueueNDRangeKernel", runtime.queue, kernel, 3, None, *ranges, 0, None, None)
    runtime.call("clFinish", runtime.queue)


def _without_kernel_attributes(spirv):
    """The CPU runtime refuses this extension, which only hints at the size of a work-group."""
    kept, start = [spirv[:_HEADER_BYTES]], _HEADER_BYTES
    while start < len(spirv):
        opcode, length = struct.unpack_from("<HH", spirv, start)
        instruction = spirv[start : start + 4 * length]
        words = struct.unpack(f"<{length}I", instruction)
        is_hint = (
            (opcode == _OP_CAPABILITY and words[1] == _KERNEL_ATTRIBUTES)
            or (opcode == _OP_EXECUTION_MODE and words[2] == _MAX_WORKGROUP_SIZE)
            or (opcode == _OP_EXTENSION and b"SPV_INTEL_kernel_attributes" in instruction)
        )
        if not is_hint:
            kept.append(instruction)
        start += len(instruction)
    return b"".join(kept)


class _Runtime:
    def __init__(self):
        self._library = ctypes.CDLL(str(WHEEL_LIBRARIES / "libOpenCL.so.1"))
        platform, self._device = c_void_p(), c_void_p()
        self.call("clGetPlatformIDs", 1, byref(platform), None)
        self.call(
            "clGetDeviceIDs", platform, c_uint64(_DEVICE_TYPE_CPU), 1, byref(self._device), None
        )
        self._context = self._create("clCreateContext", None, 1, byref(self._device), None, None)
        self.queue = self._create(
            "clCreateCommandQueueWithProperties", self._context, self._device, None
        )
        self.kernel = functools.cache(self._load)

    def call(self, function, *arguments):
        status = getattr(self._library, function)(*arguments)
        assert status == 0, f"{function} returned {status}"

    def _create(self, function, *arguments):
        create, status = getattr(self._library, function), c_int()
        create.restype = c_void_p
        handle = c_void_p(create(*arguments, byref(status)))
        assert status.value == 0, f"{function} returned {status.value}"
        return handle

    def _load(self, spirv, name):
        code = cached("cpu", (spirv, _host()), lambda: self._compile(spirv))
        given = byref(c_size_t(len(code))), byref(c_char_p(code))
        program = self._create(
            "clCreateProgramWithBinary", self._context, 1, byref(self._device), *given, None
        )
        self._build(program)
        return self._create("clCreateKernel", program, name.encode())

    def _compile(self, spirv):
        plain = _without_kernel_attributes(spirv)
        program = self._create("clCreateProgramWithIL", self._context, plain, c_size_t(len(plain)))
        self._build(program)
        size, word = c_size_t(), c_size_t(ctypes.sizeof(c_size_t))
        self.call("clGetProgramInfo", program, _PROGRAM_BINARY_SIZES, word, byref(size), None)
        code = ctypes.create_string_buffer(size.value)
        self.call(
            "clGetProgramInfo", program, _PROGRAM_BINARIES, word, byref(ctypes.pointer(code)), None
        )
        return code.raw

    def _build(self, program):
        if self._library.clBuildProgram(program, 0, None, b"", None, None):
            log = ctypes.create_string_buffer(2**16)
            about = program, self._device, _PROGRAM_BUILD_LOG
            self.call("clGetProgramBuildInfo", *about, c_size_t(len(log)), log, None)
            raise AssertionError(log.value.decode())


_runtime = functools.cache(_Runtime)


@functools.cache
def _host():
    """What a compiled program depends on beside its SPIR-V: the runtime, and the processor."""
    with open("/proc/cpuinfo") as lines:  # noqa: PTH123
        flags = next(line for line in lines if line.startswith("flags"))
    return sorted(file.name for file in WHEEL_LIBRARIES.glob("libintelocl.so.*")), flags
