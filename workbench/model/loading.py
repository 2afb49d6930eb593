"""`load_model`: from anything that names a network to a `Model`."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx

from workbench.core.errors import InputError
from workbench.core.options import suggestion
from workbench.model import zoo
from workbench.model.arguments import checked_dims, checked_names
from workbench.model.decoders.decoder import DEFAULT_DIMS, Decoder
from workbench.model.decoders.reading import CONFIG, design_of, read_decoder
from workbench.model.dimensions import Dimensions
from workbench.model.importers.onnx_file import read_file, read_proto
from workbench.model.importers.simdit import Spec, read_spec
from workbench.model.model import Model
from workbench.model.resizing import options
from workbench.model.source import Source
from workbench.storage.documents import read_json
from workbench.storage.files import user_path


def load_model(
    source: Any,
    *,
    dims: Mapping[str, int] | None = None,
    batch: int | None = None,
    example_inputs: Any = None,
    weight_inputs: str | Iterable[str] | None = None,
) -> Model:
    """Load a zoo name, an ONNX or TensorFlow `.meta` file, or an ONNX, PyTorch or Keras model in memory.

    `dims` binds symbolic dimensions by name and `batch` sets the batch size, which is otherwise the file's or 1.
    A PyTorch module needs `example_inputs`: a tensor, a tuple of them, or a dict of keyword arguments.
    A JSON file with a `model_type`, or a folder with a `config.json`, is a Hugging Face decoder, whose `dims` are
    `prompt_tokens` and `output_tokens`. Any other `.json` or `.json.gz` is a SimDIT spec, for systolic hardware only.
    `weight_inputs` names the inputs of an ONNX graph that are really weights, with wildcards. By default they are
    inferred, and `[]` says that there are none.
    """
    declared = None if weight_inputs is None else checked_names("weight_inputs", weight_inputs)
    model = _loaded(source, checked_dims(dims), batch, example_inputs, declared)
    return _noting_file(model, source, declared)


def _noting_file(model: Model, source: Any, weight_inputs: str | Iterable[str] | None) -> Model:
    """So that a result can say how to load it again."""
    declared = None if weight_inputs is None else checked_names("weight_inputs", weight_inputs)
    if isinstance(source, Model):
        return model._read_from(source._file)
    if not isinstance(source, str | os.PathLike) or model.source:
        return model
    file: dict[str, Any] = {"source": str(user_path(source).absolute())}
    return model._read_from(file if declared is None else file | {"weight_inputs": declared})


def _loaded(
    source: Any, dims: Mapping[str, int], batch: int | None, example_inputs: Any, weight_inputs: Iterable[str] | None
) -> Model:
    if weight_inputs is not None:
        return Model(*read(source, example_inputs, weight_inputs), dims, batch)
    if isinstance(source, Decoder):
        return source._with_sizes(dims, batch) if dims or batch is not None else source
    if is_described(source):
        if isinstance(source := _described(source, dims, batch), Decoder):
            return source
        if dims:
            raise InputError(f"A SimDIT spec has no dimension {min(dims)!r}. Set its batch with `batch` or --batch.")
    if isinstance(source, Model):
        if not dims:
            return source if batch is None else source.with_batch(batch)
        keeps_batch = batch is None and not {"batch", *Dimensions(source._unbound).batch_names} & set(dims)
        return Model(source._unbound, source.name, {**source.dims, **dims}, source.batch if keeps_batch else batch)
    return Model(*read(source, example_inputs), dims, batch)


def load_several(
    sources: Sequence[Any],
    *,
    dims: Mapping[str, int] | None = None,
    batch: int | None = None,
    weight_inputs: str | Iterable[str] | None = None,
) -> list[Model]:
    """`load_one_of_many` for each. Beside a file, a zoo model passes over `weight_inputs`."""
    declaring = [source for source in sources if source not in zoo.names()] or sources
    return [
        load_one_of_many(source, dims=dims, batch=batch, weight_inputs=weight_inputs if source in declaring else None)
        for source in sources
    ]


def load_one_of_many(
    source: Any,
    *,
    dims: Mapping[str, int] | None = None,
    batch: int | None = None,
    weight_inputs: str | Iterable[str] | None = None,
) -> Model:
    """`load_model` for when `dims` is shared by several models: a name that this one lacks is passed over."""
    if weight_inputs is None and (isinstance(source, Decoder) or is_described(source)):
        own = {key: size for key, size in checked_dims(dims).items() if key in ("batch", *DEFAULT_DIMS)}
        if isinstance(source, Decoder):
            return load_model(source, dims=own, batch=batch)
        model = _described(source, own, batch)
        return _noting_file(model if isinstance(model, Decoder) else load_model(model, batch=batch), source, None)
    is_loaded = weight_inputs is None and isinstance(source, Model)
    graph, name = (source._unbound, source.name) if is_loaded else read(source, None, weight_inputs)
    names = {"batch", *Dimensions(graph).names, *options(graph)}
    own = {key: size for key, size in checked_dims(dims).items() if key in names}
    if is_loaded:
        return load_model(source, dims=own, batch=batch)
    return _noting_file(Model(graph, name, own, batch), source, weight_inputs)


def is_described(source: Any) -> bool:
    """Whether it names a decoder or a SimDIT spec, which have no graph for `read` to give."""
    return _zoo_name(source) in zoo.decoders.CONFIGS or _json_file(source) is not None


def _described(source: Any, dims: Mapping[str, int], batch: int | None) -> Decoder | Spec:
    """A decoder has the sizes, and a spec is as its file has it."""
    if not (path := _json_file(source)):
        name = _zoo_name(source)
        return Decoder(design_of(zoo.decoders.CONFIGS[name], name)._replace(zoo_name=name), dims, batch)
    document = read_json(path, "Remove its tilings and instructions.")
    if path.name == CONFIG and isinstance(document, dict) and "program" not in map(str.lower, document):
        document.setdefault("model_type")
    if isinstance(document, dict) and "model_type" in document:
        return read_decoder(document, path, dims, batch)
    return read_spec(document, path)


def _json_file(source: Any) -> Path | None:
    if not isinstance(source, str | os.PathLike):
        return None
    path, zoo_name = user_path(source), _zoo_name(source)
    # A download is often called as the zoo's decoder is, and it has the weights.
    if str(source) and os.path.isfile(path / CONFIG):  # noqa: PTH113
        return path / CONFIG if zoo_name in zoo.decoders.CONFIGS or zoo_name not in zoo.names() else None
    name = path.name.lower()
    return path if name.endswith((".json", ".gz")) and not name.endswith((".onnx.gz", ".meta.gz")) else None


def _zoo_name(source: Any) -> str:
    return re.sub("[-.]", "_", source.strip().lower()) if isinstance(source, str) else ""


def read(source: Any, example_inputs: Any, weight_inputs: str | Iterable[str] | None = None) -> tuple[Source, str]:
    declared = None if weight_inputs is None else checked_names("weight_inputs", weight_inputs)
    if isinstance(source, onnx.ModelProto):
        return read_proto(source, None, declared), source.graph.name or "model"
    is_path = isinstance(source, str | os.PathLike)
    if declared is not None:
        if not is_path or is_described(source) or source in zoo.names():
            raise InputError("weight_inputs applies only to an ONNX file or an onnx.ModelProto.")
        return read_file(path := user_path(source), declared), path.stem
    if not is_path:
        from workbench.model.importers.frameworks import export

        return export(source, example_inputs)
    path, zoo_name = user_path(source), _zoo_name(str(source))
    if isinstance(source, str) and zoo_name in zoo.names():
        return zoo.source(zoo_name), zoo_name
    # The dot of a name such as llama-3.1-8b starts no suffix.
    if not path.suffix[1:2].isalpha() and len(path.parts) <= 1 and not (str(source) and os.path.lexists(path)):
        hint = suggestion(zoo_name, zoo.names()) or f" The zoo has: {', '.join(zoo.names())}."
        raise InputError(f"{str(source)!r} is neither a zoo model nor a file.{hint}")
    if path.name.lower().endswith((".meta", ".meta.gz")):
        from workbench.model.importers.tensorflow import read_meta

        return read_meta(path), path.name[: path.name.lower().rindex(".meta")]
    return read_file(path), path.stem
