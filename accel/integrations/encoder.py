"""Embeds with a sentence-transformers encoder: transformers' forward, Accel's linear layers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from accel.api.accelerator import Accelerator
from accel.api.embedding import Embedder
from accel.api.pooling import Floats, read_pooling
from accel.checkpoints.base import damaged, require_present
from accel.checkpoints.filenames import CONFIG
from accel.checkpoints.source import ModelSource, open_model
from accel.engine.prompts import require_tokenizer
from accel.integrations.optimize import optimize_model
from accel.lowbit.formats import DENSE_FORMATS
from accel.settings import AUTO, Settings
from accel.spi import AccelError, Finding, InputError
from accel.text.tokenizer_files import load_tokenizer

#: Settings that only the engine can honour.
_ENGINE_ONLY = ("tensor_parallel_size", "pipeline_parallel_size")
#: For a model with relative positions, whose config names no limit.
_USUAL_POSITIONS = 512


class SentenceEncoder:
    """An `Encoder`. One thread at a time may embed."""

    def __init__(
        self, settings: Settings, pooling: str, on_finding: Callable[[Finding], None]
    ) -> None:
        self._settings, source = settings, open_model(settings.model, settings.revision)
        if flags := [name for name in _ENGINE_ONLY if getattr(settings, name) > 1]:
            message = f"An encoder runs on one device, so it takes no {flags[0]}."
            raise InputError(Finding.error("setting-invalid", message, "Leave it out."))
        pooled = read_pooling(source, pooling)
        assert pooled, "only a model that has a pooling is loaded as an encoder"
        self._accelerator = accelerator = Accelerator(
            settings.device,
            threads=settings.threads,
            strict=settings.strict,
            skip_checks=settings.skip_checks,
            kernel=settings.kernel,
            disable_plugin=settings.disable_plugin,
            on_finding=on_finding,
        )
        self.device = accelerator.device
        message = "This encoder runs through transformers, with Accel's linear layers."
        accelerator.report(Finding.info("transformers-fallback", message))
        tokenizer = require_tokenizer(load_tokenizer(source))
        model = _load(source)
        stored = "float32" if settings.dtype == AUTO else settings.dtype
        self._format = settings.low_bit or DENSE_FORMATS[stored].name
        self._model = optimize_model(model, self._format, device=accelerator)
        positions = min(_positions(model), settings.max_model_len or _positions(model))
        self.embedder = Embedder(tokenizer, pooled, positions, model.config.vocab_size)
        self.embed([self.embedder.token_ids("a")])  # binds and tests the kernels
        self.findings = tuple(accelerator.findings)

    def embed(self, inputs: Sequence[list[int]]) -> list[Floats]:
        longest, device = max(map(len, inputs)), self._accelerator.torch_device
        pad = self._model.config.pad_token_id or 0
        token_ids = torch.tensor([each + [pad] * (longest - len(each)) for each in inputs])
        mask = torch.arange(longest) < torch.tensor(list(map(len, inputs)))[:, None]
        with torch.inference_mode():
            output = self._model(input_ids=token_ids.to(device), attention_mask=mask.to(device))
            states = output.last_hidden_state.float().cpu()
        if not states[mask].isfinite().all():
            message, fix = "The model's output is NaN or infinite.", "Download it again."
            raise AccelError(Finding.error("logits-not-finite", message, fix))
        pairs = zip(states.numpy(), inputs, strict=True)
        return [self.embedder.pooling.pool(rows[: len(each)]) for rows, each in pairs]

    def check(self) -> None:
        """It has no worker or thread that could have failed."""

    def describe(self) -> dict[str, Any]:
        return {
            "model": self._settings.model,
            "device": self.device.backend,
            "device_index": self.device.index,
            "device_name": self.device.name,
            "format": self._format,
            "kernels": dict(self._accelerator.kernels),
            "max_model_len": self.embedder.limit,
        }


def _load(source: ModelSource) -> Any:
    family = source.read_json(CONFIG).get("model_type")
    if family not in transformers.CONFIG_MAPPING:
        message = f"transformers has no {family} family, and a repository's own code is never run."
        raise InputError(Finding.error("architecture-unknown", message, "Use another encoder."))
    files = source.weight_files()
    try:
        model, report = transformers.AutoModel.from_pretrained(
            source.folder,
            dtype=torch.float32,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
    except SafetensorError as error:
        raise damaged(files[0] if len(files) == 1 else source.folder, str(error)) from None
    # Neither a classifier's pooler nor T5's decoder has a part in an embedding.
    unused = ("pooler.", "decoder.")
    require_present(sorted(key for key in report["missing_keys"] if not key.startswith(unused)))
    return model.get_encoder() if model.config.is_encoder_decoder else model


def _positions(model: Any) -> int:
    table = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
    if (padding := getattr(table, "padding_idx", None)) is not None:  # RoBERTa counts from there
        return int(model.config.max_position_embeddings - padding - 1)
    return int(getattr(model.config, "max_position_embeddings", None) or _USUAL_POSITIONS)
