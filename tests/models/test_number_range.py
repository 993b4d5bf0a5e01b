"""Models whose values do not fit float16."""

import pytest
import torch
from safetensors.torch import load_file, save_file

import accel
from accel.conversion.options import Comparison
from accel.conversion.verify import verify
from accel.kernels.portable import portable_kernels
from accel.models.cache_range import bounds
from accel.models.precision import choose_precision
from accel.models.weights import CheckpointWeights
from accel.planning.launch import plan_launch
from accel.spi import RotaryProblem
from tests.families import FAMILIES, save_family
from tests.plugins import registry_of, toy_backend, toy_device
from tests.tiny import load_oracle, oracle_logits, prompts, save_llama, save_model

OLD_GPU, NEW_GPU = ("float16", "float32"), ("bfloat16", "float16", "float32")


def rescaled(folder, factors):
    """Multiply each tensor whose name has a key of `factors`."""
    tensors = load_file(folder / "model.safetensors")
    for part, factor in factors.items():
        names = [name for name in tensors if part in name]
        assert names, part
        for name in names:
            tensors[name] = tensors[name] * factor
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


def llama(folder, first, second, factor):
    """The same function whatever the factor, since `second` undoes it. Only the last layer."""
    save_llama(folder, dtype=torch.bfloat16, num_hidden_layers=2)
    return rescaled(folder, {f"1.self_attn.{first}": factor, f"1.self_attn.{second}": 1 / factor})


def gpu(dtypes):
    backend = toy_backend(devices=[toy_device(dtypes=dtypes)])
    return registry_of(backends=[backend], kernels=portable_kernels("toy"))


def error_of(llm, folder):
    (completion,) = llm.generate(prompts(30), max_tokens=6, ignore_eos=True, return_logits=True)
    expected = oracle_logits(load_oracle(folder), completion)
    return (torch.stack(completion.logits) - expected).norm() / expected.norm()


@pytest.mark.parametrize(
    ("first", "second", "factor", "cache", "allowed"),
    [
        ("v_proj", "o_proj", 1, "float16", 1e-3),
        ("v_proj", "o_proj", 2.0**18, "bfloat16", 1e-2),
        ("k_proj", "q_proj", 2.0**18, "bfloat16", 1e-2),
        ("v_proj", "o_proj", 2.0**-26, "bfloat16", 1e-2),
    ],
)
def test_the_default_cache_holds_a_bfloat16_model(
    tmp_path, monkeypatch, first, second, factor, cache, allowed
):
    # This instruction set never rounds a product's input, so all of the error is the cache's.
    monkeypatch.setenv("ACCEL_CPU_ISA", "portable")
    folder = llama(tmp_path, first, second, factor)
    with accel.LLM(folder, device="cpu", threads=1) as llm:
        assert llm.precision.cache == cache
        assert ("kv-cache-bfloat16" in [f.code for f in llm.findings]) == (cache == "bfloat16")
        assert error_of(llm, folder) < allowed


def test_verify_uses_the_cache_that_the_engine_would(tmp_path):
    settings = accel.Settings(llama(tmp_path, "v_proj", "o_proj", 2.0**18), device="cpu")
    verified = verify(settings, Comparison(tokens=64))
    assert verified.drift is None and verified.kl < 1e-3


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_has_a_bound_that_float16_holds(tmp_path, family):
    plan = plan_launch(accel.Settings(save_family(tmp_path, family), device="cpu"))
    weights, layers = CheckpointWeights(plan.source.checkpoint()), plan.layout.layers
    ops, index = next(
        (ops, at)
        for ops in layers
        for at, op in enumerate(ops)
        if isinstance(op.what, RotaryProblem)
    )
    for view in filter(None, ops[index].arguments[1:3]):
        assert bounds(view, ops[:index], weights).max() < 1000


