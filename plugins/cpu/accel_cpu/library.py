"""Finds and loads the native library, whose interface is csrc/accel_cpu.h."""

from __future__ import annotations

import ctypes
import functools
import itertools
import os
from ctypes import POINTER, c_char_p, c_int64
from pathlib import Path

import accel_cpu
from accel.spi import FP8_CACHE, AccelError, Finding, InputError, choices_text

FILE_NAME = "libaccel_cpu.so"
#: Names the fastest instruction set that may be used.
CAP_VARIABLE = "ACCEL_CPU_ISA"

ABI_VERSION = 5
CALL_BYTES = 256
BIAS_MULTIPLE = 32
#: The sizes that a convolution may have, up to `ACCEL_MOST_TAPS`.
TAPS = range(2, 17)
#: `accel_op` and `accel_function`, in order.
OPS = (
    *("embedding", "linear", "norm", "activation", "gate", "rotary", "attention", "sample"),
    *("gather", "route", "experts"),
    *("convolution", "scan"),
    *("indexer", "sparse_attention"),
)
FUNCTIONS = ("silu", "gelu", "gelu-tanh", "soft-cap", "squared-relu", "clamped-swiglu", "sigmoid")
#: The `accel_format` of each weight format and of each cache dtype.
FORMATS = {
    "fp32": 0,
    "fp16": 1,
    "bf16": 2,
    "fp8_e4m3": 3,
    "fp8_block": 3,
    "fp8_e5m2": 4,
    "sym_int4": 5,
    "asym_int4": 6,
    "nf4": 7,
    "sym_int8": 8,
    "q2_k": 9,
    "q3_k": 10,
    "q4_k": 11,
    "q5_k": 12,
    "q6_k": 13,
    "iq4_xs": 14,
    "iq4_nl": 15,
    "sym_int5": 16,
    "asym_int5": 17,
    "mxfp4": 18,
    "nvfp4": 19,
    "sym_int4_g128": 20,
    "asym_int4_g128": 21,
    "sym_int8_g128": 22,
    "asym_int8_g128": 23,
    "int8_row": 24,
}
CACHE_DTYPES = {"float32": 0, "float16": 1, "bfloat16": 2, FP8_CACHE: 3}

_REINSTALL = (
    "Install GCC or Clang, then run "
    "`pip install --force-reinstall --no-deps --no-cache-dir .` in Accel's folder."
)
_BAD_STEP = "Report this, with the command that led to it."
#: What each `accel_status` after ACCEL_OK means: code, message and fix.
_FAILURES = (
    (
        "out-of-memory",
        "A CPU kernel could not allocate its working memory.",
        "Free some memory, or run fewer tokens in a step.",
    ),
    ("threads-unavailable", "The CPU kernels could not start their threads.", "Lower --threads."),
    ("step-invalid", "A token id is outside the vocabulary.", "Use the model's own tokenizer."),
    ("step-invalid", "A position is outside the rotary table.", _BAD_STEP),
    ("step-invalid", "A slot is outside the KV cache.", _BAD_STEP),
    ("step-invalid", "A block table names a block outside the KV cache.", _BAD_STEP),
    ("step-invalid", "A batch's lengths do not fit its tokens or its block tables.", _BAD_STEP),
    ("step-invalid", "A token is routed to an expert that does not exist.", _BAD_STEP),
)


class Library:
    """The loaded library. Its functions release the GIL, and any thread may call them."""

    def __init__(self, path: Path) -> None:
        try:
            self._c = c = ctypes.CDLL(str(path))
            version = c.accel_abi_version()
        except (OSError, AttributeError) as error:
            raise _unavailable(f"cannot be loaded: {error}") from error
        if version != ABI_VERSION:
            raise _unavailable(f"in {path} are from another version of Accel")
        c.accel_instruction_set_name.restype = c_char_p
        c.accel_packed_bytes.restype = c_int64
        c.accel_instruction_set_name.argtypes = c.accel_instruction_set_usable.argtypes = [c_int64]
        c.accel_packed_bytes.argtypes = [c_int64, c_char_p]
        c.accel_pack.argtypes = [c_int64, c_char_p, c_char_p, c_int64, c_int64]
        c.accel_pack_source.argtypes = [c_int64, c_char_p, c_char_p, POINTER(c_int64), c_int64]
        c.accel_run.argtypes = [c_char_p, c_int64, c_int64]
        c.accel_run_on_openmp.argtypes = [c_char_p, c_int64, c_int64, c_char_p]

        names = map(c.accel_instruction_set_name, itertools.count())
        #: The instruction sets that were compiled in, the slowest first, and those this CPU has.
        self.built: list[str] = [name.decode() for name in itertools.takewhile(bool, names)]
        self.usable = [
            name for index, name in enumerate(self.built) if c.accel_instruction_set_usable(index)
        ]

    def chosen(self) -> str:
        """The fastest instruction set that the CPU has and the user allows."""
        cap = os.environ.get(CAP_VARIABLE, "").strip().lower() or self.built[-1]
        if cap not in self.built:
            message = f"{CAP_VARIABLE} is {cap!r}, which is no instruction set of this build."
            fix = choices_text(cap, self.built)
            raise InputError(Finding.error("instruction-set-unknown", message, fix))
        allowed = self.built[: self.built.index(cap) + 1]
        return [name for name in allowed if name in self.usable][-1]

    def packed_bytes(self, instruction_set: int, weight: bytes) -> int:
        return int(self._c.accel_packed_bytes(instruction_set, weight))

    def pack(
        self, instruction_set: int, weight: bytes, parts: bytes, undo: bool, threads: int
    ) -> None:
        _check(self._c.accel_pack(instruction_set, weight, parts, undo, threads))

    def pack_source(self, instruction_set: int, weight: bytes, source: bytes, threads: int) -> bool:
        """Returns whether every value could be held."""
        held = c_int64()
        _check(self._c.accel_pack_source(instruction_set, weight, source, held, threads))
        return bool(held.value)

    def run(self, calls: bytes, threads: int) -> None:
        _check(self._c.accel_run(calls, len(calls) // CALL_BYTES, threads))

    def run_beside_torch(self, calls: bytes, threads: int) -> None:
        """On torch's own threads, where those are OpenMP's."""
        if (openmp := _openmp()) is None:
            self.run(calls, threads)
        else:
            _check(self._c.accel_run_on_openmp(calls, len(calls) // CALL_BYTES, threads, openmp))


@functools.cache
def _openmp() -> bytes | None:
    """The `accel_openmp` of the runtime that torch has loaded. Intel's and LLVM's have it too."""
    process = ctypes.CDLL(None)
    try:
        functions = process.GOMP_parallel, process.omp_get_thread_num
    except AttributeError:
        return None
    return b"".join(bytes(ctypes.cast(function, ctypes.c_void_p)) for function in functions)


@functools.cache
def load() -> Library:
    """The installed library. Raises an `AccelError` with a warning where there is none."""
    # An editable install keeps built files in another folder than the sources.
    for folder in accel_cpu.__path__:
        if (path := Path(folder, FILE_NAME)).is_file():
            return Library(path)
    raise _unavailable("were not built when Accel was installed")


def _unavailable(reason: str) -> AccelError:
    message = f"The native CPU kernels {reason}."
    return AccelError(Finding.warning("native-kernels-missing", message, _REINSTALL))


def _check(status: int) -> None:
    if status:
        raise AccelError(Finding.error(*_FAILURES[status - 1]))
