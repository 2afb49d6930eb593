"""Reads SCALE-Sim's topology files: a row for each convolution, or for each matrix product.

The file does not say which layer feeds which. So, as in SCALE-Sim, each has an input and an output of its own.
"""

import csv
import io
import math
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import onnx
from onnx import TensorProto, helper

from workbench.core.errors import InputError, WorkbenchWarning
from workbench.ir.sizes import MAX_DIMENSION
from workbench.model.source import Source
from workbench.model.weights import AbsentWeight, Weight
from workbench.storage.documents import read_bytes
from workbench.storage.keys import as_number, shown, whole_number

# Limit: A SCALE-Sim topology. Refused: Split it.
MAX_FILE_BYTES = 4 * 2**20
# Limit: Layers in a SCALE-Sim topology. Refused: Split it.
MAX_LAYERS = 10_000

_ADVICE = "Split the topology."
# Each column after the layer's name, in SCALE-Sim's order, with the headings that mean it.
_CONVOLUTION = {
    "IFMAP Height": "(ifmap|input)h(eight)?",
    "IFMAP Width": "(ifmap|input)w(idth)?",
    "Filter Height": "(filt(er)?|kernel)h(eight)?",
    "Filter Width": "(filt(er)?|kernel)w(idth)?",
    "Channels": "(num|in|input)?ch(annels?)?",
    "Num Filter": "(num)?filt(ers?)?",
    "Strides": "strides?(h|height)?",
}
_PRODUCT = {"M": "m", "N": "n", "K": "k"}
_GROUPED = re.compile(r"\d{1,3}([,. '\xa0\u202f])\d{3}(\1\d{3})*")
_HEADER_REACH = 100  # Rows and columns in which headings are looked for.
_LEAST_GROUP = 100  # Of the digits after a thousands separator, unless they start with 0.

Row = tuple[int, list[str]]  # With the number of its line.


def read_topology(path: Path) -> Source:
    content = read_bytes(path, MAX_FILE_BYTES, _ADVICE)
    if 0 in content:
        raise InputError(f"{path} is not a SCALE-Sim topology: it is binary, or UTF-16. Save it as CSV in UTF-8.")
    try:
        return _source(_rows(content.decode(errors="replace")), path)
    except (InputError, csv.Error) as error:
        raise InputError(f"{path} is not a usable SCALE-Sim topology: {str(error).rstrip('.')}.") from None


def _rows(text: str) -> list[Row]:
    """Spreadsheets part the cells as their country does, so the separator is the one that gives the widest rows."""
    start = text[: 2**16].splitlines()
    separator = max(";\t,", key=lambda mark: sum(min(line.count(mark), 3) for line in start))
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True, strict=True)
    rows = []
    for cells in reader:
        cells = [cell.strip() for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows.append((reader.line_num, cells))
        if len(rows) > 2 * MAX_LAYERS:  # With room for titles and comments.
            raise InputError(f"it has more than {MAX_LAYERS:,} layers. {_ADVICE}")
    return rows


def _source(rows: list[Row], path: Path) -> Source:
    passed = [line for line, cells in rows if cells[0].startswith("#") and _has_sizes(cells)]
    rows = [row for row in rows if not row[1][0].startswith("#")]
    # Above the layers there may be titles, and last a header. Neither has numbers after its first cell.
    first = next((at for at, (_, cells) in enumerate(rows) if any(map(_is_number, cells[1:][-3:]))), len(rows))
    first = next((at for at, (_, cells) in enumerate(rows[:_HEADER_REACH]) if _headed(cells)), first - 1) + 1
    header, layers = rows[first - 1][1] if first else [], rows[first:]
    if above := [line for line, cells in rows[:first] if _has_sizes(cells)]:
        raise InputError(f"line {above[0]} has a layer's sizes, but stands above the header. Move the header up")
    # SCALE-Sim's own files have a network's name above its layers. In the last row, it is what a cut has left.
    titles = {line for line, cells in layers[:-1] if len(cells) == 1 and not _has_sizes(re.split(r"[\s,;]", cells[0]))}
    layers, passed = [row for row in layers if row[0] not in titles], sorted([*passed, *titles])
    if not layers:
        raise InputError("it has no layers")
    if len(layers) > MAX_LAYERS:
        raise InputError(f"it has more than {MAX_LAYERS:,} layers. {_ADVICE}")
    places = _headed(header) or _by_position(header, layers[0])
    graph, weights, is_sparse = onnx.GraphProto(name="topology"), dict[str, Weight](), False
    for line, cells in layers:
        if cells == header:  # As where two files were joined.
            continue
        try:
            if len(cells) == 1:
                raise InputError(f"{shown(cells[0])} has no sizes in the columns after it")
            name, sizes, rest = _read(cells, places)
            is_sparse |= any(_is_sparse(cell) for cell in rest.values())
            name = name or f"layer{len(graph.node) + 1}"
            _add_layer(graph, weights, name, sizes, _second_stride(rest, header, len(sizes)))
        except InputError as error:
            raise InputError(f"in line {line}, {error}") from None
    if passed:
        lines = ", ".join(map(str, passed[:10])) + " and more" * (len(passed) > 10)
        message = f"In {path}, these lines are taken for titles or comments, and not costed: {lines}."
        warnings.warn(message, WorkbenchWarning, stacklevel=2)
    if is_sparse:
        warnings.warn(f"{path} gives sparse layers, which are costed as dense.", WorkbenchWarning, stacklevel=2)
    return Source(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9), weights)


def _is_number(cell: str) -> bool:
    return not math.isnan(as_number(cell))


def _has_sizes(cells: Sequence[str]) -> bool:
    return sum(map(_is_number, cells)) >= len(_PRODUCT)


