"""A model's files, in a folder or on the hub. Only data is ever read: no pickle, no code."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from http import HTTPStatus
from pathlib import Path
from typing import Any

from accel.checkpoints.base import Checkpoint, Storage
from accel.checkpoints.safetensors_files import SafetensorsCheckpoint
from accel.checkpoints.schemes import CONFIG_KEY, Scheme, recognise
from accel.lowbit.formats import FORMATS
from accel.spi import AccelError, Finding, Format, InputError, LaunchError
from accel.spi.text import exception_text

CONFIG = "config.json"
_SINGLE_WEIGHTS = "model.safetensors"
_WEIGHTS_INDEX = "model.safetensors.index.json"
_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")
_HUB_GGUF = re.compile(r"(\w[\w.-]*/\w[\w.-]*)/((?:\w[\w.-]*/)*\w[\w.-]*\.gguf)")
#: Where AutoGPTQ kept its settings before they moved into config.json.
_GPTQ_CONFIG = "quantize_config.json"
#: What a converted model takes along.
_COMPANIONS = (
    "tokenizer.json",
    "tokenizer_config.json",
    "tokenizer.model",
    "vocab.json",
    "merges.txt",
    "added_tokens.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "generation_config.json",
)
_NO_ACCESS = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)


class ModelSource:
    """The files of one model."""

    def __init__(self, name: str, folder: Path) -> None:
        self.name = name
        self.folder = folder

    def find(self, filename: str) -> Path | None:
        """The file's path, or None where the model has no such file."""
        path = self.folder / filename
        return path if path.is_file() else None

    def find_any(self, *filenames: str) -> Path | None:
        """The first of these alternatives that is at hand, or else the first that can be had."""
        at_hand = [name for name in filenames if (self.folder / name).is_file()]
        return next(filter(None, map(self.find, at_hand or filenames)), None)

    def find_optional(self, filename: str) -> Path | None:
        """Like `find`, for a file whose absence must not keep a cached model from running."""
        try:
            return self.find(filename)
        except LaunchError:
            return None

    def read_json(self, filename: str) -> dict[str, Any]:
        """An optional JSON file's object; empty where there is no such file."""
        path = self.find_optional(filename)
        return {} if path is None else read_json_object(path)

    def companions(self) -> dict[str, bytes]:
        """The tokenizer's files and the generation config."""
        paths = {name: self.find_optional(name) for name in _COMPANIONS}
        return {name: path.read_bytes() for name, path in paths.items() if path}

    def ready_tokenizer(self) -> Any:
        """A `tokenizers.Tokenizer`, where the model holds one in another form than files."""
        return None

    def storage(self, read_headers: bool = True) -> Storage:
        """How the matrices are stored: by the config, or by the headers where they are at hand."""
        scheme = self._scheme()
        if not read_headers or not scheme.markers:
            return scheme
        try:
            files = ModelSource(self.name, self.folder).weight_files()
        except InputError:
            return scheme
        return SafetensorsCheckpoint(files, scheme)

    def checkpoint(self, formats: Mapping[str, Format] = FORMATS) -> Checkpoint:
        """The weights, downloaded where need be."""
        return SafetensorsCheckpoint(self.weight_files(), self._scheme(), formats)

    def _scheme(self) -> Scheme:
        config = self.read_json(CONFIG)
        if not config.get(CONFIG_KEY) and (self.folder / _GPTQ_CONFIG).is_file():
            config[CONFIG_KEY] = {"quant_method": "gptq", **self.read_json(_GPTQ_CONFIG)}
        return recognise(config)

    def weight_files(self) -> list[Path]:
        """Every safetensors file of the model, downloaded where need be."""
        found = self.find_any(_SINGLE_WEIGHTS, _WEIGHTS_INDEX)
        if found is None:
            raise _missing(
                f"{self.name} has neither {_SINGLE_WEIGHTS} nor {_WEIGHTS_INDEX}.",
                "Accel reads safetensors only, because .bin and .pt files can run code. Save the "
                "model with save_pretrained, or pass --load-format dummy for random weights.",
            )
        if found.name == _SINGLE_WEIGHTS:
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

    def find(self, filename: str) -> Path | None:
        return super().find(filename) or _hub_file(self.name, filename, self.folder.name)


