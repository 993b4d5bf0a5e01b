"""Encodes a kernel's PTX for the machine, and launches it. The structures are machine.h's."""

import ctypes
import functools
import hashlib
import itertools
import os
import re
import subprocess
import tempfile
from ctypes import c_char, c_char_p, c_int32, c_uint64, c_void_p
from pathlib import Path

from tests.support.ptx.parser import parse

_MOST_GROUPS = 8
_PARAMETER_BYTES = 8
#: What a register holds before it is written. As float32 and in 16 bits it is NaN.
_UNWRITTEN = 0xFFF7FFF7FFF7FFF7
_FLAGS = ["-O3", "-march=native", "-fwrapv", "-fno-strict-aliasing", "-fopenmp-simd"]
_FLOAT_FLAGS = ["-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"]

_PLAIN, _WARP_WIDE, _BARRIER, _BRANCH, _EXIT = range(5)
_CONTROLS = {"bar": _BARRIER, "barrier": _BARRIER, "bra": _BRANCH, "ret": _EXIT, "exit": _EXIT}
#: The opcodes whose names have dots in them.
_NAME = re.compile(r"cp\.async(\.\w+_group)?|wgmma\.\w+|bar\.warp|\w+")
_TYPE = re.compile(r"(bf|[bsuf])(8|16|32|(?<!f)64)(x2)?|pred")
_LESS, _EQUAL, _GREATER, _UNORDERED = 1, 2, 4, 8
_ORDERED = {
    "lt": _LESS,
    "le": _LESS | _EQUAL,
    "eq": _EQUAL,
    "ge": _GREATER | _EQUAL,
    "gt": _GREATER,
    "ne": _LESS | _GREATER,
}
_OUTCOMES = {
    **_ORDERED,
    **{f"{name}u": outcomes | _UNORDERED for name, outcomes in _ORDERED.items()},
    "num": _LESS | _EQUAL | _GREATER,
    "nan": _UNORDERED,
}
#: Suffixes that name the default, a hint, or what the operands already say.
_IDLE = re.compile(
    r"rn|approx|full|lo|r|clamp|idx|ballot|uni|sync|aligned|row|col|[vx]\d|m\d+n\d+(k\d+)?"
    r"|shared(::cta)?|cta|c[ags]|nc|L[12]::\w+|proxy|async"
)


class Fault(RuntimeError):
    """A kernel did what would be an error, or undefined, on a card."""


class _Type(ctypes.Structure):
    _fields_ = (("kind", c_int32), ("bits", c_int32), ("count", c_int32))


class _Instruction(ctypes.Structure):
    _fields_ = (
        ("run", c_void_p),
        ("operands", c_void_p),
        ("starts", c_int32 * (_MOST_GROUPS + 1)),
        *((name, c_int32) for name in ("control", "modifiers", "outcomes")),
        ("type", _Type),
        ("source", _Type),
        *((name, c_int32) for name in ("guard", "guard_value", "target", "line")),
    )


class _Launch(ctypes.Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("code", "initial", "parameters", "tensors")),
        *((name, c_int32) for name in ("register_count", "tensor_count", "warps", "shared_bytes")),
        ("grid", c_int32 * 3),
        ("ignores_barriers", c_int32),
        ("seed", c_uint64),
        ("fault_line", c_int32),
        ("fault", c_char * 256),
    )


