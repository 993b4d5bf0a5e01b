"""What the two endpoints answer, through the official client."""

import itertools

import pytest
import torch
import transformers

import accel
from tests import tiny
from tests.serve.servers import HELLO, NAME, serving

GREEDY = {"temperature": 0, "extra_body": {"ignore_eos": True}}
#: Sampling among the bytes of a few characters, each of which is a token of its own.
BYTES = {
    "logit_bias": dict.fromkeys(map(str, tiny.byte_tokenizer().encode("aé日").ids), 100),
    "temperature": 2,
    "max_tokens": 80,
}


def streamed(chunks, text_of):
    """Each choice's text and finish reason, which only its last chunk may have."""
    texts, reasons = {}, {}
    for choice in (choice for chunk in chunks for choice in chunk.choices):
        assert reasons.get(choice.index) is None
        texts[choice.index] = texts.get(choice.index, "") + text_of(choice)
        reasons[choice.index] = choice.finish_reason
    return [(texts[index], reasons[index]) for index in range(len(texts))]


def test_a_greedy_chat_is_that_of_transformers(server, tiny_llama):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_llama)
    inputs = tokenizer.apply_chat_template(
        HELLO, add_generation_prompt=True, return_tensors="pt", return_dict=True
    )
    length = inputs["input_ids"].shape[1]
    expected = tiny.load_oracle(tiny_llama).generate(
        **inputs, max_new_tokens=12, output_logits=True, return_dict_in_generate=True
    )
    token_ids = expected.sequences[0, length:]

    answer = server.chat(max_completion_tokens=12, temperature=0, logprobs=True, top_logprobs=3)
    [choice] = answer.choices
    assert choice.message.content == tokenizer.decode(token_ids).rstrip("\ufffd")
    assert (answer.model, choice.finish_reason) == (NAME, "length")
    usage = answer.usage
    assert (usage.prompt_tokens, usage.completion_tokens) == (length, 12)
    assert usage.total_tokens == length + 12
    for entry, logits in zip(choice.logprobs.content, expected.logits, strict=True):
        likeliest = torch.log_softmax(logits[0], -1).topk(3).values.tolist()
        assert [top.logprob for top in entry.top_logprobs] == pytest.approx(likeliest, abs=1e-4)
        assert (entry.bytes, entry.logprob) == (
            entry.top_logprobs[0].bytes,
            entry.top_logprobs[0].logprob,
        )


def test_a_real_model_answers_and_stops_by_itself():
    with serving(tiny.SMOL) as smol:
        question = [{"role": "user", "content": "What is the capital of France? Be brief."}]
        [choice] = smol.chat(question, temperature=0, logprobs=True).choices
    assert "Paris" in choice.message.content and choice.finish_reason == "stop"
    spelled = "".join(entry.token for entry in choice.logprobs.content)
    assert spelled == choice.message.content + "<|im_end|>"


@pytest.mark.parametrize("stop", [None, "aéa", ["éé", "日a", "aaa"]])
def test_a_streamed_chat_equals_the_whole_one(server, stop):
    options = {**BYTES, "n": 3, "seed": 5, "stop": stop, "logprobs": True, "top_logprobs": 2}
    whole = server.chat(**options)
    *chunks, last = server.chat(**options, stream=True, stream_options={"include_usage": True})
    assert streamed(chunks, lambda choice: choice.delta.content) == [
        (choice.message.content, choice.finish_reason) for choice in whole.choices
    ]
    assert (last.choices, last.usage) == ([], whole.usage)
    assert {(chunk.id, chunk.usage) for chunk in chunks} == {(last.id, None)}
    for choice in whole.choices:
        own = [part for chunk in chunks for part in chunk.choices if part.index == choice.index]
        assert own[0].delta.role == "assistant"
        assert [e for part in own[1:] for e in part.logprobs.content] == choice.logprobs.content


def test_a_streamed_completion_equals_the_whole_one(server):
    options = {**BYTES, "prompt": ["one", "two"], "n": 2, "seed": 1, "logprobs": 1}
    whole = server.complete(**options)
    # The client's type has no place for a chunk that is not the last, though OpenAI sends them.
    lenient = server.client.with_options(_extra_kwargs={"_strict_response_validation": False})
    chunks = list(lenient.completions.create(model=NAME, **options, stream=True))
    assert streamed(chunks, lambda choice: choice.text) == [
        (choice.text, choice.finish_reason) for choice in whole.choices
    ]
    own = [part.logprobs for chunk in chunks for part in chunk.choices if part.index == 3]
    for key, expected in whole.choices[3].logprobs:
        assert [item for part in own for item in getattr(part, key)] == expected
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (6, 320)


def test_characters_and_stop_strings_span_tokens(server):
    whole = server.chat(**BYTES, seed=2, n=16, logprobs=True).choices
    for choice in whole:
        raw = bytes(itertools.chain(*(entry.bytes for entry in choice.logprobs.content)))
        assert choice.message.content == raw.decode(errors="replace").rstrip("\ufffd")
    texts = [choice.message.content for choice in whole]
    assert "日" in "".join(texts)
    accented = next(choice for choice in whole if "é" in choice.message.content[10:-2])
    assert "bytes:\\xc3" in [entry.token for entry in accented.logprobs.content]

    at = texts[accented.index].index("é", 10)
    stop = texts[accented.index][at - 1 : at + 2]
    chunks = server.chat(**BYTES, seed=2, n=16, stop=stop, stream=True)
    answers = streamed(chunks, lambda choice: choice.delta.content)
    assert answers[accented.index] == (texts[accented.index].split(stop)[0], "stop")


