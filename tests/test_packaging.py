"""What an installed copy holds and asks for."""

import ast
import json
import os
import re
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from hatchling.builders.sdist import SdistBuilder
from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The files of a wheel that was built from the source archive."""
    folder = tmp_path_factory.mktemp("build")
    (archive,) = SdistBuilder(str(ROOT)).build(directory=str(folder), versions=["standard"])
    with tarfile.open(archive) as source:
        for member in source:
            (path := folder / "source" / member.name.partition("/")[2]).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(source.extractfile(member).read())
    (wheel,) = WheelBuilder(str(folder / "source")).build(directory=str(folder), versions=["standard"])
    with zipfile.ZipFile(wheel) as files:
        files.extractall(folder / "mes paquets é")
    return folder / "mes paquets é"


def test_the_wheel_holds_the_package_its_scripts_the_presets_and_the_notebooks(installed):
    patterns = [f"workbench/**/*.{suffix}" for suffix in ("py", "js", "json", "css")]
    for pattern in [*patterns, "hw_presets/*.yaml", "notebooks/*.ipynb"]:
        names = [str(path.relative_to(ROOT)).removeprefix("workbench/") for path in ROOT.glob(pattern)]
        assert names and not [name for name in names if not (installed / "workbench" / name).is_file()]
    assert {path.name.partition("-")[0] for path in installed.iterdir()} == {"workbench"}


def test_the_wheel_runs_outside_the_checkout(installed, tmp_path):
    code = (
        "import pathlib, workbench.cli, workbench.widgets; print(workbench.__file__);"
        "workbench.cli.lab.place_notebooks(pathlib.Path());"
        "workbench.cli.main('sweep lenet --hw systolic-16 --vary array_size=8,16 --out swept --json'.split())"
    )
    environment = os.environ | {"PYTHONPATH": str(installed)}
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment, encoding="utf-8")
    location, document = output.splitlines()
    assert Path(location).is_relative_to(installed)
    assert [row["status"] for row in json.loads(document)["results"]] == ["ok", "ok"]
    assert (tmp_path / "explorer.ipynb").is_file()


def test_every_imported_package_is_declared():
    def names(requirements):
        return {re.match(r"[\w-]+", requirement)[0].lower() for requirement in requirements}

    extras = PROJECT["optional-dependencies"]
    optional = names(requirement for extra in extras if extra != "dev" for requirement in extras[extra])
    required, providers = names(PROJECT["dependencies"]), packages_distributions()
    for path in ROOT.glob("workbench/**/*.py"):
        tree = ast.parse(path.read_bytes())
        for node in ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                module = (node.names[0].name if isinstance(node, ast.Import) else node.module).partition(".")[0]
                allowed = required if node in tree.body else required | optional
                if module not in ("workbench", *sys.stdlib_module_names):
                    assert names(providers.get(module, [module])) & allowed, f"{path} imports {module}"


def test_nothing_leads_pip_to_the_other_project_of_this_name():
    """An extra is safe only with a place to get it from, as in `workbench[torch] @ git+...`."""
    by_name = re.compile(r"workbench\[[^\]]*\](?! @ )|pip install( -\S+)* ['\"]?workbench(?![-/]|(\[.*\])? @ )")
    patterns = ("README.md", "pyproject.toml", "docs/*.md", "notebooks/*.ipynb", "workbench/**/*.py")
    paths = [path for pattern in patterns for path in ROOT.glob(pattern)]
    assert not [str(path.relative_to(ROOT)) for path in paths if by_name.search(path.read_text("utf-8"))]
