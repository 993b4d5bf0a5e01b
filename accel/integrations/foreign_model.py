"""Runs a decoder family that the engine lacks: transformers' forward, Accel's kernels in it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from torch import Tensor

from accel.api.accelerator import Accelerator
from accel.api.llm import LLM
from accel.checkpoints.base import damaged, require_present, unsupported
from accel.checkpoints.source import CONFIG, ModelSource, open_model
from accel.engine.engine import Engine
from accel.engine.executors.local import LocalExecutor
from accel.engine.forks import ProcessLock
from accel.engine.runner.runner import Runner
from accel.integrations.modules import LowBitModule
from accel.integrations.optimize import optimize_model
from accel.integrations.saving import is_own_checkpoint, load_low_bit
from accel.models.caches import Cache, CacheGroup
from accel.models.config import Config
from accel.models.generation_config import read_generation_config
from accel.models.precision import Precision, choose_precision
from accel.planning.memory import MemoryPlan
from accel.settings import Settings
from accel.spi import Batch, Call, Finding, InputError, LaunchError, SampleProblem
from accel.spi.findings import log_finding
from accel.spi.problems import KV_BLOCK_SIZE
from accel.text.tokenizer import load_tokenizer

#: The context of a model whose config names no limit.
_DEFAULT_CONTEXT = 2048
_GROUP = CacheGroup.of_attention(KV_BLOCK_SIZE)
#: Settings that only the engine's own decoder can honour.
_ENGINE_ONLY = ("tensor_parallel_size", "pipeline_parallel_size", "kv_cache_dtype", "load_format")


def is_foreign_decoder(source: ModelSource) -> bool:
    """Whether transformers itself, with no repository code, has this model as a causal one."""
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    config = source.read_json(CONFIG)
    causal = MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(str(config.get("model_type")))
    return causal is not None and causal in (config.get("architectures") or [causal])


class ForeignLLM(LLM):
    """The same calls as `accel.LLM`, for one sequence at a time."""

    def __init__(
        self, settings: Settings, on_finding: Callable[[Finding], None] = log_finding
    ) -> None:
        source = open_model(settings.model, settings.revision)
        config = source.read_json(CONFIG)
        _refuse_engine_settings(settings, config["model_type"])
        accelerator = Accelerator(
            settings.device,
            threads=settings.threads,
            strict=settings.strict,
            skip_checks=settings.skip_checks,
            kernel=settings.kernel,
            disable_plugin=settings.disable_plugin,
            on_finding=on_finding,
        )
        low_bit = accelerator.format(settings.low_bit) if settings.low_bit else None
        stored = Config(config).stored_dtype()
        family = config["model_type"]
        precision = choose_precision(family, stored, settings.dtype, low_bit, accelerator.device)
        slower = Finding.warning(
            "transformers-fallback",
            f"The engine has no {config['model_type']} family, so this model runs through "
            "transformers with Accel's linear layers and attention. That route is slower, and "
            "its memory is not planned.",
        )
        text_config = transformers.AutoConfig.for_model(**config).get_text_config()
        positions = getattr(text_config, "max_position_embeddings", 0)
        generation = read_generation_config(
            source, text_config.vocab_size, positions or _DEFAULT_CONTEXT
        )
        accelerator.report(slower, *precision.findings, *generation.findings)
        tokenizer = load_tokenizer(source)
        model = _load(source, accelerator, precision)

        self.settings, self.precision, self.device = settings, precision, accelerator.device
        self.memory = _limits(model, settings, positions)
        with accelerator.context():
            vocab_size, context = text_config.vocab_size, self.memory.max_model_len
            runner = Runner(
                _TransformersModel(model, accelerator, vocab_size, context),
                accelerator.bind(SampleProblem(dtype="float32", vocab_size=vocab_size)),
                self.memory,
                accelerator.backend,
                self.device,
            )
        executor = LocalExecutor(runner.submit, overlaps=False)
        self.engine = Engine(executor, self.memory, text_config.vocab_size, tokenizer, generation)
        self._process_lock = ProcessLock(self._parents_part())
        # Attention is bound, and tested, when it is first used.
        self.generate([[0]], max_tokens=1)
        self.kernels, self.findings = accelerator.kernels, tuple(accelerator.findings)
        self.replays = False


class _TransformersModel:
    """A `Model` that keeps the cache of its one running sequence itself.

    transformers gives logits at once, so they stand for the hidden state.
    """

    is_first = is_last = True
    caches = carried = ()

    def __init__(self, model: Any, accelerator: Accelerator, vocab_size: int, context: int) -> None:
        self._model, self.vocab_size = model, vocab_size
        self._logits = torch.empty(1, vocab_size, device=accelerator.torch_device)
        # Only a step's last token is ever sampled from.
        self.hidden = self._logits.expand(context, -1)
        self._cache: dict[str, Any] = {}
        self._token_ids: list[Tensor] = []
        accepted = inspect.signature(model.forward).parameters
        self._cache_name = "cache" if "cache" in accepted else "past_key_values"
        self._options = {"logits_to_keep": 1} if "logits_to_keep" in accepted else {}

    def forward_calls(
        self, token_ids: Tensor, batches: Mapping[CacheGroup, Batch], caches: Mapping[Cache, Tensor]
    ) -> list[Call]:
        return [Call(self._forward, (token_ids, batches[_GROUP]))]

    def head_calls(self, hidden: Tensor, logits: Tensor) -> list[Call]:
        return [Call(logits.copy_, (hidden,))]

    def _forward(self, token_ids: Tensor, batch: Batch) -> None:
        if batch.host_context_lens[0] == len(token_ids):
            self._cache, self._token_ids = {}, []
        self._token_ids.append(token_ids.long())
        # A model that keeps its state in another way reads the whole sequence again.
        new = self._token_ids[-1] if self._cache else torch.cat(self._token_ids)
        output = self._model(new[None], use_cache=True, **self._cache, **self._options)
        cache = output.get(self._cache_name)
        self._cache = {} if cache is None else {self._cache_name: cache}
        self._logits.copy_(output.logits[:, -1, : self.vocab_size])


def _refuse_engine_settings(settings: Settings, family: str) -> None:
    for name in _ENGINE_ONLY:
        if getattr(settings, name) not in (getattr(Settings, name), "safetensors"):
            flag = "--" + name.replace("_", "-")
            message = f"{flag} needs the engine's own decoder, which has no {family} family."
            fix = f"Drop {flag}, and the model runs through transformers."
            raise InputError(Finding.error("architecture-unknown", message, fix))


def _load(source: ModelSource, accelerator: Accelerator, precision: Precision) -> Any:
    config = source.read_json(CONFIG)
    dtype = getattr(torch, precision.activations)
    if is_own_checkpoint(config):
        return load_low_bit(None, source.name, device=accelerator).to(dtype)
    if source.storage(read_headers=False).usual:
        raise unsupported(f"a quantized {config['model_type']}")
    files = source.weight_files()
    try:
        model, report = transformers.AutoModelForCausalLM.from_pretrained(
            source.folder,
            dtype=dtype,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
            # The engine generates, and has read that file itself.
            generation_config=transformers.GenerationConfig(),
        )
        require_present(sorted(report["missing_keys"]))
        return optimize_model(model, precision.body.name, device=accelerator)
    except SafetensorError as error:
        raise damaged(files[0] if len(files) == 1 else source.folder, str(error)) from None
    except (MemoryError, torch.OutOfMemoryError) as error:
        message = f"The model does not fit on {accelerator.device.label}."
        fix = "Try --low-bit sym_int4, or a smaller model."
        raise LaunchError(Finding.error("weights-do-not-fit", message, fix)) from error


def _limits(model: Any, settings: Settings, positions: int | None) -> MemoryPlan:
    context = settings.max_model_len or positions or _DEFAULT_CONTEXT
    if positions and context > positions:
        message = f"--max-model-len is {context}, and the model has only {positions} positions."
        fix = f"Pass --max-model-len {positions} or less."
        raise InputError(Finding.error("context-too-long", message, fix))
    matrices = {each.weight for each in model.modules() if isinstance(each, LowBitModule)}
    converted_bytes = sum(matrix.format.bytes_for(*matrix.shape) for matrix in matrices)
    return MemoryPlan(
        max_model_len=context,
        max_num_seqs=1,
        max_num_batched_tokens=context,
        groups=(_GROUP,),
        blocks=(_GROUP.blocks_for(context),),
        cache_tokens=context,
        weight_bytes=converted_bytes + sum(parameter.nbytes for parameter in model.parameters()),
        buffer_bytes=0,
        block_bytes=(0,),
        findings=(),
    )
