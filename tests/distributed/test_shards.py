"""Shards of every family and format, computed by two real ranks over gloo."""

import json

import pytest
import torch

import accel
from accel.models.layout import weights_of
from accel.models.parts import Matrix
from accel.models.weights import CheckpointWeights
from accel.planning.launch import plan_launch
from tests import tiny
from tests.distributed.processes import free_port, python
from tests.families import FAMILIES, save_family
from tests.models import uneven

SPLITS = {"tensor": {"tensor_parallel_size": 2}, "pipeline": {"pipeline_parallel_size": 2}}
FORMATS = ["sym_int4", "asym_int4", "nf4", "sym_int8", "fp8_e4m3", "fp8_e5m2"]
#: Three, so that recorded decode steps are padded.
PROMPTS = tiny.prompts(12, 45, 3)
SMALL_STEPS = {"max_num_seqs": 4, "max_num_batched_tokens": 64}
GPU_CASES = {
    "graphs": {},
    "first-fails": {"failing_recording": 1},
    "third-fails": {"failing_recording": 3},
}


@pytest.fixture(scope="module")
def folders(tmp_path_factory, tiny_llama):
    saved = {name: save_family(tmp_path_factory.mktemp(name), name) for name in FAMILIES}
    tied = tiny.save_llama(tmp_path_factory.mktemp("tied"), tie_word_embeddings=True)
    return {**saved, "llama": tiny_llama, "tied": tied}


@pytest.fixture(scope="module")
def results(folders, tmp_path_factory):
    def job(family, split, gpu=None, **settings):
        settings = {"model": str(folders[family]), "strict": True, **SPLITS[split], **settings}
        return {"settings": settings, "prompts": PROMPTS} | ({} if gpu is None else {"gpu": gpu})

    jobs = {f"{family} {split}": job(family, split) for family in folders for split in SPLITS}
    jobs |= {format: job("llama", "tensor", low_bit=format) for format in FORMATS}
    unlike = str(uneven.save(tmp_path_factory.mktemp("uneven")))
    jobs |= {f"uneven {split}": job("llama", split, model=unlike) for split in SPLITS}
    jobs["reference"] = job("llama", "tensor", kernel=["attention=reference"])
    jobs["little memory"] = job("llama", "pipeline", {"small_rank": 1}, max_num_batched_tokens=64)
    for split in SPLITS:
        for case, gpu in GPU_CASES.items():
            jobs[f"{case} {split}"] = job("llama", split, gpu, **SMALL_STEPS)

    folder = tmp_path_factory.mktemp("pair")
    (folder / "jobs.json").write_text(json.dumps(jobs))
    files, ports = (folder / "jobs.json", folder / "results.pt"), (free_port(), free_port())
    ranks = [
        python("-m", "tests.distributed.pair", *files, rank, *ports, OMP_NUM_THREADS="1")
        for rank in (0, 1)
    ]
    try:
        outputs = [rank.communicate(timeout=300) for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert [rank.returncode for rank in ranks] == [0, 0], "\n".join(map("".join, outputs))
    return torch.load(folder / "results.pt", weights_only=False)


def assert_is_transformers(result, folder, oracle=None):
    oracle = oracle or tiny.load_oracle(folder)
    assert len(result["completions"]) == len(PROMPTS)
    for completion in result["completions"]:
        expected = tiny.oracle_logits(oracle, completion)
        torch.testing.assert_close(torch.stack(completion.logits), expected, atol=1e-4, rtol=0)
        assert completion.token_ids == expected.argmax(-1).tolist()
    for prompt, scores in zip(PROMPTS, result["prompt_logprobs"], strict=True):
        with torch.no_grad():
            logprobs = oracle(torch.tensor([prompt])).logits[0, :-1].log_softmax(-1)
        assert scores == pytest.approx(
            logprobs[range(len(prompt) - 1), prompt[1:]].tolist(), abs=1e-4
        )
    assert result["tokens_left_on_the_device"]


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("family", [*FAMILIES, "llama", "tied"])
def test_every_family_gives_the_logits_of_transformers(results, folders, family, split):
    assert_is_transformers(results[f"{family} {split}"], folders[family])


@pytest.mark.parametrize("split", SPLITS)
def test_layers_that_differ_are_split_too(results, split):
    assert_is_transformers(results[f"uneven {split}"], None, uneven.oracle())


def test_sharding_does_not_depend_on_one_attention_kernel(results, tiny_llama):
    assert_is_transformers(results["reference"], tiny_llama)


@pytest.mark.parametrize("format", FORMATS)
def test_low_bit_ranks_give_one_process_s_logits(results, tiny_llama, format):
    llm = accel.LLM(tiny_llama, low_bit=format)
    expected = llm.generate(PROMPTS, max_tokens=1, temperature=0, return_logits=True)
    for sharded, whole in zip(results[format]["completions"], expected, strict=True):
        # A sum in another order can tip the rounding of an 8-bit activation.
        error = (sharded.logits[0] - whole.logits[0]).norm() / whole.logits[0].norm()
        assert error < 0.02


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("case", GPU_CASES)
def test_graphs_are_replayed_on_all_ranks_or_on_none(results, tiny_llama, case, split):
    result = results[f"{case} {split}"]
    assert result["replays"] == [case == "graphs"] * 2
    said = [finding.message for finding in result["findings"]]
    assert any("on rank 1, recording failed" in each for each in said) == (case != "graphs")
    assert_is_transformers(result, tiny_llama)


def test_ranks_end_with_the_cache_of_the_one_that_has_least_room(results, tiny_llama):
    result = results["little memory"]
    first, second = result["kv_blocks"]
    assert first == second < result["planned_blocks"]
    assert_is_transformers(result, tiny_llama)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("size", [2, 4])
def test_low_bit_shards_hold_the_unsharded_values(tiny_llama, format, size):
    plan = plan_launch(accel.Settings(tiny_llama, low_bit=format, tensor_parallel_size=size))
    weights = CheckpointWeights(plan.source.checkpoint())

    def values(piece, format):
        return weights.matrix(Matrix((piece,), format)).dequantize()

    for rank in range(size):
        for matrix in plan.for_rank(rank).layout.matrices():
            for piece in matrix.pieces:
                whole = values(piece.whole(piece.module, *piece.shape), matrix.format)
                rows = [row for run in piece.rows for row in run]
                expected = whole[rows, piece.columns.start : piece.columns.stop]
                assert torch.equal(values(piece, matrix.format), expected), piece.module


@pytest.mark.parametrize("family", ["tied", "falcon-40b", "deepseek-v3"])
@pytest.mark.parametrize("low_bit", [None, "sym_int4"])
def test_each_rank_s_planned_bytes_are_those_that_it_reads(folders, family, low_bit):
    sizes = {"tensor_parallel_size": 2, "pipeline_parallel_size": 2}
    plan = plan_launch(accel.Settings(folders[family], low_bit=low_bit, **sizes))
    weights = CheckpointWeights(plan.source.checkpoint())
    for rank, planned in enumerate(plan.ranks):
        tensors = []
        for weight in weights_of(plan.for_rank(rank).layout.ops):
            if isinstance(weight, Matrix):
                tensors += [t for one in weight.each() for t in weights.matrix(one).parts.values()]
            else:
                tensors.append(weights.vector(weight))
        assert sum(tensor.nbytes for tensor in tensors) == planned.memory.weight_bytes
