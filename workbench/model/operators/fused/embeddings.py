"""The start of a BERT: the sum of the embeddings of words, segments and positions, and its norm."""

from collections.abc import Sequence

from onnx import TensorProto

from workbench.core.errors import InputError
from workbench.ir import Tensor
from workbench.ir.emitter import Emitter
from workbench.model.operators.fused.layers import operator
from workbench.model.operators.fused.steps import Steps
from workbench.model.operators.movement import gather
from workbench.model.operators.table import Node


def embedded(e: Emitter, node: Node, weights: Sequence[Tensor | None], places: Tensor | None) -> list[Tensor]:
    """`weights` are the tables of words, positions and segments, and the norm's scale and bias."""
    steps, (words, by_place, segments, scale, bias), (batch, tokens) = Steps(e, node), weights, node[0].shape
    assert words and by_place
    if not (places or e.at_least(by_place.shape[0], tokens, "there are more tokens than positions")):
        raise InputError(f"it has {by_place.shape[0]} positions, too few for {tokens} tokens")
    total = steps.plus(
        gather(e, words, node[0], 0),
        gather(e, segments, node[1], 0) if segments else None,
        gather(e, by_place, places, 0) if places else e.slice(by_place, 0, 0, tokens),
    )
    y = steps("LayerNormalization", total, scale, bias, epsilon=node.attribute("epsilon", 1e-12))
    mask = node.optional(7)
    lengths = e.reshape(e.reduce("sum", mask, [1]), (batch,)) if mask else e.expand(e.constant(0), (batch,))
    node.output_types[1:2] = [TensorProto.INT32]
    return [y, lengths, total]


@operator("com.microsoft.EmbedLayerNormalization")
def _embed_layer_norm(e: Emitter, node: Node) -> list[Tensor]:
    node.ignore("mask_index_type")
    node.output_types = [node.input_types[2]] * 3
    return embedded(e, node, [node[2], node[3], node.optional(4), node[5], node[6]], node.optional(8))
