"""Keeps the work of reading a script in proportion to its length.

A few lines can call a function a million times, or double an array at each step. So whatever a
script can repeat is counted, in units of about one character parsed.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

#: What any script may spend, which takes about a second.
BASE_UNITS = 1_000_000
#: A script that repeats nothing spends less than this for each of its characters.
_UNITS_A_CHARACTER = 12
#: Copying text is far quicker than parsing it.
_COPIED_A_UNIT = 32


class _OverBudget(Exception):
    pass


@dataclass
class WorkBudget:
    #: The line of the script that is being followed.
    line: int = 1
    _characters: int = 0
    _spent: int = 0

    def earn(self, text: str) -> None:
        """Called once for each file that is read."""
        self._characters += len(text)

    def spend(self, units: int) -> None:
        self._spent += units
        if self._spent > BASE_UNITS + _UNITS_A_CHARACTER * self._characters:
            raise _OverBudget

    def spend_on_copy(self, text: str) -> None:
        self.spend(len(text) // _COPIED_A_UNIT)

    @contextmanager
    def limiting(self, gaps: list[tuple[int, str]]) -> Iterator[None]:
        """Gives the block the whole budget. If that runs out, `gaps` says where it stopped."""
        self._spent = 0
        try:
            yield
        except _OverBudget:
            gaps.append((self.line, "reading stopped here: the script repeats or expands too much"))
        except RecursionError:
            gaps.append((self.line, "reading stopped here: it is nested too deeply"))
