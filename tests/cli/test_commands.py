import io
import os
import shutil
import subprocess
import sys

import pytest

from accel.cli.main import COMMANDS

ENDLESS = ("--ignore-eos", "--json")


@pytest.mark.parametrize("name", COMMANDS)
def test_every_help_has_an_example(cli, name):
    outcome = cli(name, "--help")
    assert outcome.status == 0
    example, after = outcome.out.partition("\nExample:\n")[2].splitlines()[:2]
    assert f"accel {name}" in example
    assert not after, "a broken line cannot be pasted"
    listed = outcome.out.partition("\nOptions:")[2].replace(",", " ").split()
    assert {word for word in example.split() if word.startswith("--")} <= set(listed)


@pytest.mark.parametrize("name", ["convert", "verify"])
def test_a_flag_without_effect_is_not_offered_and_gets_a_notice(cli, tiny_llama, tmp_path, name):
    offered = cli(name, "--help").out
    assert "--low-bit" in offered and "--max-model-len" not in offered
    assert "--tensor-parallel-size" not in offered.partition("Generating sample text")[0]
    own = [tmp_path / "out"] if name == "convert" else ["--tokens", 8]
    outcome = cli(name, tiny_llama, *own, "--max-model-len", "4K", "--dtype", "float32")
    assert outcome.status == 0 and "no use for these flags: --max-model-len." in outcome.err


def test_calibration_runs_on_a_forced_kernel(cli, tiny_llama, tmp_path):
    (tmp_path / "text").write_text("Some words to calibrate on. " * 9)
    flags = ["--calibration", tmp_path / "text", "--kernel", "norm=absent", "--json"]
    findings = cli("convert", tiny_llama, tmp_path / "out", *flags).json["findings"]
    assert "absent" in findings[0]["message"] and not (tmp_path / "out").exists()


def test_the_list_of_commands_cuts_no_summary_short(cli):
    assert "..." not in cli("--help").out.partition("Commands:")[2]


@pytest.mark.parametrize(("length", "tokens"), [("0.2k", 200), ("0.125K", 128), ("64", 64)])
def test_flags_as_vllm_spells_them(cli, tiny_llama, length, tokens):
    assert (
        cli("plan", tiny_llama, f"--max_model_len={length}", "--json").json["max_model_len"]
        == tokens
    )


def test_a_variable_disables_a_plugin_in_every_command(cli, monkeypatch):
    monkeypatch.setenv("ACCEL_DISABLE_PLUGIN", "xpu")
    assert [b["name"] for b in cli("devices", "--json").json["backends"]] == ["cuda", "cpu"]


def test_a_reader_that_leaves_during_an_error_causes_no_traceback():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "accel", "explain", "--json"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert (done.returncode, "Traceback" in done.stderr) == (141, False)


def test_devices_lists_every_backend_with_its_devices_or_a_reason(cli):
    backends = {backend["name"]: backend for backend in cli("devices", "--json").json["backends"]}
    assert backends["cpu"]["devices"][0]["label"] == "cpu:0"
    assert all(backend["devices"] or backend["findings"] for backend in backends.values())
    assert all(name in cli("devices").out for name in ("cpu:0", "cuda", "xpu"))


def test_a_flag_beats_a_variable_which_beats_the_file(cli, tiny_llama, tmp_path, monkeypatch):
    config = tmp_path / "accel.yaml"
    config.write_text(f"model: {tiny_llama}\nmax_tokens: 3\nignore_eos: true\nstrict: true\n")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"hello\n")))

    def tokens(*arguments):
        return len(cli("run", *arguments, "--config", config, "--json").json["token_ids"])

    assert tokens() == 3
    monkeypatch.setenv("ACCEL_MAX_TOKENS", "4")
    assert tokens(tiny_llama, "hello") == 4
    assert tokens("--model", tiny_llama, "hello", "--max-tokens", 5, "--no-strict") == 5


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_config_files_as_people_save_them(cli, tiny_llama, tmp_path, encoding):
    config = tmp_path / "accel.yaml"
    lines = [
        "# é",
        "Load-In-Low-Bit: SYM_INT8",
        '--max-tokens: "2"',
        "threads:",
        "batch_size: 4",
    ]
    config.write_bytes("\r\n".join(lines).encode(encoding))
    result = cli("run", tiny_llama, "hello", "--config", config, *ENDLESS).json
    assert (result["format"], len(result["token_ids"])) == ("sym_int8", 2)


@pytest.mark.parametrize(
    "content, words",
    [
        ("seed: 1\nmax_token: 2", ["line 2", "Did you mean max_tokens"]),
        ("low_bit: fp16\nload-in-low-bit: bf16", ["line 2", "second time"]),
        ("seed: 1\nthreads: many", ["line 2", "whole number"]),
        ("tp: 1\ntensor-parallel-size: 2", ["line 2", "second time"]),
        ("seed: 1\nthreads:\xa02", ["line 2", "no-break"]),
        ("seed: 1\0", ["UTF-8"]),
        ("seed: [1", ["not valid YAML"]),
        ("- seed", ["keys and values"]),
    ],
)
def test_a_bad_config_file_names_the_line(cli, tiny_llama, tmp_path, content, words):
    (tmp_path / "accel.yaml").write_text(content)
    outcome = cli("run", tiny_llama, "hello", "--config", tmp_path / "accel.yaml")
    assert (outcome.status, outcome.out) == (2, "")
    assert all(word in outcome.err for word in words)


def test_stdout_holds_the_answer_and_nothing_else(cli, tiny_llama):
    arguments = ("run", tiny_llama, "hello", "--max-tokens", 20, "--seed", 1, "--temperature", 1)
    assert cli(*arguments).out == cli(*arguments, "--json").json["text"] + "\n"


def test_raw_leaves_out_the_chat_template(cli, tiny_llama):
    arguments = ("run", tiny_llama, "hello", "--max-tokens", 1, "--json")
    assert (
        cli(*arguments, "--raw").json["prompt_tokens"] == 5 < cli(*arguments).json["prompt_tokens"]
    )


def test_names_in_errors_are_printed_as_text(cli):
    outcome = cli("run", "/no/[red]such[/red]\x1b[2J", "hello")
    assert "[red]such[/red]\\x1b[2J" in outcome.err


def test_bench_runs_on_dummy_weights_from_a_config_alone(cli, tiny_llama, tmp_path):
    shutil.copy(tiny_llama / "config.json", tmp_path)
    model = ("bench", tmp_path, "--load-format", "dummy", "--low-bit", "sym_int4", "--json")
    result = cli(*model, "--prompt-tokens", 20, "--output-tokens", 8, "--batch-size", 3).json
    assert result["prefill_tokens_per_s"] > 0 and result["decode_tokens_per_s"] > 0
    assert result["context_tokens"] == 25
    assert cli(*model, "--prompt-tokens", 250).codes == ["prompt-too-long"]
