"""Picks one model among the GGUF files of a repository or a folder."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from pathlib import PurePosixPath

from accel.checkpoints.gguf.header import part_names
from accel.spi import Finding, InputError
from accel.spi.text import size_text

#: Files that accompany a model: vision towers, importance matrices and draft heads.
_COMPANION = re.compile(
    r"mmproj[^/]*$|imatrix\.gguf$|(^|/)(imatrix|(mtp|eagle3|dflash|dspark)-)[^/]*$"
    r"|(^|/)mtp/gemma",  # other families' MTP files are whole models
    re.I,
)
_ENDING = re.compile(r"(-\d{5}-of-\d{5})?\.gguf$", re.I)
_BETWEEN_WORDS = re.compile(r"[-./]")


def gguf_models(files: Mapping[str, int]) -> dict[str, int]:
    """The first file of each model, with the bytes of all its parts. The smallest comes first."""
    models = {
        parts[0]: sum(files.get(part, 0) for part in parts)
        for name in files
        if _ENDING.search(name) and not _COMPANION.search(name)
        for parts in [part_names(name)]
    }
    return dict(sorted(models.items(), key=lambda model: (model[1], model[0])))


def choose(
    where: str,
    models: Mapping[str, int],
    tag: str | None,
    room: int | None,
    spell: Callable[[str, str | None], str],
) -> str:
    """The model that `tag` names, or the only one. Otherwise the error lists them.

    `room` is the memory that a launch may use, and `spell(file, tag)` what a user types for a file.
    """
    matches = _matching(models, tag) if tag else list(models)
    if len(matches) == 1:
        return matches[0]
    names = {file: spell(file, _tag_of(file, models)) for file in matches or models}
    width = max(map(len, names.values()))
    lines = [
        f"{name:<{width}}  {size_text(models[file]):>10}{_verdict(models[file], room)}"
        for file, name in names.items()
    ]
    fix = "\n".join(["Name one of these:", *lines])
    if not matches:
        raise InputError(Finding.error("model-not-found", f"{where} has no {tag} file.", fix))
    message = f"{where} has {len(matches)} GGUF models{f' named {tag}' if tag else ''}."
    raise InputError(Finding.error("model-ambiguous", message, fix))


def _verdict(size: int, room: int | None) -> str:
    if room is None:
        return ""
    if size >= room:
        return f"  too large by {size_text(size - room)}"
    return f"  fits, with {size_text(room - size)} left for the cache and buffers"


def _words(name: str) -> list[str]:
    return _BETWEEN_WORDS.split(_ENDING.sub("", name).lower())


def _matching(files: Collection[str], tag: str) -> list[str]:
    """A tag is whole words, so F16 does not name BF16, nor Q4_K name Q4_K_M."""
    whole_words = re.compile(rf"(^|[-./]){re.escape(tag)}($|[-./])", re.I)
    # Some names join all their words with underscores.
    last_words = re.compile(rf"_{re.escape(tag)}{_ENDING.pattern}", re.I)
    found = [*filter(whole_words.search, files)] or [*filter(last_words.search, files)]
    # Beside X-UD-Q4_K_M, Q4_K_M means X-Q4_K_M.
    words = {file: set(_words(file)) for file in found}
    plainest = [file for file in found if all(words[file] <= other for other in words.values())]
    return plainest if len(plainest) == 1 else found


def _tag_of(file: str, files: Collection[str]) -> str | None:
    """The shortest end of a file's name that picks it."""
    stem = _ENDING.sub("", PurePosixPath(file).name)
    starts = [0, *(gap.end() for gap in _BETWEEN_WORDS.finditer(stem))]
    tags = (stem[start:] for start in reversed(starts))
    return next((tag for tag in tags if _matching(files, tag) == [file]), None)