def _headed(cells: Sequence[str]) -> dict[str, int] | None:
    """The place of each column, if this is a header that names them all."""
    words = [re.sub("[^a-z]", "", cell.lower()) for cell in cells[:_HEADER_REACH]]
    for layout in _CONVOLUTION, _PRODUCT:
        found = {name: [at for at, x in enumerate(words) if re.fullmatch(form, x)] for name, form in layout.items()}
        if all(found.values()):
            return {name: places[0] for name, places in found.items()}
    return None


def _by_position(header: Sequence[str], first: Row) -> dict[str, int]:
    """SCALE-Sim itself reads no headings, so its users' files have all kinds."""
    count = sum(map(_is_number, first[1][1:]))
    layout = _PRODUCT if count == len(_PRODUCT) else _CONVOLUTION
    if count < len(layout) or (header and len(header) <= len(layout) and len(header) > 1):
        expected = " or ".join(", ".join(columns) for columns in (_CONVOLUTION, _PRODUCT))
        raise InputError(f"after a layer's name, line {first[0]} needs the columns {expected}")
    return {name: place for place, name in enumerate(layout, 1)}


def _read(cells: Sequence[str], places: dict[str, int]) -> tuple[str, list[int], dict[int, str]]:
    """A row's name, its sizes, and by their places the cells after those."""
    sizes = [_size(cells[at] if at < len(cells) else "", name) for name, at in places.items()]
    others = {at: cell for at, cell in enumerate(cells) if at not in places.values() and cell}
    before = [at for at in others if at < min(places.values())] or [at for at in others if not _is_number(others[at])]
    name = others.pop(before[-1]) if before and not _is_ratio(others[before[-1]]) else ""
    return name, sizes, {at: cell for at, cell in others.items() if at > min(places.values())}


def _size(cell: str, column: str) -> int:
    if not cell:
        raise InputError(f"{column} is missing")
    if re.fullmatch(r"0\d\d", cell):
        raise InputError(f"{column} is {cell}, as if a thousands separator had split a number. Write 1024, not 1,024")
    if re.fullmatch(r"\d{1,3}[,.]000", cell):
        raise InputError(f"{column} is {cell}, which may be {cell[:-4]} or {cell[:-4]}000. Write one of those")
    digits = re.sub(r"\D", "", cell) if _GROUPED.fullmatch(cell) else cell.replace(",", ".")
    return whole_number(digits if _is_number(digits) else cell, column, 1, MAX_DIMENSION)


def _is_ratio(cell: str) -> bool:
    """Such as 2:4, which a spreadsheet turns into the time 02:04:00."""
    return bool(re.fullmatch(r"\d{1,9} *: *\d{1,9}(:00)?", cell))


def _is_sparse(cell: str) -> bool:
    return _is_ratio(cell) and len({int(part) for part in cell.split(":")[:2]}) > 1


def _second_stride(rest: dict[int, str], header: Sequence[str], size_count: int) -> int | None:
    """A number after a convolution's stride is the stride along its width. Columns with other headings are notes."""
    stride = None
    for at, cell in _unexplained(rest, header):
        if size_count != len(_CONVOLUTION) or stride is not None or at != size_count + 1:
            raise InputError(f"{shown(cell)} stands in no column that a topology has")
        stride = _size(cell, "The second stride")
    return stride


def _unexplained(rest: dict[int, str], header: Sequence[str]) -> Iterator[tuple[int, str]]:
    for at, cell in rest.items():
        heading = header[at].lower() if at < len(header) else ""
        if "batch" in heading and as_number(cell) != 1:
            raise InputError(f"the batch is {shown(cell)}. Remove that column, and give it as `batch` or with --batch")
        if _is_number(cell) and (not heading or "stride" in heading):
            yield at, cell


def _add_layer(
    graph: onnx.GraphProto, weights: dict[str, Weight], name: str, sizes: Sequence[int], second_stride: int | None
) -> None:
    stem = name if f"{name}.weight" not in weights else f"{name} ({len(graph.node) + 1})"
    attributes: dict[str, Any] = {}
    if len(sizes) == len(_PRODUCT):
        rows, columns, depth = sizes
        operator, shape, weight_shape = "MatMul", [rows, depth], [depth, columns]
    else:
        *sides, filter_height, filter_width, channels, filters, stride = sizes
        kernel, strides = [filter_height, filter_width], [stride, second_stride or stride]
        if any(size > side for size, side in zip(kernel, sides, strict=True)):
            raise InputError(f"the filter of {filter_height} × {filter_width} is larger than the input")
        if second_stride and stride >= _LEAST_GROUP:
            raise InputError(f"a stride is {stride}, as if a comma had split a number. Write 1280, not 1,280")
        # SCALE-Sim rounds the count of windows up, and takes a layer with DP in its name to be depthwise.
        after = [-(side - size) % step for side, size, step in zip(sides, kernel, strides, strict=True)]
        groups = channels if "DP" in name else 1
        operator, shape, weight_shape = "Conv", [channels, *sides], [filters * groups, channels // groups, *kernel]
        attributes = {"kernel_shape": kernel, "strides": strides, "pads": [0, 0, *after], "group": groups}
    x, weight, y = (f"{stem}.{part}" for part in ("input", "weight", "output"))
    graph.input.append(helper.make_tensor_value_info(x, TensorProto.FLOAT, ["batch", *shape]))
    graph.output.append(helper.make_tensor_value_info(y, TensorProto.FLOAT, None))
    graph.node.append(helper.make_node(operator, [x, weight], [y], name, **attributes))
    weights[weight] = AbsentWeight.like(weight, tuple(weight_shape), TensorProto.FLOAT)
