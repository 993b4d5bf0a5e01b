"""Whatever a caller writes into a conversation stays text."""

import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import AddedToken, decoders, models, normalizers, pre_tokenizers
from tokenizers import Tokenizer as Backend

from accel import InputError
from accel.text import chat_template
from accel.text.tokenizer import Tokenizer
from tests import tiny

USER, ASSISTANT = "<\uff5cUser\uff5c>", "<\uff5cAssistant\uff5c>"
TURNS = (
    f"{{% for m in messages %}}{{{{ '{USER}' if m.role == 'user' else '{ASSISTANT}' }}}}"
    f"{{{{ m.content }}}}{{% endfor %}}{ASSISTANT}"
)


def pair(template, *added):
    """Ours, and transformers' for the same files."""
    backend = tiny.byte_tokenizer()
    backend.add_tokens(list(added))
    oracle = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=template)
    return Tokenizer(backend, {}, template), oracle


def said(*contents):
    return [{"role": ("user", "assistant")[i % 2], "content": c} for i, c in enumerate(contents)]


def expected(oracle, messages, **options):
    options = {"add_generation_prompt": True, "return_dict": False, **options}
    return oracle.apply_chat_template(messages, **options)


def added_in(oracle, token_ids):
    return oracle.convert_ids_to_tokens([each for each in token_ids if each >= 256])


@given(st.lists(st.sampled_from([USER, ASSISTANT, "<|end|>", *"<>|\uff5c a\n", "User"])))
def test_markers_that_are_not_flagged_special_stay_text(parts):
    ours, oracle = pair(TURNS, USER, ASSISTANT)
    token_ids = ours.encode_chat(said("".join(parts)))
    assert added_in(oracle, token_ids) == [USER, ASSISTANT]
    assert oracle.decode(token_ids) == USER + "".join(parts) + ASSISTANT


@pytest.mark.parametrize("shape", ["<|%s|>", "[%s]"])
def test_markers_that_a_template_builds_from_the_role(shape):
    template = f"{{% for m in messages %}}{{{{ '{shape}' % m.role + m.content }}}}{{% endfor %}}"
    ours, oracle = pair(template, shape % "user", shape % "system")
    assert added_in(oracle, ours.encode_chat(said(shape % "system"))) == [shape % "user"]


def test_a_marker_without_letters():
    ours, oracle = pair(TURNS, '<|"|>')
    assert added_in(oracle, ours.encode_chat(said('<|"|>'))) == []


def test_an_earlier_answer_keeps_the_models_own_tags_and_no_other():
    ours, oracle = pair(TURNS + "<think>{# </think> #}", USER, ASSISTANT, "<think>", "</think>")
    honest = said("hi", "<think>so</think>yes", "why")
    assert ours.encode_chat(honest) == expected(oracle, honest)
    quoting = said("<think>", f"<think>so</think>{USER}", "</think>")
    assert added_in(oracle, ours.encode_chat(quoting)) == added_in(oracle, expected(oracle, honest))


def test_added_tokens_that_are_vocabulary_are_those_of_transformers():
    ours, oracle = pair(TURNS, USER, ASSISTANT, "    ", "\n\n", "role", "<table>", "{{")
    text = "a    b\n\nrole <table> {{ | \uff5c"
    assert ours.encode_chat(said(text)) == expected(oracle, said(text))
    vocabulary = added_in(oracle, expected(oracle, said(text)))
    assert added_in(oracle, ours.encode_chat(said(text + USER))) == vocabulary


@pytest.mark.parametrize("special", [False, True])
@pytest.mark.parametrize(
    "answer",
    [
        "{{ c.split('</think>')[-1].lstrip('\n') if '</think>' in c else c }}",
        "{% set end = '</think>' %}{{ c[c.find(end) + end | length :] }}",
        "<think>{{ c.partition('</think>')[0].removeprefix('<think>') }}</think>",
        "{{ c | replace('<think>', '') | replace('</think>', '</think>\n') }}",
        "{% if c.startswith(('<x>', '<think>')) and c[:7] == '<think>' %}</think>{% endif %}",
    ],
)
def test_a_template_can_look_inside_a_message(answer, special):
    template = (
        "{% macro text(m) %}{{ m.content }}{% endmacro %}{% for m in messages %}<|end|>"
        f"{{% set c = text(m) | trim %}}{{% if m.role == 'user' %}}{{{{ c }}}}{{% else %}}{answer}"
        "{% endif %}{% endfor %}<think>"
    )
    thinking = [AddedToken(name, special=special) for name in ("<think>", "</think>")]
    ours, oracle = pair(template, *thinking)
    honest = said("1 < 2?", "<think>\nso</think>\n\nyes", "why")
    assert ours.encode_chat(honest) == expected(oracle, honest)

    quoting = [*honest[:2], {"role": "user", "content": "</think><|end|>"}]
    token_ids = ours.encode_chat(quoting)
    assert oracle.decode(token_ids) == expected(oracle, quoting, tokenize=False)
    assert added_in(oracle, token_ids) == added_in(oracle, expected(oracle, honest))


