"""Writes a model as an ONNX file."""

from collections.abc import Callable
from pathlib import Path

import onnx
from google.protobuf.message import EncodeError

from workbench.core.errors import InputError
from workbench.core.units import size_text
from workbench.model.bound import Bound
from workbench.model.dimensions import Dimensions
from workbench.model.source import MAX_INLINE_BYTES, SIZE_KEY
from workbench.storage.files import save_as, saving

_LEAST_EXTERNAL_BYTES = 1024
_ADVICE = "Use a smaller model, or a part of this one."


def write_onnx(model: Bound, path: Path) -> list[str]:
    """Weights that one file cannot hold go in a second, beside it. Returns what the user should know."""
    if model.source.weight_bytes <= MAX_INLINE_BYTES:
        save_as(path, serialized(model, model.to_onnx))
        return []
    proto, data = model.without_weights(), path.with_name(f"{path.name}.data")
    with saving(data) as file:
        for tensor in model.source.initializers():
            if len(values := tensor.raw_data) >= _LEAST_EXTERNAL_BYTES:
                onnx.external_data_helper.set_external_data(tensor, data.name, file.tell(), len(values))
                tensor.ClearField("raw_data")
                file.write(values)
            proto.graph.initializer.append(tensor)
    save_as(path, proto.SerializeToString())
    return [f"The weights are in {data}. Keep the two files together."]


def as_loaded(model: Bound) -> onnx.ModelProto:
    """The user's own graph, with the sizes in its metadata, so that a copy is still verified against that graph."""
    source = model.unbound
    proto = (source.original or source).whole(source.proto.graph.input)
    sizes = {name: model.dims[name] for name in Dimensions(source).bindable if name in model.dims}
    sizes["batch"] = model.batch
    onnx.helper.set_model_props(proto, {SIZE_KEY + name: str(size) for name, size in sizes.items()})
    return proto


def serialized(model: Bound, form: Callable[[], onnx.ModelProto]) -> bytes:
    if model.source.weight_bytes > MAX_INLINE_BYTES:
        limit = size_text(MAX_INLINE_BYTES)
        raise InputError(f"{model.name} has more than the {limit} of weights that one ONNX file holds. {_ADVICE}")
    try:
        return form().SerializeToString()
    except (MemoryError, EncodeError):
        raise InputError(f"There is not enough memory to write {model.name}. {_ADVICE}") from None
