"""The Triton sampler at a real vocabulary's size, against transformers' own warpers."""

import pytest
import torch
from transformers import MinPLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from tests.ptx.running import sampled

pytestmark = pytest.mark.ptx

VOCABULARY = 128256
#: Temperature, top-k, top-p and min-p. A large k, and a flat row, make the kernel's lists long.
RULES = [
    (1.0, VOCABULARY, 1.0, 0.0),
    (0.6, VOCABULARY, 0.9, 0.0),
    (0.7, 20, 0.8, 0.0),
    (1.0, 1, 1.0, 0.0),
    (1.3, 3000, 0.95, 0.0),
    (1.0, VOCABULARY, 1.0, 0.05),
    (1.0, 50, 0.99, 0.1),
    (30.0, VOCABULARY, 0.5, 0.0),
]


def test_each_draw_is_the_token_that_transformers_distribution_has_there(compiled):
    torch.manual_seed(0)
    logits, draws = torch.randn(len(RULES), VOCABULARY) * 4, torch.rand(len(RULES))
    tokens, finite = compiled(sampled, logits, RULES, draws)
    assert finite == [1] * len(RULES)
    for row, draw, token, (heat, k, p, least) in zip(logits, draws, tokens, RULES, strict=True):
        scores = row[None].double() / heat
        for warper in (TopKLogitsWarper(k), TopPLogitsWarper(p), MinPLogitsWarper(least)):
            scores = warper(None, scores)
        shares = scores[0].softmax(-1)
        # float32 sums may move the edge of top-p by one token, and with it the running sum.
        before, slack = shares[:token].sum(), 2e-5
        assert shares[token] > 0 and before - slack <= draw <= before + shares[token] + slack

    # A row's token does not depend on the rows around it, nor on the order in which programs run.
    assert compiled(sampled, logits[-2:], RULES[-2:], draws[-2:])[0] == tokens[-2:]


def test_a_row_that_is_not_finite_is_reported_and_gets_a_token_that_exists(compiled):
    logits = torch.zeros(4, VOCABULARY)
    logits[0, -1], logits[1, 5000], logits[2] = torch.nan, torch.inf, torch.nan
    tokens, finite = compiled(sampled, logits, RULES[1:3] * 2, torch.full((4,), 0.5))
    assert finite == [0, 0, 0, 1] and all(0 <= token < VOCABULARY for token in tokens)
