"""Answers held to a schema, a regex, a choice or a grammar. The model's weights are random."""

import json
import re

import jsonschema
import pydantic
import pytest
import torch

import accel
from accel.engine.runner.sampler import _apply_masks
from accel.text.grammar import MOST_GRAMMAR_BYTES, OutputFormat


class Town(pydantic.BaseModel, extra="forbid"):
    name: str = pydantic.Field(max_length=6)
    people: int = pydantic.Field(ge=0, le=999)
    ports: list[bool] = pydantic.Field(max_length=2)


@pytest.fixture(scope="module")
def llm(tiny_llama):
    with accel.LLM(tiny_llama, device="cpu", threads=1) as llm:
        yield llm


def answers(llm, **sampling):
    found = [llm.generate("a", temperature=1, seed=seed, **sampling)[0] for seed in range(4)]
    assert {each.finish_reason for each in found} == {"stop"}
    return [each.text for each in found]


@pytest.mark.parametrize("schema", [Town, Town.model_json_schema()])
def test_a_json_schema(llm, schema):
    texts = answers(llm, json_schema=schema)
    assert len(set(texts)) == 4
    for text in texts:
        jsonschema.validate(json.loads(text), Town.model_json_schema())


@pytest.mark.parametrize(
    ("sampling", "pattern"),
    [
        ({"regex": r"\d{2}/é+?x"}, r"[0-9]{2}/é+x"),
        ({"choice": ['a "b"', "a", "😀\n"]}, 'a "b"|a|😀\n'),
        ({"grammar": 'start: "(" start? ")" | "x"'}, r"\(*x?\)*"),
        ({"grammar": 'root ::= "y" [0-3]'}, "y[0-3]"),
        ({"choice": ["no"], "min_tokens": 9}, "no"),
        ({"regex": "[ab]{5}", "min_p": 0.9, "top_k": 3, "suppress_tokens": [64]}, "b{5}"),
    ],
)
def test_the_other_formats(llm, sampling, pattern):
    for text in answers(llm, **sampling):
        assert re.fullmatch(pattern, text)


@pytest.mark.parametrize(
    "sampling",
    [
        {"json_schema": {"type": "thing"}},
        {"json_schema": {"type": "array", "uniqueItems": True}},
        {"json_schema": {"$ref": "#/nowhere"}},
        {"json_schema": {"description": "a" * MOST_GRAMMAR_BYTES}},
        {"regex": "("},
        {"grammar": "root ::= ("},
        {"regex": "a", "choice": ["a"]},
        {"regex": "a", "ignore_eos": True},
    ],
    ids=range(8),
)
def test_a_bad_format_is_refused(llm, sampling):
    with pytest.raises(accel.InputError) as caught:
        llm.generate("a", **sampling)
    assert caught.value.findings[0].code == "grammar-invalid"


def test_a_mask_depends_on_the_answer_alone(llm):
    grammar = OutputFormat("regex", "ab(c|de)").grammar()
    encode, end = llm.engine.tokenizer.encode, llm.engine.tokenizer.eos_token_id
    guide = llm.engine.grammars.guide(grammar)

    def allowed(answer):
        mask = guide.mask(answer)
        return mask and [t for t in range(258) if mask[t // 8] >> t % 8 & 1]

    for _ in range(2):
        assert allowed(encode("abd")) == encode("e")
        assert allowed(encode("abx")) is allowed(encode("abxc")) is None  # a forbidden draft
        assert allowed(encode("abc")) == [end]
        guide.mask([*encode("abc"), end])
        guide.mask([*encode("abc"), end, end, 5])
        assert allowed(encode("ab")) == encode("cd")
        assert allowed([]) == encode("a")
        assert guide.failure(encode("ab"), 0) is None


def test_a_grammar_that_passes_its_limits_fails_only_its_request(llm):
    rules = "".join(f'r{n}: "x" r{n} | "y{n}"\n' for n in range(900))
    grammar = f'start: "a" /[bc]/ ({" | ".join(f"r{n}" for n in range(900))})\n{rules}'
    other = llm.stream("a", max_tokens=9, ignore_eos=True)
    with pytest.raises(accel.AccelError, match="too complex"):
        llm.generate("a", grammar=grammar)
    list(other)
    assert len(other.completion.token_ids) == 9


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_masks_in_numpy_and_in_torch(dtype):
    logits = torch.ones(3, 11, dtype=dtype)
    _apply_masks(logits, {0: bytes([0b101, 0b100, 0, 0]), 2: bytes([0, 1, 0, 0])})
    assert [row.isfinite().nonzero().flatten().tolist() for row in logits] == [
        [0, 2, 10],
        list(range(11)),
        [8],
    ]
