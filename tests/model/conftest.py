"""Oracles for lowering: onnxruntime, and ONNX's own node tests with weight and shape inputs bound as constants."""

import warnings
from collections import defaultdict
from functools import cache

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.backend.test.loader import load_model_tests

from workbench.core.errors import UnsupportedError
from workbench.ir import interpreter
from workbench.ir.verifier import faults
from workbench.model import load_model
from workbench.model.operators import OPERATORS
from workbench.model.operators.composed.noise import is_random

# Which inputs stay activations. Elsewhere it is the first alone.
BOTH = ("Add", "Sub", "Mul", "Div", "Pow", "Mod", "Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual")
ALL = ("And", "Or", "Xor", "Where", "Sum", "Mean", "Max", "Min", "Concat", "Einsum")
ACTIVATIONS = dict.fromkeys(BOTH + ALL, range(9)) | {"Attention": range(6), "ScatterND": (0, 2)}
ACTIVATIONS["ScatterElements"] = (0, 2)
ACTIVATIONS |= dict.fromkeys(("RoiAlign", "ReverseSequence"), range(3)) | {"DeformConv": (0, 2, 4)}
ACTIVATIONS |= dict.fromkeys(("Constant", "ConstantOfShape", "Range"), ())
# Types that a float32 model also holds: indices, conditions and quantised numbers.
TYPES = {np.dtype(name) for name in ("float32", "int64", "int32", "bool", "int8", "uint8")}


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


@cache
def cases():
    """Name, model, inputs and stored outputs of every one-node float32 test of an operator in the table."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        tests = load_model_tests(kind="node")
    found = []
    for test in tests:
        graph = test.model.graph
        if len(graph.node) != 1 or graph.node[0].op_type not in OPERATORS or "_expanded" in test.name:
            continue
        if is_random(graph.node[0].op_type):  # Its stored output is one draw.
            continue
        inputs, outputs = ([as_array(value) for value in values] for values in test.data_sets[0])
        if not all(isinstance(array, np.ndarray | np.generic) and array.dtype in TYPES for array in inputs + outputs):
            continue
        proto = onnx.ModelProto()
        proto.CopyFrom(test.model)
        node, feeds = graph.node[0], {}
        for value, array in zip(graph.input, inputs, strict=True):
            if list(node.input).index(value.name) in ACTIVATIONS.get(node.op_type, (0,)):
                feeds[value.name] = np.asarray(array)
            else:
                proto.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), value.name))
        found.append((test.name, proto, feeds, dict(zip((v.name for v in graph.output), outputs, strict=True))))
    return found


def run_cases(run):
    """Test names under "passed", "unsupported" and "wrong", with details. `run(model, inputs)` gives outputs."""
    outcomes = defaultdict(dict)
    for name, proto, inputs, expected in cases():
        try:
            outputs = run(load_model(proto), inputs)
            for key, array in expected.items():
                wanted = np.asarray(array, float)
                assert outputs[key].shape == wanted.shape, f"shape {outputs[key].shape}, not {wanted.shape}"
                scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
                np.testing.assert_allclose(outputs[key], wanted, rtol=1e-3, atol=1e-5 * scale)
        except UnsupportedError as error:
            outcomes["unsupported"][name] = str(error)
        except Exception as error:
            outcomes["wrong"][name] = f"{type(error).__name__}: {error}"
        else:
            outcomes["passed"][name] = ""
    return outcomes


@pytest.fixture
def node_cases():
    return cases()


@pytest.fixture
def run_node_cases():
    return run_cases


@pytest.fixture
def make_proto():
    """Makes a model from ONNX's text syntax for a graph, and its initializers by name."""

    def make(text, opset=20, **constants):
        proto = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]> {text}')
        for name, value in constants.items():
            array = np.asarray(value)
            array = array.astype(np.float32) if array.dtype == float else array
            proto.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        return proto

    return make


@pytest.fixture
def check():
    """Asserts that a model's primitives compute what onnxruntime does, and returns their kinds."""

    def compare(source, **options):
        model = load_model(source, **options)
        graph, inputs = model.primitives(), model.random_inputs(0)
        assert not faults(model.graph()) + faults(graph)
        shapes = {}
        outputs = interpreter.run(graph, inputs, observe=lambda tensor, array: shapes.update({tensor: array.shape}))
        assert all(tensor.shape == shape for tensor, shape in shapes.items())
        for name, expected in model.reference(inputs).items():
            assert outputs[name].shape == expected.shape
            assert np.abs(outputs[name] - expected).max() <= model.tolerance * np.abs(expected).max()
        return [getattr(step, "function", type(step).__name__) for step in graph.operations]

    return compare


@pytest.fixture
def agrees():
    """Asserts that a model's primitives give what onnxruntime does for it, or for the one that it is `like`."""

    def compare(proto, tolerance=2e-5, like=None, inputs=None, **options):
        model, settings = load_model(proto, **options), onnxruntime.SessionOptions()
        settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        settings.log_severity_level, settings.intra_op_num_threads = 4, 1
        session = onnxruntime.InferenceSession((like or proto).SerializeToString(), settings)
        inputs = inputs or model.random_inputs(0)
        assert not faults(model.graph()) + faults(model.primitives())
        outputs = interpreter.run(model.primitives(), inputs)
        for found, expected in zip(outputs.values(), session.run(list(outputs), inputs), strict=True):
            scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
            np.testing.assert_allclose(found, expected.astype(np.float32), 0, tolerance * scale, strict=True)
        return model

    return compare
