"""Experts on the CPU backend, beside a card that runs all else."""

import dataclasses
import functools
import json
from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import _disable_current_modes

import accel
import accel_cpu
from accel.kernels import timing
from accel.kernels.portable import FEATURES
from accel.lowbit import convert
from accel.registry import plugins
from accel.spi import Backend, Discovery, Kernel, Severity, lazy
from accel_cuda.kernels import kernels as cuda_kernels
from tests import tiny
from tests.engine.test_speculation import GREEDY, add_head
from tests.families import FAMILIES, save_family
from tests.gpu import cards
from tests.lowbit import test_gguf_families as gguf_files
from tests.lowbit.models import assert_near, exact_llm, last_logits
from tests.plugins import registry_of, toy_device
from tests.support.interpreter import interpret_on
from tests.support.strict_device import TORCH_DEVICE, DeviceTensor, StrictDevice

LIMITS = {"max_model_len": 96, "max_num_seqs": 4, "max_num_batched_tokens": 32}
QUICK = ("qwen3.5-moe", "gemma4-26b-a4b")
MIXTURES = [
    *QUICK,
    *("mixtral", "qwen2-moe", "qwen3-moe", "qwen3-next", "qwen3-vl-moe", "gpt-oss", "minimax-m2"),
    *("glm-4.7", "glm-4.7-flash", "glm-5", "deepseek-v3", "deepseek-v3.2"),
    *("nemotron-3", "granite-4.0-h", "lfm2.5-moe"),
]
CARD_PLUGIN = """
from accel.spi import Backend, CollectivePlan, Device, Discovery, hookimpl

ACCEL_API_VERSION = 1

@hookimpl
def accel_backends():
    sizes = {"total_memory": 2**28, "free_memory": 2**28}
    cards = [Device(backend="card", index=i, name="a card", torch_device="cpu", **sizes) for i in (0, 1)]
    plan = lambda rank, facts: CollectivePlan(transport="gloo")
    return [Backend(name="card", discover=lambda facts: Discovery(tuple(cards)), collective_plan=plan)]
"""  # noqa: E501


class Card(StrictDevice):
    """Each of its kernels is the reference op, in one launch. It logs those, and every copy."""

    def __init__(self):
        super().__init__()
        self.log, self.bound = [], []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op is torch.ops.aten.copy_.default:
            to_card, from_card = (isinstance(each, DeviceTensor) for each in args[:2])
            if to_card != from_card:
                self.log.append(("up" if to_card else "down", *args[1].shape))
        return super().__torch_dispatch__(op, types, args, kwargs)

    def load(self, model, overlap=True, dtypes=("float32",), **settings):
        device = toy_device("card", torch_device=TORCH_DEVICE, dtypes=dtypes)
        backend = Backend(
            name="card",
            discover=lambda facts: Discovery((device,)),
            context=self.context,
            replay=self.replay,
            overlap=self.overlap if overlap else None,
        )
        able = {"backend": "card", "bind": self._bind, "capturable": True, "pads_prompts": True}
        kernels = [Kernel(name="card", op=op, features=FEATURES[op], **able) for op in FEATURES]
        registry = registry_of(accel_cpu, backends=[backend], kernels=kernels)
        settings = {**LIMITS, "kv_cache_tokens": 384, **settings}
        return accel.LLM(model, registry=registry, device="card", strict=True, **settings)

    def _bind(self, problem, device, *constants):
        self.bound.append(problem.op)
        bind = lazy(f"accel.kernels.ops.{problem.op}:bind_{problem.op}")
        for each in constants:
            list(getattr(each, "parts", ()))  # quantizing may be left until now, and use the card
        with _disable_current_modes():
            op = bind(problem, replace(device, torch_device="cpu"), *constants)

        def call(*arguments):
            held = list(map(_held, arguments))
            self.launch(lambda: (self.log.append((problem.op,)), op(*held))[1])

        return call


def _held(argument):
    if dataclasses.is_dataclass(argument):
        return replace(argument, **{name: _held(value) for name, value in vars(argument).items()})
    return argument.held if isinstance(argument, torch.Tensor) else argument


