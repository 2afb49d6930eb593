"""What is released stays for ever. To add to it on purpose: `python tests/test_public_names.py`, and read the diff."""

import inspect
import subprocess
import sys
from pathlib import Path

import pytest
import typer

import workbench as wb
from workbench import cli
from workbench.cluster.strategy import Strategy
from workbench.core.result import COLUMNS, COUNT_COLUMNS, TABLE_COLUMNS
from workbench.crossbar.program import Program
from workbench.hardware.loading import KINDS
from workbench.precision import AccuracyReport
from workbench.provenance.record import Provenance

SURFACE = Path(__file__).with_name("public_surface.txt")
# Members that have no underscore only because other modules of ours use them.
INTERNAL = {
    "Model": "primitives source",
    "Hardware": "has_area knobs roofline settings model_config model_post_init",
    "Program": "groups image layer_ids macs vector_macs weight_bits pass_times_s "
    "local_memory_bytes global_memory_bytes",
}


def call(name, function):
    """Without annotations, which may be reworded."""
    parameters = inspect.signature(function).parameters.values()
    plain = [each.replace(annotation=each.empty) for each in parameters if each.name not in ("self", "cls")]
    return f"{name}{inspect.Signature(plain)}"


def members(name, kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("workbench")]
    held = {member for base in ours for member in (*vars(base), *inspect.get_annotations(base))}
    for member in sorted(held - set(INTERNAL.get(name, "").split())):
        if not member.startswith("_"):
            found = getattr(kind, member, None)
            yield call(f"{name}.{member}", found) if callable(found) else f"{name}.{member}"


def surface():
    for name in sorted(wb.__all__):
        found = getattr(wb, name)
        if inspect.isfunction(found):
            yield call(name, found)
        elif inspect.isclass(found):
            made_by_users = name in ("Builder", "Explorer", "Range", "Study")
            yield call(name, found) if made_by_users else name
            yield from members(name, found)
    for returned in Program, AccuracyReport, Strategy, Provenance:
        yield from members(returned.__name__, returned)
    yield from (call(f"CrossbarHardware.{name}", getattr(KINDS["crossbar"], name)) for name in ("figures", "macro"))
    for kind, description in sorted(KINDS.items()):
        yield f"fields of {kind}: {' '.join(description.model_fields)}"
    yield from (call(f"views.{name}", getattr(wb.views, name)) for name in wb.views.__all__)
    for name, command in sorted(typer.main.get_command(cli.app).commands.items()):
        flags = sorted(flag for each in command.params for flag in each.opts + each.secondary_opts if flag[0] == "-")
        yield " ".join(["workbench", name, *flags])
    for name, columns in {"metrics": COLUMNS, "analyze": COUNT_COLUMNS, **TABLE_COLUMNS}.items():
        yield f"columns of {name}: {' '.join(columns)}"


def test_the_public_surface_is_the_listed_one():
    assert list(surface()) == SURFACE.read_text("utf-8").splitlines()
    assert dir(wb) == sorted(wb.__all__)


@pytest.mark.parametrize("name", wb.__all__)
def test_each_name_is_documented(name):
    assert getattr(wb, name).__doc__


def test_the_package_and_the_command_start_without_heavy_imports():
    code = "import sys, workbench.cli; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "onnx", "pandas", "numba", "pydantic", "optuna", "plotly"} & set(loaded)


if __name__ == "__main__":
    SURFACE.write_text("".join(f"{line}\n" for line in surface()), "utf-8")
