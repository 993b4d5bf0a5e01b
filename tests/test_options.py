"""Options take typed values and their text alike, and say what they need."""

from pathlib import Path

import numpy as np
import pytest

import accel
from accel.serve.options import ServerOptions

Settings, Sampling = accel.Settings, accel.SamplingParams


@pytest.mark.parametrize(
    ("group", "name", "given", "value"),
    [
        (Settings, "model", Path("a/b"), "a/b"),
        (Settings, "model", "not-utf-8-\udcff", "not-utf-8-\udcff"),
        (Settings, "device", " CUDA:1 ", "cuda:1"),
        (Settings, "dtype", "torch.BF16", "bfloat16"),
        (Settings, "max_model_len", "32K", 32768),
        (Settings, "max_model_len", "1.5k", 1500),
        (Settings, "threads", " 4 ", 4),
        (Settings, "threads", np.int64(4), 4),
        (Settings, "strict", " Yes", True),
        (Settings, "strict", 0, False),
        (Settings, "kernel", "Attention = x", ("attention=x",)),
        (Sampling, "temperature", 1, 1.0),
        (Sampling, "seed", 2**70 + 1, 2**70 + 1),
        (Sampling, "seed", str(2**70 + 1), 2**70 + 1),
        (Sampling, "stop", " ", (" ",)),
        (Sampling, "stop_token_ids", {3}, (3,)),
        (Sampling, "logit_bias", {"5": 1}, ((5, 1.0),)),
        (Sampling, "logit_bias", ["5=1", (5, -2)], ((5, -2.0),)),
        (Sampling, "bad_words_ids", ["1, 2", [3]], ((1, 2), (3,))),
        (ServerOptions, "max_body_bytes", "1.5 KiB", 1536),
        (ServerOptions, "api_key", "key\n", "key"),
    ],
)
def test_good_values(group, name, given, value):
    parsed = getattr(group(**{name: given}), name)
    assert (parsed, type(parsed)) == (value, type(value))


@pytest.mark.parametrize(
    ("group", "name", "given", "needed"),
    [
        (Settings, "model", " ", "some text"),
        (Settings, "device", None, "some text"),
        (Settings, "device", b"cpu", "some text"),
        (Settings, "threads", True, "a whole number, 1 or more"),
        (Settings, "threads", 1.5, "a whole number, 1 or more"),
        (Settings, "max_model_len", "1", "a whole number, 2 or more"),
        (Settings, "gpu_memory_utilization", 0, "a number above 0 and at most 1"),
        (Settings, "kv_cache_dtype", "int8", "one of auto, fp8"),
        (Settings, "strict", 2, "true or false"),
        (Settings, "kernel", ["attention"], "OP=NAME, such as attention=reference"),
        (Sampling, "temperature", "inf", "a number, 0 or more"),
        (Sampling, "presence_penalty", float("nan"), "a number from -2 to 2"),
        (Sampling, "logprobs", 21, "a whole number from 0 to 20"),
        (Sampling, "stop", ["a", ""], "text of one character or more"),
        (Sampling, "logit_bias", 5, "token ids, each with a bias from -100 to 100"),
        (Sampling, "logit_bias", {5: 101}, "token ids, each with a bias from -100 to 100"),
        (ServerOptions, "max_body_bytes", "3,5GB", "a size, such as 270MB or 3.5GiB"),
    ],
)
def test_bad_values(group, name, given, needed):
    with pytest.raises(accel.InputError) as caught:
        group(**{name: given})
    (finding,) = caught.value.findings
    assert finding.message == f"{name} cannot be {given!r}."
    assert finding.fix == f"It has to be {needed}."
