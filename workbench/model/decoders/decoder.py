"""A language model with the sizes of its requests."""

from __future__ import annotations

import hashlib
import json
import math
import re
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto, TensorProto

from workbench.core import display
from workbench.core.errors import InputError, UnsupportedError, WorkbenchWarning
from workbench.core.options import suggestion
from workbench.core.units import counted
from workbench.model.bound import Bound
from workbench.model.decoders.architecture import Architecture
from workbench.model.decoders.graph import Part, Pass, source_of
from workbench.model.decoders.placement import Checkpoint
from workbench.model.dimensions import checked_size
from workbench.model.model import Model
from workbench.model.reference.engines import Reference
from workbench.model.weights import AbsentWeight, Weight

DEFAULT_DIMS = {"prompt_tokens": 128, "output_tokens": 128}
STORED_KEY = "workbench"  # Our addition to a configuration that a sweep stores.


class Design(NamedTuple):
    """A decoder at no size. `config` is its configuration as JSON, and `weights` None unless it has a checkpoint."""

    name: str
    config: str
    architecture: Architecture
    weights: Checkpoint | None = None
    weights_folder: str | None = None
    zoo_name: str | None = None


class Decoder(Model):
    """A language model that answers `batch` requests, each of `prompt_tokens`, with `output_tokens`.

    Wherever a model is one pass, as for `summary` or in latency mode, it is the prefill. `predict`, `fit` and
    training have the logits of all `prompt_tokens`.
    """

    name = ""  # Its own, as its graph is made only when something asks for it.
    _generates = True
    _part: Part = "whole"

    def __init__(self, design: Design, dims: Mapping[str, int] | None = None, batch: int | None = None) -> None:
        sizes = {**DEFAULT_DIMS, "batch": 1 if batch is None else batch, **(dims or {})}
        if unknown := sorted(sizes.keys() - {*DEFAULT_DIMS, "batch"}):
            known = f"Its dimensions are: {', '.join(DEFAULT_DIMS)}."
            raise InputError(
                f"The model has no dimension {unknown[0]!r}.{suggestion(unknown[0], DEFAULT_DIMS)} {known}"
            )
        self.dims = {name: checked_size(name, size) for name, size in sizes.items()}
        self._design, self._architecture, self.name = design, design.architecture, design.name
        self.batch = self.dims.pop("batch")
        if batch is not None and self.batch != checked_size("batch", batch):
            raise InputError(f"The batch size is given as both {self.batch} and {batch}.")
        if self._last_length > (positions := self._architecture.positions):
            warnings.warn(
                f"A request to {self.name} has {self._last_length:,} tokens, and its configuration states "
                f"{positions:,} positions. It is costed all the same.",
                WorkbenchWarning,
                stacklevel=3,
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._design._replace(name=self.name), self.dims, self.batch)

    def __repr__(self) -> str:
        tokens = "{prompt_tokens:,} + {output_tokens:,} tokens".format(**self.dims)
        return f"<Model {self.name} (batch {self.batch}, {tokens}){'' if self.has_weights else ' without weights'}>"

    def _repr_html_(self) -> str:
        """Without its layers, as the graph of a large one takes seconds to make."""
        shape, tokens = self._architecture, "{prompt_tokens:,} + {output_tokens:,} tokens".format(**self.dims)
        note = f"A decoder of {counted(shape.blocks, 'block')}, {shape.width:,} wide. Batch {self.batch}, {tokens}"
        counts = {"parameters": sum(math.prod(sizes) for _, sizes in shape.parameter_shapes())}
        return display.card_html(self.name, note + ("" if self.has_weights else ", without weights"), counts)

    @property
    def has_weights(self) -> bool:
        return self._design.weights is not None

    @property
    def _zoo_name(self) -> str | None:
        return self._design.zoo_name

    @cached_property
    def digest(self) -> str:
        """A hash of the architecture, the sizes and a sample of any weights."""
        weights = self._design.weights.digest if self._design.weights else ""
        return hashlib.sha256(f"{self._architecture}{self.dims}{self.batch}{weights}".encode()).hexdigest()

    def with_batch(self, batch: int) -> Decoder:
        return self if checked_size("batch", batch) == self.batch else self._with_sizes({}, batch)

    def step(self, past_tokens: int, tokens: int = 1) -> Model:
        """One pass over `tokens` of each sequence, after so many others, as a model with its true outputs.

        It takes `input_ids`, and `past.N.key` and `past.N.value` for each block N unless there are no past tokens. It
        gives the last token's `logits`, and `new.N.key` and `new.N.value` to be appended to the past ones.
        """
        sizes = checked_size("tokens", tokens), checked_size("past_tokens", past_tokens)
        # The user's own, since its name can be set.
        return _Step(self._design._replace(name=self.name), Pass(self.batch, *sizes, routes=self.has_weights))

    def to_onnx(self) -> ModelProto:
        return self._prefill.to_onnx()

    def reference(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return self._prefill.reference(inputs)

    def get_weights(self, layer: str | None = None) -> dict[str, Any]:
        return self._prefill.get_weights(layer)

    def with_weights(self, weights: Mapping[str, Any]) -> Model:
        """The prefill with some weights replaced, which is one pass and no longer generates."""
        return self._prefill.with_weights(weights)

    def _write_onnx(self, path: Path) -> list[str]:
        return self._prefill._write_onnx(path)

    def _runnable(self) -> Bound:
        if not self.has_weights:
            raise UnsupportedError(f"{self.name} came without its weights. Put its safetensors beside its config.json.")
        return _model_of(self._design, Pass(self.batch, self.dims["prompt_tokens"], 0, "sequence", True))._bound

    def _reference(self) -> Reference:
        if self._architecture.experts > 1:
            raise UnsupportedError(
                f"{self.name} is costed with its tokens spread evenly over its experts, which gives other outputs. "
                "Verify one of its true passes, such as model.step(past_tokens=8)."
            )
        return super()._reference()

    def _pass(
        self, part: Part, tokens: int, past: int, batch: int | None = None, share: Architecture | None = None
    ) -> Model:
        """A part of a pass, to be costed. `share` is what one of several chips has of it."""
        design = self._design._replace(architecture=share or self._architecture, weights=None)
        return _model_of(design, Pass(batch or self.batch, tokens, 0 if part == "ends" else past, part))

    def _layer_names(self, phase: str) -> dict[str, tuple[str, ...]]:
        """From one block, as the whole graph may take seconds. In generation mode a row stands for all blocks."""
        shape, names = self._architecture, dict[str, tuple[str, ...]]()
        for part in self._pass("block", 2, 1, 1), self._pass("ends", 2, 0, 1):
            for layer in part._layer_names(phase):
                stem = re.sub(r"\.expert\d+\.", ".expert{expert}.", layer).replace("block0.", "block{block}.")
                blocks = range(shape.blocks if "{block}" in stem else 1)
                for block, expert in product(blocks, range(shape.experts if "{expert}" in stem else 1)):
                    name, row = (stem.format(block=each, expert=expert) for each in (block, "s"))
                    names[name] = name, row, f"{phase}/{row}"
        return names

    def _with_sizes(self, dims: Mapping[str, int], batch: int | None) -> Decoder:
        keeps_batch = batch is None and "batch" not in dims
        return type(self)(
            self._design._replace(name=self.name), {**self.dims, **dims}, self.batch if keeps_batch else batch
        )._read_from(self._file)

    def _stored(self) -> tuple[str, bytes]:
        """The weights are too large to copy, so it says where they are."""
        design, ours = self._design, {"name": self.name, "dims": self.dims, "batch": self.batch}
        if design.weights:
            ours |= {"weights": design.weights_folder, "weights_digest": design.weights.digest}
        return ".json", json.dumps(json.loads(design.config) | {STORED_KEY: ours}, indent=1).encode()

    @property
    def _last_length(self) -> int:
        """The tokens that have been through the network at the last step. The last that is made never is."""
        return self.dims["prompt_tokens"] + self.dims["output_tokens"] - 1

    @property
    def _cache_elements(self) -> int:
        """Of the whole batch, at the last step."""
        return self.batch * self._architecture.cache_elements(self._last_length)

    @property
    def _prefill(self) -> Model:
        """With its true outputs. Only for a mixture of experts is that not the graph which is costed."""
        routes = self.has_weights and self._architecture.experts > 1
        step = Pass(self.batch, self.dims["prompt_tokens"], 0, self._part, routes)
        return _model_of(self._design._replace(name=self.name), step)

    @cached_property
    def _in_training(self) -> Model:
        return _Trained(self._design._replace(name=self.name), self.dims, self.batch)._read_from(self._file)

    @cached_property
    def _bound(self) -> Bound:  # type: ignore[override]
        step = Pass(self.batch, self.dims["prompt_tokens"], 0, self._part)
        return _model_of(self._design._replace(name=self.name), step)._bound


class _Trained(Decoder):
    """Learns the next token at each of `prompt_tokens` places."""

    _generates, _part = False, "sequence"


class _Step(Model):
    """At another batch it is written anew, since its experts' shares of the tokens change."""

    def __init__(self, design: Design, step: Pass) -> None:
        super().__init__(source_of(design.name, design.architecture, step, design.weights or _absent), design.name)
        self._design, self._step = design, step

    def with_batch(self, batch: int) -> Model:
        step = replace(self._step, batch=checked_size("batch", batch))
        return self if step == self._step else _Step(self._design._replace(name=self.name), step)


@lru_cache(maxsize=64)  # The designs of a sweep all ask for the same few.
def _model_of(design: Design, step: Pass) -> Model:
    return _Step(design, step)


def _absent(name: str, shape: tuple[int, ...]) -> Weight:
    return AbsentWeight.like(name, shape, TensorProto.FLOAT)
