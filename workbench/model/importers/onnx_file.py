"""Reads ONNX files and protos into a `Source`."""

from __future__ import annotations

import math
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from copy import deepcopy
from graphlib import CycleError, TopologicalSorter
from itertools import islice
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from workbench.core.errors import InputError, WorkbenchWarning
from workbench.model.control.hoisting import hoist_from_subgraphs, rename_reads
from workbench.model.importers import folded, functions, weightless
from workbench.model.lowering import MAX_TENSOR_ELEMENTS
from workbench.model.operators.table import FLOAT_TYPES
from workbench.model.rebatching import with_batch_found
from workbench.model.source import (
    MAX_FILE_BYTES,
    MAX_NODES,
    SIZE_KEY,
    Source,
    attribute_of,
    default_opset,
    every_node,
    live_nodes,
    names_used,
    set_nodes,
    subgraphs,
)
from workbench.model.weights import AbsentWeight, ExternalWeight, FilledWeight, StoredWeight, Weight
from workbench.storage.documents import enough_memory
from workbench.storage.keys import whole_number

_EXTERNAL_ADVICE = "Export it with external weight files, which are read only when they are needed."
_FOREIGN_HEADERS = {
    b"PK\x03\x04": "a zip archive, such as a PyTorch or Keras checkpoint. Load it in its framework and pass the model",
    b"\x89HDF": "an HDF5 file. Load it in Keras and pass the model",
    b"\x1f\x8b": "compressed with gzip. Decompress it first",
    b"version https://git-lfs": "a Git LFS pointer. Fetch the real file with `git lfs pull`",
}


def read_file(path: Path, weight_inputs: Sequence[str] | None = None) -> Source:
    with enough_memory(path, _EXTERNAL_ADVICE):
        return read_proto(_parsed(path), path, weight_inputs)


def _parsed(path: Path) -> onnx.ModelProto:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is over ONNX's limit of 2 GiB. Export it with external weight files.")
        if not path.is_file() and not path.is_dir():
            raise InputError(f"{path} is a pipe or a device. Save the model as a file.")
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the model {path}: {error.strerror}.") from None
    if not data:
        raise InputError(f"{path} is empty, not an ONNX model.")
    for header, what in _FOREIGN_HEADERS.items():
        if data.startswith(header):
            raise InputError(f"{path} is not an ONNX model: it is {what}.")
    try:
        return onnx.ModelProto.FromString(data)
    except DecodeError as error:
        if "alloc" in str(error):  # How protobuf says that memory ran out.
            raise MemoryError from None
        # Every exporter starts with the IR version, field 1.
        cause = "is truncated or corrupt: it is not a whole" if data[0] == 0x08 else "is not an"
        raise InputError(f"{path} {cause} ONNX model.") from None


def read_proto(proto: onnx.ModelProto, path: Path | None = None, weight_inputs: Sequence[str] | None = None) -> Source:
    """Copies what inference needs. External weights are looked for beside `path`."""
    declared = None if weight_inputs is None else weightless.inputs_matching(proto.graph, weight_inputs)
    try:
        return with_batch_found(_simplified(_original(proto, path), proto, declared))
    except InputError as error:
        raise InputError(f"{path or 'The model'} is not a usable ONNX model: {str(error).rstrip('.')}.") from None


def _original(proto: onnx.ModelProto, path: Path | None) -> Source:
    """The nodes that the outputs need and the functions, as the user wrote them, with nothing left on the disk."""
    _check_header(proto)
    graph = proto.graph
    stored = {tensor.name: tensor for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in stored]
    dropped = weightless.dropped_initializers(graph)
    nodes = live_nodes(graph, {*stored, *dropped, *(value.name for value in inputs)})
    used = names_used(nodes, graph)
    weights = {name: _weight(tensor, path) for name, tensor in stored.items() if name in used}
    absent = [stored[name] for name, weight in weights.items() if isinstance(weight, AbsentWeight)]
    for value in inputs:
        if not value.type.tensor_type.HasField("shape"):
            raise InputError(f"input {value.name!r} is not a tensor of known rank")
    weights |= {name: weight for name, weight in dropped.items() if name in used}

    kept = onnx.ModelProto(ir_version=max(proto.ir_version, 4), opset_import=proto.opset_import)
    kept.functions.extend(proto.functions)
    kept.graph.name = graph.name or "model"
    kept.graph.input.extend(inputs)
    kept.graph.output.extend(graph.output)
    kept.graph.node.extend(nodes)
    absent += _lift_absent(kept.graph, weights, path)
    if absent:
        missing = {_location(tensor) for tensor in absent} - {""}
        cause = f"The weight file {min(missing)!r} is not beside" if missing else "There are weights without data in"
        warnings.warn(f"{cause} the model, which can be costed but not verified.", WorkbenchWarning, stacklevel=2)
    for node in every_node(kept):
        node.ClearField("metadata_props")  # Exporters put their users' source paths here.
        node.ClearField("doc_string")
        # An empty name at the end means the same as none, but onnxruntime crashes on some. Split counts its parts.
        while len(node.output) > 1 and not node.output[-1] and node.op_type != "Split":
            del node.output[-1]
        for tensor in filter(onnx.external_data_helper.uses_external_data, _tensors_in(node)):
            if isinstance(weight := _weight(tensor, path), AbsentWeight):
                raise InputError(f"its data file {_location(tensor)!r} is missing")
            tensor.CopyFrom(onnx.numpy_helper.from_array(weight.load(), tensor.name))
    rename_reads(kept.graph, constants := folded.constant_names(graph))
    return Source(kept, {constants.get(name, name): weight for name, weight in weights.items()})


