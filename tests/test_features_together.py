"""Families, formats, speculation, grammars, prefix hits and ranks: every pair of their values."""

import itertools
import random
import re

import pytest
import torch

import accel
from accel.engine.scheduling.speculation import speculator
from accel.lowbit.formats import FILE_FORMATS
from accel.testing.families import FAMILIES
from tests import tiny
from tests.families import save_family, save_rounded

#: They are made of the same blocks as the others.
SIMPLER = ("mistral", "mixtral", "phi3", "qwen2", "qwen3", "gemma2", "falcon-7b", "qwen2.5-vl")
#: The first value of each is the cheapest, and fills a row once the others have met everything.
FACTORS = {
    "family": [name for name in FAMILIES if name not in SIMPLER],
    "format": ["sym_int4", "fp8_e4m3", *FILE_FORMATS],
    "speculation": ["off", "ngram", "draft_model"],
    "regex": [None, "((ab|cd){2}e){2,9}"],
    "prefix_hit": [False, True],
    "split": [None, "tensor_parallel_size", "pipeline_parallel_size"],
}
#: Two ranks' parts of it are whole K-quant blocks.
WIDTH = 512
SIZES = ("hidden_size", "intermediate_size")
#: With seed 0, experts of the first layer nearly tie on the short prompt. The kernels' rounding
#: then picks another one than transformers, which changes the keys for every later token.
SEEDS = {"qwen3.5-moe": 1}


def pairs_of(row):
    return set(itertools.combinations(sorted(row.items()), 2))


def pairwise(factors, seed=0):
    """Rows in which any two values of any two factors meet. The first two factors meet in full."""
    (first, firsts), (second, seconds), *others = factors.items()
    rows = [{first: a, second: b} for a in firsts for b in seconds]
    random.Random(seed).shuffle(rows)
    met = set()
    for row in rows:
        for name, values in others:
            row[name] = max(values, key=lambda value: len(pairs_of({**row, name: value}) - met))
        met |= pairs_of(row)
    return sorted(rows, key=lambda row: firsts.index(row[first]))


ROWS = pairwise(FACTORS)


def test_every_pair_is_in_the_matrix():
    met = set().union(*map(pairs_of, ROWS))
    for a, b in itertools.combinations(sorted(FACTORS), 2):
        assert all(((a, x), (b, y)) in met for x in FACTORS[a] for y in FACTORS[b])


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Saves a family with matrices that every format's blocks fill."""
    saved = {}

    def save(family):
        if family not in saved:
            config = {**dict.fromkeys(SIZES), **FAMILIES[family][1]}
            sizes = {
                key: WIDTH
                for key, value in config.items()
                if key.endswith(SIZES) and value is not ...
            }
            heads = config.get("num_attention_heads", 4)
            if heads * config.get("head_dim", WIDTH) < WIDTH:
                sizes["num_attention_heads"] = WIDTH // config["head_dim"]
            folder = tmp_path_factory.mktemp(family)
            drawn = {"seed": SEEDS.get(family, 0), "initializer_range": 0.03}
            saved[family] = save_family(folder, family, **sizes, **drawn)
        return saved[family]

    return save


@pytest.mark.full
@pytest.mark.parametrize("row", ROWS, ids=lambda row: "-".join(map(str, row.values())))
def test_features_together(row, wide, tmp_path, monkeypatch):
    def whole_drafts(chances, row_cost, pass_cost):
        return {request: len(own) for request, own in chances.items()}

    monkeypatch.setattr(speculator, "draft_lengths", whole_drafts)
    folder, method = wide(row["family"]), row["speculation"]
    usual = {"device": "cpu", "low_bit": row["format"], "strict": True, "max_model_len": 256}
    # With these letters favoured, an answer repeats its prompt and n-grams have guesses.
    prompts = [random.Random(length).choices(range(64, 69), k=length) for length in (77, 9)]
    params = accel.SamplingParams(
        max_tokens=10,
        temperature=0,
        regex=row["regex"],
        logit_bias=dict.fromkeys(range(64, 69), 20),
    )
    plain = accel.LLM(folder, **usual, speculative_config={"method": "off"})
    assert row["format"] in {matrix.format.name for matrix in plain.plan.layout.matrices()}
    expected = plain.generate(prompts, params, return_logits=True)

    config = {"method": method, **({"model": str(folder)} if method == "draft_model" else {})}
    split = {row["split"]: 2} if row["split"] else {}
    with accel.LLM(
        folder, **usual, **split, speculative_config=config, max_num_batched_tokens=24
    ) as llm:
        for _ in range(1 + row["prefix_hit"]):
            actual = llm.generate(prompts, params, return_logits=True)
        assert (llm.engine.drafted_tokens > 0) == (method != "off")
    assert (actual[0].cached_tokens > 0) == row["prefix_hit"]

    oracle = tiny.load_oracle(save_rounded(folder, tmp_path / "rounded", plain.plan.layout))
    for got, wanted in zip(actual, expected, strict=True):
        logits = torch.stack(got.logits)
        # The kernels round activations, which now and then changes a token's experts.
        assert torch.cosine_similarity(logits, tiny.oracle_logits(oracle, got)).median() > 0.995
        if row["split"] != "tensor_parallel_size":  # whose ranks add in another order
            assert got.token_ids == wanted.token_ids
            assert torch.equal(logits, torch.stack(wanted.logits))
        assert not row["regex"] or re.fullmatch(row["regex"], got.text)
