"""A Jupyter server extension with which saving leaves a notebook's file as it is, unless its user has changed it.

JupyterLab saves by itself. It would write this Python's version, and the id of a widget that dies with the kernel, into
notebooks that a clone has under version control.
"""

import contextlib
from typing import Any

import nbformat

# The cell of explorer.ipynb, and that of earlier releases' copies. The browser's extension brings its output back.
STARTERS = tuple(f"import workbench as wb\n\nwb.Explorer({start})" for start in ('"resnet18", "digital-cim"', ""))


def _load_jupyter_server_extension(server: Any) -> None:
    server.contents_manager.register_pre_save_hook(keep_unchanged)


def keep_unchanged(model: dict[str, Any], path: str, contents_manager: Any, **_: Any) -> None:
    if model.get("type") == "notebook" and model.get("content"):
        with contextlib.suppress(OSError, ValueError):  # a new file, or a damaged one
            stored = nbformat.read(contents_manager._get_os_path(path), nbformat.NO_CONVERT)
            if _substance(stored) == _substance(model["content"]):
                model["content"] = stored


def _substance(notebook: dict[str, Any]) -> Any:
    metadata = {key: value for key, value in notebook.get("metadata", {}).items() if key != "language_info"}
    metadata["kernelspec"] = metadata.get("kernelspec", {}).get("name")
    cells = []
    for cell in notebook.get("cells", []):
        source = "".join(cell["source"])
        passing = ("id", "outputs", "execution_count") if source in STARTERS else ("id",)
        own = {key: value for key, value in cell["metadata"].items() if key != "trusted"}
        cells.append({key: cell[key] for key in cell if key not in passing} | {"source": source, "metadata": own})
    while cells and not cells[-1]["source"]:  # Shift+Enter adds one after the last
        cells.pop()
    return metadata, cells