def _lift_absent(graph: onnx.GraphProto, weights: dict[str, Weight], path: Path | None) -> list[onnx.TensorProto]:
    """Moves the constants and inner initializers that have no data to the `weights`, and returns them."""
    lifted = []

    def is_lifted(name: str, tensor: onnx.TensorProto) -> bool:
        if _has_data(tensor) or not isinstance(weight := _weight(tensor, path), AbsentWeight):
            return False
        if weights.setdefault(name, AbsentWeight.like(name, weight.shape, weight.element_type)).shape != weight.shape:
            raise InputError(f"two weights without data are called {name!r}")
        lifted.append(deepcopy(tensor))
        return True

    for part in [graph, *(inner for node in every_node(graph) for inner in subgraphs(node))][::-1]:
        for index in reversed(range(len(part.initializer))):
            if is_lifted(part.initializer[index].name, part.initializer[index]):
                del part.initializer[index]
        for index, node in reversed(list(enumerate(part.node))):
            if node.op_type == "Constant" and any(is_lifted(y, x) for y in node.output for x in _tensors_in(node)):
                del part.node[index]
    return lifted


def _has_data(tensor: onnx.TensorProto) -> bool:
    """In the model's own file."""
    if onnx.external_data_helper.uses_external_data(tensor):
        return False
    lists = (tensor.float_data, tensor.int32_data, tensor.int64_data, tensor.double_data, tensor.uint64_data)
    return any(lists) or bool(tensor.string_data or not math.prod(tensor.dims) or tensor.raw_data)


def _simplified(original: Source, file: onnx.ModelProto, declared: set[str] | None) -> Source:
    """One flat graph, with every weight among the weights. `declared` names those that the file has as inputs."""
    proto, weights = onnx.ModelProto(), dict(original.weights)
    proto.CopyFrom(original.proto)
    graph = proto.graph
    if proto.functions:
        functions.inline(proto, weights)
        set_nodes(graph, live_nodes(graph, {*weights, *(value.name for value in graph.input)}))
        used = names_used(graph.node, graph)
        weights = {name: weight for name, weight in weights.items() if name in used}
    weights |= weightless.take_weight_inputs(graph, declared)
    weights |= {tensor.name: _weight(tensor, None) for tensor in hoist_from_subgraphs(graph, weights)}
    _hoist_weights(graph, weights)
    sizes = {
        entry.key.removeprefix(SIZE_KEY): whole_number(entry.value, entry.key, 0)
        for entry in file.metadata_props
        if str(entry.key).startswith(SIZE_KEY)
    }
    if not any(isinstance(weight, AbsentWeight) for weight in weights.values()):
        return Source(proto, weights, sizes, original=original)
    weightless.restore_shapes(graph, weights, weightless.described_shapes(file.graph))
    weightless.leave_training_mode(graph)
    return Source(proto, weights, sizes)


def _hoist_weights(graph: onnx.GraphProto, weights: dict[str, Weight]) -> None:
    """Some files keep their weights in Constant or ConstantOfShape nodes. As weights they are counted and learnt."""
    makers = {node.output[0]: node for node in graph.node if node.op_type in ("Constant", "ConstantOfShape")}
    products = [node for node in every_node(graph) if node.op_type in ("Conv", "Gemm", "MatMul")]
    read = [name for node in products for name in node.input[1:2]]
    # Where most products read initializers, constant nodes are only constants.
    if sum(name in makers for name in read) <= sum(name in weights for name in read):
        return
    kinds = {makers[name].op_type for name in read if name in makers}
    for name, node in makers.items():
        tensor = attribute_of(node, "value")
        if node.op_type not in kinds or tensor is None or tensor.data_type not in FLOAT_TYPES or not tensor.dims:
            continue
        if node.op_type == "Constant":
            weights[name] = _weight(tensor, None)
        elif isinstance(shape := weights.get(node.input[0] if node.input else ""), StoredWeight):
            sizes, value = tuple(map(int, shape.values.ravel())), _weight(tensor, None).load()
            # Otherwise lowering says what is wrong with the node.
            if value.size == 1 and min(sizes, default=0) > 0 and math.prod(sizes) <= MAX_TENSOR_ELEMENTS:
                weights[name] = FilledWeight(sizes, tensor.data_type, float(value.item()))
    set_nodes(graph, (node for node in graph.node if node.output[0] not in weights))
    used = names_used(graph.node, graph)
    for name in weights.keys() - used:
        del weights[name]