def test_the_older_form_of_logprobs(server):
    letters = dict.fromkeys(map(str, tiny.byte_tokenizer().encode("xyz").ids), 100)
    [choice] = server.complete(logit_bias=letters, logprobs=2).choices
    logprobs = choice.logprobs
    assert logprobs.tokens == list(choice.text) and set(choice.text) <= set("xyz")
    assert logprobs.text_offset == list(range(16))
    listed = zip(logprobs.tokens, logprobs.token_logprobs, logprobs.top_logprobs, strict=True)
    assert all(top[token] == logprob and len(top) in (2, 3) for token, logprob, top in listed)


def test_a_seed_repeats_and_answers_differ(server):
    def texts(**options):
        return [choice.text for choice in server.complete(n=3, **options).choices]

    assert texts(seed=4) == texts(seed=4) != texts(seed=40)
    assert len(set(texts(seed=4) + texts() + texts())) == 9
    assert len(set(texts(seed=-1))) == 3
    assert texts(top_p=0) == texts(top_p=1e-300) == texts(temperature=0)


def test_prompts_as_text_and_as_token_ids(server):
    def texts(prompt, **options):
        return [choice.text for choice in server.complete(prompt, **GREEDY, **options).choices]

    one, two = (tiny.byte_tokenizer().encode(text).ids for text in ("one é", "two"))
    first, second = texts("one é") + texts("two")
    assert texts(one) == [first] != [second]
    assert texts([one, two], n=2) == texts(["one é", "two"], n=2) == [first, first, second, second]
    assert texts([one, two], echo=True) == [f"one é{first}", f"two{second}"]


def test_text_parts_the_developer_role_and_an_answer_sent_back(server):
    answer = server.chat(max_tokens=5, **GREEDY).choices[0].message
    plain = [
        {"role": "system", "content": "a\nb"},
        {"role": "assistant", "content": answer.content},
    ]
    parts = [{"type": "text", "text": text} for text in "ab"]
    dressed = [{"role": "developer", "content": parts, "name": "me"}, answer.model_dump()]
    one, other = (server.chat(m, max_tokens=9, logprobs=True, **GREEDY) for m in (plain, dressed))
    assert one.choices == other.choices


@pytest.fixture(scope="module")
def llm(tiny_llama):
    return accel.LLM(tiny_llama, device="cpu")


@pytest.mark.parametrize(
    "option",
    [
        {"presence_penalty": -2},
        {"frequency_penalty": -1.5},
        {"repetition_penalty": 0.5},
        {"logit_bias": {"64": 4}},
        {"top_k": 3},
        {"top_p": 0.3},
        {"temperature": 0.4},
        {"stop_token_ids": list(range(128))},
    ],
    ids=lambda option: next(iter(option)),
)
def test_each_sampling_parameter_reaches_the_engine(server, llm, option):
    plain = {"temperature": 1, "seed": 8, "max_tokens": 40, "ignore_eos": True}
    text = server.complete(extra_body=plain | option).choices[0].text
    assert text == llm.generate("Hello", **plain | option)[0].text
    assert text != llm.generate("Hello", **plain)[0].text


def test_a_chat_may_fill_the_context(server):
    answer = server.chat(**GREEDY)
    assert (answer.usage.total_tokens, answer.choices[0].finish_reason) == (256, "length")


def test_values_that_ask_for_nothing_are_accepted(server):
    nothing = {"tools": [], "tool_choice": "none", "response_format": {"type": "text"}}
    plain = server.chat(max_tokens=3, **GREEDY)
    dressed = server.chat(max_tokens=3, stop=None, audio=None, user="me", **nothing, **GREEDY)
    assert dressed.choices == plain.choices


def test_usage_in_every_chunk(server):
    usage = {"include_usage": True, "continuous_usage_stats": True}
    chunks = server.chat(max_tokens=3, logit_bias={"64": 100}, stream=True, stream_options=usage)
    assert [chunk.usage.completion_tokens for chunk in chunks] == [0, 1, 2, 3, 3]


def test_models(server):
    assert [model.id for model in server.client.models.list()] == [NAME, "alias"]
    assert server.client.models.retrieve(NAME).max_model_len == 256
    assert server.complete(model="alias", max_tokens=1).model == "alias"


def test_prefix_hits_show_in_usage_and_metrics_and_a_salt_keeps_them_apart(server):
    def cached(**extra):
        usage = server.complete("a long start " * 8, max_tokens=3, extra_body=extra).usage
        return usage.prompt_tokens_details.cached_tokens

    expected = {
        "prefix_hit_tokens_total": 2 * 96,
        "prompt_tokens_total": 4 * 104,
        "generated_tokens_total": 4 * 3,
        "time_to_first_token_seconds_count": 4,
        "time_between_tokens_seconds_count": 4 * 2,
    }
    before = {name: server.metric(name) for name in expected}
    hits = [cached(ignore_eos=True, cache_salt=salt) for salt in ("", "", "mine", "mine")]
    assert hits == [0, 96, 0, 96]
    assert {name: server.metric(name) - before[name] for name in expected} == expected
    assert server.metric("kv_blocks_cached") > server.metric("kv_blocks_used") == 0
