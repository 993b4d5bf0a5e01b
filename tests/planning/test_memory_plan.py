import json

import pytest
import torch

import accel
from accel.engine.runner.adjustments import AdjustingSampler
from accel.models.weights import CheckpointWeights
from accel.planning.cache import CacheShape
from accel.planning.launch import plan_launch
from tests import tiny
from tests.plugins import GIB, registry_of, toy_backend, toy_device

MIB = 2**20
GEMMA_3_27B = {
    "model_type": "gemma3_text",
    "dtype": "bfloat16",
    "hidden_size": 5376,
    "intermediate_size": 21504,
    "num_hidden_layers": 62,
    "num_attention_heads": 32,
    "num_key_value_heads": 16,
    "head_dim": 128,
    "sliding_window": 1024,
}


def plan(model, settings=(), **device):
    registry = registry_of(backends=[toy_backend(devices=[toy_device(**device)])])
    return plan_launch(accel.Settings(model, **dict(settings)), registry)


@pytest.mark.parametrize("low_bit", [None, "sym_int4", "sym_int8", "fp16"])
def test_planned_bytes_are_those_of_the_converted_tensors(tiny_llama, low_bit):
    launch = plan(tiny_llama, {"low_bit": low_bit})
    weights = CheckpointWeights(launch.source.checkpoint())
    for matrix in launch.layout.matrices():
        assert sum(part.nbytes for part in weights.matrix(matrix).parts.values()) == matrix.bytes


def test_the_plan_keeps_within_the_utilization_and_the_allocation_limit():
    memory = plan(tiny.SMOL, {"gpu_memory_utilization": 0.1}).memory
    used = memory.weight_bytes + memory.buffer_bytes + memory.kv_bytes
    assert 0.8 * GIB - MIB < used <= 0.8 * GIB

    launch = plan(tiny.SMOL, max_allocation=12 * MIB)
    assert 11 * MIB < launch.memory.blocks[0] * launch.layout.caches[0].block_bytes < 12 * MIB
    assert launch.memory.max_num_seqs * launch.layout.spec.vocab_size * 4 < 12 * MIB


def test_a_gpus_plan_counts_the_buffers_of_its_sampler():
    step = {"max_num_batched_tokens": 512}
    cpu = plan(tiny.SMOL, step, shares_host_memory=True)
    gpu = plan(tiny.SMOL, step, torch_device="meta")
    rows, vocab_size = gpu.memory.max_num_seqs, gpu.layout.spec.vocab_size
    sampler = AdjustingSampler(None, rows, vocab_size, gpu.device, None)
    held = sum(each.nbytes for each in vars(sampler).values() if isinstance(each, torch.Tensor))
    assert gpu.memory.buffer_bytes - cpu.memory.buffer_bytes == held > 24 * MIB


def test_a_default_context_is_cut_to_fit_and_an_explicit_one_is_refused():
    memory = plan(tiny.SMOL, free_memory=GIB // 2, total_memory=GIB // 2).memory
    assert 256 <= memory.max_model_len < 8192
    assert [finding.code for finding in memory.findings] == ["context-shortened"]
    with pytest.raises(accel.LaunchError, match=f"--max-model-len {memory.max_model_len}"):
        plan(tiny.SMOL, {"max_model_len": 8192}, free_memory=GIB // 2, total_memory=GIB // 2)


def test_float16_replaces_bfloat16_unless_that_was_asked_for():
    old_card = {"dtypes": ("float16", "float32")}
    launch = plan(tiny.SMOL, **old_card)
    assert launch.layout.precision.activations == "float16"
    assert [finding.code for finding in launch.findings].count("bf16-unsupported") == 1
    with pytest.raises(accel.LaunchError, match="--dtype float16"):
        plan(tiny.SMOL, {"dtype": "bfloat16"}, **old_card)


def test_a_width_that_does_not_suit_the_format_is_reported(tmp_path):
    launch = plan(tiny.save_llama(tmp_path, intermediate_size=75), {"low_bit": "sym_int4"})
    assert "2 matrices stay in fp32" in launch.findings[-1].message


def test_an_integrated_gpu_is_not_planned_as_a_cpu():
    cpu = plan(tiny.SMOL, shares_host_memory=True).memory
    gpu = plan(tiny.SMOL, shares_host_memory=True, torch_device="xpu:0").memory
    assert (cpu.max_num_batched_tokens, gpu.max_num_batched_tokens) == (512, 2048)
    assert gpu.cache_tokens == 16384 < cpu.cache_tokens
    assert plan(tiny.SMOL, step_tokens=300).memory.max_num_batched_tokens == 300


def test_windowed_layers_are_planned_for_their_windows(tmp_path, cli):
    (tmp_path / "config.json").write_text(json.dumps(GEMMA_3_27B))
    flags = ["plan", tmp_path, "--devices", "1x64GiB", "--max-model-len", 32768, "--json"]
    assert cli(*flags).json["fits"]
    one = plan(
        tmp_path,
        {"max_model_len": 32768},
        total_memory=64 * GIB,
        free_memory=64 * GIB,
        dtypes=("bfloat16",),
    ).memory
    least = CacheShape(one.groups, 1, 1).blocks(32768)
    # Ten layers see every token and 52 see 1,024, in 16 heads of 128 for keys and for values.
    assert one.block_bytes == (10 * 32 * 8192, 52 * 32 * 8192)
    assert least == [1024, 32 + 2]
