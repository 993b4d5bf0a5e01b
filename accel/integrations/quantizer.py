"""Accel as one of transformers' quantizers. Importing this registers it.

transformers may itself be half imported by then, so the rest of Accel is imported on first use.
"""

from __future__ import annotations

import copy
import importlib
import traceback
from collections.abc import Iterable, Mapping
from typing import Any

from transformers.quantizers.auto import register_quantization_config, register_quantizer
from transformers.quantizers.base import HfQuantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

#: `quant_method` in config.json.
_METHOD = "accel"


@register_quantization_config(_METHOD)
class AccelConfig(QuantizationConfigMixin):  # type: ignore[misc]
    """As `quantization_config`, it has `from_pretrained` convert each weight as it is read.

    The arguments are those of `optimize_model`.
    """

    def __init__(
        self, low_bit: str = "sym_int4", *, modules_to_not_convert: Iterable[str] | None = None
    ) -> None:
        kept = modules_to_not_convert or ()
        self.quant_method = _METHOD
        self.low_bit = low_bit
        self.modules_to_not_convert = [kept] if isinstance(kept, str) else list(kept)

    @classmethod
    def from_dict(cls, config_dict: Mapping[str, Any]) -> AccelConfig:
        """A checkpoint's section stays as it is stored. Any other holds the arguments."""
        if "format_version" not in config_dict:
            return cls(**{key: each for key, each in config_dict.items() if key != "quant_method"})
        stored = cls.__new__(cls)
        stored.__dict__ = copy.deepcopy(dict(config_dict))
        return stored


def _pretrained() -> Any:
    return importlib.import_module("accel.integrations.pretrained")


@register_quantizer(_METHOD)
class AccelQuantizer(HfQuantizer):  # type: ignore[misc]
    is_trainable = True
    is_compileable = False

    def __init__(self, quantization_config: AccelConfig, **options: Any) -> None:
        # A config with only the arguments describes no files, wherever it was found.
        super().__init__(
            quantization_config, pre_quantized=hasattr(quantization_config, "format_version")
        )
        self._device = "cpu"
        #: The `pretrained.Load` that is under way.
        self._load: Any = None

    def update_device_map(self, device_map: Any) -> None:
        """The model moves once it is converted, so transformers is left to load on the host."""
        self._device = _pretrained().device_of(device_map)

    def _process_model_before_weight_loading(self, model: Any, **options: Any) -> None:
        self._load = _pretrained().begin_load(
            model, self.quantization_config, self._device, options.get("checkpoint_files")
        )

    def param_needs_quantization(self, model: Any, param_name: str, **options: Any) -> bool:
        return self._load is not None and self._load.converts(param_name)

    def get_quantize_ops(self) -> Any:
        return self._load

    def _process_model_after_weight_loading(self, model: Any, **options: Any) -> Any:
        load, self._load = self._load, None
        return load.finish(model)

    def is_serializable(self, *arguments: Any, **options: Any) -> bool:
        return True

    def get_state_dict_and_metadata(self, model: Any, **options: Any) -> Any:
        if getattr(model, "_hf_peft_config_loaded", False):  # only the adapter is saved
            return None, {}
        if (folder := _save_directory()) is not None:
            _pretrained().refuse_origin(model, folder)
        state, metadata, section = _pretrained().stored_form(model)
        model.config.quantization_config = AccelConfig.from_dict(section)
        return state, metadata


def _save_directory() -> Any:
    """The argument of the `save_pretrained` that is running, which it passes to no quantizer."""
    callers = (frame for frame, _ in traceback.walk_stack(None))
    saving = (frame for frame in callers if frame.f_code.co_name == "save_pretrained")
    return next((frame.f_locals.get("save_directory") for frame in saving), None)


def attach(model: Any, is_compileable: bool) -> None:
    """Make a converted model's `save_pretrained` come here."""
    quantizer = AccelQuantizer(AccelConfig())
    quantizer.is_compileable = is_compileable
    model.hf_quantizer = quantizer
    # transformers would refuse `half()` and `float()`, which work.
    model.is_quantized = False
