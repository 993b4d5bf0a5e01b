"""Small problems with ragged edges."""

from accel.spi import AttentionProblem, LinearProblem

BOTH = ("triton", "torch")
ATTENTION = ("triton", "torch-sdpa")


def linear(format="sym_int4", dtype="float16", columns=160, rows=21, bias=True, groups=1):
    return LinearProblem(
        dtype=dtype, format=format, in_features=columns, out_features=rows, bias=bias, groups=groups
    )


def paged(kind, dtype="float16", cache=None, **fields):
    fields = {"heads": 6, "kv_heads": 2, "head_dim": 24, "block_size": 16, **fields}
    if kind is AttentionProblem:
        fields["scale"] = fields["head_dim"] ** -0.5
    return kind(dtype=dtype, cache_dtype=cache or dtype, **fields)
