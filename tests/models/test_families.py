import json
import re

import pytest
import torch
from safetensors.torch import load_file, save_file

import accel
from accel.engine.scheduling.request import Outputs
from accel.testing.families import DEEPSEEK, FAMILIES, YARN
from tests import tiny
from tests.engine.test_steps import run_with_drafts
from tests.families import each_family, save_family, save_rounded


def check(folder, oracle_folder=None, **options):
    """Prompts end before and after the windows, and are read in several chunks."""
    llm = accel.LLM(folder, device="cpu", strict=True, max_num_batched_tokens=16)
    assert llm.replays
    tiny.assert_matches_transformers(llm, oracle_folder or folder, **options)


def copy_with_config(source, target, rewrite):
    target.mkdir()
    for path in source.iterdir():
        (target / path.name).write_bytes(path.read_bytes())
    config = json.loads((source / "config.json").read_text())
    rewrite(config)
    (target / "config.json").write_text(json.dumps(config))
    return target


def with_tensors(folder, **extra):
    path = folder / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    save_file({**tensors, **extra}, path, metadata={"format": "pt"})


@pytest.mark.parametrize("family", FAMILIES)
def test_logits_and_tokens_are_those_of_transformers(tmp_path, family):
    """In a batch, in chunks, after preemption, after a prefix hit and with drafts."""
    folder = save_family(tmp_path, family)
    llm = accel.LLM(folder, device="cpu", strict=True, max_num_seqs=16, max_num_batched_tokens=24)
    assert llm.replays
    engine, oracle, prompts = llm.engine, tiny.load_oracle(folder), tiny.prompts(77, 5, 45)
    params = accel.SamplingParams(max_tokens=12, temperature=0, ignore_eos=True)

    def add():
        return [engine.add(prompt, params, Outputs(logits=True)) for prompt in prompts]

    first = llm.generate(prompts, params, return_logits=True)
    for completion in first:
        expected = tiny.oracle_logits(oracle, completion)
        torch.testing.assert_close(torch.stack(completion.logits), expected, atol=1e-4, rtol=0)
        assert completion.token_ids == expected.argmax(-1).tolist()
    answers = [completion.token_ids for completion in first]
    assert len({token for answer in answers for token in answer}) >= 10, "too few tokens to tell"

    preempted = add()
    while len(preempted[0].completion().token_ids) < 6:
        engine.step()
    for request in preempted:
        engine.scheduler.requeue(request)
    while engine.busy:
        engine.step()
    drafted = add()
    assert run_with_drafts(engine, drafted, answers) > 1
    assert drafted[0].cached_tokens == 64
    for request, wanted in zip(preempted + drafted, first * 2, strict=True):
        assert request.completion().token_ids == wanted.token_ids
        assert torch.equal(torch.stack(request.completion().logits), torch.stack(wanted.logits))


@pytest.mark.parametrize(
    "family, options",
    [
        ("falcon-7b", {"multi_query": False, "parallel_attn": False, "bias": True}),
        ("falcon-40b", {"num_ln_in_parallel_attn": 1}),
        ("deepseek-v3", {"q_lora_rank": None, "rope_interleave": False, "attention_bias": True}),
        ("deepseek-v3", {"n_shared_experts": 2, "norm_topk_prob": False, "rms_norm_eps": 0.01}),
        ("qwen3-moe", {"norm_topk_prob": True, "mlp_only_layers": [], "decoder_sparse_step": 2}),
        ("qwen3", {"rope_parameters": {**YARN, "truncate": False, "attention_factor": 1.3}}),
        ("mistral", {"sliding_window": None}),
        ("qwen2-moe", {"hidden_act": "relu2", "qkv_bias": False}),
    ],
)
def test_other_options(tmp_path, family, options):
    check(save_family(tmp_path, family, **options))


def test_longrope_switches_its_angles_when_a_sequence_outgrows_the_original_context(tmp_path):
    folder = save_family(tmp_path, "phi3")
    oracle = tiny.load_oracle(folder)
    llm = accel.LLM(folder, device="cpu", strict=True)
    done = llm.generate(tiny.prompts(29), max_tokens=7, ignore_eos=True, return_logits=True)[0]
    for index, logits in enumerate(done.logits):
        tokens = torch.tensor([done.prompt_token_ids + done.token_ids[:index]])
        torch.testing.assert_close(logits, oracle(tokens).logits[0, -1].detach(), atol=1e-4, rtol=0)


