"""Under torchrun every rank runs the same command, and rank 0 alone reads, prints and serves."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from accel.cli.options import with_options
from accel.distributed.place import Place
from accel.engine.launchers import follow
from accel.settings import AUTO, TORCHRUN, Settings
from accel.spi import AccelError


def as_rank(command: Callable[..., None]) -> Callable[..., None]:
    """The command for rank 0. The others only lend their devices to it."""
    original = inspect.unwrap(command)

    @functools.wraps(original)
    def run(*, settings: Settings, **arguments: Any) -> None:
        if settings.distributed_executor_backend == AUTO:
            settings = replace(settings, distributed_executor_backend=TORCHRUN)
        if settings.distributed_executor_backend == TORCHRUN and Place.from_environ().rank > 0:
            follow(settings)
        original(settings=settings, **arguments)

    return with_options(run)


def tell_leader(failure: AccelError) -> None:
    """Have rank 0 report this rank's bad flags. It returns only where that cannot be done."""
    with contextlib.suppress(AccelError):
        if Place.from_environ().rank > 0:
            follow(Settings(), failure)
