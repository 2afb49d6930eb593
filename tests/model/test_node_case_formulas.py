import random
import warnings

import onnx
import pytest

import workbench as wb
from workbench.core.result import COUNT_COLUMNS


def with_named_sizes(proto, names):
    """The model with a name in place of each size of its inputs, and the sizes by name."""
    named, sizes = onnx.ModelProto(), {}
    named.CopyFrom(proto)
    for value in named.graph.input:
        for dim in value.type.tensor_type.shape.dim if value.name in names else ():
            if dim.dim_value > 1:
                sizes[f"length{dim.dim_value}"] = dim.dim_value
                dim.dim_param = f"length{dim.dim_value}"
    return named, sizes


def onnxruntime_runs(proto, dims):
    """The lowering broadcasts a size of 1 in a few places where ONNX does not."""
    model = wb.load_model(proto, dims=dims)
    try:
        return next(model._reference().outputs([model.random_inputs()]))[0] == "onnxruntime"
    except wb.WorkbenchError:
        return False


@pytest.mark.thorough
def test_every_operators_formulas_are_its_counts_at_other_sizes(node_cases):
    generator, compared, refused, wrong = random.Random(0), 0, 0, []
    for name, proto, inputs, _ in node_cases:
        named, sizes = with_named_sizes(proto, inputs)
        try:
            model = wb.load_model(named, dims=sizes)
            assert wb.analyze(model)["macs"] == model.macs, name
        except wb.UnsupportedError:
            continue
        try:
            formulas = wb.analyze(model, free=sizes)
        except wb.UnsupportedError:
            refused += 1
            continue
        for _ in range(2 if sizes else 0):
            other = {
                key: generator.choice([size, 1, 2 * size, generator.randint(1, 12)]) for key, size in sizes.items()
            }
            try:
                counts = wb.analyze(named, dims=other)
            except wb.WorkbenchError:
                continue
            with warnings.catch_warnings(action="ignore"):
                row = formulas.grid(**other).iloc[0]
            compared += 1
            if row.isna().any() and "attention" in name:
                continue  # Runtimes let one sample have the key lengths of several, which ONNX does not.
            if row.isna().any() or any(row[column] != counts[column] for column in COUNT_COLUMNS):
                wrong += [(name, other)] if onnxruntime_runs(named, other) else []
    assert not wrong, "\n".join(map(str, wrong))
    assert compared > 700 and refused < 40
