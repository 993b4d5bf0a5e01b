"""The backend's kernels and whole models, on a device that refuses what an Arc card refuses."""

import sys
from dataclasses import replace
from functools import partial

import pytest
import torch

import accel
from accel.kernels.check import check_case
from accel.kernels.ops import make_case
from accel.lowbit.convert import quantize
from accel.lowbit.formats import ASYM_INT4, SYM_INT4, SYM_INT8
from accel.registry.kernels import KernelPicker
from accel.spi import AttentionProblem, ExpertsProblem, LinearProblem, ScanProblem, Weight
from accel_xpu.kernels import INT4_FORMATS, kernels
from tests.support.interpreter import interpret_on
from tests.support.strict_device import TORCH_DEVICE, StrictDevice
from tests.tiny import assert_matches_transformers, load_oracle, oracle_logits, prompts, save_llama
from tests.validation.machines import changed
from tests.xpu.machines import A770, B580, IPEX, UHD770, machine
from tests.xpu.stand_ins import INT4_OP, device_of, int4_matmul, ipex_module, registry_on

ARC = machine(A770)
NO_TRITON = changed(ARC, packages={"triton-xpu": None})
WITH_IPEX = changed(NO_TRITON, packages={IPEX: "2.13.10+xpu"})
INT4 = LinearProblem(dtype="float16", format="sym_int4", in_features=96, out_features=40, bias=True)
PAGED = {"heads": 6, "kv_heads": 2, "head_dim": 64, "block_size": 16, "scale": 0.125}
ATTENTION = AttentionProblem(dtype="float16", cache_dtype="float16", **PAGED)


@pytest.fixture
def gpu():
    return StrictDevice(ops={INT4_OP: int4_matmul})


@pytest.fixture
def ipex(gpu, monkeypatch):
    monkeypatch.setitem(sys.modules, "intel_extension_for_pytorch", ipex_module(gpu))
    yield
    sys.modules.pop("accel_xpu.ipex", None)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    shape = {"num_attention_heads": 2, "num_key_value_heads": 1, "attention_bias": True}
    return save_llama(tmp_path_factory.mktemp("llama"), dtype=torch.float16, **shape)


def load(gpu, folder, snapshot=NO_TRITON, max_allocation=None, **settings):
    gpu.max_allocation = max_allocation
    device = device_of(snapshot, max_allocation=max_allocation)
    limits = {"max_num_seqs": 2, "max_num_batched_tokens": 32, "max_model_len": 64}
    return accel.LLM(folder, registry=registry_on(gpu, device), strict=True, **limits | settings)


def distance(llm, oracle):
    """How far the engine's logits are from those of transformers, as a share of their size."""
    completions = llm.generate(prompts(9, 35), max_tokens=3, temperature=0, return_logits=True)
    actual = torch.cat([torch.stack(completion.logits) for completion in completions])
    expected = torch.cat([oracle_logits(oracle, completion) for completion in completions])
    return (actual - expected).norm() / expected.norm()


def int4_oracle(folder):
    """transformers, on the values that sym_int4 stands for."""
    oracle = load_oracle(folder)
    for name, parameter in oracle.named_parameters():
        if parameter.dim() == 2:
            format = SYM_INT4 if ".layers." in name else SYM_INT8
            parameter.data = quantize(parameter.data, format).dequantize()
    return oracle


def kernel(op, name):
    return next(each for each in kernels() if (each.op, each.name) == (op, name))


def faults(gpu, name, problem, query_lens, device):
    with gpu.context():
        return check_case(kernel(problem.op, name), problem, device, make_case(problem, query_lens))


def test_an_int4_model_on_the_native_op_matches_transformers(gpu, llama):
    llm = load(gpu, llama, low_bit="sym_int4")
    assert llm.kernels["linear"] == "onednn-int4+torch-tiles"
    assert distance(llm, int4_oracle(llama)) < 0.005


def test_a_wrong_nibble_order_is_caught_at_load_and_the_model_is_still_right(gpu, llama):
    gpu.ops[INT4_OP] = partial(int4_matmul, shifts=(4, 0, 12, 8, 20, 16, 28, 24))
    llm = load(gpu, llama, low_bit="sym_int4")
    assert llm.kernels["linear"] == "torch-tiles"
    (dropped,) = (finding for finding in llm.findings if finding.code == "kernel-self-test-failed")
    assert "onednn-int4" in dropped.message
    assert distance(llm, int4_oracle(llama)) < 0.005


def test_placement_holds_with_an_allocation_limit_below_the_weights_and_the_cache(gpu, llama):
    """The strict device refuses float64, mixed devices and any allocation at the limit."""
    llm = load(gpu, llama, max_allocation=96 * 1024, dtype="float32")
    assert llm.kernels["attention"] == "torch-sdpa"
    assert_matches_transformers(llm, llama)


