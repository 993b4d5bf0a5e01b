"""Kimi's vocabulary. Its repository reads it with code of its own, which is never run."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers import decoders, pre_tokenizers

from accel.checkpoints.gguf.pretokenizers import KIMI

#: The ids that follow the vocabulary. The config names some of them.
_RESERVED_TOKENS = 256


def read_tiktoken(path: Path, spelled: Mapping[int, str], listed: Mapping[str, Any]) -> Any:
    """A `tokenizers.Tokenizer`. `spelled` has each byte's character, and `listed` added tokens."""
    ranks: dict[str, int] = {}
    for line in filter(bytes.strip, path.read_bytes().splitlines()):
        token, rank = line.split()
        spelling = base64.b64decode(token, validate=True).decode("latin-1").translate(spelled)
        ranks[spelling] = int(rank)
    if sorted(ranks.values()) != list(range(len(ranks))) or not ranks.keys() >= {*spelled.values()}:
        raise ValueError("some bytes or ranks are missing")
    # tiktoken joins whichever neighbours make the token of the lowest rank.
    merges = sorted(
        (rank, ranks[token[:cut]], token[:cut], token[cut:])
        for token, rank in ranks.items()
        for cut in range(1, len(token))
        if token[:cut] in ranks and token[cut:] in ranks
    )
    model = tokenizers.models.BPE(ranks, [merge[2:] for merge in merges], ignore_merges=True)
    backend = tokenizers.Tokenizer(model)
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(tokenizers.Regex(KIMI), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    backend.decoder = decoders.ByteLevel()
    for index in range(len(ranks), len(ranks) + _RESERVED_TOKENS):
        entry = listed.get(str(index)) or {"content": f"<|reserved_token_{index}|>"}
        special = entry.get("special", True)
        backend.add_tokens(
            [tokenizers.AddedToken(entry["content"], special=special, normalized=False)]
        )
        if backend.token_to_id(entry["content"]) != index:
            raise ValueError(f"{entry['content']} has two ids")
    return backend
