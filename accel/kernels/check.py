"""Runs a kernel on a device and holds it to the reference on the host."""

from __future__ import annotations

import copy
import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from accel.kernels.batches import run_prepared
from accel.kernels.caches import KV_CACHES, in_layout
from accel.kernels.ops import definition_of, make_case, smaller
from accel.kernels.ops.base import Case
from accel.kernels.reference import reference_kernel
from accel.spi import Device, Format, Kernel, Problem, Weight

#: Steps that take a kernel down its usual paths: one token, a decode batch with padding, and a
#: prompt beside a decoding sequence.
SELF_TEST_STEPS = ((1,), (1, 1, 0), (37, 1))

#: Cells around each tensor and between its rows. A multiple of 16, which keeps rows aligned.
_GUARD_CELLS = 64
#: Exact in every dtype, 8-bit floats included.
_GUARD_VALUE = 120
#: Arguments whose contract promises a kernel contiguous memory.
_CONTIGUOUS = frozenset({*KV_CACHES, "state", "block_tables"})
#: A row of a few values can be near zero by chance, so it is measured against a typical size.
_SHORT_ROW = 16
#: A longer row is judged in pieces, since one wrong value would vanish among all the others.
_LONGEST_PIECE = 1024
#: Rounding errors average out over this many values. An error in a scale does not.
_VALUES_FOR_GAIN = 2048
_MOST_GAIN_ERROR = 1e-2
_TINY = torch.finfo(torch.float32).tiny
_SAMPLED_ROWS = 8

HOST = Device(backend="host", name="host", torch_device="cpu", total_memory=0, free_memory=0)


def self_test(
    kernel: Kernel, problem: Problem, device: Device, formats: Mapping[str, Format]
) -> list[str]:
    """The load-time check. Returns what the kernel got wrong, and lets its exceptions through."""
    for posed, case in self_test_cases(kernel, problem, device, formats):
        if faults := check_case(kernel, posed, device, case):
            return faults
    return []


def self_test_cases(
    kernel: Kernel, problem: Problem, device: Device, formats: Mapping[str, Format]
) -> Iterator[tuple[Problem, Case]]:
    small = smaller(problem)
    if kernel.refusals(small, device):
        small = problem
    usual = ((small, query_lens) for query_lens in SELF_TEST_STEPS)
    # Making a problem's weights takes longer than any of its steps.
    weights: dict[Problem, list[Weight]] = defaultdict(list)
    for posed, query_lens in kernel.self_tests(problem, device) if kernel.self_tests else usual:
        yield posed, make_case(posed, query_lens, formats=formats, weights=weights[posed])
    if kernel.pads_prompts:
        yield small, padded_prompt_case(small, formats)


def padded_prompt_case(problem: Problem, formats: Mapping[str, Format]) -> Case:
    """A step as a graph holds it: one padding sequence has the spare tokens, and the rest none."""
    real, padding = (5, 1), 3
    case = make_case(problem, (*real, *[0] * padding), formats=formats)
    if batch := case.arguments.get("batch"):
        batch.query_starts[-padding:] = sum(real) + padding
        batch.host_query_starts = batch.query_starts.tolist()
    return case


def call_case(kernel: Kernel, problem: Problem, device: Device, case: Case) -> None:
    """Make the call that `check_case` makes, and look at nothing."""
    arguments, _ = _placed(kernel, problem, device, in_layout(case.arguments, kernel.cache), True)
    run_prepared(kernel.bind(problem, device, *case.constants), *arguments)


@dataclass(frozen=True)
class CaseResult:
    """The tensors among a case's arguments after the call, on the host."""

    got: dict[str, Tensor]
    expected: dict[str, Tensor]
    #: What the kernel got wrong.
    faults: list[str]


def check_case(kernel: Kernel, problem: Problem, device: Device, case: Case) -> list[str]:
    """What the kernel gets wrong in one case."""
    return run_case(kernel, problem, device, case).faults


