"""Other libraries' kernels, as far as they go without a card.

torch's grouped matmul is its real CPU form. The CUDA ops and the optional packages are stand-ins
that follow their sources, so these tests cover our side of each call and no more.
"""

import json
import sys
from dataclasses import replace
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import pytest
import torch

from accel.kernels import timing
from accel.kernels.check import run_case
from accel.kernels.ops import make_case
from accel.lowbit.formats import FORMATS
from accel.spi import FP8_CACHE, AttentionProblem, ExpertsProblem
from tests.gpu.cards import card, cuda_kernel, faults, flash_attention
from tests.gpu.problems import linear, paged

pytestmark = pytest.mark.usefixtures("launches")

RECENT = card(torch="2.11.0+cu130", torch_cuda="13.0")
EXPERTS = ExpertsProblem(dtype="bfloat16", format="bf16", experts=6, top_k=2, width=32, inner=24)
#: Two prompts together, then decoding, drafts and padding, then another prompt.
STEP = [20, 33, 1, 3, 0, 18], [0, 50, 7, 2, 0, 90]
needs_grouped_mm = pytest.mark.skipif(torch.__version__ < "2.9", reason="no CPU form before 2.9")


def install(monkeypatch, name, **members):
    module = SimpleNamespace(__spec__=ModuleSpec(name, None), **members)
    monkeypatch.setitem(sys.modules, name, module)


def varlen(q, k, v, cu_q, cu_k, most_q, most_k, *, softmax_scale, causal, window_size, softcap):
    assert causal and window_size[1] in (-1, 0)
    given = (each.cpu() for each in (q, k, v, cu_q, cu_k))
    out = flash_attention(*given, (most_q, most_k), softmax_scale, window_size[0], softcap)
    return out.to(q.device)


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("torch-flash", {}),
        ("torch-flash", {"window": 21, "cache": FP8_CACHE}),
        ("flash-attention-3", {"window": 21, "soft_cap": 2.0}),
    ],
)
def test_flash_attention_takes_the_prompts_of_a_mixed_step(gpu, monkeypatch, name, fields):
    install(monkeypatch, "flash_attn_interface", flash_attn_varlen_func=varlen)
    problem = paged(AttentionProblem, **fields)
    # On a card without Triton, SDPA decodes.
    device = card(
        triton_blocker={"code": "c", "severity": "error", "message": "", "evidence": {}, "fix": ""}
    )
    assert faults(gpu, name, problem, *STEP, device) == []
    # With room for the keys of one head at a time.
    assert faults(gpu, name, problem, *STEP, replace(device, max_allocation=2**14)) == []


def test_flash_attention_leaves_decoding_to_the_paged_kernel(gpu, launches):
    assert faults(gpu, "torch-flash", paged(AttentionProblem, heads=2), [1, 20], [9, 0]) == []
    assert [name for name, _ in launches] == ["_attend"]


@pytest.mark.parametrize(
    ("format", "dtype", "columns"),
    [("fp8_e4m3", "bfloat16", 48), ("fp8_block", "float16", 384), ("fp8_block", "bfloat16", 128)],
)
def test_fp8_with_row_and_block_scales(gpu, format, dtype, columns):
    problem = linear(format, dtype, columns, rows=144)
    for tokens in (1, 6):
        assert faults(gpu, "torch-fp8", problem, [tokens], device=RECENT) == []


@needs_grouped_mm
@pytest.mark.parametrize("problem", [EXPERTS, replace(EXPERTS, function="gelu-tanh", gated=False)])
def test_grouped_experts_never_wait_and_share_their_weights_with_triton(gpu, problem):
    for tokens in (1, 9):
        assert faults(gpu, "torch-grouped", problem, [tokens]) == []
    case = make_case(problem, [9])
    with gpu.context():
        cuda_kernel("experts", "triton").bind(problem, card(), *case.constants)
        arguments = [each.to(card().torch_device) for each in case.arguments.values()]
        gpu.syncs.clear()
        op = cuda_kernel("experts", "torch-grouped").bind(problem, card(), *case.constants)
        op(*arguments)
    assert len(gpu.syncs) == 1  # sending the experts' numbers, and no weight


@needs_grouped_mm
def test_experts_are_timed_on_a_few_that_each_get_their_usual_share(monkeypatch):
    monkeypatch.setattr(timing, "_WEIGHT_BYTES", 1)
    host = card(torch_device="cpu")
    timer = timing.KernelTimer(replace(EXPERTS, experts=64), host, FORMATS)
    arguments = timer.arguments([160])
    assert (len(arguments[0]), arguments[1].max()) == (10, 3)
    assert timer.seconds(cuda_kernel("experts", "torch-grouped"), arguments, None) > 0


class HummingLayer:
    def __init__(self, shape_n, shape_k, weight_config, torch_dtype):
        assert weight_config["dtype"] == "uint4"
        self.shape, self.group, self.dtype = (
            (shape_n, shape_k),
            weight_config["group_size"],
            torch_dtype,
        )

    def load_from_tensors(self, tensors):
        words, scales = tensors["weight"], tensors["weight_scale"]
        assert (words.dtype, scales.dtype) == (torch.int32, self.dtype)
        codes = (words[..., None] >> torch.arange(0, 32, 4)) & 15
        self.values = (codes.view(self.shape) - 8) * scales.repeat_interleave(self.group, 1)

    def to(self, device):
        return self

    def transform(self):
        self.weight = self.values.T

    def __call__(self, inputs, outputs=None, *, compute_config):
        assert inputs.is_contiguous() and json.loads(compute_config)["use_batch_invariant"]
        return torch.mm(inputs, self.weight, out=outputs)


@pytest.mark.parametrize(("format", "bias"), [("sym_int4", True), ("sym_int4_g128", False)])
def test_humming_is_offered_where_it_is_installed(monkeypatch, format, bias):
    kernel, device = cuda_kernel("linear", "humming"), card(75, "cpu")
    problem = linear(format, columns=256, rows=128, bias=bias)
    assert kernel.refusals(problem, device) == ["needs the package humming-kernels"]
    install(monkeypatch, "humming")
    install(monkeypatch, "humming.layer", HummingLayer=HummingLayer)
    assert kernel.refusals(problem, device) == []
    for strided in (True, False):
        assert not run_case(
            kernel, problem, device, make_case(problem, [3]), strided=strided
        ).faults


@pytest.mark.parametrize(
    ("name", "problem", "device", "words"),
    [
        ("torch-grouped", EXPERTS, card(89), "needs compute capability 9.x"),
        ("torch-grouped", replace(EXPERTS, experts=1024), RECENT, "at most 1023 experts"),
        ("torch-flash", paged(AttentionProblem), card(75), "needs compute capability 8.0"),
        ("flash-attention-3", paged(AttentionProblem), card(), "the package flash_attn_3"),
        (
            "torch-fp8",
            linear("fp8_block", columns=128, rows=16),
            card(torch="2.11.0+cu128", torch_cuda="12.8"),
            "12.9 for block scales, and this is 12.8",
        ),
    ],
)
def test_each_says_what_it_lacks(name, problem, device, words):
    (reason,) = cuda_kernel(problem.op, name).refusals(problem, device)
    assert words in reason
