"""Runs commands as a user would, in a virtual environment that knows nothing of the checkout."""

import json
import os
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = ("The capital of France is", "--raw", "--temperature", "0", "--max-tokens", "2")
_OURS = ("PYTHON", "PYTEST_", "ACCEL_", "TRITON_", "VIRTUAL_ENV")


@dataclass(frozen=True)
class Environment:
    folder: Path

    def run(self, *command, status=0, cwd=None, **variables):
        """Returns stdout."""
        inherited = {name: os.environ[name] for name in os.environ if not name.startswith(_OURS)}
        path = f"{self.folder / 'venv/bin'}{os.pathsep}{os.environ['PATH']}"
        done = subprocess.run(
            list(map(str, command)),
            cwd=cwd or self.folder,
            env={**inherited, "PATH": path, **variables},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, f"{command}\n{done.stdout}\n{done.stderr}"
        return done.stdout

    def accel(self, *arguments, **how):
        return json.loads(self.run(self.folder / "venv/bin/accel", *arguments, "--json", **how))

    def install(self, *sources):
        # Without bytecode for the modules that nothing imports, it takes half the time.
        self.run(
            "pip", "install", "--no-compile", "--constraint", ROOT / "constraints.txt", *sources
        )

    @contextmanager
    def removing(self, *distributions):
        """Leaves the environment without them."""
        try:
            yield self
        finally:
            self.run("pip", "uninstall", "--yes", *distributions)


def codes(result):
    return [finding["code"] for finding in result["findings"]]
