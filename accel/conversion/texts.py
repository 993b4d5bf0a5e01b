"""The sample text that a model is calibrated or measured on."""

from __future__ import annotations

import itertools
import random
from dataclasses import replace
from pathlib import Path

from accel.api.llm import LLM
from accel.conversion.passes import Model, Texts
from accel.engine.scheduling.sampling_params import SamplingParams
from accel.lowbit.formats import SYM_INT4
from accel.registry.plugins import Registry
from accel.settings import Settings
from accel.spi import Finding, InputError
from accel.text.tokenizer import Tokenizer
from accel.text.tokenizer_files import load_tokenizer

CALIBRATION_LENGTH = 256
#: Fewer tokens than this say too little about a matrix's inputs to be of use.
_LEAST_CALIBRATION_TOKENS = 128
#: More than a token takes in any script, so that enough of a huge file is read and no more.
_MOST_CHARACTERS_A_TOKEN = 16

#: Beginnings in many styles, which the model continues. Questions go through its chat template.
_OPENINGS = (
    "The history of the salt trade",
    "Explain how a vaccine trains the immune system?",
    "/* Parses one line of the configuration file. */\nstatic int",
    "A train covers 420 km in 3.5 hours. How long does it need for 1,000 km, step by step?",
    "Chapter 7\n\nIt was nearly midnight when",
    "What should I cook for six people with lentils, lemons and rice?",
    "Abstract. We study the",
    "How do I find duplicate rows in an SQL table, and remove them?",
    "Die Geschichte der Stadt",
    "Can you write a polite letter that asks a landlord to repair the heating?",
    "Shares fell sharply on Tuesday after",
    "What are the arguments for and against a four-day week?",
    "1. Definitions. In this Agreement,",
    "Why does my JavaScript function return undefined when it uses a promise?",
    "Theorem 2.1. Let $f$ be a continuous function",
    "Quels sont les plus beaux endroits à visiter en Bretagne ?",
    "# Installation\n\nTo set up the server,",
    "Can you tell a short story about a lighthouse keeper?",
    "The patient, a 54-year-old woman,",
    "How does a transistor work?",
    '{\n  "name":',
    "What caused the fall of the Western Roman Empire?",
    "I've been using this for about three months and",
    "请介绍一下长城的历史?",
    "In the second half, the home side",
    "How would you compare Kant's ethics with utilitarianism, in a table?",
    "El cambio climático es",
    "How do I train for a first marathon?",
    "Photosynthesis is",
    "Can you write a shell script that backs up a folder every night?",
    '"Where were you last night?" she',
    "What is the difference between a bond and a share, with numbers?",
)


def file_texts(model: Model, path: Path, tokens: int, length: int, spread: bool) -> Texts:
    """Up to `tokens` of a file, from its start, or with `spread` from all over it."""
    try:
        text = path.expanduser().read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        message, fix = f"Cannot read {path}: {error}.", "Name a text file in UTF-8."
        raise InputError(Finding.error("text-unreadable", message, fix)) from None
    texts = _cut(_tokenizer(model), text, tokens, model.longest_text(length), spread)
    least = min(tokens, _LEAST_CALIBRATION_TOKENS) if spread else 2
    if (found := sum(map(len, texts))) < least:
        message = f"{path} has {found} tokens, and at least {least} are needed."
        raise InputError(Finding.error("text-too-short", message, "Give a longer text."))
    return texts


def built_in_texts(model: Model, tokens: int, length: int) -> Texts:
    """Python's language reference, which every installation has; without a tokenizer, noise."""
    length, tokenizer = model.longest_text(length), load_tokenizer(model.source)
    if tokenizer is None:
        noise = random.Random(0).choices(range(model.layout.spec.vocab_size), k=tokens)
        return [noise[first : first + length] for first in range(0, tokens - 1, length)]
    from pydoc_data.topics import topics

    return _cut(tokenizer, "\n".join(topics.values()), tokens, length, spread=True)


def generated_texts(model: Model, settings: Settings, registry: Registry, tokens: int) -> Texts:
    """Text that the model writes itself, and which is therefore like what it was trained on."""
    length, tokenizer = model.longest_text(min(tokens, CALIBRATION_LENGTH)), _tokenizer(model)
    prompts = [
        tokenizer.encode_chat([{"role": "user", "content": opening}])
        if opening.endswith("?") and tokenizer.has_chat_template
        else tokenizer.encode(opening)
        for opening in itertools.islice(itertools.cycle(_OPENINGS), -(-tokens // length))
    ]
    # In 4 bits the writer takes no more memory than the result will.
    small = replace(settings, low_bit=SYM_INT4.name, max_model_len=length, kv_cache_tokens=None)
    prompts, texts = [prompt[: length // 2] for prompt in prompts], []
    params = SamplingParams(
        max_tokens=length, temperature=1.0, top_p=0.95, top_k=0, ignore_eos=True
    )
    with LLM(small, registry=registry, on_finding=lambda finding: None) as llm:
        for first in range(0, len(prompts), len(_OPENINGS)):
            written = llm.generate(prompts[first : first + len(_OPENINGS)], params, seed=first)
            texts += [each.prompt_token_ids + each.token_ids for each in written]
    return texts


def _cut(tokenizer: Tokenizer, text: str, tokens: int, length: int, spread: bool) -> Texts:
    count, reach = -(-tokens // length), length * _MOST_CHARACTERS_A_TOKEN
    if spread and len(text) >= count * reach:
        starts = range(0, len(text), len(text) // count)[:count]
        texts = [tokenizer.encode(text[start : start + reach])[:length] for start in starts]
    else:
        begin = tokenizer.encode("")
        body, step = tokenizer.encode(text[: count * reach])[len(begin) :], length - len(begin)
        texts = [begin + body[first : first + step] for first in range(0, len(body), step)]
    kept = (text[: tokens - index * length] for index, text in enumerate(texts[:count]))
    return [text for text in kept if len(text) > 1]


def _tokenizer(model: Model) -> Tokenizer:
    if tokenizer := load_tokenizer(model.source):
        return tokenizer
    message = f"{model.source.name} has no tokenizer, so it cannot read text."
    raise InputError(Finding.error("tokenizer-missing", message, "Add its tokenizer.json."))
