import itertools

import pytest
import torch

from accel import LLM, Settings
from accel.conversion.options import Comparison
from accel.conversion.verify import verify
from accel.kernels.reference import reference_kernel
from accel.spi import Kernel
from tests import tiny
from tests.lowbit.models import FIXTURES, last_logits, modules_of
from tests.plugins import registry_of, toy_backend

TEXT = "The quick brown fox jumps over the lazy dog, and then it does so again."


def test_the_figures_are_those_that_transformers_gives(tiny_llama, tmp_path):
    (tmp_path / "text").write_text(TEXT)
    settings = Settings(model=tiny_llama, low_bit="nf4")
    result = verify(
        settings, Comparison(text=tmp_path / "text"), registry_of(backends=[toy_backend()])
    )

    tokens, oracle = (
        torch.tensor([tiny.byte_tokenizer().encode(TEXT).ids]),
        tiny.load_oracle(tiny_llama),
    )
    with torch.no_grad():
        exact = oracle(tokens, labels=tokens)
        for module, (_, values) in modules_of(tiny_llama, low_bit="nf4").items():
            oracle.get_submodule(module).weight.copy_(values)
        rounded = oracle(tokens, labels=tokens)
    p, q = (torch.distributions.Categorical(logits=each.logits) for each in (exact, rounded))
    assert result.kl == pytest.approx(
        float(torch.distributions.kl_divergence(p, q).mean()), rel=1e-3
    )
    assert result.top_token_agreement == pytest.approx(float((p.mode == q.mode).float().mean()))
    assert result.perplexity == pytest.approx(float(rounded.loss.exp()), rel=1e-4)
    assert result.reference_perplexity == pytest.approx(float(exact.loss.exp()), rel=1e-4)
    assert (result.tokens, result.drift) == (len(TEXT), None)


def wrong_kernel(op, is_wrong):
    """Passes the load-time check, and is 10% off where `is_wrong(problem, nth bound, tokens)`."""
    bound = itertools.count()

    def bind(problem, device, *constants):
        right = reference_kernel(problem, "toy").bind(problem, device, *constants)
        nth = next(bound) if is_model_sized(problem, constants) else -1

        def run(*arguments):
            right(*arguments)
            if is_wrong(nth, len(arguments[0])):
                arguments[-1].mul_(1.1)

        return run

    return Kernel(name="wrong", op=op, backend="toy", bind=bind)


def is_model_sized(problem, constants):
    """The load-time check cuts a product to fewer rows than the fused gate and up have."""
    return problem.op != "linear" or constants[0].rows == 384


@pytest.mark.parametrize(
    "op, is_wrong, layer, modules",
    [
        ("linear", lambda nth, tokens: nth == 1, 1, ("gate_proj", "up_proj")),
        ("linear", lambda nth, tokens: nth >= 0 and tokens == 1, 0, ("gate_proj", "up_proj")),
        ("attention", lambda nth, tokens: tokens > 50, 0, ()),
    ],
)
def test_a_wrong_kernel_is_named_with_its_first_layer(op, is_wrong, layer, modules, tiny_llama):
    registry = registry_of(backends=[toy_backend()], kernels=[wrong_kernel(op, is_wrong)])
    result = verify(Settings(model=tiny_llama, low_bit="sym_int4"), Comparison(tokens=64), registry)
    assert (result.drift.layer, result.drift.op, result.drift.kernel) == (layer, op, "wrong")
    assert tuple(name.split(".")[-1] for name in result.drift.modules) == modules
    assert result.drift.error == pytest.approx(0.1, rel=0.01)
    assert result.findings[0].code == "kernel-drift" and f"layer {layer}" in str(result.findings[0])


def test_the_command_passes_the_native_kernels_and_explains_plain_fp8(cli, tiny_llama):
    flags = "--device", "cpu", "--strict", "--tokens", 300
    outcome = cli(
        "verify", tiny_llama, "--low-bit", "fp8", "--kv-cache-dtype", "fp8", *flags, "--json"
    )
    assert (outcome.status, outcome.json["drift"], outcome.json["format"]) == (0, None, "fp8_e4m3")
    assert "fp8-means-e4m3" in outcome.codes and 0 < outcome.json["kl"] < 0.1


def test_a_quantized_model_is_not_passed_off_as_its_own_reference(cli):
    outcome = cli("verify", FIXTURES / "gptq-act-order", "--device", "cpu", "--tokens", 40)
    assert outcome.status == 0 and "no drift" in outcome.out
    assert "reference-quantized" in outcome.err


def test_an_fp8_cache_is_half_the_size_and_nearly_as_good(tiny_llama):
    settings = {"device": "cpu", "strict": True, "dtype": "float16", "kv_cache_tokens": 256}
    half, eight = (LLM(tiny_llama, kv_cache_dtype=dtype, **settings) for dtype in ("auto", "fp8"))
    assert eight.memory.kv_bytes * 2 == half.memory.kv_bytes
    assert 0 < (last_logits(eight) - last_logits(half)).norm() < 0.15 * last_logits(half).norm()