@each_family("mixtral", "phi3", "falcon-40b", "deepseek-v3", "gpt-oss")
def test_low_bit_is_the_model_with_rounded_weights(tmp_path, family):
    folder = save_family(tmp_path / "exact", family)
    native = accel.LLM(folder, device="cpu", low_bit="sym_int4", strict=True)
    assert {"sym_int4", "sym_int8"} <= {each.format.name for each in native.plan.layout.matrices()}
    rounded = save_rounded(folder, tmp_path / "rounded", native.plan.layout)

    # The native kernels also round activations, so the exact comparison goes without them.
    exact = [f"{op}=reference" for op in ("linear", "experts") if op in native.kernels]
    llm = accel.LLM(folder, device="cpu", low_bit="sym_int4", kernel=exact)
    tiny.assert_matches_transformers(llm, rounded, lengths=(45,))

    def logits(llm):
        return llm.generate(tiny.prompts(9), max_tokens=1, return_logits=True)[0].logits[0]

    assert torch.cosine_similarity(logits(native), logits(llm), dim=0) > 0.995


def old_rope(config):
    scaling = config.pop("rope_parameters")
    config["rope_theta"] = scaling.pop("rope_theta")
    config["partial_rotary_factor"] = scaling.pop("partial_rotary_factor", None)
    scaling["type"] = scaling.pop("rope_type").replace("longrope", "su")
    config["rope_scaling"] = None if scaling["type"] == "default" else scaling
    config["torch_dtype"] = config.pop("dtype")
    config.pop("layer_types", None)


def first_falcon(config):
    is_40b = config.pop("new_decoder_architecture")
    config["model_type"] = "RefinedWeb" if is_40b else "RefinedWebModel"
    config["architectures"] = ["RWForCausalLM"]
    config["n_layer"] = config.pop("num_hidden_layers")
    config["n_head"] = config.pop("num_attention_heads")
    kv_heads = config.pop("num_kv_heads")
    config.update({"n_head_kv": kv_heads} if is_40b else {})
    for key in ("rope_parameters", "max_position_embeddings", "num_key_value_heads"):
        config.pop(key, None)


def first_falcon_saved_again(config):
    first_falcon(config)
    config["architectures"] = ["FalconForCausalLM"]


def flat_qwen_vl(config):
    text = config.pop("text_config")
    rope = text.pop("rope_parameters")
    config.update({**text, **config, "rope_theta": rope["rope_theta"]})
    config["rope_scaling"] = {"type": "mrope", "mrope_section": rope["mrope_section"]}


def first_gemma4(config):
    del config["text_config"]["per_layer_config"]
    config["text_config"].update(global_head_dim=512, num_global_key_value_heads=1)


def old_gemma3(config):
    del config["rope_parameters"], config["layer_types"]
    scaling = {"rope_type": "linear", "factor": 8.0}
    config.update(rope_scaling=scaling, rope_local_base_freq=100.0, sliding_window_pattern=2)


@pytest.mark.parametrize(
    "family, rewrite",
    [
        *((family, old_rope) for family in ("phi3", "qwen2", "gemma2", "mixtral", "deepseek-v3")),
        ("falcon-7b", first_falcon),
        ("falcon-40b", first_falcon),
        ("falcon-40b", first_falcon_saved_again),
        ("gemma3", old_gemma3),
        ("qwen2.5-vl", flat_qwen_vl),
        ("gemma4-26b-a4b", first_gemma4),
        ("deepseek-v3", lambda config: config.update(model_type="kimi_k2")),
        ("glm-4.7-flash", lambda config: config.pop("mlp_layer_types")),
    ],
)
def test_older_config_keys(tmp_path, family, rewrite):
    folder = save_family(tmp_path / "new", family)
    check(copy_with_config(folder, tmp_path / "old", rewrite), folder, lengths=(45,))


def test_leftover_buffers_and_the_extra_prediction_layer_are_left_unread(tmp_path):
    folder = save_family(tmp_path, "deepseek-v3")
    leftovers = ["model.layers.0.self_attn.rotary_emb.inv_freq", "model.layers.2.eh_proj.weight"]
    with_tensors(folder, **{name: torch.ones(4) for name in leftovers})
    check(folder, lengths=(5,))


@pytest.mark.parametrize("names", [["lm_head"], ["lm_head", "model.embed_tokens"]])
def test_a_tied_matrix_may_be_stored_as_the_head(tmp_path, names):
    folder = save_family(tmp_path / "usual", "qwen3", tie_word_embeddings=True)
    other = copy_with_config(folder, tmp_path / "other", lambda config: None)
    tensors = load_file(folder / "model.safetensors")
    table = tensors.pop("model.embed_tokens.weight")
    tensors |= {f"{name}.weight": table.clone() for name in names}
    save_file(tensors, other / "model.safetensors")
    check(other, folder, lengths=(5,))


@pytest.mark.parametrize(
    "name, shape, says",
    [
        ("lm_head.weight", (tiny.VOCAB_SIZE, 128), "their weights differ"),
        ("lm_head.bias", (tiny.VOCAB_SIZE,), "lm_head.bias"),
    ],
)
def test_a_tied_head_with_values_of_its_own_is_refused(tmp_path, name, shape, says):
    folder = save_family(tmp_path, "qwen3", tie_word_embeddings=True)
    with_tensors(folder, **{name: torch.ones(shape)})
    with pytest.raises(accel.InputError, match=says):
        accel.LLM(folder, device="cpu")


