from pathlib import Path

from workbench.hardware.loading import KINDS
from workbench.hardware.reference import field_tables

ROOT = Path(__file__).parents[2]


def test_the_reference_lists_the_present_fields():
    page = (ROOT / "docs/hardware.md").read_text(encoding="utf-8")
    assert all(field_tables(description) in page for description in KINDS.values())