def run_case(
    kernel: Kernel,
    problem: Problem,
    device: Device,
    case: Case,
    *,
    strided: bool = True,
    ignored_token: int | None = None,
) -> CaseResult:
    """Run one case, with guard cells around every buffer.

    `strided` puts guard cells between rows too. The outputs of `ignored_token` may be anything.
    """
    given = in_layout(case.arguments, kernel.cache)
    expected = copy.deepcopy(given)
    reference = reference_kernel(problem, HOST.backend)
    reference.bind(problem, HOST, *case.constants)(*expected.values())

    arguments, buffers = _placed(kernel, problem, device, given, strided)
    run_prepared(kernel.bind(problem, device, *case.constants), *arguments)

    result = CaseResult({}, dict(named_tensors(expected)), [])
    for name, wanted in result.expected.items():
        actual, guards_intact = buffers[name].read()
        if not guards_intact:
            result.faults.append(f"wrote outside {name}")
        if ignored_token is not None and name in case.outputs.keys() - _CONTIGUOUS:
            actual[ignored_token] = wanted[ignored_token]
        result.got[name], fault = actual, f"changed its input {name}"
        if name in case.outputs:
            actual = definition_of(problem.op).as_reference(name, actual, wanted)
            fault = f"{name} differs from the reference"
        if how := _mismatch(actual, wanted, case.outputs.get(name, 0.0)):
            result.faults.append(f"{fault}: {how}")
    return result


def _placed(
    kernel: Kernel, problem: Problem, device: Device, given: Mapping[str, Any], strided: bool
) -> tuple[tuple[Any, ...], dict[str, _Guarded]]:
    """The arguments on the device, and the buffer behind each of their tensors."""
    buffers: dict[str, _Guarded] = {}

    def place(name: str, value: Any) -> Any:
        if isinstance(value, Tensor):
            gaps = strided and name not in _CONTIGUOUS
            transposed = name in KV_CACHES and bool(kernel.cache and kernel.cache.token_major)
            if name in KV_CACHES and "strided-cache" in problem.features:
                gaps = transposed = True
            buffers[name] = _Guarded(value, device.torch_device, gaps, transposed)
            return buffers[name].tensor
        if dataclasses.is_dataclass(value):
            fields = {name: place(name, field) for name, field in vars(value).items()}
            return dataclasses.replace(value, **fields)  # type: ignore[type-var]
        return value

    arguments = tuple(place(name, value) for name, value in given.items())
    return arguments, buffers


def row_error(actual: Tensor, expected: Tensor) -> float:
    """The largest relative error of a row; infinity where NaN or infinity does not match."""
    if not expected.numel():
        return 0.0
    return float(_relative_errors(actual, expected).norm(dim=-1).max())