def test_a_decode_step_waits_for_the_device_once(gpu, llama):
    llm = load(gpu, llama, low_bit="sym_int4")

    def waits(tokens):
        gpu.syncs.clear()
        llm.generate(prompts(5), max_tokens=tokens, temperature=0, ignore_eos=True)
        return len(gpu.syncs)

    assert waits(5) - waits(2) == 3


def test_triton_kernels_run_in_graphs_where_triton_is_installed(gpu, tmp_path, monkeypatch):
    shape = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1}
    folder = save_llama(tmp_path, dtype=torch.float16, num_attention_heads=2, **shape)
    launches = interpret_on(gpu, monkeypatch)
    llm = load(gpu, folder, ARC, kernel=["linear=torch-dense"], max_num_seqs=1)
    (completion,) = llm.generate(prompts(5), max_tokens=2, temperature=0, return_logits=True)
    expected = oracle_logits(load_oracle(folder), completion)
    assert (torch.stack(completion.logits) - expected).norm() < 0.005 * expected.norm()
    assert launches and (llm.kernels["norm"], llm.kernels["attention"]) == (
        "triton",
        "triton-vector",
    )
    assert gpu.replayed


def test_a_model_on_ipex_kernels_matches_transformers(gpu, ipex, llama):
    llm = load(gpu, llama, WITH_IPEX)
    on_ipex = {op for op, name in llm.kernels.items() if name == "ipex"}
    assert on_ipex == {"attention", "norm", "activation", "rotary"}
    assert distance(llm, load_oracle(llama)) < 0.005


@pytest.mark.parametrize("query_lens", [(), (0,), (1, 0, 20, 1, 0), (40, 3)])
def test_ipex_attention_with_several_kv_heads_and_padding(gpu, ipex, query_lens):
    assert faults(gpu, "ipex", ATTENTION, query_lens, device_of(WITH_IPEX)) == []


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("query_lens", [(), (1,), (70,)])
def test_int4_in_pieces_of_weights_and_of_tokens(gpu, dtype, query_lens):
    problem = LinearProblem(**vars(INT4) | {"dtype": dtype})
    assert (
        faults(gpu, "onednn-int4", problem, query_lens, device_of(ARC, max_allocation=1024)) == []
    )


@pytest.mark.parametrize("format", INT4_FORMATS)
def test_int4_takes_wide_groups_and_zero_points(gpu, format):
    problem = LinearProblem(**vars(INT4) | {"format": format, "in_features": 256})
    assert not kernel("linear", "onednn-int4").refusals(problem, device_of(ARC))
    assert faults(gpu, "onednn-int4", problem, (3,), device_of(ARC)) == []


def test_zero_points_in_small_groups_reach_the_op_as_the_file_has_them(gpu):
    """asym_int4 keeps them as rounded minimums."""
    zeros, scales = torch.randint(17, (40, 3)), torch.rand(40, 3).add(0.01).half()
    codes = torch.randint(256, (40, 48), dtype=torch.uint8)
    parts = {"codes": codes, "scales": scales, "minimums": (-scales.float() * zeros).half()}
    x = torch.eye(96, dtype=torch.float16)
    problem = replace(INT4, format="asym_int4", bias=False)
    with gpu.context():
        out = torch.empty(96, 40, dtype=x.dtype, device=TORCH_DEVICE)
        bind = kernel("linear", "onednn-int4").bind
        bind(problem, device_of(ARC), Weight(ASYM_INT4, 40, 96, parts), None)(
            x.to(TORCH_DEVICE), out
        )
        out = out.cpu()
    levels = torch.stack([codes & 15, codes >> 4], -1).view(40, 3, 32) - zeros.unsqueeze(2)
    assert torch.equal(out.T, (levels * scales.float().unsqueeze(2)).flatten(1).half())


@pytest.mark.parametrize("tokens", [1, 4, 40, 1024])
def test_int4_is_checked_at_its_real_size_in_each_shape_class(gpu, tokens):
    def wrong_at_one_size(x, codes, *rest):
        product = int4_matmul(x, codes, *rest)
        return (
            product.roll(128, 1) if len(codes) == 512 and tokens <= len(x) < 2 * tokens else product
        )

    gpu.ops[INT4_OP], device = wrong_at_one_size, device_of(NO_TRITON)
    with gpu.context():
        picker = KernelPicker(registry_on(gpu, device), device)
        chosen = [
            picker.choose(replace(INT4, out_features=rows)).kernel.name for rows in (384, 512)
        ]
    assert chosen == ["onednn-int4", "torch-tiles"]
    assert "at full size" in picker.findings()[0].evidence["faults"]


EXPERTS = ExpertsProblem(dtype="float16", format="sym_int4", experts=5, top_k=2, width=64, inner=32)
SCAN = ScanProblem(dtype="float16", heads=2, key_heads=1, key_dim=16, value_dim=16, delta_rule=True)


