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
from workbench.model.importers.editing import cut, tensors_named, with_own_operators
from workbench.model.importers.onnx_file import read_file, read_proto
from workbench.model.importers.scalesim import read_topology
from workbench.model.importers.simdit import Spec, read_spec
from workbench.model.importers.tflite import is_tflite, read_tflite
from workbench.model.model import Model, TrainingGraph
from workbench.model.resizing import options, resized
from workbench.model.source import Source
from workbench.storage.documents import read_json
from workbench.storage.files import user_path

Names = str | Iterable[str] | None


def load_model(
    source: Any,
    *,
    dims: Mapping[str, int] | None = None,
    batch: int | None = None,
    example_inputs: Any = None,
    weight_inputs: Names = None,
    outputs: Names = None,
) -> Model:
    """Load a network, and return a `Model`.

    Args:
        source: a built-in model's name, a file, or an ONNX, PyTorch or Keras model in memory. A file is ONNX, TFLite, a
            TensorFlow `.meta` or a SCALE-Sim topology in `.csv`. A JSON file with a `model_type`, or a folder with a
            `config.json`, is a Hugging Face decoder. Any other `.json` or `.json.gz` is a SimDIT spec, for systolic
            hardware only.
        dims: sizes that the model leaves open, by name. A decoder's are `prompt_tokens` and `output_tokens`.
        batch: the samples in a batch. By default the file's, or 1.
        example_inputs: what a PyTorch module is traced with: a tensor, a tuple of them, or a dict of keyword arguments.
        weight_inputs: the inputs of an ONNX graph that are really weights, with wildcards. By default they are
            inferred, and `[]` says that there are none.
        outputs: tensors or layers at which to cut the graph. All that they do not need is left out.
    """
    choices = _choices(weight_inputs, outputs)
    if "outputs" in choices:
        model = _cut(source, checked_dims(dims), batch, example_inputs, **choices)
    else:
        model = _loaded(source, checked_dims(dims), batch, example_inputs, choices.get("weight_inputs"))
    return _noting_file(model, source, choices)


def _choices(weight_inputs: Names, outputs: Names) -> dict[str, list[str]]:
    given = {"weight_inputs": weight_inputs, "outputs": outputs}
    return {name: checked_names(name, names) for name, names in given.items() if names is not None}


def _noting_file(model: Model, source: Any, choices: Mapping[str, list[str]]) -> Model:
    """So that a result can say how to load it again."""
    if isinstance(source, Model):
        named = source._file or (source._zoo_name and "outputs" in choices and {"source": source._zoo_name})
        return model._read_from({**named, **choices} if named else None)
    if not isinstance(source, str | os.PathLike) or model.source:
        return model
    if not (is_described(source) or isinstance(model, Decoder)) and model._unbound.has_own_operators:
        return model  # No command knows them.
    path = source if source in zoo.names() else str(user_path(source).absolute())
    return model._read_from({"source": path, **choices})


def _cut(
    source: Any,
    dims: Mapping[str, int],
    batch: int | None,
    example_inputs: Any,
    outputs: list[str],
    weight_inputs: list[str] | None = None,
) -> Model:
    if isinstance(source, Decoder | Spec | TrainingGraph) or is_described(source):
        raise InputError("outputs cuts a network's graph, and not a decoder, a SimDIT spec or a training step.")
    if isinstance(source, Model) and weight_inputs is None:
        whole, name, kept = source._unbound, source.name, source.dims
        is_given = {"batch", *Dimensions(whole).batch_names} & set(dims)
        batch = source.batch if batch is None and not is_given else batch
    else:
        (whole, name), kept = read(source, example_inputs, weight_inputs, kept=outputs), {}
    return _part(whole, name, {**kept, **dims}, batch, outputs)


def _part(whole: Source, name: str, dims: Mapping[str, int], batch: int | None, outputs: list[str]) -> Model:
    """A zoo model is built at its sizes first. A size that only the rest had is passed over."""
    whole = resized(whole, dims) if whole.zoo_name else whole
    part = cut(whole, outputs)
    gone = {*Dimensions(whole).names, *options(whole)} - {*Dimensions(part).names, *part.sizes, *options(part)}
    model = Model(part, name, {key: size for key, size in dims.items() if key not in gone}, batch)
    model._cut_at = tuple(outputs)
    return model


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
    weight_inputs: Names = None,
    outputs: Names = None,
) -> list[Model]:
    """`load_one_of_many` for each. Beside a file, a zoo model passes over `weight_inputs`."""
    declaring = [source for source in sources if source not in zoo.names()] or sources
    shared: dict[str, Any] = {"dims": dims, "batch": batch, "outputs": outputs}
    models = [load_one_of_many(x, weight_inputs=weight_inputs if x in declaring else None, **shared) for x in sources]
    for name in checked_names("outputs", outputs):
        if not any(name in model._cut_at for model in models):
            raise InputError(f"None of the models has a tensor or a layer {name!r}.")
    return models


def load_one_of_many(
    source: Any,
    *,
    dims: Mapping[str, int] | None = None,
    batch: int | None = None,
    weight_inputs: Names = None,
    outputs: Names = None,
) -> Model:
    """`load_model` with `dims` and `outputs` that several models share: a name that this one lacks is passed over."""
    if weight_inputs is None and (isinstance(source, Decoder) or is_described(source)):
        own = {key: size for key, size in checked_dims(dims).items() if key in ("batch", *DEFAULT_DIMS)}
        if isinstance(source, Decoder):
            return load_model(source, dims=own, batch=batch)
        model = _described(source, own, batch)
        return _noting_file(model if isinstance(model, Decoder) else load_model(model, batch=batch), source, {})
    is_loaded = weight_inputs is None and isinstance(source, Model)
    graph, name = (source._unbound, source.name) if is_loaded else read(source, None, weight_inputs, kept=outputs)
    names = {"batch", *Dimensions(graph).bindable, *options(graph)}
    own = {key: size for key, size in checked_dims(dims).items() if key in names}
    ends = [each for each in checked_names("outputs", outputs) if tensors_named(graph, each)] or None
    if is_loaded:
        return load_model(source, dims=own, batch=batch, outputs=ends)
    made = _part(graph, name, own, batch, ends) if ends else Model(graph, name, own, batch)
    return _noting_file(made, source, _choices(weight_inputs, ends))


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


def read(
    source: Any, example_inputs: Any, weight_inputs: Names = None, outputs: Names = None, *, kept: Names = None
) -> tuple[Source, str]:
    """`kept` names tensors at which the caller will cut it, and which a TFLite graph might otherwise lack."""
    graph, name = _as_written(source, example_inputs, weight_inputs, checked_names("outputs", outputs or kept))
    graph = with_own_operators(graph)
    return graph if outputs is None else cut(graph, checked_names("outputs", outputs)), name


def _as_written(source: Any, example_inputs: Any, weight_inputs: Names, kept: Sequence[str]) -> tuple[Source, str]:
    declared = None if weight_inputs is None else checked_names("weight_inputs", weight_inputs)
    if isinstance(source, onnx.ModelProto):
        return read_proto(source, None, declared), source.graph.name or "model"
    is_path = isinstance(source, str | os.PathLike)
    if declared is not None:
        is_other = is_path and str(source).lower().endswith((".csv", ".tsv", ".meta", ".meta.gz"))
        if not is_path or is_other or is_described(source) or source in zoo.names() or is_tflite(user_path(source)):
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
    if is_tflite(path):
        return read_tflite(path, kept), path.stem
    if path.suffix.lower() in (".csv", ".tsv"):
        return read_topology(path), path.stem
    return read_file(path), path.stem
