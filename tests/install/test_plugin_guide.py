"""docs/plugins.md, followed to the letter from an empty folder."""

import json
import re

import pytest

from tests.install.environment import ROOT

pytestmark = pytest.mark.wheel

#: A fenced block, with the last line of the text before it.
BLOCK = re.compile(r"([^\n]*)\n\n```(\w+)\n(.*?)```(?=\n)", re.DOTALL)


def test_the_guide(installed, tmp_path):
    printed = {}
    with installed.removing("accel-toy", "pytest"):
        installed.install("pytest")
        for lead, language, body in BLOCK.findall((ROOT / "docs/plugins.md").read_text()):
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
    # Discovery but for its rules, the reasons, the kernel, four models and both of the collectives.
    assert " 11 passed" in printed["pytest"]
    assert json.loads(list(printed.values())[-1])["kernels"]["norm"] == "toy"