@pytest.mark.parametrize("problem", [replace(INT4, format="nf4"), ATTENTION, EXPERTS, SCAN])
def test_tl_dot_is_used_only_where_it_reaches_xmx(problem):
    def names(gpu, dtype="float16"):
        device, posed = device_of(machine(gpu)), replace(problem, dtype=dtype)
        able = {k.name for k in kernels() if k.op == posed.op and not k.refusals(posed, device)}
        return able & {"triton", "triton-vector"}

    from_old_snapshot = {key: value for key, value in B580.items() if key != "sub_group"}
    assert names(A770) == names(B580, "float32") == names(from_old_snapshot) == {"triton-vector"}
    assert names(B580) == {"triton"}


@pytest.mark.parametrize(
    ("name", "problem", "query_lens"),
    [
        ("triton-vector", replace(INT4, format="nf4", out_features=8), (7,)),
        (
            "triton-vector",
            replace(ATTENTION, heads=3, kv_heads=1, window=20, sinks=True),
            (2, 20, 0),
        ),
        ("triton-tiles", replace(EXPERTS, bias=True), (9,)),
        ("triton-tiles", replace(EXPERTS, bias=True, up_format="sym_int8"), (3,)),
    ],
)
def test_kernels_without_dot_in_the_interpreter(gpu, monkeypatch, name, problem, query_lens):
    interpret_on(gpu, monkeypatch)
    assert faults(gpu, name, problem, query_lens, device_of(ARC)) == []


def test_a_triton_kernel_that_takes_a_strided_cache_reads_it_right(gpu, monkeypatch):
    """As vLLM's cache is. The kernel without `tl.dot` has no strides, so it has to refuse."""
    interpret_on(gpu, monkeypatch)
    problem, checked = replace(ATTENTION, heads=2, kv_heads=2, strided_cache=True), []
    for device in (device_of(ARC), device_of(machine(B580))):
        for name in ("triton", "triton-vector"):
            if not kernel("attention", name).refusals(problem, device):
                checked += [faults(gpu, name, problem, (2,), device)]
    assert checked and not any(checked)


def test_int4_holds_the_portable_values_exactly(gpu):
    """With bfloat16 activations too, the op gets the float16 scales and the very same codes."""
    problem = LinearProblem(**vars(INT4) | {"dtype": "bfloat16", "bias": False})
    weight = quantize(torch.randn(40, 96), SYM_INT4)
    given = []
    gpu.ops[INT4_OP] = lambda *arguments: given.append(arguments) or int4_matmul(*arguments)
    with gpu.context():
        x, out = (torch.ones(1, n, dtype=torch.bfloat16, device=TORCH_DEVICE) for n in (96, 40))
        for _ in range(2):
            kernel("linear", "onednn-int4").bind(problem, device_of(ARC), weight, None)(x, out)
    _, codes, _, scales, _ = given[0]
    assert torch.equal(codes.view(torch.uint8), weight.parts["codes"])
    assert scales.dtype == torch.float16 and torch.equal(scales.T, weight.parts["scales"])


@pytest.mark.parametrize(
    ("snapshot", "changes", "chosen", "reason"),
    [
        (ARC, {}, "onednn-int4", None),
        (ARC, {"dtype": "float32"}, "triton-vector", "float16 or bfloat16"),
        (ARC, {"format": "sym_int8"}, "triton-vector", "needs sym_int4"),
        (machine(B580), {"format": "sym_int8"}, "triton", "needs sym_int4"),
        (changed(ARC, torch={"version": "2.7.1+xpu"}), {}, "triton-vector", "needs torch 2.8"),
        (changed(machine(UHD770), torch_xpu=None), {}, "triton-vector", "needs XMX"),
        (NO_TRITON, {"format": "sym_int8"}, "torch-tiles", "needs sym_int4"),
    ],
)
def test_the_order_of_low_bit_kernels(gpu, snapshot, changes, chosen, reason):
    device = device_of(snapshot)
    picker = KernelPicker(registry_on(gpu, device), device, self_test=False)
    choice = picker.choose(LinearProblem(**vars(INT4) | changes))
    assert choice.kernel.name == chosen
    assert reason is None or reason in choice.refused["onednn-int4"][0]


def test_ipex_is_not_offered_or_imported_unless_discovery_vouched_for_it(gpu):
    device = device_of(changed(NO_TRITON, packages={IPEX: "2.8.10+xpu"}))
    with gpu.context():
        choice = KernelPicker(registry_on(gpu, device), device).choose(ATTENTION)
    assert choice.kernel.name == "torch-sdpa"
    assert "matches torch" in choice.refused["ipex"][0]
    assert "intel_extension_for_pytorch" not in sys.modules
