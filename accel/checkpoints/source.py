"""A model's files, in a folder or on the hub. Only data is ever read: no pickle, no code."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from accel.checkpoints.base import Checkpoint, Storage
from accel.checkpoints.filenames import (
    COMPANIONS,
    CONFIG,
    GPTQ_CONFIG,
    MODELOPT_CONFIG,
    SINGLE_WEIGHTS,
    WEIGHTS_INDEX,
)
from accel.checkpoints.hub import HubRepository, files_in
from accel.checkpoints.hub_names import HubName, parse_hub_name
from accel.checkpoints.naming import AS_STORED, Naming
from accel.checkpoints.safetensors_files import SafetensorsCheckpoint
from accel.checkpoints.schemes import CONFIG_KEY, MODELOPT_METHOD, Scheme, recognise, section_of
from accel.lowbit.formats import FORMATS
from accel.spi import Finding, Format, InputError


class ModelSource:
    """The files of one model."""

    def __init__(self, name: str, folder: Path) -> None:
        self.name = name
        self.folder = folder

    def find(self, filename: str) -> Path | None:
        """The file's path, or None where the model has no such file."""
        path = self.folder / filename
        if path.is_symlink() and not path.exists():
            raise _damaged(path, f"it is a link to {path.readlink()}, which is not there")
        return path if path.is_file() else None

    def find_any(self, *filenames: str) -> Path | None:
        """The first of these alternatives that the model has."""
        return next(filter(None, map(self.find, filenames)), None)

    def read_json(self, filename: str) -> dict[str, Any]:
        """An optional JSON file's object; empty where the model has no such file."""
        path = self.find(filename)
        return {} if path is None else read_json_object(path)

    def companions(self) -> dict[str, bytes]:
        """The tokenizer's files and the generation config."""
        paths = {name: self.find(name) for name in COMPANIONS}
        return {name: path.read_bytes() for name, path in paths.items() if path}

    def own_files(self) -> list[Path]:
        """The files at hand that make up the model, which its folder's other files do not."""
        named = (CONFIG, GPTQ_CONFIG, MODELOPT_CONFIG, WEIGHTS_INDEX, *COMPANIONS)
        return [
            *filter(Path.is_file, (self.folder / name for name in named)),
            *self.weights_at_hand(),
        ]

    def weights_at_hand(self) -> list[Path]:
        """The safetensors files, where all of them are at hand; else none."""
        try:
            return ModelSource(self.name, self.folder).weight_files()
        except InputError:
            return []

    def ready_tokenizer(self) -> Any:
        """A `tokenizers.Tokenizer`, where the model holds one in another form than files."""
        return None

    def storage(self, read_headers: bool = True, naming: Naming = AS_STORED) -> Storage:
        """How the matrices are stored: by the config, or by the headers where they are at hand."""
        scheme = self._scheme().named(naming)
        if read_headers and scheme.markers and (files := self.weights_at_hand()):
            return SafetensorsCheckpoint(files, scheme)
        return scheme

    def checkpoint(
        self, formats: Mapping[str, Format] = FORMATS, naming: Naming = AS_STORED
    ) -> Checkpoint:
        """The weights, downloaded where need be."""
        return SafetensorsCheckpoint(self.weight_files(), self._scheme().named(naming), formats)

    def _scheme(self) -> Scheme:
        config = self.read_json(CONFIG)
        return recognise(config if section_of(config) else {CONFIG_KEY: self._section_apart()})

    def _section_apart(self) -> dict[str, Any] | None:
        """The quantization's settings, where they have a file of their own."""
        if gptq := self.read_json(GPTQ_CONFIG):
            return {"quant_method": "gptq", **gptq}
        if modelopt := self.read_json(MODELOPT_CONFIG):
            return {**modelopt, "quant_method": MODELOPT_METHOD}
        return None

    def weight_files(self) -> list[Path]:
        """Every safetensors file of the model, downloaded where need be."""
        # Either gives the same weights, so one that is at hand spares a call to the hub.
        either = SINGLE_WEIGHTS, WEIGHTS_INDEX
        at_hand = [name for name in either if (self.folder / name).is_file()]
        found = self.find_any(*(at_hand or either))
        if found is None:
            raise _missing(
                f"{self.name} has neither {SINGLE_WEIGHTS} nor {WEIGHTS_INDEX}.",
                "Accel reads safetensors only, because .bin and .pt files can run code. Save the "
                "model with save_pretrained, or pass --load-format dummy for random weights.",
            )
        if found.name == SINGLE_WEIGHTS:
            return [found]
        weight_map = read_json_object(found).get("weight_map")
        if not isinstance(weight_map, dict) or not weight_map:
            raise _damaged(found, "it has no weight_map")
        return [self._shard(found, name) for name in sorted(set(map(str, weight_map.values())))]

    def _shard(self, index: Path, filename: str) -> Path:
        if Path(filename).is_absolute() or ".." in Path(filename).parts:
            raise _damaged(index, f"it names {filename}, which is outside the model's folder")
        path = self.find(filename)
        if path is None:
            message = f"{self.name} lacks {filename}, which {index.name} lists."
            raise _missing(message, "Download or copy the model again.")
        return path


class _HubSource(ModelSource):
    """A hub model at one revision. What is in the cache is used without asking the hub."""

    def __init__(self, repository: HubRepository) -> None:
        assert repository.folder is not None
        super().__init__(repository.name, repository.folder)
        self._repository = repository

    def find(self, filename: str) -> Path | None:
        path = self.folder / filename
        return path if path.is_file() else self._repository.find(filename)

    def _section_apart(self) -> dict[str, Any] | None:
        # Other tools do not ask for these files, so a whole model that they cached has no word of
        # them. Its headers show whether they could matter.
        if not any((self.folder / name).is_file() for name in (GPTQ_CONFIG, MODELOPT_CONFIG)):
            files = self.weights_at_hand()
            if files and SafetensorsCheckpoint(files, Scheme()).is_floating_point():
                return None
        return super()._section_apart()


