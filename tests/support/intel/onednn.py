"""The real oneDNN, in the place of the torch op that wraps it. Importing this loads no torch."""

import ctypes
import functools
import subprocess
import tempfile
from ctypes import byref, c_char_p, c_int, c_long, c_void_p
from pathlib import Path

from tests.support.intel.stack import WHEEL_LIBRARIES, WHEELS, cached

_SOURCE = Path(__file__).with_suffix(".cpp")
#: oneDNN's numbers.
_TYPES = {"float16": 1, "bfloat16": 2, "float32": 3}


class _Problem(ctypes.Structure):
    _fields_ = (
        *((name, c_int) for name in ("on_gpu", "activation_type")),
        *((name, c_long) for name in ("tokens", "rows", "columns", "group")),
    )


def compiled():
    def build():
        with tempfile.NamedTemporaryFile() as library:
            paths = f"-I{WHEELS}/include", f"-L{WHEEL_LIBRARIES}"
            command = ["g++", "-shared", "-fPIC", _SOURCE, *paths, "-ldnnl", "-o", library.name]
            subprocess.run(command, check=True)
            return Path(library.name).read_bytes()

    return cached("onednn", (_SOURCE.read_text(), (WHEELS / "installed").read_text()), build)


@functools.cache
def _library():
    with tempfile.NamedTemporaryFile() as file:
        file.write(compiled())
        file.flush()
        library = ctypes.CDLL(file.name)
    library.int4_matmul.restype = ctypes.c_bool
    return library


def _call(problem, buffers):
    text = c_char_p()
    if not _library().int4_matmul(byref(problem), buffers, byref(text)):
        raise RuntimeError(text.value.decode())
    return text.value.decode()


def gpu_kernels(problems):
    """The name of the kernel that it builds for each dtype, tokens, rows, columns and group."""
    return [_call(_Problem(True, _TYPES[dtype], *sizes), None) for dtype, *sizes in problems]


def int4_matmul(x, codes, group, scales, zeros):
    """On the CPU, in float32: oneDNN refuses 16 bits on a processor that has no units for them."""
    tensors = x.float(), codes, scales, zeros, x.float().new_empty(len(x), len(codes))
    assert all(tensor.is_contiguous() for tensor in (x, *tensors))
    assert [str(t.dtype) for t in tensors[1:4]] == ["torch.int32", "torch.float16", "torch.int8"]
    problem = _Problem(False, _TYPES["float32"], len(x), len(codes), x.shape[1], group)
    _call(problem, (c_void_p * len(tensors))(*(tensor.data_ptr() for tensor in tensors)))
    return tensors[-1].to(x.dtype)
