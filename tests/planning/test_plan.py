import itertools
import re
import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import accel
from accel.kernels.portable import portable_kernels
from accel.planning.launch import plan_launch
from accel.planning.preview import preview
from accel.planning.split import split_layers
from accel.spi import CollectivePlan
from tests import tiny
from tests.planning.configs import DEEPSEEK_V3, LLAMA_405B, save_config
from tests.plugins import GIB, registry_of, toy_backend, toy_device

MIB = 2**20
DEEPSEEK_BYTES = 673.15e9


@pytest.fixture
def deepseek(tmp_path):
    return save_config(tmp_path, DEEPSEEK_V3)


def cards(*sizes):
    devices = [toy_device(index=i, total_memory=s, free_memory=s) for i, s in enumerate(sizes)]
    plan = CollectivePlan(transport="gloo")
    return registry_of(
        backends=[toy_backend(devices=devices, collective_plan=lambda rank, facts: plan)]
    )


def layers_of(result):
    return [layer for s in result["stages"] for layer in range(s["layers"][0], s["layers"][1] + 1)]


@given(
    st.lists(st.integers(1, 50), min_size=1, max_size=9),
    st.lists(st.integers(1, 9), min_size=1, max_size=5),
)
def test_no_split_has_an_emptier_fullest_stage(sizes, budgets):
    budgets = budgets[: len(sizes)]

    def fill(stage, first, stop):
        return sum(sizes[first:stop]) / budgets[stage]

    def peak(edges):
        return max(fill(stage, *ends) for stage, ends in enumerate(itertools.pairwise(edges)))

    stages = split_layers(len(sizes), len(budgets), fill)
    assert all(stages)
    assert [layer for stage in stages for layer in stage] == list(range(len(sizes)))
    every_cut = itertools.combinations(range(1, len(sizes)), len(budgets) - 1)
    best = min(peak((0, *cuts, len(sizes))) for cuts in every_cut)
    assert peak([0, *(stage.stop for stage in stages)]) == best


@pytest.mark.parametrize("flags", [[], ["--pipeline-parallel-size", 32]])
def test_deepseek_v3_fits_on_32_cards(cli, deepseek, flags):
    outcome = cli("plan", deepseek, "--devices", "32x44.53GiB", "--json", *flags)
    result = outcome.json
    weights = [stage["weight_bytes"] for stage in result["stages"]]
    assert (outcome.status, result["fits"], len(weights)) == (0, True, 32)
    assert max(weights) < 26 * GIB
    assert sum(weights) == pytest.approx(DEEPSEEK_BYTES, rel=0.01)
    assert layers_of(result) == list(range(61))
    assert result["max_model_len"] == 163840
    # A latent cache takes 1,152 bytes for a token in a layer.
    assert sum(s["kv_bytes"] for s in result["stages"]) == result["kv_cache_tokens"] * 1152 * 61


def test_the_table_has_a_bar_for_each_stage_and_the_split_for_vllm(cli, deepseek):
    out = cli("plan", deepseek, "--devices", "32x44.53GiB").out
    counts = re.search(r"VLLM_PP_LAYER_PARTITION=([\d,]+)$", out, re.MULTILINE)[1].split(",")
    assert (len(counts), sum(map(int, counts))) == (32, 61)
    assert len(re.findall(r"GiB  [█▓▒·]{24}$", out, re.MULTILINE)) == 32


@pytest.mark.parametrize(("config", "used"), [(DEEPSEEK_V3, 976), (LLAMA_405B, 1024)])
def test_more_devices_than_layers_bring_in_tensor_parallelism(cli, tmp_path, config, used):
    outcome = cli("plan", save_config(tmp_path, config), "--devices", "1024x24GiB", "--json")
    assert sum(len(stage["ranks"]) for stage in outcome.json["stages"]) == used
    assert ("devices-left-over" in outcome.codes) == (used < 1024)
    assert outcome.json["fits"]


@pytest.mark.parametrize(
    ("config", "flags", "kinds"),
    [
        (DEEPSEEK_V3, ["--devices", "16x44.53GiB"], ["--low-bit sym_int4", "20 devices"]),
        (
            {**LLAMA_405B, "num_hidden_layers": 16},
            ["--devices", "2x61.5GiB", "--max-model-len", 131072],
            ["--max-model-len", "--low-bit sym_int8", "--kv-cache-dtype fp8", "3 devices"],
        ),
    ],
)
def test_each_way_out_that_is_named_does_fit(cli, tmp_path, config, flags, kinds):
    model = save_config(tmp_path, config)
    outcome = cli("plan", model, *flags, "--json")
    assert (outcome.status, outcome.json["fits"]) == (3, False)
    fix = outcome.json["findings"][0]["fix"]
    assert [kind for kind in kinds if kind not in fix] == []
    for way in fix.splitlines()[1:]:
        what, _, changes = way.partition(": ")
        more = re.match(r"(\d+) devices", what)
        devices = ["--devices", re.sub(r"^\d+", more[1], flags[1])] if more else []
        assert cli("plan", model, *flags, *devices, *changes.split()).status == 0, way


