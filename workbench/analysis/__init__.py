"""Counts and footprints that need no hardware, as numbers or as formulas."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from workbench.analysis import freeing
from workbench.analysis.backward import Training
from workbench.analysis.counts import Analysis
from workbench.analysis.decoding import decoder_rows
from workbench.analysis.forward import ForwardKernels
from workbench.analysis.kernels import rows_of
from workbench.core.collector import paused_collector
from workbench.core.errors import InputError, UnsupportedError
from workbench.core.options import check_choice
from workbench.model import Model, load_model, zoo
from workbench.model.arguments import checked_dims, checked_names
from workbench.model.decoders.decoder import Decoder
from workbench.model.loading import is_described, read
from workbench.model.model import TrainingGraph
from workbench.model.training.recipe import Recipe
from workbench.model.training.step import frozen_weights
from workbench.storage.keys import shown

__all__ = ["Analysis", "analyze"]


@paused_collector()
def analyze(
    model: Any,
    mode: str | None = None,
    *,
    free: str | Iterable[str] = (),
    dims: Mapping[str, int] | None = None,
    batch: int | None = None,
    loss: str | None = None,
    optimizer: str | None = None,
    weight_inputs: str | Iterable[str] | None = None,
    outputs: str | Iterable[str] | None = None,
) -> Analysis:
    """Count the parameters, operations, bytes and memory of one batch.

    Args:
        model: a `Model` or its training graph, a zoo name, a file or an `onnx.ModelProto`.
        mode: "inference", the default, or "training" for one step. A decoder's inference is "generation": the
            prefill and all the steps after it.
        free: dimensions to leave as symbols, such as "batch", "seq", "image", "width", "hidden" or "vocab". A file's
            symbolic dimensions other than the batch are free unless `dims` binds them.
        dims, batch, weight_inputs, outputs: as for `load_model`.
        loss: in training, "cross_entropy", the default, "mse", or "output" for a model that computes its own.
        optimizer: in training, "momentum", "sgd" or "adam". The default is momentum, but SGD for the zoo's
            `word2vec`, `word_lm` and `speech_attention`.
    """
    recipe, dims, free = None, checked_dims(dims), checked_names("free", free)
    for name, value in ("mode", mode), ("loss", loss), ("optimizer", optimizer):
        if not isinstance(value, str | None):
            raise InputError(f"{name} must be a name, not {shown(value)}.")
    if isinstance(model, TrainingGraph):
        if loss or optimizer or _mode(mode or "training") != "training":
            raise InputError("A training graph has its own mode, loss and optimizer. Analyse its `forward` for others.")
        model, mode, recipe = model.forward, "training", model._recipe
    mode = _mode(mode or "inference")
    if mode != "training" and (loss or optimizer):
        raise InputError("A loss and an optimizer apply only to mode training.")
    if isinstance(model, Model) or is_described(model) or (outputs is not None and model in zoo.names()):
        model = load_model(model, dims=dims, batch=batch, weight_inputs=weight_inputs, outputs=outputs)
        unbound = list[str]()
    else:
        model, unbound = freeing.bound(*read(model, None, weight_inputs, outputs), dims, batch)
    if isinstance(model, Decoder) and mode != "training":
        return _of_decoder(model, free)
    if mode == "generation":
        raise InputError(f"{model.name} is one pass, so the mode of its analysis is inference or training.")
    if mode == "training" and not recipe:
        model = model._in_training
        optimizer = optimizer or zoo.usual_optimizer(model._unbound.zoo_name)
        recipe = Recipe.of(loss or "cross_entropy", optimizer, None, ())
    names = freeing.canonical(model, [*free, *unbound])
    source, lowering = freeing.lowered(model, names)
    forward = ForwardKernels(source, lowering, training=mode == "training")
    if recipe:
        loss, optimizer = recipe.loss, recipe.optimizer
        step = Training(forward, recipe, frozen_weights(source, lowering, recipe.frozen))
        kernels, results = step.kernels, step.results
    else:
        kernels, results = [step.kernel for step in forward.counted], forward.results
    size = None if "batch" in names else model.batch
    header = {"model": model.name, "mode": mode, "batch": size, "loss": loss, "optimizer": optimizer}
    known, rows = freeing.choices(model), rows_of(kernels, results)
    return Analysis(header, rows, {name: known[name] for name in names}, lowering.emitter.conditions)


def _of_decoder(decoder: Decoder, free: Sequence[str]) -> Analysis:
    if free:
        sizes = ", ".join(decoder.dims)
        raise UnsupportedError(f"{decoder.name} has no formulas, so {free[0]} cannot be free. Give {sizes} and batch.")
    header = {"model": decoder.name, "mode": "generation", "batch": decoder.batch, "loss": None, "optimizer": None}
    return Analysis(header, decoder_rows(decoder), {}, {})


def _mode(given: str) -> str:
    mode = str(given).strip().lower()
    if mode != "generation":  # Only a decoder has it, and needs no telling.
        check_choice("mode of an analysis", mode, ("inference", "training"))
    return mode
