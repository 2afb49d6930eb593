"""A builder for networks whose width, hidden size, vocabulary or image size the user can choose.

- `image`, or `image_height` and `image_width`: the sides of the input.
- `classes`: the number of outputs.
- `width`: the channels of the first layer, which the others follow. In RegNet, the channels of a group.
- `seq`: the tokens or frames of the input.
- `hidden`: the features of a token. A transformer has a head for every 64.
- `vocab`: the entries in the vocabulary.
- `samples`: the words that `word2vec` samples.
- `decoder_hidden` and `decoder_steps`: the width and the length of the decoder in `speech_attention`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from workbench.ir.sizes import sample
from workbench.model.builder import Builder, Value
from workbench.model.source import Option
from workbench.model.weights import StoredWeight


class SizedBuilder(Builder):
    """Notes in `options` each size that a network asks for.

    To get formulas, the same code runs with symbols for sizes. So a network may do arithmetic on a size, but which
    layers it has must not depend on one, unless that size is declared `structural`.
    """

    def __init__(self, name: str, sizes: Mapping[str, Any]) -> None:
        super().__init__(name)
        self._sizes, self._batch = sizes, sizes.get("batch", 1)
        self.options: dict[str, Option] = {}

    def size(self, name: str, default: int, **limits: Any) -> int:
        self.options[name] = Option(default, **limits)
        return self._sizes.get(name, default)

    def image(self, channels: int, side: int, *, name: str | None = None, step: int = 1) -> Value:
        square = self.size("image", side, step=step)
        sides = [self.size(axis, square, step=step) for axis in ("image_height", "image_width")]
        return self.input((channels, *sides), name=name)

    def _literal(self, value: Any) -> Value:
        array = np.asarray(value)
        weight = (
            StoredWeight(array.shape, TensorProto.INT64, array) if array.dtype == object else StoredWeight.of(array)
        )
        # Named by position, as two that are equal at one size can differ at another.
        return self._store(f"constant/{len(self._weights)}", weight)

    def _input(self, name: str | None, declared: list[Any], shape: Sequence[int], element_type: int) -> Value:
        shape = [self._sizes.get(label, size) for label, size in zip(declared, shape, strict=True)]
        return super()._input(name, list(map(sample, declared)), shape, element_type)

    def _node(self, operator: str, name: str, inputs: Sequence[Value], **attributes: Any) -> Value:
        # No shape follows from the attributes that can be symbols: `group` and `hidden_size` repeat the weights'.
        return super()._node(operator, name, inputs, **{key: sample(value) for key, value in attributes.items()})
