"""`workbench lab`."""

import os
import shutil
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from workbench.core.errors import InputError
from workbench.storage.files import user_path
from workbench.storage.shipped import LAB_STARTED_IN, shipped_folder

EXPLORER = "explorer.ipynb"


def lab(
    folder: Annotated[Path, Argument(metavar="DIR", help="Where the notebooks live.")] = Path("notebooks"),
    port: Annotated[
        int | None, Option(metavar="N", min=0, max=65535, help="The port. By default 8888, or a free one.")
    ] = None,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the address.")] = False,
) -> None:
    """Open the explorer in JupyterLab.

    Notebooks that DIR lacks are put there, and none is overwritten. The server listens on 127.0.0.1, with Jupyter's
    token on. It starts as root too.
    """
    from workbench.cli import warm_up

    folder = user_path(folder).absolute()
    place_notebooks(folder)
    warm_up.start()
    command = [sys.executable, *jupyter_arguments(folder)]
    command += [f"--port={port}"] * (port is not None) + ["--no-browser"] * no_browser
    # The kernel must be this environment's Python, which Jupyter looks for on PATH and in the user's own folder.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    os.execve(
        sys.executable,
        command,
        os.environ | {"PATH": path, "JUPYTER_PREFER_ENV_PATH": "1", LAB_STARTED_IN: str(Path.cwd())},
    )


def place_notebooks(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for notebook in shipped_folder("notebooks").glob("*.ipynb"):
            if not os.path.lexists(folder / notebook.name):
                shutil.copyfile(notebook, folder / notebook.name)
    except OSError as error:
        raise InputError(f"Cannot put the notebooks in {folder}: {error.strerror}.") from None


def jupyter_arguments(folder: Path) -> list[str]:
    """What follows `python` to serve `folder` on loopback. Jupyter's token stays on."""
    return [
        "-P",  # a file of the user's, such as random.py, must not stand in for a module
        "-m",
        "jupyterlab",
        "--ip=127.0.0.1",
        "--allow-root",
        f"--ServerApp.root_dir={folder}",
        f"--LabApp.default_url=/lab/tree/{EXPLORER}",
        f"--LabApp.extra_labextensions_path={Path(__file__).parents[1] / 'widgets' / 'labextensions'}",
        "--ServerApp.jpserver_extensions=workbench.cli.saving=True",
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
