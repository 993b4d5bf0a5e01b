import re
from pathlib import Path

import pytest

import accel

PAGE = Path(__file__).parents[2] / "docs" / "frameworks.md"
PARTS, OPTIMIZE, PRETRAINED = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)


def test_the_vllm_example_uses_only_public_names():
    source = (PAGE.parents[1] / "examples" / "accel-vllm" / "accel_vllm.py").read_text()
    used = set(re.findall(r"\baccel\.(\w+)", source))
    assert used and used <= set(accel.__all__)


def test_the_parts_example_runs():
    names = {}
    exec(PARTS, names)
    assert names["out"].isfinite().all()


@pytest.mark.full
def test_the_optimize_model_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(OPTIMIZE, {})
    assert "Paris" in capsys.readouterr().out


@pytest.mark.full
def test_the_from_pretrained_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(PRETRAINED, names)
    assert isinstance(names["model"].lm_head, accel.LowBitLinear)
    assert names["model"].num_parameters() == 134_515_008
