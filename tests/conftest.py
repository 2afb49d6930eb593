import gc
import os
import shutil
from pathlib import Path

import pytest

# These go first, so that no worker is left with a long file while the other has finished.
LONGEST_FILES = (
    "test_explorer_in_browser.py",
    "test_explorer_jobs_in_browser.py",
    "test_notebooks.py",
    # The next four need few of the kernels that the other worker is compiling meanwhile.
    "test_cluster_strategy.py",
    "test_cluster_calibration.py",
    "test_gradient_rules.py",
    "test_field_directions.py",
    "test_onnx_node_cases.py",
    "test_docs_examples.py",
    "test_whole_networks.py",
    "test_hardware_contract.py",
    "test_sweep_workers.py",
    "test_explorer_state.py",
    "test_model_frameworks.py",
)


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="also run the longest tests, as CI does")


def pytest_configure(config):
    config.addinivalue_line("markers", "thorough: a long test, which runs with --thorough")
    gc.set_threshold(20_000)  # at Python's own threshold, looking for cycles takes 8% of a worker's time


def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.get_closest_marker("thorough") and not config.getoption("thorough"):
            item.add_marker(pytest.mark.skip(reason="long, so it needs --thorough"))
    places = {name: place for place, name in enumerate(LONGEST_FILES)}
    items.sort(key=lambda item: places.get(item.path.name, len(places)))


def pytest_collection_finish():
    # The modules and the tests stay until the end, so the cycle collector need not scan them again and again.
    gc.freeze()


def _missing(reason):
    if os.environ.get("CI", "").lower() == "true":
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def shared():
    """The folder of reference data beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "pimsim-nn").is_dir():
        _missing("needs the reference data in ../shared")
    return folder


@pytest.fixture(scope="session")
def chromium():
    """The path of a Chromium for Playwright to drive."""
    names = (os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None:
        _missing("needs Chromium on PATH, or its path in $CHROMIUM")
    return path
