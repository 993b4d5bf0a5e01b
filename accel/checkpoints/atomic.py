"""Makes a model's folder appear whole, or not at all.

The work happens in `.OUT.partial`: `new` is filled, OUT moves to `old`, and `new` moves to OUT.
So `old` and `new` both exist only between those two renames, and whoever finds both moves `old`
back. The name is fixed, so the next run does that for one that was killed.
"""

from __future__ import annotations

import errno
import fcntl
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from safetensors import SafetensorError

from accel.checkpoints.destination import Destination
from accel.checkpoints.source import ModelSource
from accel.spi import AccelError, Finding, InputError

_OLD, _NEW = "old", "new"


@contextmanager
def new_folder(destination: Destination) -> Iterator[Path]:
    """Yields an empty folder, which takes the destination's place once the block has filled it."""
    target = destination.folder
    try:
        destination.require_replaceable()
        _require_movable(target)
        work = target.with_name(f".{target.name}.partial")
        destination.require_apart(work)
        with _claimed(work, target):
            destination.require_replaceable()  # it may just have been moved back
            staged = work / _NEW
            staged.mkdir()
            if target.exists():  # first, so that no weight is ever open to more people
                _copy_access(target, staged)
            yield staged
            files = [path for path in staged.rglob("*") if path.is_file()]
            if target.exists():
                _restrict(files, staged, target)
            for path in (*files, staged):
                _sync(path)
            destination.require_replaceable()  # something may have been put there meanwhile
            _move_in(work, target)
    except (OSError, SafetensorError) as error:
        message = f"Cannot write {target}: {error}."
        fix = "Make room, or name a folder that you can write to."
        raise AccelError(Finding.error("output-unwritable", message, fix)) from error


def _require_movable(target: Path) -> None:
    """The last rename would fail, and that may be hours away."""
    if os.path.ismount(target):
        message = f"{target} is a mount point, so a finished folder cannot take its place."
        fix = f"Name a folder inside it, such as {target / 'model'}."
        raise InputError(Finding.error("output-unwritable", message, fix))
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))


@contextmanager
def _claimed(work: Path, target: Path) -> Iterator[None]:
    work.mkdir(parents=True, exist_ok=True)
    with (work / "lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            message = f"Another process is writing {target}."
            raise InputError(Finding.error("output-exists", message, "Wait for it.")) from None
        try:
            _clear(work, target)
            yield
        finally:
            _clear(work, target)
            with suppress(OSError):
                (work / "lock").unlink()
                work.rmdir()


def _clear(work: Path, target: Path) -> None:
    """Undo a replacement that was left half done, then remove what is left."""
    if (work / _OLD).exists() and (work / _NEW).exists():
        (work / _OLD).rename(target)
        _sync(target.parent)
    for name in (_OLD, _NEW):
        shutil.rmtree(work / name, ignore_errors=True)


def _move_in(work: Path, target: Path) -> None:
    is_current = target.exists() and target.samefile(os.curdir)
    if target.exists():
        _sync(work)  # after a power cut, `old` without `new` would look like a finished job
        target.rename(work / _OLD)
    (work / _NEW).rename(target)
    _sync(target.parent)
    if is_current:
        os.chdir(target)


def _restrict(files: list[Path], staged: Path, target: Path) -> None:
    """Each file is as private as its namesake was, or else the old weights, or else the folder."""
    weights = ModelSource("", target).weights_at_hand()
    for path in files:
        if (namesake := target / path.relative_to(staged)).is_file():
            _copy_access(namesake, path)
        elif weights:
            _copy_access(weights[0], path)
        else:
            path.chmod(stat.S_IMODE(path.stat().st_mode & staged.stat().st_mode))


def _copy_access(old: Path, new: Path) -> None:
    """The mode, the access control lists and, as far as this user may, the owner and group."""
    status = old.stat()
    with suppress(OSError):
        os.chown(new, -1, status.st_gid)
        os.chown(new, status.st_uid, -1)
    with suppress(PermissionError):  # FAT and some shares have no modes
        shutil.copystat(old, new)
        os.utime(new)
        if new.stat().st_gid != status.st_gid:  # another group gets only what everyone had
            everyones = (status.st_mode & stat.S_IRWXO) << 3
            new.chmod(stat.S_IMODE(status.st_mode) & (~stat.S_IRWXG | everyones))


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
