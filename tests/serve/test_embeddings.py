"""/v1/embeddings. The oracle is transformers' model, pooled as the folder's files say."""

import json

import openai
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import accel
from accel.cli.serve import is_encoder
from accel.integrations.encoder import SentenceEncoder
from accel.serve.app import Api
from accel.serve.options import ServerOptions
from accel.serve.server import HttpServer
from tests import tiny
from tests.serve.servers import NAME, Endpoint, serving

MINI = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["A cat sat on the mat. " * 3, "Été", "The dog, however, stood."]


def add_pooling(folder, mode, *more):
    kinds = {"": "Transformer", "1_Pooling": "Pooling", **{f"2_{kind}": kind for kind in more}}
    modules = [
        {"path": path, "type": f"sentence_transformers.models.{kinds[path]}"} for path in kinds
    ]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps({f"pooling_mode_{mode}": True}))


def states(folder, texts, **options):
    model = transformers.AutoModel.from_pretrained(folder, dtype=torch.float32)
    encode = transformers.AutoTokenizer.from_pretrained(folder)
    with torch.no_grad():
        return [model(**encode(text, return_tensors="pt", **options))[0][0] for text in texts]


def unit(vectors):
    return torch.nn.functional.normalize(torch.stack(list(vectors)), dim=1)


def embedded(endpoint, texts=TEXTS, **options):
    answer = endpoint.client.embeddings.create(model=NAME, input=texts, **options)
    return torch.tensor([each.embedding for each in answer.data])


def assert_close(found, expected):
    torch.testing.assert_close(torch.as_tensor(found), expected, atol=1e-4, rtol=0)


def test_a_decoder_saved_as_qwen3_embedding_is(tmp_path):
    folder = tiny.save_model(tmp_path, "qwen3", tie_word_embeddings=True)
    weights = load_file(folder / "model.safetensors")
    bare = {name.removeprefix("model."): each.clone() for name, each in weights.items()}
    save_file(bare, folder / "model.safetensors")
    add_pooling(folder, "lasttoken", "Normalize")
    assert not is_encoder(accel.Settings(folder), ServerOptions())
    last = [rows[-1] for rows in states(folder, TEXTS)]
    with serving(folder) as server:
        server.client._strict_response_validation = False  # it would take base64 for a mistake
        for options in ({}, {"encoding_format": "float"}):  # the second finds its prefix cached
            assert_close(embedded(server, **options), unit(last))
        assert_close(embedded(server, dimensions=8), unit(each[:8] for each in last))
        for options in ({"dimensions": 9999}, {"texts": ["a"] * 2049}, {"texts": ["a", ""]}):
            with pytest.raises(openai.BadRequestError):
                embedded(server, **options)


def test_mean_pooling_and_a_dense_layer_in_python(tmp_path):
    folder = tiny.save_llama(tmp_path)
    means = torch.stack([rows.mean(0) for rows in states(folder, TEXTS)])
    with accel.LLM(folder, device="cpu", threads=1) as llm:
        with pytest.raises(accel.InputError, match="no pooling"):
            llm.embed(TEXTS)
        assert_close(llm.embed(TEXTS, pooling="mean"), unit(means))
        add_pooling(folder, "mean_tokens", "Dense")
        dense = torch.nn.Linear(means.shape[1], 5).requires_grad_(False)
        (folder / "2_Dense").mkdir()
        (folder / "2_Dense/config.json").write_text('{"activation_function": "torch.nn.Tanh"}')
        tensors = {f"linear.{key}": value for key, value in dense.state_dict().items()}
        save_file(tensors, folder / "2_Dense/model.safetensors")
        assert_close(llm.embed(TEXTS), dense(means).tanh())


def test_a_chat_model_embeds_only_when_told_how(server):
    with pytest.raises(openai.BadRequestError, match="--pooling"):
        embedded(server)


def test_a_sentence_transformers_encoder():
    settings, options = accel.Settings(MINI, device="cpu", threads=1), ServerOptions(port=0)
    assert is_encoder(settings, options)
    api, long = Api(options, [NAME]), "word after word. " * 100
    api.open(SentenceEncoder(settings, "auto", lambda finding: None), {}, [])
    means = [rows.mean(0) for rows in states(MINI, [*TEXTS, long], truncation=True, max_length=256)]
    with HttpServer(api.app, options) as http:
        server, floats = Endpoint(http.url), {"encoding_format": "float"}
        assert_close(embedded(server, **floats), unit(means[:3]))
        with pytest.raises(openai.BadRequestError, match="256 tokens"):
            embedded(server, long, **floats)
        cut = embedded(server, long, extra_body={"truncate_prompt_tokens": -1}, **floats)
        assert_close(cut, unit(means[3:]))
        with pytest.raises(openai.BadRequestError, match="/v1/embeddings"):
            server.chat()
        assert [server.fetch(path)[0] for path in ("/health", "/info", "/v1/models")] == [200] * 3