@functools.cache
def _machine():
    """Built once for each state of its sources."""
    sources = sorted(Path(__file__).parent.glob("*.[ch]"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]
    library = Path(tempfile.gettempdir(), f"accel-ptx-{os.getuid()}-{digest}.so")
    if not library.exists():
        partial = library.with_suffix(f".{os.getpid()}")
        files = [path for path in sources if path.suffix == ".c"]
        command = ["cc", *_FLAGS, *_FLOAT_FLAGS, "-shared", "-fPIC", "-Wl,-Bsymbolic"]
        subprocess.run([*command, *files, "-lm", "-o", partial], check=True)
        partial.replace(library)
    return ctypes.CDLL(str(library))


def _names(symbol):
    return c_char_p.in_dll(_machine(), symbol).value.decode().split()


def _type(suffix):
    kind, bits, pair = _TYPE.fullmatch(suffix).groups()
    letter = {"bf": "b", "b": "u", None: "u"}.get(kind, kind)
    return _Type(ord(letter), int(bits or 1), 2 if pair else 1)


@functools.cache
def _decoded(opcode):
    """An instruction without its operands."""
    name = _NAME.match(opcode)[0]
    suffixes = opcode[len(name) :].replace("param::entry", "param").split(".")[1:]
    if name in _CONTROLS:
        return _Instruction(control=_CONTROLS[name])
    function = getattr(_machine(), f"op_{name.replace('.', '_')}", None)
    modifiers, types = _names("modifier_names"), []
    instruction = _Instruction(control=_WARP_WIDE if "sync" in suffixes else _PLAIN)
    for suffix in suffixes:
        if _TYPE.fullmatch(suffix):
            types.append(_type(suffix))
        elif suffix in _OUTCOMES:
            instruction.outcomes = _OUTCOMES[suffix]
        elif suffix in modifiers:
            instruction.modifiers |= 1 << modifiers.index(suffix)
        elif not _IDLE.fullmatch(suffix):
            function = None
    generic_address = name in ("ld", "st") and not re.search("global|shared|param", opcode)
    if function is None or generic_address or (name == "setp" and not instruction.outcomes):
        raise NotImplementedError(f"the PTX executor does not implement {opcode}")
    instruction.run = ctypes.cast(function, c_void_p)
    if types:
        instruction.type, instruction.source = types[0], types[:2][-1]
    return instruction


def _initial_value(name):
    if parameter := re.search(r"_param_(\d+)$", name):
        return int(parameter[1]) * _PARAMETER_BYTES
    if name.startswith(("0f", "0F")):
        return int(name[2:], 16)
    if re.match(r"-?\d", name):
        return int(name.removesuffix("U"), 0) % 2**64
    if name.startswith("!") or "." in name:
        raise NotImplementedError(f"the PTX executor does not implement the operand {name}")
    return 0 if name == "global_smem" else _UNWRITTEN


def _array(kind, values):
    return (kind * len(values))(*values)


class Program:
    """One compiled kernel."""

    def __init__(self, ptx, warps, shared_bytes):
        self._ptx, self._warps, self._shared_bytes = ptx, warps, shared_bytes
        statements, labels = parse(ptx)
        specials = _names("special_names")
        registers = {name: number for number, name in enumerate(specials)}

        def register(name):
            return registers.setdefault(name, len(registers))

        names = [name for each in statements for group in each.groups for name in group]
        self._operands = _array(c_int32, [register(name) for name in names])
        self._code = _array(_Instruction, [_decoded(each.opcode) for each in statements])
        address = ctypes.addressof(self._operands)
        for instruction, statement in zip(self._code, statements, strict=True):
            starts = [0, *itertools.accumulate(map(len, statement.groups))]
            instruction.starts[:] = starts + starts[-1:] * (_MOST_GROUPS + 1 - len(starts))
            instruction.operands, instruction.line = address, statement.line
            address += starts[-1] * ctypes.sizeof(c_int32)
            instruction.guard = register(statement.guard) if statement.guard else -1
            instruction.guard_value = not statement.negated
            if instruction.control == _BRANCH:
                instruction.target = labels[statement.groups[0][0]]
        values = [0 if name in specials else _initial_value(name) for name in registers]
        self._initial = _array(c_uint64, values)

    def launch(self, grid, parameters, spans, seed=0, ignores_barriers=False):
        """`parameters` are the bits of each, and `spans` the start and end of each tensor."""
        values = _array(c_uint64, parameters)
        bounds = _array(c_uint64, [address for span in spans for address in span])
        launch = _Launch(
            *map(ctypes.addressof, (self._code, self._initial, values, bounds)),
            len(self._initial),
            len(spans),
            self._warps,
            self._shared_bytes,
            tuple(grid),
            ignores_barriers,
            seed,
        )
        _machine().run_launch(ctypes.byref(launch))
        if launch.fault:
            line = " ".join(self._ptx.splitlines()[launch.fault_line].split())
            raise Fault(f"{launch.fault.decode()}: {line}")