def open_model(name: str | None) -> ModelSource:
    """The source behind a folder, a GGUF file, a hub name or a hub name's GGUF file."""
    if name is None:
        fix = "Name a folder, or a hub model such as HuggingFaceTB/SmolLM2-360M-Instruct."
        raise InputError(Finding.error("model-not-found", "No model was given.", fix))
    path = Path(name).expanduser()
    if path.is_dir():
        source = ModelSource(name, path)
        config = source.find(CONFIG)
    elif path.is_file() and path.suffix.lower() == ".gguf":
        return _open_gguf(ModelSource(name, path.parent), path.name)
    elif not path.exists() and (on_hub := _HUB_GGUF.fullmatch(name)) and not path.parent.is_dir():
        repo, filename = on_hub.groups()
        if found := _hub_file(repo, filename, revision=None):
            return _open_gguf(_HubSource(repo, found.parents[filename.count("/")]), filename)
        raise InputError(Finding.error("model-not-found", f"{repo} has no {filename}."))
    elif path.exists():
        fix = f"Name a .gguf file, or the folder that holds {CONFIG} and the safetensors files."
        raise InputError(Finding.error("model-not-found", f"{name} is a file, not a model.", fix))
    elif path.suffix.lower() == ".gguf":
        fix = "Check the path. A file on the hub is named OWNER/REPOSITORY/FILE.gguf."
        raise InputError(Finding.error("model-not-found", f"There is no file {name}.", fix))
    elif _HUB_NAME.fullmatch(name):
        config = _hub_file(name, CONFIG, revision=None)
        source = _HubSource(name, config.parent if config else path)
    else:
        message = f"There is no folder {name}, and that is not a hub name either."
        raise InputError(Finding.error("model-not-found", message, "Check the path."))
    if config is None:
        fix = f"Name a model in the transformers layout, or one GGUF file: {name}/FILE.gguf."
        raise InputError(Finding.error("model-not-found", f"{name} has no {CONFIG}.", fix))
    return source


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


def _hub_file(repo: str, filename: str, revision: str | None) -> Path | None:
    """`revision` is None at the first contact with a repository."""
    import huggingface_hub as hub
    from huggingface_hub import errors

    try:
        cached = hub.try_to_load_from_cache(repo, filename, revision=revision)
        if cached is not None:
            # Anything but a path is the cache's note that the hub has no such file.
            return Path(cached) if isinstance(cached, str) else None
        if revision is None:
            # A download tries again for half a minute; this says at once that there is no hub.
            hub.get_hf_file_metadata(hub.hf_hub_url(repo, filename))
        return Path(hub.hf_hub_download(repo, filename, revision=revision))
    except Exception as error:
        is_remote = not isinstance(error, errors.LocalEntryNotFoundError)
        if isinstance(error, errors.EntryNotFoundError) and is_remote:
            return None
        # Mirrors often leave out the header that tells a missing file from a missing repository.
        if revision is not None and _status(error) == HTTPStatus.NOT_FOUND:
            return None
        raise _hub_failure(repo, filename, error) from error


def _status(error: Exception) -> int | None:
    responses = (getattr(failure, "response", None) for failure in (error, error.__cause__))
    return next((response.status_code for response in responses if response is not None), None)


def _hub_failure(repo: str, filename: str, error: Exception) -> AccelError:
    from huggingface_hub import constants, errors

    cause = error.__cause__ or error
    if _status(error) in _NO_ACCESS or isinstance(error, errors.HFValidationError):
        return InputError(
            Finding.error(
                "model-not-found",
                f"{repo} is neither a folder nor a hub model that this account can read.",
                "Check the name. For a private or gated model, run `hf auth login`.",
            )
        )
    if isinstance(error, OSError) and error.errno and not isinstance(error, ConnectionError):
        message = f"Cannot store {filename} of {repo}: {error}."
        fix = f"Make room in {constants.HF_HUB_CACHE}, or point HF_HOME at a writable folder."
        return LaunchError(Finding.error("hub-cache-unwritable", message, fix))
    return LaunchError(
        Finding.error(
            "hub-unreachable",
            f"{filename} of {repo} is not in the cache, and the hub cannot be reached.",
            "Unset HF_HUB_OFFLINE, or name a local folder."
            if constants.HF_HUB_OFFLINE
            else "Check the network, HTTPS_PROXY and HF_ENDPOINT, or name a local folder.",
            cause=exception_text(cause).splitlines()[0],
        )
    )


def _missing(message: str, fix: str) -> InputError:
    return InputError(Finding.error("weights-missing", message, fix))


def _damaged(path: Path, why: str) -> InputError:
    message = f"Cannot read {path}: {why}."
    return InputError(Finding.error("model-file-damaged", message, "Download or copy it again."))
