"""SmolLM2-135M in float32 gives one process's tokens, however it is split and started."""

import json
import os
import socket

import pytest

import accel
from tests import tiny
from tests.distributed.processes import free_port, listening_addresses, python
from tests.serve.servers import NAME, Endpoint

PROMPTS = ["The capital of France is", "def fibonacci(n):", "One, two, three, " * 12]
GREEDY = {"max_tokens": 12, "temperature": 0, "ignore_eos": True}
EXACT = {"dtype": "float32", "strict": True, "max_model_len": 256}
FLAGS = ["--dtype", "float32", "--strict", "--max-model-len", 256, "--json"]
RUN = ["run", tiny.SMOL, PROMPTS[0], *FLAGS, "--raw", "--temperature", 0, "--max-tokens", 12]
TWO_STAGES = ["--pipeline-parallel-size", 2]
ON_RAY = ["--distributed-executor-backend", "ray"]
LOOPBACK_HEX = "0100007F"


@pytest.fixture(scope="module")
def expected():
    with accel.LLM(tiny.SMOL, **EXACT) as llm:
        return [completion.token_ids for completion in llm.generate(PROMPTS, **GREEDY)]


@pytest.fixture(autouse=True)
def no_cluster_but_our_own(monkeypatch, tmp_path_factory):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    # Short, because Ray puts sockets there.
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path_factory.getbasetemp().parent))


def torchrun(*arguments, ranks=2):
    rendezvous = ["--master-addr", "127.0.0.1", "--master-port", free_port()]
    return python("-m", "torch.distributed.run", "--nproc-per-node", ranks, *rendezvous, *arguments)


def result_of(process):
    out, err = process.communicate(timeout=300)
    assert process.returncode == 0, err
    assert "Traceback" not in err
    return json.loads(out), err


def test_three_ranks_split_each_matrix_from_a_script_with_no_main_guard(expected, descendants):
    script = (
        f"import accel, sys\n"
        f"llm = accel.LLM({tiny.SMOL!r}, tensor_parallel_size=3, **{EXACT})\n"
        f"print([each.token_ids for each in llm.generate({PROMPTS}, **{GREEDY})])\n"
        f"assert 'torch' not in sys.modules\n"
    )
    assert result_of(python("-c", script))[0] == expected


def test_two_stages_keep_two_batches_in_flight_and_go_on_after_an_interrupt(expected, descendants):
    before = listening_addresses(os.getpid())
    with accel.LLM(tiny.SMOL, pipeline_parallel_size=2, max_num_batched_tokens=16, **EXACT) as llm:
        workers, in_flight = llm.engine.executor, []
        submit = workers.submit

        def watched_submit(chunks):
            in_flight.append(len(llm.engine.scheduler.in_flight))
            if len(in_flight) == 3:
                raise KeyboardInterrupt
            return submit(chunks)

        workers.submit = watched_submit
        with pytest.raises(KeyboardInterrupt):
            llm.generate(PROMPTS[::-1], **GREEDY)
        assert [each.token_ids for each in llm.generate(PROMPTS, **GREEDY)] == expected
        assert max(in_flight) == 2

        (scored,) = llm.generate(PROMPTS[0], return_logits=True, logprobs=2, **GREEDY)
        assert [int(logits.argmax()) for logits in scored.logits] == expected[0]
        assert len(scored.logprobs) == len(expected[0])
        assert [finding.code for finding in llm.findings] == ["device-chosen"]
        assert llm.memory == llm.plan.memory

        listening = [
            a for pid in (os.getpid(), *descendants.workers()) for a in listening_addresses(pid)
        ]
        assert sorted(listening) == sorted(
            [*before, *[LOOPBACK_HEX] * (len(listening) - len(before))]
        )
        assert len(listening) > len(before)
    assert descendants.workers() == []


def test_both_splits_together(expected, descendants, cli):
    outcome = cli(*RUN, "--tensor-parallel-size", 3, *TWO_STAGES)
    assert outcome.json["token_ids"] == expected[0]
    planned = cli("plan", tiny.SMOL, *FLAGS, "--tensor-parallel-size", 3, *TWO_STAGES).json
    assert [(rank["layers"], rank["weight_bytes"]) for rank in outcome.json["ranks"]] == [
        (stage["layers"], rank["weight_bytes"])
        for stage in planned["stages"]
        for rank in stage["ranks"]
    ]


def test_under_torchrun_only_rank_0_prints(expected, descendants):
    result, err = result_of(torchrun("-m", "accel", *RUN, *TWO_STAGES))
    assert result["token_ids"] == expected[0]
    assert err.count("device-chosen") == 1