def test_a_larger_device_gets_more_layers():
    settings = accel.Settings(tiny.SMOL, pipeline_parallel_size=2, max_model_len=512)
    small, large = plan_launch(settings, cards(300 * MIB, 700 * MIB)).ranks
    assert len(large.layers) > 2 * len(small.layers)
    assert small.memory.blocks == large.memory.blocks


def test_ranks_on_one_cpu_divide_its_memory_and_threads(tiny_llama):
    settings = accel.Settings(tiny_llama, device="cpu", tensor_parallel_size=2, threads=6)
    whole = plan_launch(accel.Settings(tiny_llama, device="cpu")).device
    for rank in plan_launch(settings).ranks:
        assert (rank.device.threads, rank.device.total_memory) == (3, whole.total_memory // 2)


def test_ranks_take_devices_from_the_chosen_one_on(tiny_llama):
    settings = accel.Settings(tiny_llama, device="toy:1", tensor_parallel_size=2)
    plan = plan_launch(settings, cards(GIB, GIB, GIB))
    assert [rank.device.index for rank in plan.ranks] == [1, 2]
    with pytest.raises(accel.LaunchError, match="2 ranks on this host need a device each"):
        plan_launch(settings, cards(GIB, GIB))
    assert len(plan_launch(settings, cards(GIB, GIB), local_world_size=1).ranks) == 2
    with pytest.raises(accel.LaunchError, match="no collective plan"):
        plan_launch(
            accel.Settings(tiny_llama, tensor_parallel_size=2),
            registry_of(backends=[toy_backend()]),
        )


@pytest.mark.parametrize("command", ["plan", "run", "doctor"])
def test_an_impossible_size_is_refused_with_the_valid_ones(cli, command):
    prompt = ["hello"] if command == "run" else []
    outcome = cli(command, tiny.SMOL, *prompt, "--tensor-parallel-size", 2, "--json")
    (finding,) = [f for f in outcome.json["findings"] if f["severity"] == "error"]
    assert (finding["code"], finding["evidence"]["valid"]) == (
        "heads-not-divisible-by-tp",
        [1, 3, 9],
    )
    assert outcome.status != 0


@pytest.mark.parametrize(
    ("flags", "status", "code"),
    [
        *(
            (["--devices", text], 2, "setting-invalid")
            for text in ("", "8", "8x80", "0x8GiB", "2x0GB", "9999999x1GB")
        ),
        (["--pipeline-parallel-size", 3], 2, "too-many-stages"),
        (["--devices", "1x8GiB", "--tensor-parallel-size", 2], 3, "too-few-devices"),
    ],
)
def test_bad_input(cli, tiny_llama, flags, status, code):
    outcome = cli("plan", tiny_llama, *flags, "--json")
    assert (outcome.status, outcome.codes[0]) == (status, code)


def test_on_this_machine_it_names_the_kernels_that_a_launch_uses(cli, tiny_llama):
    result = cli("plan", tiny_llama, "--low-bit", "sym_int4", "--json").json
    llm = accel.LLM(tiny_llama, low_bit="sym_int4")
    assert result["kernels"] == llm.kernels
    assert result["stages"][0]["weight_bytes"] == llm.memory.weight_bytes
    assert result["stages"][0]["kv_bytes"] == llm.memory.kv_bytes


def test_refused_kernels_come_with_their_reasons(tmp_path):
    picky = [replace(k, features=frozenset()) for k in portable_kernels("toy")]
    config = {**LLAMA_405B, "model_type": "mistral", "num_hidden_layers": 1, "sliding_window": 64}
    device = toy_device(total_memory=80 * GIB, free_memory=80 * GIB)
    registry = registry_of(backends=[toy_backend(devices=[device])], kernels=picky)
    planned = preview(accel.Settings(save_config(tmp_path, config)), registry=registry)
    assert planned.kernels.names()["attention"] == "reference"
    assert "window" in planned.findings[-1].evidence["attention"]


def test_it_needs_no_torch(deepseek):
    script = (
        "import sys; from accel.cli.main import main\n"
        f"main(['plan', {str(deepseek)!r}, '--pipeline-parallel-size', '2'])\n"
        "assert 'torch' not in sys.modules"
    )
    assert (
        "stage"
        in subprocess.run(
            [sys.executable, "-c", script], check=True, capture_output=True, text=True
        ).stdout
    )
