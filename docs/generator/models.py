"""The built-in networks with their sizes, and the families of language models that can be read."""

import math
from collections import defaultdict
from collections.abc import Iterable
from importlib import import_module
from itertools import groupby

from docs.generator._docstrings import as_code, read
from docs.generator._markdown import table
from workbench.model import load_model, zoo
from workbench.model.decoders import config, rotary, settings
from workbench.model.source import Option
from workbench.model.zoo import sized

_INTRODUCTION = """\
# Built-in models

[`load_model`](../models.md) and the commands take these names in place of a file.

## Networks

Their weights are seeded random numbers, scaled to keep activations near 1. The figures are for one sample at the
default [sizes](#sizes), and the inputs' shapes leave the batch out. MACs are multiply-accumulates. Parameters do not
include batch norm's running statistics."""
_SIZES = """\
## Sizes

`dims` or `--dim` builds a network at other sizes, as in `wb.load_model("resnet50", dims={"width": 32})`."""
_DECODERS = """\
## Decoders

These [language models](../language-models.md) are the configurations that their makers publish, without weights. A name
such as `Llama-3.1-70B` is understood too, unless a folder has that name. The last column says how many numbers each
token adds to the cache."""
_FAMILIES = """\
## Decoder families

A Hugging Face `config.json` loads if its `model_type` is one of the families below."""
_SMALLEST = {
    "hidden_size": 2048, "num_hidden_layers": 1, "num_attention_heads": 32, "vocab_size": 1, "intermediate_size": 1
}  # fmt: skip


def _code(names: Iterable[str]) -> str:
    return as_code(", ".join(names))


def _size(name: str, option: Option) -> str:
    rules = [f"a multiple of {option.step}"] * (option.step > 1) + [f"at least {option.least}"] * (option.least > 1)
    rules += ["never free in a formula"] * option.structural
    return f"`{name}` {option.default:,}" + f" ({', '.join(rules)})" * bool(rules)


def _networks() -> list[str]:
    parts, takers = [], defaultdict(list)
    files = list(dict.fromkeys(file for file, *_ in zoo._NETWORKS.values()))
    names = sorted(zoo._NETWORKS, key=lambda name: files.index(zoo._NETWORKS[name][0]))
    for file, group in groupby(names, lambda name: zoo._NETWORKS[name][0]):
        module, rows = import_module(f"{zoo.__name__}.{file}"), []
        for name in group:
            model = load_model(name)
            inputs = ", ".join("×".join(map(str, each.shape[1:])) for each in model.graph().inputs.values())
            counts = (f"{count:,}" for count in (model.summary()["parameters"].sum(), model.macs))
            rows.append([f"`{name}`", inputs, *counts, read(getattr(module, zoo._NETWORKS[name][1])).paragraphs[0]])
            options = {dim: Option(size) for dim, size in model.dims.items()} | dict(zoo.source(name).zoo_options)
            sizes = (_size(*each) for each in sorted(options.items()) if not each[0].startswith("image_"))
            takers[", ".join(sizes)].append(name)
        parts += [read(module).paragraphs[0], table(["Name", "Inputs", "Parameters", "MACs", "Notes"], rows)]
    defaults = table(["Networks", "Sizes, with their defaults"], [[_code(them), key] for key, them in takers.items()])
    return [*parts, _SIZES, *read(sized).paragraphs[1:], defaults]


def _decoders() -> str:
    rows = []
    for name, document in zoo.decoders.CONFIGS.items():
        family, shape = config.read_architecture(settings.Settings(document))
        parameters = sum(math.prod(each) for _, each in shape.parameter_shapes())
        counts = (parameters, shape.blocks, shape.width, shape.heads, shape.positions, shape.cache_elements(1))
        rows.append([f"`{name}`", f"`{family}`", *(f"{count:,}" for count in counts)])
    return table(["Name", "Family", "Parameters", "Blocks", "Width", "Heads", "Positions", "Cache"], rows)


def _keys_read(family: str) -> set[str]:
    document = settings.Settings(_SMALLEST | {"model_type": family})
    config.read_architecture(document)
    return document._read


def _families() -> list[str]:
    known = {family: _keys_read(family) for family in config._FAMILIES}
    common = set.intersection(*known.values())
    return [
        *read(config).paragraphs[1:],
        f"Every family reads {_code(sorted(common))}.",
        table(["Family", "Also reads"], [[f"`{name}`", _code(sorted(keys - common))] for name, keys in known.items()]),
        f"The activation is one of {_code(config._ACTIVATIONS)}.",
        f"In `rope_scaling` or `rope_parameters`, the `rope_type` is one of {_code(rotary._KINDS)}.",
        *read(settings).paragraphs[1:],
    ]


def page() -> str:
    return "\n\n".join([_INTRODUCTION, *_networks(), _DECODERS, _decoders(), _FAMILIES, *_families()])