def test_on_a_ray_cluster_of_its_own(expected, descendants):
    result, _ = result_of(python("-m", "accel", *RUN, *TWO_STAGES, *ON_RAY))
    assert result["token_ids"] == expected[0]


@pytest.mark.full
def test_on_a_running_ray_cluster_which_is_left_running(tiny_llama, descendants):
    script = f"""
import json, os, signal, ray, accel
from accel.distributed.ray_cluster import kept_private
with kept_private():
    ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=80 * 2**20)
said = []
for size, seconds in ((2, 120), (4, 600), (2, 1)):
    if seconds == 1:
        taken = ray.util.placement_group([{{"CPU": 1}}])
        assert taken.wait(60)
    try:
        llm = accel.LLM({str(tiny_llama)!r}, tensor_parallel_size=size, join_timeout=seconds,
                        distributed_executor_backend="ray")
        said.append(llm.generate([[1, 2, 3]], **{GREEDY})[0].token_ids)
        os.kill(llm.engine.executor.usage()[1].pid, signal.SIGKILL)
        llm.generate([[1, 2, 3]], max_tokens=200, ignore_eos=True)
    except accel.AccelError as error:
        said.append([error.findings[0].code, error.findings[0].message])
print(json.dumps([*said, ray.is_initialized()]))
"""
    (tokens, killed, too_many, taken, is_running), _ = result_of(python("-c", script))
    assert tokens == accel.LLM(tiny_llama).generate([[1, 2, 3]], **GREEDY)[0].token_ids
    assert killed[0] == "worker-failed"
    assert killed[1].startswith(f"Rank 1 on {socket.gethostname()}")
    assert too_many[0] == taken[0] == "too-few-devices"
    assert "The Ray cluster has 2" in too_many[1]
    assert "After 1 s" in taken[1]
    assert is_running


@pytest.mark.parametrize(
    ("variable", "started", "address"),
    [
        ("", None, "local"),
        ("local", "127.0.0.1:1", "local"),
        ("", "127.0.0.1:1", "127.0.0.1:1"),
        ("127.0.0.1:2", "127.0.0.1:1", "127.0.0.1:2"),
    ],
)
def test_any_ray_cluster_that_it_starts_is_private(monkeypatch, variable, started, address):
    from accel.distributed import ray_cluster

    calls = []

    def init(address=None, **options):
        calls.append((address, options.get("include_dashboard") is False))
        raise ConnectionError("no further")

    monkeypatch.setenv("RAY_ADDRESS", variable)
    monkeypatch.setattr(ray_cluster.services, "find_bootstrap_address", lambda folder: started)
    monkeypatch.setattr(ray_cluster.ray, "init", init)
    with pytest.raises(accel.LaunchError, match="no further"):
        ray_cluster.connect(object(), 2)
    assert calls == [(address, address == "local")]


def launch(launcher, *arguments):
    if launcher == "torchrun":
        return torchrun("-m", "accel", *arguments, *TWO_STAGES)
    return python(
        "-m", "accel", *arguments, *TWO_STAGES, "--distributed-executor-backend", launcher
    )


@pytest.mark.full
@pytest.mark.parametrize("launcher", ["mp", "torchrun", "ray"])
def test_bench_under_each_launcher(tiny_llama, descendants, launcher):
    result, _ = result_of(launch(launcher, "bench", tiny_llama, "--json", "--prompt-tokens", 8))
    assert result["decode_tokens_per_s"] > 0
    assert len(result["ranks"]) == 2


@pytest.mark.full
@pytest.mark.filterwarnings("ignore:deprecated$:DeprecationWarning")
@pytest.mark.parametrize("launcher", ["mp", "torchrun", "ray"])
def test_serve_under_each_launcher_answers_and_drains(tmp_path, descendants, launcher):
    model, port = tiny.save_llama(tmp_path, max_position_embeddings=2048), free_port()
    process = launch(launcher, "serve", model, "--port", port, "--served-model-name", NAME)
    assert any(line.startswith("Serving") for line in process.stderr)
    server = Endpoint(f"http://127.0.0.1:{port}")
    with server.client:
        text = server.complete("abc", max_tokens=5, temperature=0).choices[0].text
        assert text == accel.LLM(model).generate("abc", max_tokens=5, temperature=0)[0].text
        stream = server.chat(max_tokens=600, logit_bias={"64": 100}, stream=True)
        process.terminate()
        assert "".join(chunk.choices[0].delta.content for chunk in stream) == "a" * 600
    assert "worker-failed" not in process.communicate(timeout=60)[1]
