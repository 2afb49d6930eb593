"""The fused operators of integer models."""

from onnx import TensorProto

from workbench.ir import Tensor
from workbench.ir.emitter import Emitter
from workbench.model.operators.fused.attention import attend_to_self, projection_spans
from workbench.model.operators.fused.embeddings import embedded
from workbench.model.operators.fused.steps import Steps
from workbench.model.operators.quantization import operator
from workbench.model.operators.table import Node


@operator("com.microsoft.QAttention")
def _quantised_attention(e: Emitter, node: Node) -> list[Tensor]:
    steps, parts = Steps(e, node), []
    for span in projection_spans(e, node):
        weight, bias, scale, zero = (
            e.slice(x, -1, *span) if (x := node.optional(index)) and x.size != 1 else x for index in (1, 2, 4, 7)
        )
        inputs = node[0], weight, node[3], scale, node.optional(6), zero, bias
        parts.append(steps("com.microsoft.MatMulIntegerToFloat", *inputs))
    node.output_types = [node.input_types[3]] * 2
    return attend_to_self(e, node, parts, node.optional(5), node.optional(8), None)


@operator("com.microsoft.QEmbedLayerNormalization")
def _quantised_embed_layer_norm(e: Emitter, node: Node) -> list[Tensor]:
    node.output_types = [TensorProto.FLOAT] * 2
    weights = [
        e.mul(e.sub(node[index], node[index + 11]), node[index + 6]) if node.optional(index) else None
        for index in range(2, 7)
    ]
    return embedded(e, node, weights, None)[:2]


@operator("com.microsoft.DynamicQuantizeLSTM", note="The input is rounded to 8 bits, and the state is not.")
def _dynamic_quantize_lstm(e: Emitter, node: Node) -> list[Tensor]:
    def real(index: int, scale_index: int) -> Tensor:
        scale, zero = (e.reshape(node[scale_index + at], (node[index].shape[0], 1, -1)) for at in (0, 1))
        return e.swap_last(e.mul(e.sub(node[index], zero), scale))

    steps = Steps(e, node)
    rounded, scale, zero = steps.outputs("DynamicQuantizeLinear", [node[0]], {})
    x = steps("DequantizeLinear", rounded, scale, zero)
    names = "activation_alpha", "activation_beta", "activations", "clip", "direction", "hidden_size", "input_forget"
    inputs = [x, real(1, 8), real(2, 10), *map(node.optional, range(3, 8))]
    return steps.outputs("LSTM", inputs, steps.attributes(*names))
