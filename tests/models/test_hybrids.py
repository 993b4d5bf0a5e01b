"""The families with recurrent layers, beyond what test_families.py asks of every family."""

import copy
import json
import math

import pytest
import torch
import transformers

import accel
from accel.conversion.options import Comparison
from accel.conversion.verify import verify
from accel.kernels.reference import reference_kernel
from accel.models.caches import CacheKind
from accel.models.families import describe
from accel.models.layout import ModelLayout
from accel.models.shard import Shard, tensor_parallel_sizes
from accel.spi import Kernel
from accel.testing.families import auto_class
from tests.families import save_family
from tests.models.test_families import check, copy_with_config, with_tensors
from tests.models.test_published_configs import layout_of
from tests.plugins import registry_of, toy_backend


def sizes(model_type, vocab, hidden, layers, heads, kv_heads, **more):
    return {
        "model_type": model_type,
        "dtype": "bfloat16",
        "vocab_size": vocab,
        "hidden_size": hidden,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "max_position_embeddings": 2**17,
        **more,
    }


def wrapped(text, **more):
    return {"model_type": text["model_type"].removesuffix("_text"), "text_config": text, **more}


QWEN_EXPERTS = {"moe_intermediate_size": 512, "shared_expert_intermediate_size": 512}
#: Each with the number of its attention layers, and the float32 values in one sequence's states.
PUBLISHED = {
    "qwen3.5-4b": (
        wrapped(
            sizes("qwen3_5_text", 248_320, 2560, 32, 16, 4, intermediate_size=9216),
            tie_word_embeddings=True,
        ),
        8,
        24 * (32 * 128 * 128 + 3 * 8192),
    ),
    "qwen3.6-27b": (
        wrapped(
            sizes("qwen3_5_text", 248_320, 5120, 64, 24, 4, intermediate_size=17_408)
            | {"linear_num_value_heads": 48, "output_gate_type": "swish"}
        ),
        16,
        48 * (48 * 128 * 128 + 3 * 10_240),
    ),
    "qwen3.6-35b-a3b": (
        wrapped(
            sizes("qwen3_5_moe_text", 248_320, 2048, 40, 16, 2, **QWEN_EXPERTS)
            | {"num_experts": 256, "num_experts_per_tok": 8}
        ),
        10,
        30 * (32 * 128 * 128 + 3 * 8192),
    ),
    "qwen3-next-80b": (
        sizes("qwen3_next", 151_936, 2048, 48, 16, 2, intermediate_size=5120, **QWEN_EXPERTS)
        | {"num_experts": 512, "num_experts_per_tok": 10},
        12,
        36 * (32 * 128 * 128 + 3 * 8192),
    ),
    "nemotron-3-nano": (
        sizes("nemotron_h", 2**17, 2688, 52, 32, 2, intermediate_size=1856)
        | {
            "hybrid_override_pattern": "MEMEM*" + "EMEMEM*" * 4 + "EMEMEMEM*EMEMEMEME",
            "mamba_num_heads": 64,
            "n_routed_experts": 128,
            "num_experts_per_tok": 6,
            "moe_intermediate_size": 1856,
            "moe_shared_expert_intermediate_size": 3712,
        },
        6,
        23 * (64 * 128 * 64 + 3 * 6144),
    ),
    "granite-4.0-h-tiny": (
        sizes("granitemoehybrid", 100_352, 1536, 40, 12, 4, intermediate_size=512)
        | {
            "layer_types": (["mamba"] * 5 + ["attention"] + ["mamba"] * 4) * 4,
            "mamba_n_heads": 48,
            "mamba_d_state": 128,
            "num_local_experts": 64,
            "num_experts_per_tok": 6,
            "tie_word_embeddings": True,
        },
        4,
        36 * (48 * 128 * 64 + 3 * 3328),
    ),
    "lfm2.5-1.2b": (
        sizes("lfm2", 2**16, 2048, 16, 32, 8, block_ff_dim=12_288)
        | {"full_attn_idxs": [2, 5, 8, 10, 12, 14]},
        6,
        10 * 2 * 2048,
    ),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_the_plan_has_every_parameter_and_every_state(name):
    config, attention_layers, state_values = PUBLISHED[name]
    layout = layout_of(config)
    theirs = transformers.AutoConfig.for_model(**copy.deepcopy(config))
    with torch.device("meta"):
        model = auto_class(theirs.model_type).from_config(theirs)
    parameters = {*model.get_decoder().parameters(), *model.lm_head.parameters()}
    expected = sum(each.numel() for each in parameters)
    shapes = layout.tensor_shapes()
    # To transformers, the bias of the experts' choice is a buffer.
    counted = (shape for name, shape in shapes.items() if "correction_bias" not in name)
    assert sum(map(math.prod, counted)) == expected
    assert layout.weight_bytes / 2 == pytest.approx(expected, rel=0.002)
    states = [cache for cache in layout.caches if cache.group.kind is CacheKind.RECURRENT]
    assert sum(cache.block_bytes for cache in states) == 4 * state_values
    assert len(layout.caches) - len(states) == 2 * attention_layers


def test_ranks_share_the_states_and_a_size_that_cannot_is_refused():
    layout = layout_of(PUBLISHED["nemotron-3-nano"][0])
    assert tensor_parallel_sizes(layout.spec, layout.precision) == [1, 2, 4, 8, 16, 32]
    shard = ModelLayout(layout.spec, layout.precision, Shard(rank=3, size=16))
    assert [cache.block_shape for cache in shard.caches[:2]] == [(3, 512), (4, 128, 64)]
    layout = layout_of(PUBLISHED["qwen3.6-27b"][0])
    with pytest.raises(accel.InputError, match="16 recurrent keys"):
        ModelLayout(layout.spec, layout.precision, Shard(size=3))


@pytest.mark.full
@pytest.mark.parametrize(
    "family, options",
    [
        ("qwen3-next", {"linear_num_value_heads": 6, "linear_value_head_dim": 48}),
        ("nemotron-3", {"moe_latent_size": 64, "use_bias": True, "mlp_bias": True}),
        (
            "granite-4.0-h",
            {"num_local_experts": 0, "position_embedding_type": "rope", "mamba_conv_bias": False},
        ),
        ("lfm2.5", {"block_auto_adjust_ff_dim": False, "conv_L_cache": 5, "conv_bias": False}),
    ],
)
def test_other_options(tmp_path, family, options):
    check(save_family(tmp_path, family, **options), lengths=(45,))


@pytest.mark.parametrize("family", ["qwen3.5", "nemotron-3"])
def test_the_prediction_head_is_left_unread(tmp_path, family):
    folder = save_family(tmp_path / "plain", family)
    other = copy_with_config(folder, tmp_path / "other", lambda config: None)
    with_tensors(other, **{"mtp.layers.0.input_layernorm.weight": torch.ones(128)})
    check(other, folder, lengths=(5,))


@pytest.mark.parametrize(
    "name, key, value",
    [
        ("qwen3.5-4b", "attn_output_gate", False),
        ("qwen3.5-4b", "output_gate_type", "sigmoid"),
        ("qwen3.5-4b", "layer_types", ["indexed_attention"] * 32),
        ("qwen3.6-35b-a3b", "norm_topk_prob", False),
        ("qwen3-next-80b", "hidden_act", "gelu"),
        ("nemotron-3-nano", "time_step_limit", [0.001, 100]),
        ("nemotron-3-nano", "mamba_dt_limit", [0.001, 100]),
        ("nemotron-3-nano", "hybrid_override_pattern", "MW"),
        ("nemotron-3-nano", "sliding_window", 512),
        ("granite-4.0-h-tiny", "position_embedding_type", "alibi"),
        ("lfm2.5-1.2b", "layer_types", ["sliding_attention"] * 16),
    ],
)
def test_an_option_that_is_not_implemented_is_refused_by_name(name, key, value):
    config = copy.deepcopy(PUBLISHED[name][0])
    config.get("text_config", config)[key] = value
    with pytest.raises(accel.InputError, match=f"{key}.*does not implement"):
        describe(config)


@pytest.mark.parametrize("limit", ["[0.0, Infinity]", '[0.0, {"__float__": "Infinity"}]'])
def test_a_step_without_limit_is_read_in_either_spelling(limit):
    config = PUBLISHED["granite-4.0-h-tiny"][0]
    assert describe({**config, "time_step_limit": json.loads(limit)}) == describe(config)


def test_verify_decodes_the_last_token_from_the_state_before_it(tmp_path):
    results = {}

    def bind(problem, device, *constants):
        reference = reference_kernel(problem, "toy").bind(problem, device, *constants)

        def scan(*arguments):
            reference(*arguments)
            results[len(arguments[-1])] = arguments[-1][-1].clone()

        return scan

    spy = Kernel(name="spy", op="scan", backend="toy", bind=bind, features={"delta-rule"})
    settings = accel.Settings(save_family(tmp_path, "qwen3.5"))
    registry = registry_of(backends=[toy_backend()], kernels=[spy])
    # One more than a block, so the last token's keys need a block that the others do not.
    result = verify(settings, Comparison(tokens=33), registry)
    assert result.drift is None and result.kl < 1e-6
    torch.testing.assert_close(results[1], results[33])


@pytest.mark.parametrize("family", ["qwen3.5", "granite-4.0-h"])
def test_a_16_bit_model_keeps_a_float16_cache_and_float32_states(tmp_path, family):
    with accel.LLM(save_family(tmp_path, family, dtype=torch.bfloat16), device="cpu") as llm:
        dtypes = {(cache.group.kind, cache.dtype) for cache in llm.plan.layout.caches}
        assert llm.precision.cache == "float16"
    assert dtypes == {(CacheKind.PAGED, "float16"), (CacheKind.RECURRENT, "float32")}
