"""Whole models on the strict device: through Triton's interpreter, and through torch's kernels."""

from dataclasses import replace

import pytest
import torch

import accel
from accel.kernels import timing
from accel.kernels.triton import Tunings
from accel.spi import Finding, LaunchError, Severity
from accel_cuda.kernels import kernels
from tests.families import FAMILIES, save_family
from tests.gpu.cards import card, registry_of
from tests.tiny import assert_matches_transformers, load_oracle, oracle_logits, prompts, save_llama

SMALL = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 2}
NO_COMPILER = Finding.error("c-compiler-missing", "Triton needs a C compiler.", "Install gcc.")
#: It has windows and soft-capping. `make test-ptx` has latent attention, experts and hybrids.
QUICK = ("gemma2",)
WITHOUT_TRITON = {"triton_blocker": NO_COMPILER.to_json()}


@pytest.fixture(scope="module")
def small_llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    return save_llama(
        folder, dtype=torch.bfloat16, num_key_value_heads=1, tie_word_embeddings=True, **SMALL
    )


@pytest.fixture
def load(gpu, monkeypatch):
    # One timing of each kernel is enough here, where speed means nothing.
    monkeypatch.setattr(timing, "_LONG_S", 0)
    monkeypatch.setattr(timing, "_MOST_COPIES", 1)

    def load(folder, device, offered=None, **settings):
        registry = registry_of(gpu, device, offered or kernels())
        limits = {"max_num_seqs": 4, "max_num_batched_tokens": 32, "max_model_len": 96}
        return accel.LLM(folder, registry=registry, strict=True, **{**limits, **settings})

    return load


@pytest.fixture
def large_tiles(gpu, monkeypatch):
    """The interpreter's time goes with the number of programs. Other tests cover the real tiles."""
    tiles = {
        "matvec": {"rows": 256, "row_bytes": 1024},
        "matmul": [{"tokens": 32, "rows": 512, "depth": 64}],
        "decode": {"queries": 64, "keys": 256},
        "prefill": {"queries": 256, "keys": 256},
    }
    monkeypatch.setattr("accel.kernels.triton.Tunings", lambda: Tunings.from_data(tiles))
    # tests/ptx has the sampler, the graphs of prompts and the comparison of each with eager steps.
    monkeypatch.setattr("accel.engine.runner.graphs.StepGraphs.fault", lambda graphs: None)
    gpu.replay = replace(gpu.replay, prompt_tokens=lambda device: 0)


def assert_close_to_transformers(llm, folder, tolerance):
    (completion,) = llm.generate(prompts(9), max_tokens=3, temperature=0, return_logits=True)
    expected = oracle_logits(load_oracle(folder), completion)
    assert (torch.stack(completion.logits) - expected).norm() < tolerance * expected.norm()


def test_triton_kernels_in_graphs_match_transformers(gpu, launches, large_tiles, load, small_llama):
    forced = ["linear=triton", "attention=triton", "sample=torch"]
    llm = load(small_llama, card(), dtype="float32", kernel=forced)
    assert {op for op, name in llm.kernels.items() if name != "triton"} == {"sample"}
    # Three sequences are padded to the graph of four, and the longest prompt takes two steps.
    assert_matches_transformers(llm, small_llama, lengths=(3, 2, 33), max_tokens=3)
    assert llm.replays and gpu.replayed


@pytest.mark.parametrize(
    "family",
    [name if name in QUICK else pytest.param(name, marks=pytest.mark.full) for name in FAMILIES],
)
def test_each_family(gpu, launches, large_tiles, load, tmp_path, monkeypatch, family):
    # The comparison with transformers says more than the self-tests, which take longer.
    monkeypatch.setattr("accel.kernels.check.self_test", lambda *arguments: [])
    folder = save_family(tmp_path, family)
    attention = "sparse_attention" if "index_topk" in FAMILIES[family][1] else "attention"
    for device, kernel in (
        (card(), ["linear=triton", f"{attention}=triton", "sample=torch"]),
        (card(**WITHOUT_TRITON), []),
    ):
        llm = load(folder, device, kernel=kernel, max_num_seqs=1, max_num_batched_tokens=16)
        assert llm.replays == bool(kernel)
        assert_matches_transformers(llm, folder, lengths=(22,), max_tokens=2)
        assert {name for op, name in llm.kernels.items() if op != "sample"} <= (
            {"triton"} if kernel else {"torch", "torch-dense", "torch-sdpa"}
        )


