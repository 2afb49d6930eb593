"""The arguments that several commands take."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from workbench.core.errors import InputError
from workbench.core.layer_bits import checked

if TYPE_CHECKING:
    from workbench.hardware import Hardware
    from workbench.model import Model

ModelName = Annotated[
    str,
    Argument(metavar="MODEL", help="A built-in model, a model file, or a language model's config.json or its folder."),
]
Hw = Annotated[
    str, Option("--hw", metavar="HW", help="A preset, a hardware file, or a configuration of pimsim-nn or SimDIT.")
]
Set = Annotated[list[str] | None, Option("--set", metavar="FIELD=VALUE", help="Change a hardware field. Repeats.")]
Dim = Annotated[
    list[str] | None,
    Option(
        "--dim",
        metavar="NAME=VALUE",
        help="Set a size of the model, such as seq or prompt_tokens, in each model that has it. Repeats.",
    ),
]
Batch = Annotated[int | None, Option(metavar="N", min=1, help="Samples in a batch. By default the model's own, or 1.")]
WeightInputs = Annotated[
    str | None,
    Option(
        metavar="A,B|none",
        help="The ONNX graph's inputs that are really weights. Takes wildcards. By default they are inferred.",
    ),
]
OutputAt = Annotated[
    list[str] | None, Option(metavar="NAME", help="Cut the graph at this tensor or layer, and drop the rest. Repeats.")
]
Mode = Annotated[
    str | None,
    Option(
        "--mode",
        metavar="MODE",
        help="latency, throughput, training or generation, where the hardware has it. By default generation for a "
        "language model, training for a training step or a cluster, and otherwise latency.",
    ),
]
Fidelity = Annotated[
    str,
    Option(
        "--fidelity",
        metavar="FIDELITY",
        help="estimate, or on a crossbar chip simulate (time the program) or verify (also check its outputs).",
    ),
]
Mapping = Annotated[
    str | None,
    Option(metavar="AIM", help="What the compiler aims for: latency, throughput or energy. By default the mode's own."),
]
Rate = Annotated[
    float | None,
    Option(metavar="SAMPLES_S", help="Give power and energy at this many samples a second, idle time included."),
]
Strategy = Annotated[
    str | None,
    Option(
        metavar="data|search|FILE",
        help="How a cluster splits the model. By default data. On other hardware the result is unsupported.",
    ),
]
LayerBits = Annotated[
    list[str] | None,
    Option(
        metavar="GLOB:FIELD=BITS",
        help="weight_bits or activation_bits for the layers that match, as in 'layer1*:weight_bits=4'. Repeats.",
    ),
]
Seed = Annotated[int, Option(metavar="N", min=0, help="Seed of random inputs, noise and searches.")]
Data = Annotated[
    Path | None,
    Option(metavar="FILE.npz", help="Inputs, and labels if any, for snr_db and accuracy. Giving it fills snr_db."),
]
Provenance = Annotated[bool, Option("--provenance", help="Print what is needed to get the same numbers again.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object, and nothing else, on standard output.")]


def pairs(flag: str, given: list[str] | None) -> dict[str, str]:
    """The NAME=VALUE arguments of a flag that repeats."""
    values: dict[str, str] = {}
    for text in given or []:
        name, equals, value = (part.strip() for part in text.partition("="))
        if not (name and equals):
            raise InputError(f"{flag} takes NAME=VALUE, not {text!r}.")
        if values.setdefault(name, value) != value:
            raise InputError(f"{flag} gives {name} twice, as {values[name]} and as {value}.")
    return values


def dimensions(given: list[str] | None) -> dict[str, int] | None:
    sizes = pairs("--dim", given)
    for name, size in sizes.items():
        if not size.isdecimal() or int(size) < 1:
            raise InputError(f"--dim {name} must be a whole number of at least 1, not {size!r}.")
    return {name: int(size) for name, size in sizes.items()} or None


def layer_widths(given: list[str] | None) -> dict[str, dict[str, int]] | None:
    """In order, since the later of two that match a layer wins."""
    flat: dict[str, str] = {}
    for text in given or []:
        key, _, bits = (part.strip() for part in text.rpartition("="))
        if ":" not in key:
            raise InputError(f"--layer-bits takes GLOB:FIELD=BITS, such as 'layer1*:weight_bits=4', not {text!r}.")
        flat.pop(key, None)
        flat[key] = bits
    return checked(flat) or None


def weight_names(given: str | None) -> list[str] | None:
    if given is None:
        return None
    return [] if given.strip().lower() == "none" else list(filter(None, map(str.strip, given.split(","))))


def chip_from(source: str, changes: list[str] | None) -> Hardware:
    from workbench.hardware import load_hardware

    return load_hardware(source, **pairs("--set", changes))


def model_from(
    source: str, dims: list[str] | None, batch: int | None, weight_inputs: str | None, outputs: list[str] | None
) -> Model:
    sizes = dimensions(dims)
    from workbench.model import load_model

    return load_model(source, dims=sizes, batch=batch, weight_inputs=weight_names(weight_inputs), outputs=outputs)


def models_from(
    sources: list[str], dims: list[str] | None, batch: int | None, weight_inputs: str | None, outputs: list[str] | None
) -> list[Model]:
    """Each `--dim` binds the models that have it, and at least one must."""
    if len(sources) == 1:
        return [model_from(sources[0], dims, batch, weight_inputs, outputs)]
    sizes = dimensions(dims) or {}
    from workbench.model.loading import load_several

    models = load_several(sources, dims=sizes, batch=batch, weight_inputs=weight_names(weight_inputs), outputs=outputs)
    for name, size in sizes.items():
        # The batch has any name in a file, and is not among `dims`.
        if not any(name in model.dims or size == model.batch for model in models):
            raise InputError(f"None of the models has a dimension {name!r}.")
    return models
