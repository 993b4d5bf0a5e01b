"""Logs that have a known message in them, and another cause or none."""

import pytest

from tests.explain.support import explain

HEADS = "ValueError: attention heads (12) must be divisible by tensor parallel size (8)."
ABI_WARNING = "UserWarning: Failed to load /env/torchao/_C.so: undefined symbol: _ZN3c106detail\n"


def out_of_memory(frame, process_gib, torch_gib):
    return (
        f'  File "/env/vllm/worker.py", line 3, in {frame}\n'
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 600.00 MiB. GPU 0 has a"
        " total capacity of 23.64 GiB of which 0.10 GiB is free. Including non-PyTorch memory, this"
        f" process has {process_gib} GiB memory in use. Of the allocated memory {torch_gib} GiB is"
        " allocated by PyTorch, and 0.20 GiB is reserved by PyTorch but unallocated."
    )


@pytest.mark.parametrize(
    ("log", "errors"),
    [
        (out_of_memory("forward", 23.5, 12.1), ["activations-do-not-fit"]),
        (out_of_memory("forward", 12.6, 12.1), ["gpu-memory-in-use"]),
        (
            "pipeline_parallel_size=2\nModel loading took 5.1 GiB\n"
            + out_of_memory("_allocate_kv_cache_tensors", 23.5, 22.9),
            ["activations-do-not-fit"],
        ),
        ("error loading model: unable to allocate CUDA_Host buffer", ["host-memory-exhausted"]),
        ("error loading model: failed to allocate buffer", ["weights-do-not-fit"]),
        # An 8.6 card gets this too, so "older than 8.0" would mislead.
        ("RuntimeError: Expected is_sm80 to be true, but got false.", ["cause-unknown"]),
        (ABI_WARNING + HEADS, ["heads-not-divisible-by-tp"]),
        ("/bin/sh: 1: nvcc: not found\n" + HEADS, ["heads-not-divisible-by-tp"]),
        (
            "Setup Custom allreduce failed with CUDART error: peer access is not supported between"
            " these two devices. To silence this warning, specify a flag.\n" + HEADS,
            ["heads-not-divisible-by-tp"],
        ),
        ("mine.cpp:10:5: error: parameter packs not expanded with '...':", ["cause-unknown"]),
        (ABI_WARNING, []),
        ("ld: cannot find -laio\ncollect2: error: ld returned 1 exit status\nloss: 1.2", []),
        ("ld: cannot find -lz\ncollect2: error: ld returned 1 exit status", ["library-missing"]),
        ("wlan0: authentication error 802.1X", []),
        ('error="cuInit failed: 804"', ["forward-compat-804"]),
        ('error="cuInit failed: 804"\nmsg="llama-server started in 1.20 seconds"', []),
        ("error: no such slot\nsrv  llama_server: listening on http://127.0.0.1:8080", []),
    ],
    ids=lambda value: "" if isinstance(value, str) else ",".join(value) or "none",
)
def test_only_the_true_cause_is_an_error(log, errors):
    findings = explain(log).findings
    assert [finding.code for finding in findings if finding.severity == "error"] == errors
