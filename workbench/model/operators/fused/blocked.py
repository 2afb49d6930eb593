"""The layers that onnxruntime's highest level rewrites for one processor's vector width.

Their channels are padded and their weights shuffled in blocks whose size the file does not state.
"""

from workbench.core.errors import UnsupportedError
from workbench.ir import Tensor
from workbench.ir.emitter import Emitter
from workbench.model.operators.table import Node, family

_NAMES = "AveragePool Conv GlobalAveragePool GlobalMaxPool MaxPool ReorderInput ReorderOutput Upsample"
_ADVICE = "save the model at the level ORT_ENABLE_EXTENDED"


@family("Refused")(
    *(f"com.microsoft.nchwc.{name}" for name in _NAMES.split()), note=f"Laid out for one processor: {_ADVICE}."
)
def _blocked(e: Emitter, node: Node) -> Tensor:
    raise UnsupportedError(f"onnxruntime laid it out for one processor; {_ADVICE}")
