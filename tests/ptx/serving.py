"""What the tests run in the child process: whole engines, on the strict device."""

import json
import tempfile
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from unittest import mock

import triton

import accel
from accel.engine.runner import fusion
from accel.engine.runner.graphs import trial_tables
from accel.engine.step import Chunk, SamplingMetadata
from accel.kernels import check
from tests.gpu.cards import card, registry_of
from tests.ptx.running import on_card, triton_only
from tests.support.strict_device import StrictDevice

LIMITS = {"max_num_seqs": 4, "max_num_batched_tokens": 32, "max_model_len": 96}


@contextmanager
def served(folder, architecture=90, executes=True, **settings):
    """An LLM on the Triton kernels, its strict device and its Triton driver."""
    gpu, device = StrictDevice(), replace(card(architecture), total_memory=2**33, free_memory=2**33)
    registry = registry_of(gpu, device, triton_only())
    with on_card(architecture, gpu, executes) as driver:
        own = {"kv_cache_tokens": 1024, **LIMITS, **settings}
        yield accel.LLM(folder, registry=registry, strict=True, **own), gpu, driver


def completions(folder, prompts, params):
    """Each prompt's tokens and log-probabilities, and the kernels that ran outside a graph."""
    with served(folder) as (llm, gpu, _), mock.patch.object(gpu, "launch") as eager:
        requests = [llm.engine.add(*pair) for pair in zip(prompts, params, strict=True)]
        while llm.engine.busy:
            llm.engine.step()
        return [request.completion() for request in requests], eager.call_count


def drafted_steps(llm, prompt, drafts, allowed):
    """A prompt, and then drafts after a given token, every row under a grammar's mask."""
    sample = SamplingMetadata(temperature=0.9, top_p=0.95, top_k=50, uniform=0.4, allowed=allowed)
    steps = [
        Chunk(prompt, 0, [[1]], [sample]),
        Chunk(drafts, len(prompt), [[1]], [sample] * len(drafts)),
    ]
    results = [llm.engine.executor.submit([chunk]).result()[0] for chunk in steps]
    return [[token.token_id for token in result.tokens] for result in results]


def drafted_in_graphs(folder, *arguments):
    with served(folder) as (llm, gpu, _), mock.patch.object(gpu, "launch") as eager:
        return drafted_steps(llm, *arguments), eager.call_count


def unchecked_binaries(config, low_bit, enforce_eager):
    """The names of the binaries that serve, and of those among them that no check has run."""
    checked = set()

    def noting(function):
        def noted(*arguments):
            launches = triton.runtime.driver.active.launches
            before = len(launches)
            function(*arguments)
            checked.update(binary for _, binary, _ in launches[before:])
            return []

        return noted

    limits = {"max_num_seqs": 40, "max_num_batched_tokens": 640, "max_model_len": 700}
    settings = {"load_format": "dummy", "low_bit": low_bit, "enforce_eager": enforce_eager}
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(check, "check_case", noting(check.call_case)),
        mock.patch.object(fusion, "fusion_fault", noting(fusion.fusion_fault)),
    ):
        Path(folder, "config.json").write_text(json.dumps(config))
        with served(folder, executes=False, **limits, **settings) as (llm, _, driver):
            driver.launches.clear()
            sample = SamplingMetadata(temperature=1.0, top_p=0.9, top_k=9, uniform=0.5)
            tables = trial_tables(llm.plan.memory, 0, limits["max_model_len"])
            decodes = [[1] * size for size in (1, 2, 3, 7, 16, 17, 33)]
            for lengths in [*decodes, [2], [1, 5], [48], [1, 100], [256], [300, 1], [640]]:
                chunks = [Chunk([0] * size, 50, tables, [sample]) for size in lengths]
                llm.engine.executor.submit(chunks)
    names = {binary: name for name, binary, _ in driver.launches}
    return set(names.values()), sorted(names[binary] for binary in names.keys() - checked)
