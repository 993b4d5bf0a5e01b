"""What a child of fork() may do with a model that its parent loaded."""

from __future__ import annotations

import os
import threading

from accel.spi import AccelError, Finding


class ProcessLock:
    """A model's lock. A child has none of its parent's threads, and must leave its workers alone.

    `left_in_parent` names what keeps a child from using the model; None if nothing does.
    """

    def __init__(self, left_in_parent: str | None) -> None:
        self._left_in_parent = left_in_parent
        self._pid = os.getpid()
        self._lock = threading.Lock()

    @property
    def usable(self) -> bool:
        # A thread that held the lock at the fork is gone, and has left its step half done.
        return self._pid == os.getpid() or not (self._left_in_parent or self._lock.locked())

    def get(self) -> threading.Lock:
        """The lock, or AccelError in a child that cannot use the model."""
        if not self.usable:
            raise forked_error(self._left_in_parent or "the thread that was generating")
        if self._pid != os.getpid():
            import torch

            # OpenMP would wait for ever for the parent's threads. The native kernels start anew.
            torch.set_num_threads(1)
            self._pid = os.getpid()
        return self._lock


def forked_error(left_in_parent: str) -> AccelError:
    message = f"The model was loaded before fork(), and {left_in_parent} stayed with the parent."
    fix = "Load it after the fork: without gunicorn's --preload, or with the `spawn` start method."
    return AccelError(Finding.error("used-after-fork", message, fix))
