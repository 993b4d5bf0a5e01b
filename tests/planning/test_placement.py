"""Which experts stay in host memory, for Qwen3.6-35B-A3B on a card of 12 GiB."""

import re

import pytest

import accel
from accel.models.parts import Glue
from accel.planning.launch import plan_launch
from accel.spi import CollectivePlan, LinearProblem
from accel.validation.snapshot import save_snapshot
from tests.cuda.machines import machine
from tests.models.real_sizes import DEEPSEEK_V3, MISTRAL_7B, PUBLISHED
from tests.models.test_hybrids import PUBLISHED as HYBRIDS
from tests.planning.configs import save_config
from tests.plugins import GIB, registry_of, toy_backend, toy_device
from tests.validation.machines import changed

AT_4_BITS = {"low_bit": "sym_int4", "max_model_len": 32768}
FLAGS = ("--low-bit", "sym_int4", "--max-model-len", "32K")
#: 256 experts of three matrices, at 18 bytes for 32 values.
LAYER_BYTES = 256 * 3 * 2048 * 512 * 18 // 32
#: A step's rows of float32: the input with 8 ids and 8 weights, and the output.
BUFFER_BYTES = 2048 * (2048 + 16 + 2048) * 4


@pytest.fixture
def qwen(tmp_path):
    return save_config(tmp_path, HYBRIDS["qwen3.6-35b-a3b"][0])


def planned(model, cards=(12,), host=32, **settings):
    def sized(name, gib, **fields):
        return toy_device(name, total_memory=int(gib * GIB), free_memory=int(gib * GIB), **fields)

    devices = [sized("card", gib, index=i, dtypes=("bfloat16",)) for i, gib in enumerate(cards)]
    gloo = CollectivePlan(transport="gloo")
    backends = [toy_backend("card", devices, collective_plan=lambda rank, facts: gloo)]
    if host:
        cpu = sized("host", host, shares_host_memory=True, threads=8)
        backends.append(toy_backend("host", [cpu], priority=-1))
    return plan_launch(accel.Settings(model, **settings), registry_of(backends=backends))


def refusal(*arguments, **settings):
    with pytest.raises(accel.AccelError) as raised:
        planned(*arguments, **settings)
    return raised.value.findings[0]


def test_plan_shows_both_memories(cli, qwen):
    command = ("plan", qwen, *FLAGS, "--devices", "12GiB", "--host-memory", "32GiB")
    result = cli(*command, "--n-cpu-moe", "auto", "--json").json
    whole = cli(*command, "--json").json
    moved = result["n_cpu_moe"]
    assert result["fits"] and result["max_model_len"] == 32768 and not whole["fits"]
    assert result["host_bytes"] == moved * LAYER_BYTES + BUFFER_BYTES
    assert result["weight_bytes"] == whole["weight_bytes"] - moved * LAYER_BYTES
    assert f"experts in 9.7 GiB of host memory: --n-cpu-moe {moved}" in whole["findings"][0]["fix"]
    # No more is moved than the cache and the runtime need.
    assert moved == 23
    assert re.search(r"host +experts +9\.3 GiB +22\.7 GiB", cli(*command, "--n-cpu-moe", 22).out)


def test_a_way_out_may_need_a_smaller_format_too(cli, qwen):
    command = ("plan", qwen, "--max-model-len", "32K", "--devices", "12GiB", "--host-memory=16GiB")
    fix = cli(*command, "--json").json["findings"][0]["fix"]
    (flags,) = re.findall(r"of host memory: (.*)", fix)
    assert "sym_int4" in flags and cli(*command, *flags.split()).status == 0


def test_doctor_proposes_it_and_shows_both_memories(cli, qwen):
    snapshot = machine(("NVIDIA GeForce RTX 3060", [8, 6], 12))
    snapshot = changed(snapshot, cpu={"total_memory": 32 * GIB, "free_memory": 28 * GIB})
    save_snapshot(snapshot, qwen / "machine.json")
    command = ("doctor", qwen, *FLAGS, "--snapshot", qwen / "machine.json")
    cause = cli(*command, "--json").json["findings"][0]
    assert cause["code"] == "weights-do-not-fit"
    outcome = cli(*command, *re.search(r"--n-cpu-moe \d+", cause["fix"])[0].split())
    assert outcome.status == 0
    assert re.search(r"host +[\d.]+ GiB of experts, 28.0 GiB free of 32.0 GiB", outcome.out)


