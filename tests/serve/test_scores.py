"""What evaluation harnesses use: the prompt's log-probabilities, and the tokenizer."""

import pytest
import torch
import transformers

from tests import tiny
from tests.serve.servers import HELLO


def oracle_scores(folder, token_ids):
    with torch.no_grad():
        rows = tiny.load_oracle(folder)(torch.tensor([token_ids])).logits[0].log_softmax(-1)
    return rows[:-1].gather(1, torch.tensor(token_ids[1:])[:, None]).flatten().tolist(), rows


@pytest.mark.parametrize(("max_tokens", "stream"), [(0, False), (1, False), (2, True)])
def test_an_echo_scores_the_prompt_also_after_a_prefix_hit(server, tiny_llama, max_tokens, stream):
    [prompt] = tiny.prompts(100)
    expected, rows = oracle_scores(tiny_llama, prompt)
    server.complete(prompt, max_tokens=1)
    assert server.complete(prompt, max_tokens=1).usage.prompt_tokens_details.cached_tokens == 96
    body = {"prompt": [prompt], "max_tokens": max_tokens, "echo": True, "logprobs": 2}
    status, answer = server.fetch("/v1/completions", {**body, "ignore_eos": True})
    scores = answer["choices"][0]["logprobs"]
    assert status == 200 and answer["usage"]["completion_tokens"] == max_tokens
    assert {len(each) for each in scores.values()} == {100 + max_tokens}
    assert scores["token_logprobs"][0] is scores["top_logprobs"][0] is None
    assert scores["token_logprobs"][1:100] == pytest.approx(expected, abs=1e-4)
    best = [max(each.values()) for each in scores["top_logprobs"][1:100]]
    assert best == pytest.approx(rows[:-1].amax(-1).tolist(), abs=1e-4)
    if stream:
        events = server.fetch("/v1/completions", {**body, "stream": True})[1]
        assert events.count('"token_logprobs":[null,') == 1


def test_vllms_prompt_logprobs_in_a_chat(server, tiny_llama):
    token_ids = server.fetch("/tokenize", {"messages": HELLO})[1]["tokens"]
    first, *scores = server.chat(max_tokens=1, extra_body={"prompt_logprobs": 1}).prompt_logprobs
    own = [each[str(token)]["logprob"] for token, each in zip(token_ids[1:], scores, strict=True)]
    assert first is None and own == pytest.approx(oracle_scores(tiny_llama, token_ids)[0], abs=1e-4)


def test_tokenize_and_detokenize_agree_with_transformers(server, tiny_llama):
    oracle, text = transformers.AutoTokenizer.from_pretrained(tiny_llama), "é😀<|end|>" * 60
    answer = server.fetch("/tokenize", {"prompt": text, "return_token_strs": True})[1]
    assert (answer["tokens"], answer["token_strs"]) == (oracle.encode(text), oracle.tokenize(text))
    assert (answer["count"], answer["max_model_len"]) == (420, 256)
    assert server.fetch("/detokenize", {"tokens": answer["tokens"]})[1] == {"prompt": text}
    chat = oracle.apply_chat_template(HELLO, add_generation_prompt=True)["input_ids"]
    assert server.fetch("/tokenize", {"messages": HELLO})[1]["tokens"] == chat
    for path, body in [
        ("/detokenize", {"tokens": [258]}),
        ("/detokenize", {"tokens": [0] * (2**18 + 1)}),
        ("/tokenize", {"prompt": "a" * 2**19}),
    ]:
        assert server.fetch(path, body)[0] == 400


def test_min_p_and_min_tokens(server):
    greedy = server.complete(temperature=0).choices
    assert server.complete(temperature=2, extra_body={"min_p": 1}).choices == greedy
    eager = {"logit_bias": {"257": 100}}
    assert server.complete(**eager).usage.completion_tokens == 1
    assert server.complete(**eager, extra_body={"min_tokens": 5}).usage.completion_tokens == 6
