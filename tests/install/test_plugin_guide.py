"""docs/plugins.md. Its first part is followed to the letter, from an empty folder."""

import json
import re

import pytest

import accel.spi
from tests.install.environment import ROOT
from tests.test_public_surface import PUBLIC_MODULES

PART_1, PART_2 = (ROOT / "docs/plugins.md").read_text().split("\n## Part 2")
#: A fenced block, with the last line of the text before it.
BLOCK = re.compile(r"([^\n]*)\n\n```(\w+)\n(.*?)```(?=\n)", re.DOTALL)


def test_the_second_part_quotes_the_example_that_is_tested():
    blocks = [(lead, body) for lead, language, body in BLOCK.findall(PART_2) if lead[:5] == "From "]
    assert len(blocks) == PART_2.partition("\n## ")[0].count("```") // 2 > 0
    for lead, body in blocks:
        file = ROOT / "examples/accel-rocm/accel_rocm" / re.search("`(.+?)`", lead)[1]
        assert body in file.read_text()


def test_every_public_name_of_the_toolkit_is_in_the_guide():
    for module in set(PUBLIC_MODULES) - {accel, accel.spi}:
        (row,) = (
            line for line in PART_2.splitlines() if line.startswith(f"| `{module.__name__}` ")
        )
        assert set(re.findall(r"`(\w+)[`(]", row)) >= set(module.__all__)


@pytest.mark.wheel
def test_the_first_part(installed, tmp_path):
    printed = {}
    with installed.removing("accel-toy", "pytest"):
        installed.install("pytest")
        for lead, language, body in BLOCK.findall(PART_1):
            if language == "sh":
                for line in body.splitlines():
                    printed[line] = installed.run("sh", "-c", line, cwd=tmp_path)
            elif language == "text":
                assert body in list(printed.values())[-1]
            else:
                path = tmp_path / re.search("`(.+?)`", lead)[1]
                assert path.exists() == lead.startswith("Add to")
                path.parent.mkdir(exist_ok=True)
                with path.open("a") as file:
                    file.write(f"\n{body}")

    assert "toy:0  Toy 1000" in printed["accel devices"]
    # Discovery but for its rules, the reasons, the norm and attention over three caches at two
    # sizes, five models, the replay and both of the collectives.
    assert " 20 passed" in printed["pytest"]
    kernels = json.loads(list(printed.values())[-1])["kernels"]
    assert (kernels["norm"], kernels["attention"]) == ("toy", "toy")
