"""Reads safetensors files one tensor at a time."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from torch import Tensor

from accel.spi import Finding, InputError

_FLOAT_TYPES = ("F32", "F16", "BF16")
_FETCH_AGAIN = "Download or copy the model again."
_OWN_CONFIG = "Use the config.json that came with these weights."


class SafetensorsReader:
    """The tensors of one checkpoint. Making it reads every header, and so finds a cut file."""

    def __init__(self, files: Iterable[Path]) -> None:
        self._entries: dict[str, tuple[Path, tuple[int, ...], str]] = {}
        for path in files:
            with _open(path) as file:
                for name in file.keys():  # noqa: SIM118 - the file is no dict
                    entry = file.get_slice(name)
                    self._entries[name] = (path, tuple(entry.get_shape()), entry.get_dtype())

    def require(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        """Refuse a checkpoint that lacks one of these floating-point tensors."""
        if missing := [name for name in shapes if name not in self._entries]:
            others = f" and {len(missing) - 1} other tensors" if len(missing) > 1 else ""
            message = f"The checkpoint lacks {missing[0]}{others}."
            raise InputError(Finding.error("weights-missing", message, _FETCH_AGAIN))
        for name, wanted in shapes.items():
            path, shape, dtype = self._entries[name]
            if dtype not in _FLOAT_TYPES:
                message = f"{name} in {path} is stored as {dtype}, which Accel does not read."
                fix = "Use the 16-bit checkpoint with --low-bit."
                raise InputError(Finding.error("checkpoint-format-unsupported", message, fix))
            if shape != wanted:
                message = f"{name} in {path} is {list(shape)}; config.json implies {list(wanted)}."
                raise InputError(Finding.error("weights-mismatch-config", message, _OWN_CONFIG))

    def refuse_unused(self, used: Collection[str], is_leftover: Callable[[str], bool]) -> None:
        """Refuse a tensor that would be left out, unless it is known not to matter."""
        for name, (path, _, _) in self._entries.items():
            if name not in used and not is_leftover(name):
                message = f"{path} holds {name}, for which config.json has no place."
                raise InputError(Finding.error("weights-mismatch-config", message, _OWN_CONFIG))

    def read(self, name: str) -> Tensor:
        """A tensor that may be backed by the file. Its pages leave memory when it is dropped."""
        # Opened anew each time: a file that stayed mapped would keep all that was read resident.
        with _open(self._entries[name][0]) as file:
            tensor: Tensor = file.get_tensor(name)
        return tensor


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, framework="pt") as file:
            yield file
    except (SafetensorError, OSError) as error:
        message = f"{path} is cut short, damaged or unreadable."
        fix = "Delete it, then download or copy it again. In a git clone, run `git lfs pull`."
        finding = Finding.error("model-file-damaged", message, fix, cause=str(error))
        raise InputError(finding) from None
