"""Makes a folder appear whole, or not at all."""

from __future__ import annotations

import ctypes
import errno
import fcntl
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError

from accel.spi import AccelError, Finding, InputError

_RENAME_EXCHANGE = 2  # the same number is macOS's RENAME_SWAP
_AT_FDCWD = -2 if sys.platform == "darwin" else -100
_NO_EXCHANGE = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP)


@contextmanager
def new_folder(target: Path, overwrite: bool = False) -> Iterator[Path]:
    """Yields an empty folder, which takes the target's place once the block has filled it."""
    target = target.expanduser().resolve()
    _require_free(target, overwrite)
    # The name is fixed, so the next run clears up after one that was killed.
    work = target.with_name(f".{target.name}.partial")
    try:
        with _claimed(work, target):
            staged = work / "new"
            staged.mkdir()
            yield staged
            for path in (*staged.iterdir(), staged):
                _sync(path)
            _require_free(target, overwrite)
            if target.exists() and any(target.iterdir()):
                _exchange(staged, target)
            else:
                staged.rename(target)
            _sync(target.parent)
    except (OSError, SafetensorError) as error:
        message = f"Cannot write {target}: {error}."
        fix = "Make room, or name a folder that you can write to."
        raise AccelError(Finding.error("output-unwritable", message, fix)) from error


def _require_free(target: Path, overwrite: bool) -> None:
    if not target.exists() or (target.is_dir() and not any(target.iterdir())):
        return
    if not (target / "config.json").is_file() or not any(target.glob("*.safetensors")):
        message, fix = f"{target} exists, and is not a model's folder.", "Name another folder."
    elif not overwrite:
        message, fix = f"{target} already holds a model.", "Pass --overwrite to replace it."
    else:
        return
    raise InputError(Finding.error("output-exists", message, fix))


@contextmanager
def _claimed(work: Path, target: Path) -> Iterator[None]:
    work.mkdir(parents=True, exist_ok=True)
    with (work / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            message = f"Another process is writing {target}."
            raise InputError(Finding.error("output-exists", message, "Wait for it.")) from None
        try:
            shutil.rmtree(work / "new", ignore_errors=True)
            yield
        finally:
            shutil.rmtree(work, ignore_errors=True)


def _exchange(staged: Path, target: Path) -> None:
    """Swap two folders in one step, where the file system can."""
    libc = ctypes.CDLL(None, use_errno=True)
    rename = getattr(libc, "renameat2", None) or getattr(libc, "renameatx_np", None)
    if rename is not None:
        if rename(_AT_FDCWD, bytes(staged), _AT_FDCWD, bytes(target), _RENAME_EXCHANGE) == 0:
            return
        if (code := ctypes.get_errno()) not in _NO_EXCHANGE:
            raise OSError(code, os.strerror(code))
    # NFS cannot. A kill between these renames leaves the old folder whole under this name.
    aside = target.rename(target.with_name(f"{target.name}.old-{os.getpid()}"))
    try:
        staged.rename(target)
    except BaseException:
        aside.rename(target)
        raise
    shutil.rmtree(aside)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