def test_auto_moves_nothing_that_fits_and_no_more_than_the_host_holds(qwen):
    auto = {"n_cpu_moe": "auto", "gpu_memory_utilization": 1, **AT_4_BITS}
    assert planned(qwen, [32], **auto).host is None
    roomy = planned(qwen, **auto).settings.n_cpu_moe
    host = (roomy - 0.5) * LAYER_BYTES / GIB / 0.95
    assert planned(qwen, host=host, **auto).settings.n_cpu_moe == roomy - 1
    assert refusal(qwen, host=4, **auto).code == "host-memory-too-small"


def test_auto_leaves_a_useful_context_and_room_for_the_runtime(qwen):
    plan = planned(qwen, low_bit="sym_int4", n_cpu_moe="auto", gpu_memory_utilization=1)
    assert plan.memory.max_model_len >= 32768
    fixed = {**AT_4_BITS, "n_cpu_moe": plan.settings.n_cpu_moe, "gpu_memory_utilization": 1}
    assert planned(qwen, [11.5], **fixed).memory.max_model_len == 32768


def test_ranks_of_one_machine_share_its_memory_and_threads(qwen):
    settings = {**AT_4_BITS, "n_cpu_moe": 40, "tensor_parallel_size": 2}
    plan = planned(qwen, [6, 6], **settings)
    assert plan.memory.host_bytes == 40 * LAYER_BYTES + 2 * BUFFER_BYTES
    assert [rank.host.threads for rank in plan.ranks] == [4, 4]
    assert refusal(qwen, [6, 6], host=12, **settings).code == "host-memory-too-small"
    stages = planned(qwen, [8, 8], n_cpu_moe=16, pipeline_parallel_size=2, **AT_4_BITS).ranks
    assert [rank.host and rank.host.threads for rank in stages] == [8, None]
    assert len(stages[0].layers) > len(stages[1].layers)


def test_dense_layers_are_not_counted_and_a_prediction_head_stays(tmp_path):
    config = {**DEEPSEEK_V3, "num_hidden_layers": 6, "num_nextn_predict_layers": 1}
    settings = {"n_cpu_moe": 2, "speculative_config": {"method": "mtp"}, **AT_4_BITS}
    plan = planned(save_config(tmp_path, config), [80], **settings)
    assert plan.layout.precision.host_layers == (3, 4)
    assert not any(op.on_host for op in plan.draft.layout.ops)


@pytest.mark.parametrize(
    "config",
    [
        {**DEEPSEEK_V3, "num_hidden_layers": 4},
        PUBLISHED["gemma-4-26b-a4b"],
        {**HYBRIDS["nemotron-3-nano"][0], "moe_latent_size": 1024},
    ],
)
def test_the_card_has_both_matmuls_of_a_shared_mlp_to_run_meanwhile(tmp_path, config):
    settings = {"low_bit": "sym_int4", "max_model_len": 4096, "n_cpu_moe": 1}
    ops = planned(save_config(tmp_path, config), [80], **settings).layout.ops
    sent, computed = (at for at, op in enumerate(ops) if op.on_host)
    assert ops[sent].what is Glue.SEND_TO_HOST
    assert sum(isinstance(op.what, LinearProblem) for op in ops[sent:computed]) == 2


def test_what_cannot_work_is_refused_by_name(qwen, tmp_path):
    dense = save_config(tmp_path / "dense", MISTRAL_7B)
    assert refusal(dense, [80], n_cpu_moe=1).code == "model-has-no-experts"
    assert planned(dense, [80], n_cpu_moe="auto").settings.n_cpu_moe == 0
    assert refusal(qwen, host=0, n_cpu_moe=1).code == "host-backend-missing"
    for value in (-1, 1.5, "all", True):
        assert "auto or a whole number" in refusal(qwen, n_cpu_moe=value).fix


def test_a_config_file_and_a_variable_mean_the_same(cli, qwen, monkeypatch):
    (qwen / "launch.yaml").write_text("n-cpu-moe: 30\n")
    command = ("plan", qwen, *FLAGS, "--devices", "80GiB", "--config", qwen / "launch.yaml")
    assert cli(*command, "--json").json["n_cpu_moe"] == 30
    monkeypatch.setenv("ACCEL_N_CPU_MOE", " Auto")
    assert cli(*command, "--json").json["n_cpu_moe"] == 0
