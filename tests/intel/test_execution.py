"""Intel's SPIR-V on its CPU runtime, and our int4 layout on real oneDNN, against the reference.

The CPU has no XMX units, so there `tl.dot` is not the code that a card runs.
"""

import re
from dataclasses import replace

import pytest

from accel.kernels.ops import smaller
from accel.kernels.triton import FORMATS
from accel.spi import FP8_CACHE, ExpertsProblem, LinearProblem, SampleProblem
from accel.testing.supervisor import Status
from accel_xpu.kernels import INT4_FORMATS
from tests.gpu.test_builds import attention, family_ops, recurrent_ops, small_ops
from tests.intel import running
from tests.intel.test_builds import SHAPES, sparse_ops

DTYPE = "bfloat16"
#: Query lengths, of which 0 is padding, and the tokens before each.
DECODE, DRAFTS, MIXED = (
    ((1, 0, 1), (700, 0, 31)),
    ((3, 1), (140, 0)),
    ((1, 19, 0, 2), (32, 9, 0, 47)),
)
EXPERTS = ExpertsProblem(
    dtype=DTYPE, format="sym_int4", experts=5, top_k=2, width=96, inner=64, bias=True
)


def tokens(*counts):
    return [((count,), None) for count in counts]


def linear(format, dtype=DTYPE):
    return LinearProblem(dtype=dtype, format=format, in_features=1280, out_features=21, bias=True)


@pytest.mark.parametrize("format", FORMATS)
def test_every_format(child, format):
    assert child(running.executed_faults, "A770", "triton-vector", linear(format), tokens(1)) == []


@pytest.mark.parametrize(
    ("card", "name", "problem", "steps"),
    [
        ("A770", "triton-vector", linear("q4_k"), tokens(2, 7)),
        ("A770", "triton-tiles", linear("q6_k"), tokens(9)),
        ("B580", "triton", linear("q4_k"), tokens(5)),
        ("A770", "triton-vector", EXPERTS, tokens(1, 9)),
        ("A770", "triton-tiles", EXPERTS, tokens(1, 40)),
        ("B580", "triton", EXPERTS, tokens(9)),
        ("B580", "triton", attention(DTYPE, heads=4, kv_heads=2, head_dim=32), [DECODE]),
        *(("A770", "triton-vector", each, [DECODE, MIXED]) for each in recurrent_ops(DTYPE)[1:]),
        ("A770", "triton", recurrent_ops(DTYPE)[0], [DECODE, MIXED]),
        *(
            ("B580", "triton", replace(each, heads=16, top_k=32), [DECODE])
            for each in sparse_ops(DTYPE)
        ),
        *(
            ("A770", "triton", smaller(each), [DRAFTS])
            for each in small_ops(DTYPE) + family_ops(DTYPE)
        ),
        (
            "A770",
            "triton",
            SampleProblem(dtype="float32", vocab_size=9000, adjusts=True),
            tokens(6),
        ),
    ],
    ids=lambda value: getattr(value, "op", value if isinstance(value, str) else ""),
)
def test_every_op(child, card, name, problem, steps):
    assert child(running.executed_faults, card, name, problem, steps) == []


@pytest.mark.parametrize("shape", [*SHAPES, "ragged"])
def test_attention_without_dot(child, shape):
    ragged = {"heads": 6, "kv_heads": 2, "head_dim": 80, "block_size": 12, "cache_dtype": FP8_CACHE}
    problem = smaller(attention(DTYPE, **SHAPES.get(shape, ragged)))
    problem = replace(problem, heads=min(problem.heads, 16 * problem.kv_heads))
    steps = [DECODE, DRAFTS, MIXED]
    assert child(running.executed_faults, "A770", "triton-vector", problem, steps) == []


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("format", INT4_FORMATS)
def test_onednn_reads_our_int4_layout(child, format, dtype):
    assert child(running.onednn_faults, linear(format, dtype), 5) == []


def test_onednn_would_show_another_order_of_nibbles(child):
    (fault,) = child(running.onednn_faults, linear("sym_int4"), 5, True)
    assert "differs from the reference" in fault


@pytest.mark.parametrize(
    ("family", "own"), [(None, set()), ("qwen3.5", {"_scan"})], ids=["llama", "qwen3.5"]
)
def test_a_model_over_both_matches_transformers(child, family, own):
    outcome, ran = child(running.model_outcome, "A770", family)
    assert outcome.status is Status.PASSED and outcome.detail.endswith("replayed"), outcome
    # The kit allows far more, for kernels that round activations to 8 bits. None of these does.
    assert float(re.search(r"differ by (\S+)", outcome.detail)[1]) < 0.01, outcome
    assert {"oneDNN", "_attend_token", "_rotary", "_norm", *own} <= ran
    print(outcome.detail)