@pytest.fixture
def card(monkeypatch):
    # The comparison with transformers says more than the self-tests, which take longer.
    monkeypatch.setattr("accel.kernels.check.self_test", lambda *arguments: [])
    return Card()


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    folder = save_family(tmp_path_factory.mktemp("qwen"), "qwen3.5-moe")
    add_head(folder, "apart")
    return folder


def test_every_mixture_is_listed():
    keys = ("num_experts", "num_local_experts", "n_routed_experts")
    assert {name for name, (_, own) in FAMILIES.items() if any(map(own.get, keys))} <= {*MIXTURES}


@pytest.mark.parametrize(
    "family", [n if n in QUICK else pytest.param(n, marks=pytest.mark.full) for n in MIXTURES]
)
def test_each_family_matches_transformers_in_graphs(card, tmp_path, family):
    folder = save_family(tmp_path, family)
    llm = card.load(folder, n_cpu_moe=99)
    # Three sequences are padded to the graph of four, and the longest prompt takes two steps.
    tiny.assert_matches_transformers(llm, folder, lengths=(3, 2, 33), max_tokens=3)
    assert llm.replays and card.replayed
    assert llm.kernels["host_experts"] == "native" and "experts" not in card.bound


@pytest.mark.parametrize("settings", [{"enforce_eager": True}, {"overlap": False}])
def test_some_layers_without_graphs_or_without_overlap(card, qwen, settings):
    llm = card.load(qwen, n_cpu_moe=1, max_num_seqs=2, max_num_batched_tokens=4, **settings)
    tiny.assert_matches_transformers(llm, qwen, lengths=(3, 6), max_tokens=3)
    assert card.bound.count("experts") == len(llm.plan.layout.layers) - 1


def test_only_real_rows_cross_once_each_way_and_the_shared_expert_runs_meanwhile(card, qwen):
    llm = card.load(qwen, n_cpu_moe=2)
    llm.engine.scheduler.depth = 1
    for prompt in tiny.prompts(2, 2, 2):
        llm.engine.add(prompt, accel.SamplingParams(**GREEDY))
    llm.engine.step()
    card.log.clear(), card.syncs.clear()
    card.replayed = 0
    llm.engine.step()

    width, top_k = llm.plan.layout.spec.hidden_size, 2
    down, up = ("down", 3, width + 2 * top_k), ("up", 3, width)
    layer = [("route",), down, ("linear",), ("activation",), ("linear",), up]
    starts = [at for at, entry in enumerate(card.log) if entry == ("route",)]
    assert [card.log[at : at + len(layer)] for at in starts[:2]] == [layer] * 2
    copies = [entry for entry in card.log if entry[0] in ("up", "down")]
    # Besides them, there are the step's inputs and its sampled ids.
    assert copies[1:-1] == [down, up] * 2
    assert card.syncs == ["event"] * 3 and card.replayed == 5


def test_experts_are_quantized_on_the_host_and_meet_16_bit_activations(card, qwen, monkeypatch):
    quantize, places = convert.quantize, {}

    def watched(matrix, format, name="", device=None):
        places.setdefault(".experts." in name, set()).add(device and device.backend)
        return quantize(matrix, format, name, device)

    monkeypatch.setattr(convert, "quantize", watched)
    settings = {"dtype": "float16", "low_bit": "fp8_e4m3", "enforce_eager": True}
    llm = card.load(qwen, dtypes=("float16", "float32"), n_cpu_moe=99, **settings)
    assert places == {True: {"cpu"}, False: {"card"}}
    whole = card.load(qwen, dtypes=("float16", "float32"), **settings)
    assert_near(last_logits(llm), last_logits(whole), 0.01)


@pytest.mark.parametrize("family", ["qwen3.5-moe", "gpt-oss", "gemma4-26b-a4b"])
def test_a_gguf_file(card, family):
    path, limits = gguf_files.FOLDER / f"{family}.gguf", {"max_model_len": 64}
    llm = card.load(path, n_cpu_moe=99, dtype="float32", enforce_eager=True, **limits)
    assert_near(last_logits(llm), torch.tensor(gguf_files.EXPECTED[family]), 1e-4)
    assert "experts" not in card.bound


