"""Decides whether a model may be written to a folder: only another model is ever replaced."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from accel.checkpoints.filenames import CONFIG
from accel.checkpoints.source import ModelSource
from accel.spi import Finding, InputError

#: Names in a message, before it only counts.
_NAMES_SHOWN = 8
_ANOTHER = "Name another folder."


@dataclass(frozen=True)
class Destination:
    """A folder to write, and what has to survive that."""

    #: As the user spelt it.
    path: Path
    overwrite: bool = False
    #: The files and folders that the new model is made from.
    inputs: Collection[Path] = ()
    #: Files beside a model's usual ones that the new model brings, and so may replace.
    companions: Collection[str] = ()

    @cached_property
    def folder(self) -> Path:
        """With every link followed."""
        return real_path(self.path)

    def require_apart(self, folder: Path) -> None:
        """Refuse a folder that is or holds an input, or shares a file with one through a link."""
        if not folder.exists():
            return
        entries = {_identity(path) for path in (folder, *ModelSource("", folder).own_files())}
        for path in filter(Path.exists, map(real_path, self.inputs)):
            if any(_identity(each) in entries for each in (path, *path.parents)):
                message = f"Writing {self.path} would replace {path}, which is part of the input."
                raise InputError(Finding.error("output-is-input", message, _ANOTHER))

    def require_replaceable(self) -> None:
        """Refuse all but a new folder, an empty one and, with `overwrite`, one that is a model."""
        self.require_apart(folder := self.folder)
        if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
            return
        model = ModelSource(str(self.path), folder)
        if not (folder / CONFIG).is_file() or not model.weights_at_hand():
            holds = f": it holds {_listed(folder.iterdir())}" if folder.is_dir() else ""
            raise _exists(f"{self.path} exists, and is not a model's folder{holds}.", _ANOTHER)
        own = {*model.own_files(), *(folder / name for name in self.companions)}
        if others := [path for path in folder.iterdir() if not _is_among(path, own)]:
            message = (
                f"{self.path} holds more than a model, and this would be lost: {_listed(others)}."
            )
            raise _exists(message, "Name another folder, or move that out of this one.")
        if folder.parent.name == "snapshots" and folder.parent.parent.name.startswith("models--"):
            raise _exists(f"{self.path} is the hub cache's copy of a model.", _ANOTHER)
        if not self.overwrite:
            fix = "Pass --overwrite, or in Python overwrite=True, to replace it."
            raise _exists(f"{self.path} already holds a model.", fix)


def real_path(path: str | os.PathLike[str]) -> Path:
    # pathlib's versions raise RuntimeError on a loop of links and on an unknown ~user.
    return Path(os.path.realpath(os.path.expanduser(path)))  # noqa: PTH111


def refuse_gguf_name(path: Path) -> None:
    if path.suffix.lower() == ".gguf":
        message = f"Accel reads GGUF but does not write it, and {path} is a GGUF file's name."
        fix = f"Name a folder, such as {path.with_suffix('')}. llama.cpp's tools write GGUF."
        raise InputError(Finding.error("output-format-unsupported", message, fix))


def _identity(path: Path) -> tuple[int, int]:
    """The same through symbolic links, hard links and bind mounts."""
    status = path.stat()
    return status.st_dev, status.st_ino


def _is_among(path: Path, files: Collection[Path]) -> bool:
    """A folder is, if it holds some of the files and nothing else."""
    if path.is_symlink() or not path.is_dir():
        return path in files
    entries = list(path.iterdir())
    return bool(entries) and all(_is_among(entry, files) for entry in entries)


def _listed(paths: Iterable[Path]) -> str:
    names = sorted(path.name for path in paths)
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more


def _exists(message: str, fix: str) -> InputError:
    return InputError(Finding.error("output-exists", message, fix))