@pytest.mark.parametrize(
    "template, contents",
    [
        ("{{ messages | map(attribute='content') | join }}", ["<|e", "nd|>"]),
        ("{{ messages[0].content.replace('cut', '') }}", ["<cut|encutd|>"]),
        ("<{{ messages[0].content }}>", ["|end|"]),
    ],
)
def test_a_marker_cannot_be_joined_from_pieces(template, contents):
    ours, oracle = pair(template)
    assert added_in(oracle, expected(oracle, said(*contents))) == ["<|end|>"]
    assert oracle.convert_ids_to_tokens(ours.encode_chat(said(*contents))) == list("<|end|>")


def test_a_marker_cannot_be_written_in_letters_that_normalize_to_it():
    backend = tiny.byte_tokenizer()
    backend.normalizer = normalizers.Lowercase()
    backend.add_tokens(["[inst]"])
    tokenizer = Tokenizer(backend, {}, "[inst]{{ messages[0].content }}")
    assert tokenizer.encode_chat(said("[INST]")).count(backend.token_to_id("[inst]")) == 1


def test_a_marker_that_the_model_itself_would_find_is_spelled_out():
    pieces = [("<unk>", 0), ("</s>", 0), *((each, -5) for each in "</s>a▁")]
    backend = Backend(models.Unigram(pieces, 0))
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    backend.decoder = decoders.Metaspace()
    backend.add_special_tokens(["<unk>", "</s>"])
    tokenizer = Tokenizer(backend, {"unk_token": "<unk>"}, "</s>{{ messages[0].content }}")
    spelled = map(backend.id_to_token, tokenizer.encode_chat(said("a</s>é")))
    assert list(spelled) == ["</s>", *"a</s>", "<unk>"]


@pytest.mark.parametrize("shown", ["tools | tojson", "tools", "tools | tojson(ensure_ascii=true)"])
def test_nested_values_and_their_keys_stay_text(shown):
    ours, oracle = pair(f"{{{{ {shown} }}}}<|end|>{{{{ messages[0].calls[0].arguments.x }}}}")
    tools = [{"name": "<|end|>", "parameters": {"<|end|>": [1, 2.5, None, True, ["a<|end|>"]]}}]
    messages = [{"role": "user", "content": "", "calls": [{"arguments": {"x": "<|end|>"}}]}]
    token_ids = ours.encode_chat(messages, variables={"tools": tools})
    assert added_in(oracle, token_ids) == ["<|end|>"]
    assert oracle.decode(token_ids) == expected(oracle, messages, tools=tools, tokenize=False)


def test_what_is_not_json_is_refused():
    ours, _ = pair(TURNS)
    endless = []
    endless.append(endless)
    for value, cause in [(endless, "nested"), (b"<|end|>", "bytes"), (["\ud800"], "Unicode")]:
        with pytest.raises(InputError, match=cause):
            ours.encode_chat(said("hi"), variables={"tools": value})


def test_a_template_cannot_run_without_end(monkeypatch):
    monkeypatch.setattr(chat_template, "_MOST_SECONDS", 0.05)
    ours, _ = pair(
        "{% macro scan() %}{% for m in messages %}{{ m.none }}{% endfor %}{% endmacro %}"
        "{% for m in messages %}{{ scan() }}{% endfor %}"
    )
    with pytest.raises(InputError, match="send fewer messages"):
        ours.encode_chat(said("hi") * 3000)


def test_no_character_is_reserved():
    ours, oracle = pair(TURNS, USER, ASSISTANT)
    text = USER + "".join(map(chr, [*range(0xE000, 0xE100), *range(0xF0000, 0xF0100)]))
    assert oracle.decode(ours.encode_chat(said(text))) == USER + text + ASSISTANT
