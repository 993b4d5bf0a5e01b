"""An executor with several steps in flight, over a model in this process."""

from collections import deque
from types import SimpleNamespace

from accel.distributed.wire import decode, encode, restore
from accel.engine.engine import Engine
from accel.engine.step import Chunk, ChunkResult
from accel.models.generation_config import GenerationConfig


def sent(records, kind):
    return restore(decode(encode({"records": records}))["records"], list[kind])


class Pipeline:
    """Computes each step as late as it may, from what a worker would receive of it."""

    def __init__(self, inner, stages, overlaps):
        self.inner, self.stages, self.overlaps = inner, stages, overlaps
        self.steps, self.most, self.chunks = deque(), 0, []

    def submit(self, chunks):
        step = sent(chunks, Chunk)
        self.steps.append(step)
        self.chunks += step
        self.most = max(self.most, len(self.steps))
        return SimpleNamespace(result=lambda: self.result(step))

    def result(self, step):
        while self.steps.popleft() is not step:
            pass  # its handle was dropped
        return sent(self.inner.submit(step).result(), ChunkResult)


def with_pipeline(llm, stages, overlaps=False, speculator=None):
    pipeline = Pipeline(llm.engine.executor, stages, overlaps)
    llm.engine = Engine(
        pipeline,
        llm.memory,
        llm.engine.vocab_size,
        llm.engine.tokenizer,
        GenerationConfig(),
        prefix_cache_tokens=64,
        long_rope_from=llm.plan.layout.spec.long_rope_from,
        speculator=speculator,
    )
    return pipeline
