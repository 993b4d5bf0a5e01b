"""The manual's commands, links and tables, against the command line and the other pages."""

import importlib
import re
import shlex
from pathlib import Path

import pytest
import typer

from accel.cli.main import build_app
from accel.cli.own_launch import parsed_options
from accel.validation.snapshot import save_snapshot
from tests.cuda import machines as nvidia
from tests.models.real_sizes import PUBLISHED
from tests.models.test_hybrids import PUBLISHED as HYBRIDS
from tests.planning.configs import save_config
from tests.xpu import machines as intel

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
SHAPES = {
    "Qwen/Qwen3.5-4B": HYBRIDS["qwen3.5-4b"][0],
    "Qwen/Qwen3.6-27B": HYBRIDS["qwen3.6-27b"][0],
    "Qwen/Qwen3.6-35B-A3B": HYBRIDS["qwen3.6-35b-a3b"][0],
    "google/gemma-4-E4B-it": PUBLISHED["gemma-4-e4b"],
    "google/gemma-4-26B-A4B-it": PUBLISHED["gemma-4-26b-a4b"],
}
MACHINES = {
    "arc.md": lambda cards: intel.machine(*[intel.B580] * cards),
    "nvidia.md": lambda cards: nvidia.machine(*[nvidia.RTX_5070] * cards),
}


def commands(text):
    """The arguments of each `accel` line in the shell blocks."""
    blocks = [body for language, body in FENCED.findall(text) if language == "sh"]
    lines = "".join(blocks).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("accel ")]


def section(page, heading):
    return (ROOT / page).read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]


def table(text):
    """The header and the rows of the one table in the text."""
    header, _, *rows = re.findall(r"(?m)^\|(.*)\|$", text)
    return [[cell.strip(" `") for cell in row.split("|")] for row in (header, *rows)]


@pytest.fixture
def published(tmp_path, monkeypatch):
    """Each hub name is a folder with that model's config, so nothing is downloaded."""
    monkeypatch.chdir(tmp_path)
    for name, config in SHAPES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        save_config(tmp_path / name, config)


def test_every_command_parses():
    found = [arguments for page in PAGES for arguments in commands(page.read_text())]
    assert found
    for name, *flags in found:
        if hasattr(importlib.import_module(f"accel.cli.{name}").command, "__wrapped__"):
            parsed_options([name, *flags], {})
        else:
            typer.main.get_command(build_app([name])).commands[name].make_context(name, flags)


@pytest.mark.parametrize("page", MACHINES)
def test_a_task_pages_launches_have_no_blocker(page, cli, published):
    found = commands((ROOT / "docs" / page).read_text())
    launches = [each for each in found if each[0] == "doctor" or SHAPES.keys() & set(each)]
    assert {name for name, *_ in launches} == {"doctor", "plan", "run", "serve"}
    for name, *flags in launches:
        if name == "run":
            del flags[1]  # the prompt
        cards = 2 if "--tensor-parallel-size" in flags else 1
        save_snapshot(MACHINES[page](cards), Path("machine.json"))
        result = cli("doctor", *flags, "--snapshot", "machine.json", "--json").json
        assert result["ok"] and result["complete"], (flags, result["findings"])
        assert result["model"] or name == "doctor"


def test_what_fits_is_what_plan_says(cli, published):
    text = section("docs/models.md", "What fits on one card")
    [command] = commands(text)
    (_, *sizes), *rows = table(text)
    for model, *cells in rows:
        for size, cell in zip(sizes, cells, strict=True):
            given = {"Qwen/Qwen3.6-35B-A3B": model, "1x12GiB": size}
            plan = cli(*(given.get(word, word) for word in command), "--json").json
            fits = "yes" if plan["fits"] else "no"
            assert cell == (f"{plan['host_bytes'] / 2**30:.1f} GiB" if plan["n_cpu_moe"] else fits)


def test_the_readmes_speeds_are_those_of_the_performance_page():
    measured = [
        [speed, *re.findall(r"\*\*(.+?)\*\*", " ".join(peers))]
        for _, speed, *peers in table(section("docs/performance.md", "Speed"))
    ]
    _, *rows = table(section("README.md", "Speed and quality"))
    assert rows
    for _, *cells in rows:
        figures = [cell.removesuffix("x") for cell in cells]
        assert figures[:3] in measured and figures[3:] in measured


def test_every_link_and_anchor_exists():
    prose = {page: FENCED.sub("", page.read_text()) for page in PAGES}
    broken = []
    for page, text in prose.items():
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", text):
            target = (page.parent / file).resolve() if file else page
            headings = re.findall(r"(?m)^#+ (.*)", prose.get(target, "").lower())
            anchors = [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
            if not target.exists() or anchor not in ("", *anchors):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert not broken
    assert all(
        f"](docs/{page.name})" in prose[ROOT / "README.md"] for page in ROOT.glob("docs/*.md")
    )