def _mismatch(actual: Tensor, expected: Tensor, tolerance: float) -> str | None:
    """What is wrong and where, or None if `actual` is within the tolerance."""
    if not expected.numel() or _same_bits(actual, expected):
        return None
    if tolerance:
        pieces = -(-expected.shape[-1] // _LONGEST_PIECE)
        pairs = zip(actual.tensor_split(pieces, -1), expected.tensor_split(pieces, -1), strict=True)
        errors, wrong, worst_row = [], [], 0.0
        for ours, theirs in pairs:
            errors.append(error := _relative_errors(ours, theirs))
            rows = error.norm(dim=-1, keepdim=True)
            worst_row = max(worst_row, float(rows.max()))
            # In a row that fails, the values that are over their even share of the tolerance.
            wrong.append((rows > tolerance) & (error > tolerance / math.sqrt(error.shape[-1])))
        if worst_row <= tolerance:
            return _wrong_gain(actual, expected, max(_MOST_GAIN_ERROR, tolerance / 2))
        text = _worst(actual, expected, torch.cat(errors, -1), torch.cat(wrong, -1))
        if math.isinf(worst_row):
            return text
        return f"{text}; a row's relative error is {worst_row:.2g} (allowed: {tolerance:.2g})"
    distances = _distances(actual.double(), expected.double())
    return _worst(actual, expected, distances, distances > 0) if distances.any() else None


def _same_bits(actual: Tensor, expected: Tensor) -> bool:
    left, right = (each.contiguous().view(torch.uint8) for each in (actual, expected))
    return torch.equal(left, right)


def _distances(actual: Tensor, expected: Tensor) -> Tensor:
    alike = (actual == expected) | (actual.isnan() & expected.isnan())
    return (actual - expected).abs().nan_to_num(math.inf, math.inf).masked_fill(alike, 0.0)


def _relative_errors(actual: Tensor, expected: Tensor) -> Tensor:
    """Each value's error over the length of its row."""
    actual, expected = actual.float(), expected.float()
    size = expected.nan_to_num(0.0, 0.0, 0.0).norm(dim=-1, keepdim=True)
    least = math.sqrt(expected.shape[-1]) if expected.shape[-1] < _SHORT_ROW else _TINY
    return _distances(actual, expected).div(size.clamp(min=least))


def _worst(actual: Tensor, expected: Tensor, errors: Tensor, wrong: Tensor) -> str:
    place = [int(i) for i in torch.unravel_index(errors.argmax(), errors.shape)]
    digits = ".6g" if expected.is_floating_point() else ".0f"
    got, wanted = (format(float(each[tuple(place)]), digits) for each in (actual, expected))
    return (
        f"{int(wrong.sum()):,} of {wrong.numel():,} values are wrong; "
        f"the worst is at {place}: got {got}, expected {wanted}"
    )


def _wrong_gain(actual: Tensor, expected: Tensor, allowed: float) -> str | None:
    if expected.numel() < _VALUES_FOR_GAIN:
        return None
    actual, expected = actual.float(), expected.float()
    gain = float(((actual * expected).sum(-1) / expected.square().sum(-1)).nanmedian())
    if abs(gain - 1) > allowed:
        return f"its values are {gain:.4g} times those expected (allowed: {allowed:.2g} from 1)"
    return None


def some_rows(rows: Tensor) -> Tensor:
    """The first rows, and a few spread over the rest, on the host.

    Once the cache has its memory, a device has no room to compare two whole steps.
    """
    spread = torch.linspace(0, len(rows) - 1, _SAMPLED_ROWS).round().long()
    chosen = torch.cat((torch.arange(min(len(rows), _SAMPLED_ROWS)), spread)).unique()
    return rows.index_select(0, chosen.to(rows.device)).cpu()


def named_tensors(values: Mapping[str, Any]) -> Iterator[tuple[str, Tensor]]:
    """The tensors among an op's arguments, those inside records included."""
    for name, value in values.items():
        if isinstance(value, Tensor):
            yield name, value
        elif dataclasses.is_dataclass(value):
            yield from named_tensors(vars(value))


class _Guarded:
    """A copy of a tensor on a device, inside a larger buffer whose other cells must not change."""

    def __init__(
        self, source: Tensor, torch_device: str, strided: bool, transposed: bool = False
    ) -> None:
        self._transposed = transposed
        self._shape = source.transpose(1, 2).shape if transposed else source.shape
        self._row = math.prod(source.shape[1:])
        self._pitch = self._row + (_GUARD_CELLS if strided and source.dim() > 1 else 0)
        cells = len(source) * self._pitch + 2 * _GUARD_CELLS
        host = torch.full((cells,), _GUARD_VALUE, dtype=source.dtype)
        self._inside(host).copy_(source)
        self._buffer = host.to(torch_device)
        self.tensor = self._inside(self._buffer)

    def _inside(self, buffer: Tensor) -> Tensor:
        rows = buffer[_GUARD_CELLS:-_GUARD_CELLS].view(self._shape[0], self._pitch)
        inside = rows[:, : self._row].view(self._shape)
        return inside.transpose(1, 2) if self._transposed else inside

    def read(self) -> tuple[Tensor, bool]:
        """The tensor's values on the host, and whether the guard cells are intact."""
        host = self._buffer.to("cpu", copy=True)
        values = self._inside(host).clone()
        self._inside(host).fill_(_GUARD_VALUE)
        return values, bool((host.float() == _GUARD_VALUE).all())
