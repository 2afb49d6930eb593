"""Run by the Python that has `apache-tvm`: compiles each folder's model.onnx for this CPU, and runs it."""

import contextlib
import json
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
import tvm
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx


def run(folder: Path) -> None:
    """From inputs.npz to outputs.npz. Inputs replace the initializers of the same names."""
    proto, feeds = onnx.load(folder / "model.onnx"), dict(np.load(folder / "inputs.npz"))
    # TVM takes every initializer for a constant, and fails with `keep_params_in_input` on one that is an input too.
    stored = [tensor for tensor in proto.graph.initializer if tensor.name not in feeds]
    proto.graph.ClearField("initializer")
    proto.graph.initializer.extend(stored)
    module = relax.transform.DecomposeOpsForInference()(from_onnx(proto))
    machine = relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
    arrays = [feeds[value.name] for value in proto.graph.input if value.name in feeds]
    results = machine["main"](*map(tvm.runtime.tensor, arrays))
    outputs = zip(proto.graph.output, results if proto.graph.output[1:] else [results], strict=True)
    np.savez(folder / "outputs.npz", **{value.name: result.numpy() for value, result in outputs})


if __name__ == "__main__":
    for line in sys.stdin:
        fault = None
        try:
            with contextlib.redirect_stdout(sys.stderr), warnings.catch_warnings(action="ignore"):
                run(Path(json.loads(line)))
        except Exception as error:
            fault = f"{type(error).__name__}: {str(error).strip().splitlines()[0].partition('. ')[0]}"
        print(json.dumps(fault), flush=True)