def respell(source, target, root, head):
    """A copy of a Gemma 3, with its tensors where another tool saves them."""
    tensors = {}
    for name, tensor in load_file(source / "model.safetensors").items():
        name = re.sub(r"^(vision_tower|multi_modal)", r"model.\1", name)
        name = name.replace("language_model.model.", root).replace("language_model.lm_head", head)
        tensors[name] = tensor
    assert any(name.startswith(f"{root}layers.") for name in tensors)
    copy_with_config(source, target, lambda config: None)
    save_file(tensors, target / "model.safetensors")
    return target


@pytest.mark.parametrize("root, tied", [("model.language_model.", False), ("model.", True)])
def test_a_wrapper_s_tensors_are_found_wherever_they_were_saved(tmp_path, root, tied):
    folder = save_family(tmp_path / "hub", "gemma3-vision", tie_word_embeddings=tied)
    other = respell(folder, tmp_path / "other", root, "lm_head")
    check(other, folder, lengths=(5,))
    with_tensors(other, **{"language_model.model.norm.weight": torch.ones(128)})
    with pytest.raises(accel.InputError, match=r"norm\.weight, which has no place"):
        accel.LLM(other, device="cpu")


def test_stacked_experts_are_read_either_way_round(tmp_path):
    folder = save_family(tmp_path / "saved", "qwen3-vl-moe")
    other = copy_with_config(folder, tmp_path / "other", lambda config: None)
    stacks = {n: t for n, t in load_file(folder / "model.safetensors").items() if ".experts." in n}
    assert len(stacks) == 4
    with_tensors(other, **{name: stack.mT.contiguous() for name, stack in stacks.items()})
    check(other, folder, lengths=(5,))
    with_tensors(other, **{name: stack[:-1].clone() for name, stack in stacks.items()})
    with pytest.raises(accel.InputError, match=r"lacks .*experts\.5\.gate_proj"):
        accel.LLM(other, device="cpu")


def test_experts_too_narrow_for_a_format_keep_only_their_down_projections_dense(tmp_path):
    folder = save_family(tmp_path, "gpt-oss", intermediate_size=40)
    llm = accel.LLM(folder, device="cpu", low_bit="sym_int8", strict=True)
    (experts,) = (each for each in llm.plan.layout.problems() if each.op == "experts")
    assert experts.formats == ("sym_int8", "fp32")
    (done,) = llm.generate(tiny.prompts(9), max_tokens=1, return_logits=True)
    expected = tiny.oracle_logits(tiny.load_oracle(folder), done)[0]
    assert torch.cosine_similarity(done.logits[0], expected, dim=0) > 0.995


def test_the_latent_cache_is_the_compressed_one(tmp_path):
    llm = accel.LLM(save_family(tmp_path, "deepseek-v3"), device="cpu", kv_cache_tokens=64)
    token_bytes = (DEEPSEEK["kv_lora_rank"] + DEEPSEEK["qk_rope_head_dim"]) * 4
    assert llm.memory.kv_bytes == 64 * 2 * token_bytes


@pytest.mark.parametrize(
    "family, key, value",
    [
        ("falcon-7b", "alibi", True),
        ("gemma2", "use_bidirectional_attention", True),
        ("gemma2", "layer_types", ["chunked_attention", "full_attention"]),
        ("gemma3", "attn_logit_softcapping", 50.0),
        ("deepseek-v3", "scoring_func", "softmax"),
        ("deepseek-v3", "topk_method", "greedy"),
        ("mixtral", "hidden_act", "mish"),
        ("gpt-oss", "hidden_act", "gelu"),
        ("gemma4-12b", "use_bidirectional_attention", "all"),
        ("gemma4-12b", "per_layer_config", {"1": {"sliding_window": 4}}),
        ("gemma4-e2b", "vocab_size_per_layer_input", 100),
        ("minimax-m2", "qk_norm_type", "per_head"),
        ("minimax-m2", "attn_type_list", [0, 1]),
        ("ministral3", "layer_types", ["sliding_attention", "full_attention"]),
        ("qwen3", "is_causal", False),
        ("qwen2", "partial_rotary_factor", 0.5),
        ("qwen2", "dual_chunk_attention_config", {"chunk_size": 64}),
    ],
)
def test_an_option_that_is_not_implemented_is_refused_by_name(tmp_path, family, key, value):
    folder = save_family(tmp_path / "known", family)
    changed = copy_with_config(
        folder,
        tmp_path / "other",
        lambda config: config.get("text_config", config).update({key: value}),
    )
    with pytest.raises(accel.InputError, match=f"{key}.*does not implement"):
        accel.LLM(changed, device="cpu")
