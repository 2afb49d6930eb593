import subprocess
import sys

import pytest

import workbench as wb

# A name that is released stays for ever. Add one here only on purpose.
PUBLIC = """
    load_model Model Builder load_hardware Hardware evaluate accuracy compile simulate execute load_program Result
    sweep load_sweep Study Range Explorer views analyze Analysis simdit_table calibrate
    WorkbenchError InputError InfeasibleError UnsupportedError WorkbenchWarning
""".split()  # noqa: SIM905


def test_the_public_names_are_these():
    assert sorted(wb.__all__) == sorted(PUBLIC) == dir(wb)


@pytest.mark.parametrize("name", PUBLIC)
def test_each_is_there_and_documented(name):
    assert getattr(wb, name).__doc__


def test_the_package_and_the_command_start_without_heavy_imports():
    code = "import sys, workbench.cli; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "onnx", "pandas", "numba", "pydantic", "optuna", "plotly"} & set(loaded)
