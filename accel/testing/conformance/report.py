"""Sums the outcomes up: counts, the support matrix, and a finding for each thing that is wrong."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from accel.kernels.reference import NAME as REFERENCE
from accel.spi import Finding
from accel.testing.conformance.suite import Cell, cell_of, inputs_file, path_of
from accel.testing.supervisor import Check, Outcome, Status

_WIDTH = 80
_LEAST_DETAIL = 20
_GAP = "  "
#: What a cell's status says about the kernel.
_SUPPORT = {Status.PASSED: "runs", Status.FAILED: "FAILS", Status.SKIPPED: "refuses"}
_FALLBACK = "takes over"

#: By op, kernel and dtype: each variant under the word for its support.
SupportMatrix = dict[str, dict[str, dict[str, dict[str, list[str]]]]]


@dataclass(frozen=True)
class Report:
    results: Sequence[tuple[Check, Outcome]]

    def counts(self) -> dict[str, int]:
        statuses = [outcome.status for _, outcome in self.results]
        counted = (Status.PASSED, Status.FAILED, Status.SKIPPED)
        return {status.lower(): statuses.count(status) for status in counted}

    def cells(self) -> dict[Cell, Status]:
        """A cell fails if any of its checks does."""
        cells: dict[Cell, Status] = {}
        for check, outcome in self.results:
            if (cell := cell_of(check)) and (cell not in cells or outcome.status is Status.FAILED):
                cells[cell] = outcome.status
        return cells

    def matrix(self) -> SupportMatrix:
        matrix: SupportMatrix = {}
        for cell, status in self.cells().items():
            word = _SUPPORT[status]
            if cell.kernel == REFERENCE and status is not Status.FAILED:
                word = _FALLBACK
            by_dtype = matrix.setdefault(cell.op, {}).setdefault(cell.kernel, {})
            by_dtype.setdefault(cell.dtype, {}).setdefault(word, []).append(cell.variant)
        return matrix

    def findings(self) -> list[Finding]:
        return [*self._failures(), *self._untried()]

    def to_json(self) -> dict[str, Any]:
        checks = [
            {"name": path_of(check), "status": outcome.status.lower(), "detail": outcome.detail}
            for check, outcome in self.results
        ]
        matrix = [{**vars(cell), "status": status.lower()} for cell, status in self.cells().items()]
        return {**self.counts(), "matrix": matrix, "checks": checks}

    def matrix_lines(self) -> list[str]:
        """A kernel's dtypes share their lines where they have the same support."""
        rows = [("op", "kernel", "dtypes", "formats and features")]
        for op, kernels in self.matrix().items():
            for kernel in sorted(kernels, key=lambda name: name == REFERENCE):
                groups: dict[tuple[str, ...], list[str]] = {}
                for dtype, support in kernels[kernel].items():
                    groups.setdefault(_support_lines(support), []).append(_short(dtype))
                for lines, dtypes in groups.items():
                    rows.append((op, kernel, " ".join(dtypes), lines[0]))
                    rows += [("", "", "", line) for line in lines[1:]]
        return _table(rows) if len(rows) > 1 else []

    def other_lines(self) -> list[str]:
        """The checks outside the matrix."""
        rows = [(path_of(check), outcome) for check, outcome in self.results if not cell_of(check)]
        width = max((len(path) for path, _ in rows), default=0)
        lines = []
        for path, outcome in rows:
            head = f"{outcome.status:7}{_GAP}{path:{width}}{_GAP}"
            room = max(_WIDTH - len(head), _LEAST_DETAIL)
            lines.append(head + textwrap.shorten(outcome.detail, room, placeholder=" ..."))
        return lines

    def _failures(self) -> Iterator[Finding]:
        """One for each kernel that fails, since its variants mostly fail for one reason."""
        groups: dict[str, list[tuple[Check, Outcome]]] = {}
        for check, outcome in self.results:
            if outcome.status is Status.FAILED:
                cell = cell_of(check)
                key = f"{cell.op}/{cell.kernel}" if cell else path_of(check)
                groups.setdefault(key, []).append((check, outcome))
        for (check, outcome), *others in groups.values():
            path, device = path_of(check), check.arguments[0].device
            first, *more = outcome.detail.splitlines() or [""]
            saved = inputs_file(check)
            evidence = {
                "also": more,
                "fails_too": [path_of(other) for other, _ in others],
                "inputs": saved and saved.exists() and str(saved),
            }
            yield Finding.error(
                "conformance-failed",
                f"{path}: {first}",
                f"Repeat it with `accel conform --device {device.label} --only {path}`."
                + (" --traceback shows where it raised." if outcome.traceback else "")
                + (" --save-inputs DIR keeps its tensors." if cell_of(check) and not saved else ""),
                check=path,
                **{name: value for name, value in evidence.items() if value},
            )

    def _untried(self) -> Iterator[Finding]:
        for op, kernels in self.matrix().items():
            for kernel, by_dtype in kernels.items():
                if all(support.keys() == {"refuses"} for support in by_dtype.values()):
                    yield Finding.warning(
                        "kernel-untested",
                        f"The {op} kernel {kernel} refused every problem, so it was not tested.",
                        reason=self._first_detail(op, kernel),
                    )

    def _first_detail(self, op: str, kernel: str) -> str:
        return next(
            outcome.detail
            for check, outcome in self.results
            if (cell := cell_of(check)) and (cell.op, cell.kernel) == (op, kernel)
        )


def _support_lines(support: dict[str, list[str]]) -> tuple[str, ...]:
    words = [word for word in (*_SUPPORT.values(), _FALLBACK) if word in support]
    return tuple(f"{word}: {' '.join(support[word])}" for word in words)


def _short(dtype: str) -> str:
    return dtype.replace("bfloat", "bf").replace("float", "fp")


def _table(rows: Sequence[tuple[str, str, str, str]]) -> list[str]:
    widths = [max(len(row[column]) for row in rows) for column in range(3)]
    lines = []
    for *heads, text in rows:
        head = "".join(f"{each:{width}}{_GAP}" for each, width in zip(heads, widths, strict=True))
        hanging = " " * len(head) + _GAP
        lines += textwrap.wrap(
            text,
            _WIDTH,
            initial_indent=head,
            subsequent_indent=hanging,
            break_on_hyphens=False,
            break_long_words=False,
        )
    return lines
