import json

import pytest


@pytest.fixture
def doctor(cli, tmp_path):
    """Diagnoses a snapshot, perhaps with a launch script or a model's config."""

    def run(snapshot, *flags, script=None, config=None, as_json=True):
        (tmp_path / "machine.json").write_text(json.dumps(snapshot.to_json()))
        if script:
            (tmp_path / "launch.sh").write_text(script)
            flags += ("--script", tmp_path / "launch.sh")
        if config:
            (tmp_path / "config.json").write_text(json.dumps(config))
            flags += (tmp_path,)
        flags += ("--snapshot", tmp_path / "machine.json", "--disable-plugin", "xpu")
        return cli("doctor", *flags, *["--json"] * as_json)

    return run
