import functools
import json
import os
import signal
from dataclasses import dataclass

import pytest
from hypothesis import settings

# Before anything imports Triton. The tests that compile kernels do so in child processes.
os.environ["TRITON_INTERPRET"] = "1"

# Tests run side by side, and torch's idle threads would spin on the cores that the others need.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

# A shell's background jobs ignore Ctrl-C, and so would every process that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Property tests are seeded and untimed, so that they pass or fail alike on every machine.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def no_settings_from_the_shell(monkeypatch):
    for name in [name for name in os.environ if name.startswith("ACCEL_")]:
        monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def no_timings_from_other_runs(monkeypatch, tmp_path_factory):
    folder = functools.cache(lambda: tmp_path_factory.mktemp("timings"))
    monkeypatch.setattr("accel.registry.timings.cache_folder", folder)


@pytest.fixture(scope="session")
def tiny_llama(tmp_path_factory):
    """The folder of a small seeded Llama that transformers wrote. Do not change it."""
    from tests.tiny import save_llama

    return save_llama(tmp_path_factory.mktemp("tiny-llama"))


@pytest.fixture(scope="session")
def tiny_agent(tmp_path_factory):
    """Likewise, with tokens and a chat template for reasoning and tool calls."""
    from tests.text.families import FAMILIES
    from tests.tiny import byte_tokenizer, save_llama

    family, tokenizer = FAMILIES["hermes"], byte_tokenizer()
    tokenizer.add_tokens(family.tags.split())
    sizes = {"vocab_size": tokenizer.get_vocab_size(), "max_position_embeddings": 2048}
    folder = save_llama(tmp_path_factory.mktemp("tiny-agent"), **sizes)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(family.template)
    return folder


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def codes(self):
        return [finding["code"] for finding in self.json["findings"]]


@pytest.fixture
def cli(capsys):
    """Runs `accel` in this process."""
    from accel.cli.main import main

    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        return Outcome(status, *capsys.readouterr())

    return run
