from pathlib import Path

from accel.doctor.catalogue import catalogue
from accel.registry.plugins import load_registry

PAGE = Path(__file__).parents[2] / "docs" / "findings.md"


def test_the_page_of_findings_is_up_to_date():
    command = "python -m accel.doctor.catalogue > docs/findings.md"
    assert PAGE.read_text(encoding="utf-8") == catalogue(load_registry()), f"Run `{command}`."
