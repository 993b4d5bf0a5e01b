"""Remembers which folders a torch model came from, so that saving it never replaces them."""

from __future__ import annotations

from pathlib import Path

from torch import nn

from accel.checkpoints.destination import real_path
from accel.checkpoints.filenames import CONFIG
from accel.checkpoints.source import ModelSource

_REMEMBERED = "_accel_origins"


def remember_origin(model: nn.Module, *folders: Path) -> None:
    """transformers keeps the name as it was typed, which a change of directory would outdate."""
    known = {folder for module in model.modules() for folder in _folders(module)}
    vars(model)[_REMEMBERED] = sorted(map(str, known.union(map(real_path, folders))))


def origin_files(loaded: object) -> list[Path]:
    """The files behind a module or a tokenizer, as far as it knows them."""
    files = []
    for folder in _folders(loaded):
        # transformers does not record `subfolder`, which a folder with no model implies.
        configs = [folder / CONFIG] if (folder / CONFIG).is_file() else folder.glob(f"*/{CONFIG}")
        for config in configs:
            files += ModelSource("", config.parent).own_files()
    return files


def _folders(loaded: object) -> set[Path]:
    names = (*getattr(loaded, _REMEMBERED, ()), getattr(loaded, "name_or_path", None))
    return {folder for name in names if name and (folder := _folder_named(str(name)))}


def _folder_named(name: str) -> Path | None:
    """A local folder, or where the cache holds a hub model."""
    import huggingface_hub as hub

    if (path := real_path(name)).is_dir():
        return path
    try:
        cached = hub.try_to_load_from_cache(name, CONFIG)
    except hub.errors.HFValidationError:
        return None
    return Path(cached).parent if isinstance(cached, str) else None