def open_model(
    name: str | None, revision: str | None = None, room: int | None = None
) -> ModelSource:
    """The source behind a folder, a GGUF file or a name on the hub.

    `room` is the memory that the launch may use. A list of files to choose from says which fit it.
    """
    if name is None:
        fix = "Name a folder, or a hub model such as HuggingFaceTB/SmolLM2-360M-Instruct."
        raise _not_found("No model was given.", fix)
    path = Path(name).expanduser()
    is_gguf = path.suffix.lower() == ".gguf"
    if not path.exists():
        on_hub = parse_hub_name(name)
        if on_hub and not (is_gguf and path.parent.is_dir()):
            return _open_on_hub(on_hub, revision, room)
        if is_gguf:
            fix = "Check the path. A file on the hub is named OWNER/REPOSITORY/FILE.gguf."
            raise _not_found(f"There is no file {name}.", fix)
        message = f"There is no folder {name}, and that is not a hub name either."
        raise _not_found(message, "Check the path.")
    if revision:
        message = f"--revision is for a model on the hub, and {name} is on this machine."
        raise InputError(Finding.error("setting-invalid", message, "Drop --revision."))
    if not path.is_dir():
        if is_gguf:
            return _open_gguf(ModelSource(name, path.parent), path.name)
        fix = f"Name a .gguf file, or the folder that holds {CONFIG} and the safetensors files."
        raise _not_found(f"{name} is a file, not a model.", fix)
    source = ModelSource(name, path)
    if not source.weights_at_hand() and (models := _gguf_models(files_in(path))):
        from accel.checkpoints.gguf.choice import choose

        chosen = choose(name, models, None, room, lambda file, tag: str(Path(name, file)))
        return _open_gguf(source, chosen)
    if source.find(CONFIG):
        return source
    raise _lacks(name)


def _open_on_hub(name: HubName, revision: str | None, room: int | None) -> ModelSource:
    if revision and name.revision not in (None, revision):
        message = f"The address names the revision {name.revision}, and --revision is {revision}."
        raise InputError(Finding.error("setting-invalid", message, "Give one of them."))
    repository = HubRepository(name.repository, revision or name.revision)
    filename = name.path if name.path and name.path.lower().endswith(".gguf") else None
    # A repository of GGUF files often has the original's config.json too.
    is_listed = name.tag or name.path or "gguf" in name.repository.lower()
    if not filename and (is_listed or not repository.find(CONFIG)):
        filename = _choose_on_hub(name, repository.files(), room)
    if filename:
        from accel.checkpoints.gguf.remote import open_remote

        if remote := open_remote(repository, filename, lambda: _download(repository, filename)):
            return remote
    return _download(repository, filename)


def _download(repository: HubRepository, filename: str | None) -> ModelSource:
    """A GGUF model whole, or else the config."""
    if not repository.find(filename or CONFIG):
        raise _lacks(repository.name, filename or CONFIG)
    source = _HubSource(repository)
    return _open_gguf(source, filename) if filename else source


def _choose_on_hub(name: HubName, files: Mapping[str, int], room: int | None) -> str | None:
    """The GGUF file that a name stands for; None where it stands for the safetensors."""
    folder = f"{name.path.rstrip('/')}/" if name.path and name.path not in files else ""
    if not (name.tag or folder) and (SINGLE_WEIGHTS in files or WEIGHTS_INDEX in files):
        return None
    models = _gguf_models({file: size for file, size in files.items() if file.startswith(folder)})
    if not models:
        if name.tag or folder:
            message = f"{name.repository} has no GGUF file{f' in {folder}' if folder else ''}."
            raise _not_found(message, f"For its safetensors, name {name.repository} alone.")
        return None
    from accel.checkpoints.gguf.choice import choose

    def spell(file: str, tag: str | None) -> str:
        return f"{name.repository}:{tag}" if tag and not folder else f"{name.repository}/{file}"

    return choose(name.repository, models, name.tag, room, spell)


def _gguf_models(files: Mapping[str, int]) -> dict[str, int]:
    if not any(file.lower().endswith(".gguf") for file in files):
        return {}  # without importing the gguf package
    from accel.checkpoints.gguf.choice import gguf_models

    return gguf_models(files)


def _open_gguf(folder: ModelSource, filename: str) -> ModelSource:
    from accel.checkpoints.gguf.source import GgufSource

    return GgufSource(folder, filename)


def read_json_object(path: Path) -> dict[str, Any]:
    try:
        data = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise _damaged(path, str(error)) from None
    if not isinstance(data, dict):
        raise _damaged(path, "it does not hold a JSON object")
    return data


def _not_found(message: str, fix: str) -> InputError:
    return InputError(Finding.error("model-not-found", message, fix))


def _lacks(name: str, filename: str = CONFIG) -> InputError:
    fix = "Name a model in the transformers layout, or a GGUF file that exists."
    return _not_found(f"{name} has no {filename}.", fix)


def _missing(message: str, fix: str) -> InputError:
    return InputError(Finding.error("weights-missing", message, fix))


def _damaged(path: Path, why: str) -> InputError:
    message = f"Cannot read {path}: {why}."
    return InputError(Finding.error("model-file-damaged", message, "Download or copy it again."))
