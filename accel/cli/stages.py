"""Shows on stderr how far a long job with several stages has come."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from accel.cli.output import console


@contextmanager
def stage_bar() -> Iterator[Callable[[str, int, int], None]]:
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    stderr = console(stderr=True)
    columns = "{task.description}", BarColumn(), TimeElapsedColumn()
    bar = Progress(*columns, console=stderr, transient=True)
    task = bar.add_task("", total=None)

    def show(what: str, done: int, total: int) -> None:
        bar.update(task, description=what, completed=done, total=total)
        # Started late, so that it never fights with the hub's download bars.
        if stderr.is_terminal:
            bar.start()

    try:
        yield show
    finally:
        bar.live.stop()
