import numpy as np
import pytest

meta_graph_pb2 = pytest.importorskip("tensorboard.compat.proto.meta_graph_pb2")


class Meta:
    """Writes a MetaGraph as TensorFlow 1 does."""

    def __init__(self):
        self.proto = meta_graph_pb2.MetaGraphDef()

    def node(self, name, op, *inputs, **attributes):
        node = self.proto.graph_def.node.add(name=name, op=op, input=inputs)
        for key, value in attributes.items():
            attribute = node.attr[key]
            if key == "shape":
                attribute.shape.SetInParent()
                for size in value:
                    attribute.shape.dim.add(size=size)
            elif isinstance(value, list):
                attribute.list.i.extend(value)
            elif isinstance(value, str):
                attribute.s = value.encode()
            else:
                setattr(
                    attribute,
                    "type" if key in ("dtype", "T", "DstT") else {bool: "b", int: "i", float: "f"}[type(value)],
                    value,
                )
        return name

    def constant(self, name, values):
        values = np.asarray(values)
        self.node(name, "Const")
        tensor = self.proto.graph_def.node[-1].attr["value"].tensor
        tensor.dtype = 1 if values.dtype.kind == "f" else 3
        tensor.tensor_content = values.astype("<f4" if tensor.dtype == 1 else "<i4").tobytes()
        for size in values.shape:
            tensor.tensor_shape.dim.add(size=size)
        return name

    def variable(self, name, *shape):
        return self.node(f"{name}/read", "Identity", self.node(name, "VariableV2", shape=shape, dtype=1))

    def op(self, op, *inputs, **attributes):
        """A node named after its place. An input that is no name becomes a constant."""
        names = [x if isinstance(x, str) else self.constant(self._name("Const"), x) for x in inputs]
        return self.node(self._name(op), op, *names, **attributes)

    def matrix(self, name):
        """Notes that the last node makes a float matrix, as a saved graph does of every node."""
        node = self.proto.graph_def.node[-1]
        node.attr["T"].type, shape = 1, node.attr["_output_shapes"].list.shape.add()
        for _ in range(2):
            shape.dim.add(size=-1)
        return name

    def _name(self, stem):
        return f"{stem}_{len(self.proto.graph_def.node)}"

    def loop(self, name, condition, body, *initial):
        """As `tf.while_loop`. Values from outside must come in through `enter`."""
        merges = [self.op("Merge", self.enter(x), f"{name}/next{at}") for at, x in enumerate(initial)]
        going = self.node(f"{name}/LoopCond", "LoopCond", condition(*merges))
        switches = [self.op("Switch", merge, going) for merge in merges]
        for at, following in enumerate(body(*(self.op("Identity", f"{x}:1") for x in switches))):
            self.node(f"{name}/next{at}", "NextIteration", following)
        return [self.op("Exit", switch) for switch in switches]

    def enter(self, x):
        return self.op("Enter", x)

    def length(self, x, axis=0):
        return self.op("StridedSlice", self.op("Shape", x), [axis], [axis + 1], [1], shrink_axis_mask=1)

    def stack(self, array, flow):
        indices = self.op("Range", 0, self.op("TensorArraySizeV3", array, flow), 1)
        return self.op("TensorArrayGatherV3", array, indices, flow)

    def save(self, path):
        path.write_bytes(self.proto.SerializeToString())
        return path
