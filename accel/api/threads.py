"""Runs blocking work, such as tokenizing, away from an event loop."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

_Result = TypeVar("_Result")
#: Work on more bytes, characters or tokens than this is long.
_LONG_INPUT = 64 * 2**10


class HelperThreads:
    """Long work takes turns in one thread, so its memory does not add up and short work passes."""

    def __init__(self) -> None:
        self._short = ThreadPoolExecutor(thread_name_prefix="accel-short")
        self._long = ThreadPoolExecutor(1, thread_name_prefix="accel-long")

    async def run(self, size: int, work: Callable[..., _Result], *arguments: Any) -> _Result:
        """The result of `work(*arguments)`, whose input has this size."""
        threads = self._long if size > _LONG_INPUT else self._short
        return await asyncio.get_running_loop().run_in_executor(threads, _call, work, *arguments)


def text_size(inputs: object) -> int:
    """The characters and token ids in a list of prompts or messages."""
    if not isinstance(inputs, Sequence):
        return 0
    parts = (each.get("content") if isinstance(each, Mapping) else each for each in inputs)
    return sum(len(part) for part in parts if isinstance(part, Sequence))


def _call(work: Callable[..., _Result], *arguments: Any) -> _Result:
    try:
        return work(*arguments)
    except StopIteration as error:
        # asyncio cannot put this one into a future, and would leave the caller waiting for ever.
        raise RuntimeError("A helper thread raised StopIteration.") from error
