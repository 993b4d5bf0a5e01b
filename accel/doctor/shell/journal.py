"""A mapping that keeps its past, so that a script's branches and commands need no copy of it."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Mapping, MutableMapping
from itertools import chain
from operator import itemgetter
from typing import TypeVar

_V = TypeVar("_V")


class Journal(MutableMapping[str, _V]):
    """Changes to `inherited`, which is itself never written. No value may be None."""

    def __init__(self, inherited: Mapping[str, _V]) -> None:
        self._inherited = inherited
        #: Each name's values, with the version from which each holds. None is a deletion.
        self._history: dict[str, list[tuple[int, _V | None]]] = {}
        self._version = 0
        #: The values that writes have replaced, the latest last.
        self._replaced: list[tuple[str, _V | None]] = []

    def frozen(self) -> Mapping[str, _V]:
        """The mapping as it stands, in constant time. Later changes do not show in it."""
        return _Frozen(self, self._version)

    def savepoint(self) -> int:
        return len(self._replaced)

    def roll_back(self, savepoint: int) -> dict[str, _V]:
        """Undo the writes since `savepoint`, and return the values that they had left."""
        undone = self._replaced[savepoint:]
        del self._replaced[savepoint:]
        left = {name: self[name] for name, _ in undone if name in self}
        for name, earliest in dict(reversed(undone)).items():
            self._record(name, earliest)
        return left

    def value_at(self, version: int, name: str) -> _V:
        history = self._history.get(name, [])
        count = bisect_right(history, version, key=itemgetter(0))
        value = history[count - 1][1] if count else self._inherited.get(name)
        if value is None:
            raise KeyError(name)
        return value

    def names_ever(self) -> Iterator[str]:
        return iter(dict.fromkeys(chain(self._inherited, self._history)))

    def _record(self, name: str, value: _V | None) -> None:
        self._version += 1
        self._history.setdefault(name, []).append((self._version, value))

    def __getitem__(self, name: str) -> _V:
        return self.value_at(self._version, name)

    def __setitem__(self, name: str, value: _V) -> None:
        self._replaced.append((name, self.get(name)))
        self._record(name, value)

    def __delitem__(self, name: str) -> None:
        self._replaced.append((name, self[name]))
        self._record(name, None)

    def __iter__(self) -> Iterator[str]:
        return iter(self.frozen())

    def __len__(self) -> int:
        return len(self.frozen())


class _Frozen(Mapping[str, _V]):
    def __init__(self, journal: Journal[_V], version: int) -> None:
        self._journal = journal
        self._version = version

    def __getitem__(self, name: str) -> _V:
        return self._journal.value_at(self._version, name)

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._journal.names_ever() if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)