def test_the_bound_is_what_the_worst_input_gives(tmp_path):
    folder = save_llama(tmp_path, attention_bias=True)
    plan, layer = (
        plan_launch(accel.Settings(folder, device="cpu")),
        load_oracle(folder).model.layers[0],
    )
    ops = plan.layout.layers[0]
    index = next(at for at, op in enumerate(ops) if isinstance(op.what, RotaryProblem))
    found = bounds(
        ops[index].arguments[2], ops[:index], CheckpointWeights(plan.source.checkpoint())
    )
    norm, project = layer.input_layernorm, layer.self_attn.v_proj
    worst = 1e3 * project.weight * norm.weight
    reached = torch.stack([project(norm(sign * worst)).diagonal().abs() for sign in (1, -1)])
    torch.testing.assert_close(found, reached.amax(0))


@pytest.mark.parametrize("kernel", ["native", "reference"])
@pytest.mark.parametrize("overflows", ["key", "value"])
def test_an_overflow_of_a_float16_cache_reaches_the_result(kernel, overflows):
    device = accel.Accelerator("cpu", kernel=[f"rotary={kernel}", f"attention={kernel}"])
    attention = accel.PagedAttention(1, 1, 8, device=device, cache_dtype=torch.float16)
    inputs = dict(zip(("query", "key", "value"), torch.ones(3, 2, 1, 8), strict=True))
    # As minus infinity, this key would only have got a weight of 0.
    inputs[overflows][1, 0, 3] = -1e5
    caches = attention.new_cache(1), attention.new_cache(1)
    assert attention(*inputs.values(), *caches, attention.batch([2], [2], [[0]]))[1].isnan().any()


def large_gemma(folder, model_type="gemma2"):
    """Its MLPs' outputs pass 65,504."""
    save_model(folder, model_type, dtype=torch.bfloat16)
    return rescaled(folder, {"down_proj": 2.0**20})


def test_optimize_model_widens_gemma_on_a_gpu_without_bfloat16(tmp_path):
    oracle, ids = load_oracle(large_gemma(tmp_path)), torch.tensor(prompts(20))
    accelerator = accel.Accelerator("toy", registry=gpu(OLD_GPU))
    model = accel.optimize_model(load_oracle(tmp_path).bfloat16(), "bf16", device=accelerator)
    assert "bf16-unsupported" in [finding.code for finding in accelerator.findings]
    actual, expected = model(ids).logits, oracle(ids).logits
    assert (actual - expected).norm() < 1e-2 * expected.norm()


def test_the_transformers_route_widens_gemma_too(tmp_path):
    llm = accel.LLM(large_gemma(tmp_path, "gemma"), registry=gpu(OLD_GPU), max_model_len=64)
    assert llm.precision.activations == "float32"
    (completion,) = llm.generate(prompts(30), max_tokens=4, ignore_eos=True)
    expected = oracle_logits(load_oracle(tmp_path), completion)
    assert completion.token_ids == expected.argmax(-1).tolist()


def test_gemma_runs_in_float32_on_a_gpu_without_bfloat16(tmp_path):
    folder = large_gemma(tmp_path)
    with accel.LLM(folder, registry=gpu(OLD_GPU), max_model_len=64) as llm:
        assert (llm.precision.activations, llm.precision.body.name) == ("float32", "bf16")
        assert "runs in float32" in next(f for f in llm.findings if "bf16" in f.code).message
        assert error_of(llm, folder) < 2e-3


@pytest.mark.parametrize(
    ("family", "stored", "dtype", "dtypes", "activations"),
    [
        ("llama", "bfloat16", "auto", OLD_GPU, "float16"),
        ("llama", "float16", "auto", NEW_GPU, "float16"),
        ("gemma3_text", "bfloat16", "auto", OLD_GPU, "float32"),
        ("gemma3_text", "float16", "auto", OLD_GPU, "float32"),
        ("gemma3_text", "float16", "auto", NEW_GPU, "bfloat16"),
        ("gemma3_text", "bfloat16", "float16", OLD_GPU, "float16"),
        ("glm4", "bfloat16", "auto", OLD_GPU, "float32"),
    ],
)
def test_float16_is_no_default_where_it_overflows(family, stored, dtype, dtypes, activations):
    precision = choose_precision(family, stored, dtype, None, toy_device(dtypes=dtypes))
    assert precision.activations == activations
