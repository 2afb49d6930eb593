"""Lays out a reference page: the benchmarks' docstrings around the tables last measured.

The docstrings are read from the source, as importing a benchmark is slow and may need an extra. The tables are stored
nowhere but on the pages.
"""

import ast
from collections.abc import Mapping

from benchmarks import _tables


def _part(name: str) -> str:
    module, _, function = name.partition(".")
    tree = ast.parse((_tables.ROOT / f"benchmarks/{module}.py").read_bytes())
    functions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
    if not (text := ast.get_docstring(functions[function] if function else tree)):
        raise ValueError(f"benchmarks.{name} needs a docstring, which is its text on the page.")
    (tables,) = (x.value for x in tree.body if isinstance(x, ast.Assign) and ast.unparse(x.targets[0]) == "TABLES")
    if function not in (node.id for node in ast.walk(tables) if isinstance(node, ast.Name)):
        return text
    above, _, below = text.partition("\n\n")
    return f"{above}\n\n{_tables.place(name)}\n\n{below}".rstrip()


def sections(layout: Mapping[str, str]) -> str:
    """`layout` gives each heading's parts, between spaces. A part is `module` or `module.function`, for its docstring.

    If the function makes a table, that stands after the docstring's first paragraph.
    """
    blocks = []
    for heading, parts in layout.items():
        blocks += [heading, *map(_part, parts.split())]
    return "\n\n".join(blocks)


def benchmarks(layout: Mapping[str, str]) -> str:
    """A table of the names that measure each section again."""
    rows = []
    for heading, parts in layout.items():
        if heading.startswith("## "):
            title, modules = heading.removeprefix("## "), dict.fromkeys(x.partition(".")[0] for x in parts.split())
            anchor = title.lower().replace("`", "").replace(" ", "-")
            rows.append([f"[{title}](#{anchor})", ", ".join(f"`{module}`" for module in modules)])
    return _tables.table(["Section", "Benchmarks"], rows)
