from pathlib import Path

from docs.generator import FOLDER, pages

ROOT = Path(__file__).parents[1]


def test_the_reference_is_what_the_code_gives():
    stored = {path.name: path.read_text("utf-8") for path in FOLDER.iterdir()}
    assert stored == pages(), "Run: python -m docs.generator"


def test_the_manual_stays_short():
    manual = [ROOT / "README.md", *(page for page in ROOT.glob("docs/**/*.md") if page.parent != FOLDER)]
    assert sum(len(page.read_text("utf-8").split()) for page in manual) <= 28_000
