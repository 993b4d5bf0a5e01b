"""Under torchrun every rank runs the same command, and rank 0 alone reads, prints and serves."""

from __future__ import annotations

import contextlib
import functools
import inspect
import signal
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn

from accel.cli.options import with_options
from accel.distributed.place import Place
from accel.engine.executors.launchers import follow
from accel.serve.options import ServerOptions
from accel.settings import AUTO, TORCHRUN, Settings
from accel.spi import AccelError

_ENDING_SIGNALS = (signal.SIGTERM, signal.SIGINT)
#: Once it has drained, the time that rank 0 needs to dismiss the others.
_CLOSING_SECONDS = 5.0


def as_rank(command: Callable[..., None]) -> Callable[..., None]:
    """The command for rank 0. The others only lend their devices to it."""
    original = inspect.unwrap(command)

    @functools.wraps(original)
    def run(*, settings: Settings, **arguments: Any) -> None:
        if settings.distributed_executor_backend == AUTO:
            settings = replace(settings, distributed_executor_backend=TORCHRUN)
        if settings.distributed_executor_backend == TORCHRUN and Place.from_environ().rank > 0:
            if isinstance(options := arguments.get("options"), ServerOptions):
                follow(settings, on_loaded=functools.partial(_outlast_drain, options.drain_timeout))
            follow(settings)
        original(settings=settings, **arguments)

    return with_options(run)


def tell_leader(failure: AccelError) -> None:
    """Have rank 0 report this rank's bad flags. It returns only where that cannot be done."""
    with contextlib.suppress(AccelError):
        if Place.from_environ().rank > 0:
            follow(Settings(), failure)


def _outlast_drain(seconds: float) -> None:
    """torchrun signals all ranks at once, and rank 0 needs the others to finish open requests."""

    def leave(number: int, frame: object) -> NoReturn:
        raise SystemExit(AccelError.exit_status)

    def leave_later(number: int, frame: object) -> None:
        for each in (*_ENDING_SIGNALS, signal.SIGALRM):
            signal.signal(each, leave)
        signal.setitimer(signal.ITIMER_REAL, seconds + _CLOSING_SECONDS)

    for number in _ENDING_SIGNALS:
        signal.signal(number, leave_later)
