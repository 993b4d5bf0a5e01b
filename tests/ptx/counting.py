"""Counts what Llama-3.1-8B's steps cost an H100's host and its instruction units, without a card.

The tests and benchmarks/cuda_counts.py call these in a process whose Triton compiles.
"""

import json
import re
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from unittest import mock

import triton

import accel
from accel.engine.runner.graphs import StepGraphs
from accel.kernels import check
from accel.models.weights import DummyWeights
from accel.spi import LinearProblem
from accel.testing.gpu_check.shapes import LLAMA_8B
from tests.gpu.building import binaries
from tests.gpu.cards import card, registry_of
from tests.ptx.running import on_card, triton_only
from tests.support.strict_device import TORCH_DEVICE, StrictDevice

#: Neither the launches nor the host's work depend on the vocabulary's size, and memory does.
CONFIG = {**LLAMA_8B, "dtype": "bfloat16", "vocab_size": 8448}
TOP_P = {"temperature": 0.6, "top_p": 0.9, "ignore_eos": True}


@contextmanager
def _llama(low_bit, gpu, torch_device, **limits):
    """Its layers share one set of weights, and its kernels are launched and do nothing."""
    weights, make = {}, DummyWeights.matrix

    def shared(self, matrix):
        key = matrix.format.name, matrix.rows, matrix.columns
        return weights.get(key) or weights.setdefault(key, make(self, matrix))

    device = replace(card(90, torch_device), total_memory=80 * 2**30, free_memory=80 * 2**30)
    registry = registry_of(gpu, device, [replace(k, compile_ahead=None) for k in triton_only()])
    settings = {"load_format": "dummy", "low_bit": low_bit, "speculative_config": {"method": "off"}}
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(DummyWeights, "matrix", shared),
        mock.patch.object(check, "self_test", lambda *arguments: []),
        mock.patch.object(StepGraphs, "fault", lambda graphs: None),
        mock.patch("accel.engine.runner.fusion.fusion_fault", lambda *arguments: None),
        on_card(90, gpu if torch_device == TORCH_DEVICE else None, executes=False) as driver,
    ):
        Path(folder, "config.json").write_text(json.dumps(CONFIG))
        llm = accel.LLM(folder, registry=registry, strict=True, **settings, **limits)
        assert llm.replays, llm.findings
        with gpu.context():
            llm.engine.executor._submit.__self__._calls.finite.fill_(1)  # as the sampler would
        yield llm.engine, driver


def decode_counts(low_bit, batch=1):
    """A decode step's launches by kernel, and the waits for the device in `submit`."""
    gpu = StrictDevice()
    gpu.replay = replace(gpu.replay, prompt_tokens=lambda device: 0)
    limits = {"max_num_seqs": batch, "max_model_len": 128, "kv_cache_tokens": max(128, 32 * batch)}
    with _llama(low_bit, gpu, TORCH_DEVICE, max_num_batched_tokens=64, **limits) as (
        engine,
        driver,
    ):
        submit, waits = engine.executor.submit, []

        def counted(chunks):
            driver.launches.clear()
            before = len(gpu.syncs)
            step = submit(chunks)
            waits.extend(gpu.syncs[before:])
            return step

        # The first round waits for the last copies of the load.
        for engine.executor.submit in (submit, counted):
            for _ in range(batch):
                engine.add([1], accel.SamplingParams(max_tokens=4, **TOP_P))
            while engine.busy:
                engine.step()
        return Counter(name for name, _, _ in driver.launches), waits


def host_seconds(steps, rounds=40):
    """For each number of decoding sequences and of prompt tokens, the processor time of a step.

    It covers the scheduler, the inputs and the results. A replay costs nothing here, and the
    tensors are the host's, so the driver's time for two graphs and a few copies is left out.
    """
    gpu = StrictDevice()
    gpu.overlap = None
    gpu.context = lambda device=None: nullcontext()
    gpu.replay = replace(gpu.replay, record=lambda calls, device: lambda: None)
    limits = {"max_num_seqs": 128, "max_model_len": 2048, "kv_cache_tokens": 2**14}
    with _llama("sym_int4", gpu, "cpu", **limits) as (engine, _):
        return [_host_seconds(engine, *step, rounds) for step in steps]


def _host_seconds(engine, decoding, prompt_tokens, rounds):
    endless = accel.SamplingParams(max_tokens=1000, **TOP_P)
    requests, seconds = [engine.add([1 + each], endless) for each in range(decoding)], []
    for turn in range(rounds):
        if prompt_tokens:
            engine.add([turn] * prompt_tokens, accel.SamplingParams(max_tokens=1, **TOP_P))
        start = time.thread_time()
        updates = engine.step()
        seconds.append(time.thread_time() - start)
        assert len(updates) == decoding + bool(prompt_tokens)
    for request in requests:
        engine.abort(request)
    engine.scheduler.allocator.forget_prefixes()
    return statistics.median(seconds)


def instructions_a_weight(architecture, format, tokens):
    """The SASS instructions in a product's main loop, for each weight that a thread takes there."""
    dtype = "bfloat16" if architecture >= 80 else "float16"
    problem = LinearProblem(dtype=dtype, format=format, in_features=8192, out_features=128)
    binary, *_ = binaries(architecture, "triton", problem, [(tokens,)])
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(binary.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-sass", file.name]
        sass = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    branches = re.findall(r"/\*([0-9a-f]{4,})\*/[^;]*\bBRA\b[^;]*0x([0-9a-f]+)", sass)
    # The longest jump back. An instruction has 16 bytes.
    loop = max(int(at, 16) - int(target, 16) for at, target in branches) // 16 + 1
    named = zip(binary.src.fn.arg_names, range(len(binary.src.fn.arg_names)), strict=True)
    sizes = {name: binary.src.constants.get((place,)) for name, place in named}
    return loop / (sizes["ROWS"] * sizes["DEPTH"] / (32 * binary.metadata.num_warps))
