"""Names for layers, which TFLite's operators lack."""

import re

_NAMELESS = re.compile(r"(Stateful)?PartitionedCall.*|Identity(_\w+)?|tfl\..*|tensor_\d+|/*")
_PRODUCTS = ("CONV_2D", "CONV_3D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED")
# The last part of the name of a Keras layer's own operator, in order of trust, and which to take of several.
_PRODUCT = ("Conv[123]D|convolution|conv1d|conv(?:2d)?_transpose|(?:Tensordot/)?MatMul", -1)
_DEPTHWISE, _FUSED = ("depthwise", 0), ("BiasAdd|Relu6?", 0)
# These end the names of the transposes between TFLite's layout and ONNX's. A name survives saving, as a sweep does.
CHANNELS_FIRST, CHANNELS_LAST = "to_onnx_layout", "to_tflite_layout"
_RELAYOUT = re.compile(rf"/({CHANNELS_FIRST}|{CHANNELS_LAST})(_\d+)?(/|$)")


def is_relayout(layer: str) -> bool:
    """Whether a transpose is the reader's own. The file does not have it, so no chip would run it."""
    return bool(_RELAYOUT.search(layer))


def layer_name(kind: str, result: str) -> str:
    """From the name of its result, in which the converter joins all that it fused and all that shared a constant."""
    parts = [part[-200:] for part in result.split(";", 64)]
    endings = [_DEPTHWISE] * (kind == "DEPTHWISE_CONV_2D") + [_PRODUCT, _FUSED] * (kind in _PRODUCTS)
    for ending, choice in endings:
        if layers := [found[1] for part in parts if (found := re.fullmatch(rf"(.+?)/(?:{ending})[_\d]*", part))]:
            return layers[choice]
    if _NAMELESS.fullmatch(parts[0]):
        return kind.lower() if kind.isupper() else kind
    return parts[0]


class Names:
    """Hands out each name once."""

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}

    def new(self, stem: str) -> str:
        name = stem
        while name in self._counts:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._counts[name] = 1
        return name