def test_gate_and_up_experts_of_two_types(card, tmp_path):
    blocks, floats = gguf_files.with_experts(tmp_path, "qwen3-vl-moe", ("Q5_K", "Q6_K", "Q4_K"))
    llm = card.load(blocks, n_cpu_moe=99, dtype="float32", enforce_eager=True, max_model_len=64)
    assert torch.cosine_similarity(last_logits(llm), last_logits(exact_llm(floats)), dim=0) > 0.995
    assert llm.kernels["host_experts"] == "native"


@pytest.mark.parametrize("method", ["mtp", pytest.param("ngram", marks=pytest.mark.full)])
def test_drafts_change_no_token(card, qwen, monkeypatch, method):
    def lengths(chances, *costs):
        return {request: min(2, len(own)) for request, own in chances.items()}

    monkeypatch.setattr("accel.engine.scheduling.speculation.speculator.draft_lengths", lengths)
    config = {"method": method, "num_speculative_tokens": 2}
    llm = card.load(qwen, n_cpu_moe=99, speculative_config=config, max_num_batched_tokens=16)
    tiny.assert_matches_transformers(llm, qwen, lengths=(9,), max_tokens=4)
    (completion,) = llm.generate([[5, 6] * 4], **{**GREEDY, "max_tokens": 6}, logit_bias={5: 99})
    assert completion.token_ids == [5] * 6 and completion.accepted_tokens


@pytest.mark.full
def test_beside_tritons_kernels_and_their_fusions(card, tmp_path, monkeypatch):
    launches = interpret_on(card, monkeypatch)
    monkeypatch.setattr(timing, "_LONG_S", 0)
    sizes = {"hidden_size": 64, "num_attention_heads": 2, "num_key_value_heads": 1}
    folder, device = save_family(tmp_path, "qwen2-moe", **sizes), cards.card()
    registry = cards.registry_of(card, device, cuda_kernels())
    registry.add_plugin("cpu", lambda: accel_cpu)
    llm = accel.LLM(
        folder,
        registry=registry,
        strict=True,
        n_cpu_moe=99,
        kernel=["linear=triton", "attention=triton", "sample=torch"],
        **{**LIMITS, "max_num_seqs": 1, "max_num_batched_tokens": 4},
    )
    tiny.assert_matches_transformers(llm, folder, lengths=(3,), max_tokens=2)
    assert llm.replays and launches and "experts" not in llm.kernels
    assert [each.code for each in llm.findings if each.severity is Severity.WARNING] == []


@pytest.mark.full
@pytest.mark.parametrize("split, moved", [("tensor", 99), ("pipeline", 1)])
def test_several_ranks(qwen, tmp_path, monkeypatch, split, moved):
    (tmp_path / "card_plugin.py").write_text(CARD_PLUGIN)
    (info := tmp_path / "card_plugin-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: card_plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[accel]\ncard = card_plugin\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(plugins, "_load", functools.cache(plugins._load.__wrapped__))
    settings = {f"{split}_parallel_size": 2, **LIMITS}
    with accel.LLM(qwen, device="card", n_cpu_moe=moved, threads=2, **settings) as llm:
        tiny.assert_matches_transformers(llm, qwen, lengths=(3, 33), max_tokens=3)
        assert llm.kernels["host_experts"] == "native"
        threads = [rank.host and rank.host.threads for rank in llm.plan.ranks]
        assert threads == ([1, 1] if split == "tensor" else [2, None])


def test_on_a_cpu_nothing_has_to_move(cli, qwen):
    result = cli(
        "run", qwen, "hi", "--device", "cpu", "--n-cpu-moe", 2, "--max-tokens", 1, "--json"
    )
    assert json.loads(result.out)["n_cpu_moe"] == 0


@pytest.mark.full
def test_a_model_that_runs_through_transformers_is_refused(card, tmp_path):
    folder = tiny.save_model(tmp_path, "olmoe", num_experts=4, num_experts_per_tok=2)
    with pytest.raises(accel.InputError, match="--n-cpu-moe needs the engine's own decoder"):
        card.load(folder, n_cpu_moe=1)
