"""A GGUF file, seen as the folder that transformers would have."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from accel.checkpoints.base import Checkpoint, Storage, damaged
from accel.checkpoints.filenames import CONFIG
from accel.checkpoints.gguf import tokenizer
from accel.checkpoints.gguf.checkpoint import GgufCheckpoint
from accel.checkpoints.gguf.config import read_config
from accel.checkpoints.gguf.header import Header, part_names, read_header
from accel.checkpoints.naming import AS_STORED, Naming
from accel.checkpoints.source import ModelSource
from accel.lowbit.formats import FORMATS
from accel.spi import Finding, Format, InputError
from accel.spi.text import exception_text


class GgufSource(ModelSource):
    def __init__(self, within: ModelSource, filename: str) -> None:
        paths = {name: within.find(name) for name in part_names(filename)}
        if missing := [name for name, path in paths.items() if path is None]:
            message = f"{filename} is a part of a model that lacks {', '.join(missing)}."
            fix = "Download or copy every part into the same folder."
            raise InputError(Finding.error("weights-missing", message, fix))
        self._parts = [path for path in paths.values() if path]
        self._describe(read_header(self._parts))

    def _describe(self, header: Header) -> None:
        self._header = header
        # No file lies "inside" this one, so none of its neighbours is taken for the model's.
        super().__init__(str(header.path), header.path)
        try:
            self._documents = {
                CONFIG: read_config(header),
                "generation_config.json": tokenizer.generation_config(header),
                "tokenizer_config.json": tokenizer.tokenizer_config(header),
            }
        except InputError:
            raise
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise damaged(header.path, f"its metadata is incomplete ({error!r})") from None

    def read_json(self, filename: str) -> dict[str, Any]:
        return dict(self._documents.get(filename, {}))

    def companions(self) -> dict[str, bytes]:
        documents = self._documents.items()
        texts = {name: json.dumps(data, indent=2) for name, data in documents if name != CONFIG}
        if backend := self.ready_tokenizer():
            texts["tokenizer.json"] = backend.to_str()
        return {name: text.encode() for name, text in texts.items()}

    def own_files(self) -> list[Path]:
        return list(self._parts)

    def ready_tokenizer(self) -> Any:
        try:
            return tokenizer.build_tokenizer(self._header)
        except InputError:
            raise
        except Exception as error:  # tokenizers raises plain Exception
            raise damaged(self._header.path, exception_text(error)) from error

    def storage(self, read_headers: bool = True, naming: Naming = AS_STORED) -> Storage:
        return GgufCheckpoint(self._header, self._documents[CONFIG])

    def checkpoint(
        self, formats: Mapping[str, Format] = FORMATS, naming: Naming = AS_STORED
    ) -> Checkpoint:
        return GgufCheckpoint(self._header, self._documents[CONFIG])

    def weight_files(self) -> list[Path]:
        return sorted({info.path for info in self._header.tensors.values()})
