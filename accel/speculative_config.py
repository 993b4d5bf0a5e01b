"""The value of `--speculative-config`, with vLLM's keys."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Json, PlainValidator
from pydantic_core import PydanticCustomError

from accel.options import OptionGroup, build, option
from accel.spi import MOST_DRAFTS, Finding, InputError
from accel.values import EXPECTED, PathText, PositiveCount, Text, one_of, parse, whole

NGRAM, DRAFT_MODEL, MTP, OFF = "ngram", "draft_model", "mtp", "off"
_MTP_NAMES = ("deepseek_mtp", "qwen3_next_mtp", "qwen3_5_mtp", "glm4_moe_mtp")
_Method = Annotated[
    str, one_of(NGRAM, DRAFT_MODEL, MTP, OFF, synonyms=dict.fromkeys(_MTP_NAMES, MTP))
]
_Object = dict[str, Any] | Json[dict[str, Any]]


@dataclass(frozen=True, kw_only=True)
class SpeculativeConfig(OptionGroup):
    method: _Method | None = option(None, "Default: draft_model with a model, and else ngram.")
    model: PathText | None = option(None, "The draft model.")
    revision: Text | None = option(None, "Its branch, tag or commit on the hub.")
    num_speculative_tokens: Annotated[int, whole(1, MOST_DRAFTS)] = option(
        MOST_DRAFTS, "The longest draft."
    )
    prompt_lookup_min: PositiveCount = option(2, "The shortest n-gram that counts as a match.")
    prompt_lookup_max: PositiveCount = option(12, "The longest that is looked for.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.method is None:
            object.__setattr__(self, "method", DRAFT_MODEL if self.model else NGRAM)
        if (self.method == DRAFT_MODEL) != bool(self.model):
            raise _invalid(
                f"It has the method {self.method} and {'a' if self.model else 'no'} model.",
                f'Give "model" with the method {DRAFT_MODEL}, and with no other.',
            )
        if self.prompt_lookup_min > self.prompt_lookup_max:
            message = "prompt_lookup_min is above prompt_lookup_max."
            raise _invalid(message, "Give both, the smaller as prompt_lookup_min.")


def _read(value: Any) -> SpeculativeConfig:
    if isinstance(value, SpeculativeConfig):
        return value
    try:
        return build(SpeculativeConfig, parse(_Object, value))
    except InputError as error:
        # pydantic would take it for a ValueError, and keep only its text.
        finding = error.findings[0]
        words = {"problem": f"{finding.message} {finding.fix}".rstrip(".")}
        raise PydanticCustomError(EXPECTED, "corrected: {problem}", words) from None
    except ValueError:
        raise PydanticCustomError(EXPECTED, 'a JSON object, such as {"method": "off"}') from None


def _invalid(message: str, fix: str) -> InputError:
    return InputError(Finding.error("setting-invalid", message, fix))


#: Reads JSON text or a mapping.
SpeculativeOption = Annotated[SpeculativeConfig, PlainValidator(_read)]
