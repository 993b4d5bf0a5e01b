"""One of two ranks that run many small models, so that the imports are paid for once.

Each runs the same engine. Usage: python -m tests.distributed.pair JOBS.json RESULTS.pt
"""

import json
import os
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import torch
from torch import distributed

import accel
from accel.distributed.wire import decode, encode
from accel.engine.engine import Engine
from accel.engine.executors.local import LocalExecutor
from accel.engine.runner.loader import load
from accel.engine.scheduling.request import Outputs
from accel.kernels import check
from accel.kernels.portable import portable_kernels
from accel.models.families import FAMILIES
from accel.models.generation_config import GenerationConfig
from accel.planning.launch import plan_launch
from accel.registry.plugins import load_registry
from accel.spi import Replay, run_calls
from tests.distributed.processes import rank_variables
from tests.models import uneven
from tests.plugins import registry_of, toy_backend, toy_device

MIB = 2**20
#: What one rank finds free once its weights are loaded; the plan counted on ten times that.
LITTLE_FREE = 6 * MIB


class Peers:
    def __init__(self, links):
        self.links = links

    def exchange(self, value):
        values = [None, None]
        distributed.all_gather_object(values, decode(encode({"value": value}))["value"])
        return values


def gpu_like(rank, failing_recording=None, small_rank=None):
    """A backend that records padded graphs at load, and runs the calls as it does so."""
    recordings = []

    def record(calls, device):
        recordings.append(calls)
        if rank == 1 and len(recordings) == failing_recording:
            raise RuntimeError("the capture broke")
        run_calls(calls)
        return partial(run_calls, calls)

    backend = toy_backend(
        devices=[
            toy_device(index=index, total_memory=64 * MIB, free_memory=64 * MIB) for index in (0, 1)
        ],
        replay=Replay(record=record, prompt_tokens=lambda device: 32),
        free_memory=lambda device: LITTLE_FREE if rank == small_rank else 64 * MIB,
        collective_plan=load_registry().backend("cpu").collective_plan,
    )
    recordable = {"capturable": True, "pads_prompts": True, "layout": None}
    kernels = [replace(kernel, **recordable) for kernel in portable_kernels("toy")]
    return registry_of(backends=[backend], kernels=kernels)


def run(job, rank, peers):
    registry = gpu_like(rank, **job["gpu"]) if "gpu" in job else None
    whole = plan_launch(accel.Settings(**job["settings"]), registry)
    loaded = load(whole.for_rank(rank), peers=peers)

    sources = []

    def submit(chunks):
        results = [None, None]
        sources.extend(chunk.source for chunk in chunks if chunk.source is not None)
        distributed.all_gather_object(results, loaded.runner.submit(chunks).result())
        return SimpleNamespace(result=lambda: results[1 if stages > 1 else 0])

    spec, stages = whole.layout.spec, whole.settings.pipeline_parallel_size
    executor = LocalExecutor(submit, overlaps=True)
    engine = Engine(
        executor,
        loaded.memory,
        spec.vocab_size,
        None,
        GenerationConfig(),
        long_rope_from=spec.long_rope_from,
    )
    params = accel.SamplingParams(max_tokens=6, temperature=0, ignore_eos=True)
    outputs = Outputs(logits=True, prompt_logprobs=0)
    requests = [engine.add(prompt, params, outputs) for prompt in job["prompts"]]
    while engine.busy:
        engine.step()
    return {
        "completions": [request.completion() for request in requests],
        "prompt_logprobs": [[own for own, _ in each.prompt_logprobs] for each in requests],
        "tokens_left_on_the_device": len(sources),
        "findings": loaded.findings,
        "replays": peers.exchange(loaded.replays),
        "kv_blocks": peers.exchange(loaded.memory.blocks),
        "planned_blocks": list(whole.memory.blocks),
    }


def main(jobs_file, results_file, rank, *ports):
    # The kernels are proved elsewhere, and testing them again for each model is most of the time.
    check.self_test = lambda *arguments: []
    FAMILIES.update(uneven.FAMILY)
    jobs, results = json.loads(Path(jobs_file).read_text()), {}
    for size, port in zip((2, 1), ports, strict=True):
        os.environ.update(rank_variables(rank, 2, port))
        with accel.init_collectives("cpu", tensor_parallel_size=size) as joined:
            for name, job in jobs.items():
                if job["settings"].get("tensor_parallel_size", 1) == size:
                    print(name, flush=True)
                    results[name] = run(job, int(rank), Peers(joined.links))
    if rank == "0":
        torch.save(results, results_file)


if __name__ == "__main__":
    main(*sys.argv[1:])
