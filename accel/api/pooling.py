"""From a text's hidden states to its embedding, as the model's sentence-transformers files say."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from accel.checkpoints.filenames import SENTENCE_MODULES
from accel.checkpoints.source import ModelSource
from accel.settings import AUTO
from accel.spi import Finding, InputError
from accel.spi.text import exception_text
from accel.values import adapter

Floats = NDArray[np.float32]
_LEAST_NORM = 1e-12
#: By the suffix of each one's key in a Pooling module's config, in the order in which they join.
_MODES: Mapping[str, Callable[[Floats], Any]] = {
    "cls_token": lambda rows: rows[0],
    "max_tokens": lambda rows: rows.max(0),
    "mean_tokens": lambda rows: rows.mean(0),
    "mean_sqrt_len_tokens": lambda rows: rows.sum(0) / len(rows) ** 0.5,
    "weightedmean_tokens": lambda rows: np.average(rows, 0, np.arange(1, len(rows) + 1)),
    "lasttoken": lambda rows: rows[-1],
}
_SHORT_NAMES = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "weightedmean": "weightedmean_tokens",
    "last": "lasttoken",
}
_ACTIVATIONS: Mapping[str, Callable[[Floats], Any]] = {"Identity": lambda x: x, "Tanh": np.tanh}


@dataclass(frozen=True)
class Pooling:
    modes: tuple[str, ...]
    normalize: bool = True
    #: Dense layers after the pooling.
    projections: tuple[Callable[[Floats], Floats], ...] = ()
    #: The most tokens that the model was trained to embed.
    max_length: int | None = None
    lower_case: bool = False
    #: Goes before each text.
    prompt: str = ""

    @property
    def needs_all_rows(self) -> bool:
        return self.modes != ("lasttoken",)

    def pool(self, rows: Floats) -> Floats:
        vector = np.concatenate([_MODES[mode](rows) for mode in self.modes]).astype(np.float32)
        for project in self.projections:
            vector = project(vector)
        return shortened(vector, len(vector), self.normalize)


def shortened(vector: Floats, size: int, normalize: bool) -> Floats:
    kept = vector[:size]
    return kept / max(float(np.linalg.norm(kept)), _LEAST_NORM) if normalize else kept


def read_pooling(source: ModelSource, mode: str = AUTO) -> Pooling | None:
    """The model's own, or None if it has none. Another `mode` gives unit vectors."""
    if mode != AUTO:
        return Pooling((_SHORT_NAMES[mode],))
    if (path := source.find(SENTENCE_MODULES)) is None:
        return None
    try:
        return _from_modules(source, adapter(list[dict[str, Any]]).validate_json(path.read_bytes()))
    except (ValueError, KeyError, TypeError) as error:
        message = f"Cannot follow the pooling in {path}: {exception_text(error).strip()}"
        fix = "Download the model again, or choose one with --pooling."
        raise InputError(Finding.error("model-file-damaged", message, fix)) from None


def _from_modules(source: ModelSource, modules: list[dict[str, Any]]) -> Pooling:
    kinds = [module["type"].rpartition(".")[2] for module in modules]
    normalize = kinds[-1:] == ["Normalize"]
    middle = kinds[2 : len(kinds) - normalize]
    if kinds[:2] != ["Transformer", "Pooling"] or set(middle) - {"Dense"} or modules[0]["path"]:
        raise _unsupported(f"the modules {', '.join(kinds)}")
    folders = [PurePosixPath(module["path"]) for module in modules]
    if any(folder.is_absolute() or ".." in folder.parts for folder in folders):
        raise ValueError("it names a folder outside the model's")

    config = source.read_json(f"{folders[1]}/config.json")
    named = config.get("pooling_mode") or [m for m in _MODES if config.get(f"pooling_mode_{m}")]
    modes = tuple(_SHORT_NAMES.get(m, m) for m in ([named] if isinstance(named, str) else named))
    if not modes or set(modes) - set(_MODES):
        raise ValueError(f"{folders[1]}/config.json names no known mode")
    general = source.read_json("config_sentence_transformers.json")
    default = general.get("default_prompt_name")
    prompt = general["prompts"][default] if default else ""
    if prompt and not config.get("include_prompt", True):
        raise _unsupported("a default prompt that is left out of the pooling")
    text = source.read_json("sentence_bert_config.json")
    length = text.get("max_seq_length") or source.read_json("tokenizer_config.json").get(
        "model_max_length"
    )
    projections = tuple(_dense(source, folder) for folder in folders[2 : 2 + len(middle)])
    lower_case = bool(text.get("do_lower_case"))
    return Pooling(modes, normalize, projections, length and int(length), lower_case, prompt)


def _dense(source: ModelSource, folder: PurePosixPath) -> Callable[[Floats], Floats]:
    from safetensors.torch import load_file

    config = source.read_json(f"{folder}/config.json")
    name = config["activation_function"].rpartition(".")[2]
    if name not in _ACTIVATIONS or config.get("use_residual"):
        raise _unsupported(f"a Dense layer with {'a residual' if name in _ACTIVATIONS else name}")
    if (path := source.find(f"{folder}/model.safetensors")) is None:
        raise _unsupported(f"a Dense layer without {folder}/model.safetensors")
    tensors = {key: value.float().numpy() for key, value in load_file(path).items()}
    weight, bias = tensors["linear.weight"], tensors.get("linear.bias", np.float32(0))
    return lambda vector: np.asarray(_ACTIVATIONS[name](weight @ vector + bias))


def _unsupported(what: str) -> InputError:
    message, fix = f"Accel cannot embed with {what}.", "Choose another way with --pooling."
    return InputError(Finding.error("model-option-unsupported", message, fix))