def test_torchs_kernels_match_transformers_where_triton_cannot_launch(launches, load, tiny_llama):
    llm = load(tiny_llama, card(**WITHOUT_TRITON))
    assert_matches_transformers(llm, tiny_llama)
    assert launches == []
    assert (llm.kernels["linear"], llm.kernels["attention"]) == ("torch-dense", "torch-sdpa")
    said = [finding for finding in llm.findings if finding.code == NO_COMPILER.code]
    assert said == [replace(NO_COMPILER, severity=Severity.WARNING)]


def test_low_bit_weights_need_no_triton(gpu, load, small_llama):
    native = [kernel for kernel in kernels() if kernel.name != "torch-tiles"]
    tiles = replace(next(k for k in kernels() if k.name == "torch-tiles"), layout=None)
    results = {}
    for offered in ([*native, tiles], [k for k in kernels() if k.name != "torch-int4"]):
        llm = load(small_llama, card(**WITHOUT_TRITON), offered, low_bit="sym_int4")
        (completion,) = llm.generate(prompts(9), max_tokens=1, return_logits=True)
        results[llm.kernels["linear"]] = completion.logits[0]
    with_op, without = results["torch-int4+torch-tiles"], results["torch-tiles"]
    assert (with_op - without).norm() < 0.03 * without.norm()


def test_an_older_card_runs_in_float16_and_says_so_once(load, small_llama):
    llm = load(small_llama, card(61))
    assert llm.plan.layout.precision.activations == "float16"
    codes = [finding.code for finding in llm.findings]
    assert codes.count("bf16-unsupported") == codes.count("gpu-arch-too-old-for-kernel") == 1
    assert_close_to_transformers(llm, small_llama, 0.005)


def test_a_forced_kernel_is_refused_with_both_capabilities(load, small_llama):
    with pytest.raises(LaunchError) as refusal:
        load(small_llama, card(61), kernel=["attention=triton"])
    assert "needs compute capability 7.0, and the sm_61 card has 6.1" in str(refusal.value)
    assert refusal.value.findings[1].evidence == {"found": "6.1", "needed": "7.0"}


@pytest.mark.parametrize(
    ("low_bit", "sampling"),
    [
        ("sym_int4", {"temperature": 0}),
        (None, {"temperature": 0.8, "top_p": 0.9, "top_k": 20, "seed": 1}),
    ],
)
def test_a_step_is_launched_before_the_one_before_is_read(
    gpu, load, small_llama, low_bit, sampling
):
    gpu.max_allocation = 2**21
    device = card(75, max_allocation=gpu.max_allocation, **WITHOUT_TRITON)
    llm = load(small_llama, device, [replace(k, layout=None) for k in kernels()], low_bit=low_bit)
    params = accel.SamplingParams(max_tokens=4, ignore_eos=True, logprobs=1, **sampling)
    executor, submit, order = llm.engine.executor, llm.engine.executor.submit, gpu.syncs

    def tokens():
        requests = [llm.engine.add(prompt, params) for prompt in prompts(70, 3, 1)]
        while llm.engine.busy:
            llm.engine.step()
        llm.engine.scheduler.allocator.forget_prefixes()
        return [request.completion().token_ids for request in requests]

    executor.submit = lambda chunks: (submit(chunks), order.append("launched"))[0]
    order.clear()
    overlapped = tokens()
    # Three steps of prompts and three of decoding, with no other wait for the device.
    assert order == ["launched", *["launched", "event"] * 5, "event"]
    llm.engine.scheduler.depth = 1
    assert tokens() == overlapped


def test_enforce_eager_records_nothing(gpu, load, small_llama):
    # Said to be capturable, so that only the setting stands between it and a recording.
    offered = [replace(kernel, capturable=True, layout=None) for kernel in kernels()]
    llm = load(small_llama, card(**WITHOUT_TRITON), offered, enforce_eager=True)
    assert_close_to_transformers(llm, small_llama, 0.04)
    assert not llm.replays and not gpu.replayed
    assert "replay-unavailable" not in [finding.code for finding in llm.findings]