def _check_header(proto: onnx.ModelProto) -> None:
    if not proto.graph.output:
        raise InputError("it has no graph with outputs, so it is truncated or another kind of file")
    if not proto.opset_import:
        raise InputError("it names no opset, so it may be truncated")
    if _node_count(proto) > MAX_NODES:
        raise InputError(
            f"it has more than {MAX_NODES:,} nodes, with those of its functions and subgraphs; export a part of it"
        )
    for node in proto.graph.node:
        # Protobuf hands over bytes for a string that is not UTF-8.
        if not all(isinstance(text, str) for text in (node.name, node.op_type, node.domain, *node.input, *node.output)):
            raise InputError("it is corrupt: a name in it is not text")
    if proto.graph.sparse_initializer:
        raise InputError("it has sparse initializers; export it with dense weights")
    newest = onnx.defs.onnx_opset_version()
    if (opset := default_opset(entry for each in (proto, *proto.functions) for entry in each.opset_import)) > newest:
        raise InputError(f"it has opset {opset}; export it with {newest} or lower, or upgrade onnx")


def _node_count(proto: onnx.ModelProto) -> int:
    """With every call of a function written out. Counting stops once it is past the limit."""
    if len(proto.graph.node) > MAX_NODES:
        return len(proto.graph.node)

    def kinds(owner: onnx.GraphProto | onnx.FunctionProto) -> Counter[tuple[str, ...]]:
        every = islice(every_node(owner), MAX_NODES + 1)
        return Counter((node.domain, node.op_type, node.overload) for node in every)

    bodies: dict[tuple[str, ...], Counter[tuple[str, ...]]] = {(): kinds(proto.graph)}
    bodies |= {(function.domain, function.name, function.overload): kinds(function) for function in proto.functions}
    counts: dict[tuple[str, ...], int] = {}
    try:
        for key in filter(bodies.__contains__, TopologicalSorter(bodies).static_order()):
            total = sum(max(1, counts.get(kind, 1)) * times for kind, times in bodies[key].items())
            counts[key] = min(total, MAX_NODES + 1)
    except CycleError:
        raise InputError("one of its functions calls itself") from None
    return counts[()]


def _tensors_in(node: onnx.NodeProto) -> Iterator[onnx.TensorProto]:
    yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
    for graph in subgraphs(node):
        yield from graph.initializer


def _location(tensor: onnx.TensorProto) -> str:
    return next((entry.value for entry in tensor.external_data if entry.key == "location"), "")


def _weight(tensor: onnx.TensorProto, path: Path | None) -> Weight:
    shape = tuple(tensor.dims)
    try:
        if onnx.external_data_helper.uses_external_data(tensor):
            return _external_weight(tensor, path)
        if not _has_data(tensor):
            return _absent(tensor)
        return StoredWeight(shape, tensor.data_type, onnx.numpy_helper.to_array(tensor))
    except InputError:
        raise
    except (ValueError, TypeError, KeyError, OSError) as error:
        raise InputError(f"weight {tensor.name!r} is corrupt ({error})") from None


def _absent(tensor: onnx.TensorProto) -> Weight:
    shape = tuple(tensor.dims)
    if min(shape, default=0) < 0 or math.prod(shape) > MAX_TENSOR_ELEMENTS:
        raise InputError(f"weight {tensor.name!r} has no data, and the impossible shape {shape}")
    onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)  # A KeyError for a type that is none.
    return AbsentWeight.like(tensor.name, shape, tensor.data_type)


def _external_weight(tensor: onnx.TensorProto, path: Path | None) -> Weight:
    shape, location = tuple(tensor.dims), _location(tensor)
    if path is None:
        return _absent(tensor)
    file = (path.parent / location).resolve()
    # A download cache links a model and its data into one store, which is then the model's folder as well.
    if not (file.is_relative_to(path.parent.resolve()) or file.parent == path.resolve().parent):
        raise InputError(f"weight {tensor.name!r} is in {location!r}, outside the model's own folder")
    if not file.is_file():
        return _absent(tensor)
    offset_bytes = int(next((entry.value for entry in tensor.external_data if entry.key == "offset"), 0))
    weight = ExternalWeight(shape, tensor.data_type, file, offset_bytes)
    if min((offset_bytes, *shape)) < 0 or offset_bytes + weight.size_bytes > file.stat().st_size:
        raise InputError(f"its weight file {location!r} is truncated: it ends before {tensor.name!r} does")
    return weight
