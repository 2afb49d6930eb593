"""Reads the forward part of a network from a TensorFlow 1 `.meta` file, without TensorFlow.

NHWC layers become NCHW, with a transpose only where an operator needs the original order. Every sequence has its full
length, so `boolean_mask` drops nothing, and a loop up to `minimum(n, 100)` has 100 steps. Fixed classes stand for those
of a sampled loss.
"""

from graphlib import CycleError
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from workbench.core.errors import InputError, UnsupportedError
from workbench.model.importers.tensorflow.assembly import assembled
from workbench.model.importers.tensorflow.graph import MetaGraph
from workbench.model.importers.tensorflow.network import network_outputs
from workbench.model.source import MAX_NODES, Source
from workbench.storage.documents import read_bytes

# Limit: A TensorFlow graph. Refused: Export its weights as variables, not constants.
MAX_FILE_BYTES = 2**28

_ADVICE = "Export it with its weights as variables, not constants."


def read_meta(path: Path) -> Source:
    """The file holds no weights, so the model can be counted and costed but not verified."""
    try:
        from tensorboard.compat.proto import meta_graph_pb2, variable_pb2
    except ImportError:
        raise InputError(f"Reading {path} needs tensorboard: pip install tensorboard.") from None
    try:
        meta: Any = meta_graph_pb2.MetaGraphDef.FromString(bytes(read_bytes(path, MAX_FILE_BYTES, _ADVICE)))
        listed = meta.collection_def["trainable_variables"].bytes_list.value
        trainable = {variable_pb2.VariableDef.FromString(entry).variable_name.partition(":")[0] for entry in listed}
    except DecodeError:
        raise InputError(f"{path} is truncated, or is not a binary TensorFlow MetaGraph.") from None
    if not meta.graph_def.node:
        raise InputError(f"{path} holds no TensorFlow graph.")
    if len(meta.graph_def.node) > MAX_NODES:
        raise InputError(f"{path} has more than {MAX_NODES:,} nodes. Export the network alone.")
    try:
        graph = MetaGraph(meta.graph_def.node)
        outputs = network_outputs(graph, meta.collection_def["train_op"].node_list.value)
        return assembled(graph, trainable, outputs)
    except UnsupportedError as error:
        raise UnsupportedError(f"{path.name} cannot be loaded: {error}") from None
    except CycleError as error:
        raise InputError(f"{path} is not a usable TensorFlow graph: {error.args[1][0]} is on a cycle.") from None
    except RecursionError:
        raise InputError(f"{path} is not a usable TensorFlow graph: it has a cycle, or nests too deeply.") from None
    except (LookupError, ValueError, TypeError, ArithmeticError) as error:
        raise InputError(f"{path} is not a usable TensorFlow graph: {error}.") from None
