"""PyTorch and Keras models, through their own ONNX exporters."""

import contextlib
import inspect
import io
import logging
import sys
import tempfile
import textwrap
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import onnx

from workbench.core.errors import InputError, WorkbenchWarning
from workbench.model.importers.onnx_file import read_proto
from workbench.model.parameters import PRODUCTS
from workbench.model.source import Source

_COPIES = ("Identity", "Cast", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Split", "Slice", "Gather")


def export(network: Any, example_inputs: Any) -> tuple[Source, str]:
    """The network as ONNX, and its name."""
    # Whoever holds a framework's model has imported that framework. A Keras model may be a torch module too.
    keras, torch = sys.modules.get("keras"), sys.modules.get("torch")
    if keras and isinstance(network, keras.Model):
        return read_proto(_from_keras(keras, network, example_inputs)), network.name
    if torch and isinstance(network, torch.nn.Module):
        return read_proto(_from_torch(torch, network, example_inputs)), type(network).__name__
    raise InputError(
        f"Cannot load a {type(network).__name__} as the source of a model. Give a zoo name, the path of an ONNX file, "
        "an onnx.ModelProto, a torch.nn.Module or a keras.Model."
    )


@contextlib.contextmanager
def _exporting(framework: str) -> Iterator[None]:
    """Keeps an exporter's chatter from the user, and turns its failure into a message."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            yield
    except ImportError as error:
        raise InputError(f"{framework}'s exporter needs a package: pip install onnxscript. {error}") from error
    except Exception as error:  # The exporter runs the user's own code.
        cause = str(error.__cause__ or error).strip().splitlines() or [type(error).__name__]
        raise InputError(
            f"{framework} could not export the model to ONNX: {textwrap.shorten(cause[0], 300)}"
        ) from error
    finally:
        logger.setLevel(level)


def _from_torch(torch: Any, module: Any, example_inputs: Any) -> onnx.ModelProto:
    if example_inputs is None:
        example = "wb.load_model(module, example_inputs=torch.zeros(1, 3, 224, 224))"
        raise InputError(f"A PyTorch module needs example_inputs, as in {example}.")

    def tensor(value: Any) -> Any:
        return torch.as_tensor(value) if hasattr(value, "__array__") else value

    arguments, keywords = (), {}
    if isinstance(example_inputs, Mapping):
        keywords = {name: tensor(value) for name, value in example_inputs.items()}
    else:
        arguments = tuple(map(tensor, example_inputs if isinstance(example_inputs, tuple | list) else [example_inputs]))
    modes = {part: part.training for part in module.modules()}
    module.eval()
    traced = None
    try:
        with _exporting("PyTorch"):
            # The exporter's optimiser folds batch norm away and merges equal parameters, which would change training.
            options = {"dynamo": True, "optimize": False, "verbose": False}
            try:
                return torch.onnx.export(module, arguments, kwargs=keywords, **options).model_proto
            except torch.onnx.OnnxExporterError:
                # It fails on attention with a bias, as in T5 and Swin, which the older exporter can trace.
                with contextlib.suppress(Exception):
                    traced = _traced(torch, module, arguments, keywords)
                if traced is None:
                    raise
    finally:
        for part, training in modes.items():
            part.training = training
    message = (
        "PyTorch's exporter failed, so the module was traced. Only the branches that its example takes are costed."
    )
    warnings.warn(message, WorkbenchWarning, stacklevel=5)
    return traced


def _traced(torch: Any, module: Any, arguments: tuple[Any, ...], keywords: Mapping[str, Any]) -> onnx.ModelProto:
    given = inspect.signature(module.forward).bind(*arguments, **keywords).arguments
    names = [name for name, value in given.items() if torch.is_tensor(value)]
    # As above, parameters must be neither folded nor merged.
    options = {"dynamo": False, "do_constant_folding": False, "keep_initializers_as_inputs": True}
    file = io.BytesIO()
    torch.onnx.export(module, arguments, file, kwargs=keywords, input_names=names, **options)
    return onnx.load_from_string(file.getvalue())


def _from_keras(keras: Any, network: Any, example_inputs: Any) -> onnx.ModelProto:
    if example_inputs is None and not getattr(network, "inputs", None):
        raise InputError("This Keras model has no keras.Input to give its shape, so it needs example_inputs.")

    def fixed_spec(x: Any) -> Any:
        dtype = keras.backend.standardize_dtype(x.dtype)
        return keras.InputSpec(dtype=dtype, shape=(x.shape[0] or 1, *x.shape[1:]), name=getattr(x, "name", None))

    with tempfile.TemporaryDirectory() as folder, _exporting("Keras"):
        # The exporter refuses a model that was never called, and calling one builds it.
        inputs = example_inputs
        if inputs is None:
            inputs = network.inputs[0] if isinstance(network, keras.Sequential) else network.input
        network(inputs)
        path = Path(folder) / "model.onnx"
        try:
            network.export(str(path), format="onnx", verbose=False)
        except RuntimeError:
            # Some layers, attention among them, export only with a fixed batch.
            fixed = keras.tree.map_structure(fixed_spec, inputs)
            network.export(str(path), format="onnx", verbose=False, input_signature=[fixed])
        return _untied(onnx.load(path))


def _untied(proto: onnx.ModelProto) -> onnx.ModelProto:
    """Keras's export merges equal tensors, such as new layers' zero biases. Each layer gets its own back.

    The steps of an unrolled layer go on sharing theirs. They are told by the matrix that goes with it.
    """
    graph = proto.graph
    arrays = ((tensor.name, onnx.numpy_helper.to_array(tensor)) for tensor in graph.initializer)
    floats = {name: x for name, x in arrays if x.dtype.kind == "f" and x.ndim and x.size}
    uniform = {name for name, x in floats.items() if x.min() == x.max()}
    readers = {name: node for node in reversed(graph.node) for name in node.input}
    matrices = {name: name for name in floats.keys() - uniform}  # The one behind each copy of it, and each product.
    for node in graph.node:
        if node.op_type in (*_COPIES, *PRODUCTS) and (matrix := matrices.get(node.input[node.op_type in PRODUCTS])):
            matrices |= dict.fromkeys(node.output, matrix)
    copies: dict[str, dict[object, str]] = {name: {} for name in uniform}
    for number, node in enumerate(graph.node):
        for position, name in enumerate(node.input):
            if name not in uniform:
                continue
            user = node
            while user.op_type in _COPIES and user.output[0] in readers:
                user = readers[user.output[0]]
            partners = [matrices[x] for x in (user.output if user.op_type in PRODUCTS else user.input) if x in matrices]
            layer = (user.op_type, *partners) if partners else (number, position)
            if layer not in copies[name]:
                copy = copies[name][layer] = f"{name}/{number}.{position}" if copies[name] else name
                if copy != name:
                    graph.initializer.append(onnx.numpy_helper.from_array(floats[name], copy))
            node.input[position] = copies[name][layer]
    return proto
