"""A sweep as the form describes it: from there to a `Study`, and back."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from workbench import evaluation
from workbench.model import Model
from workbench.model.loading import load_several
from workbench.search import Range, Study
from workbench.search.designs import dims_at, loaded_for
from workbench.widgets.controls.knobs import as_text, is_size
from workbench.widgets.state.design import Design, data_of
from workbench.widgets.state.typed import number_text

_STORED = ("limits", "floors", "derived", "rate_samples_s", "layer_bits", "sampler", "fidelity", "seed")


class ChipPlan(NamedTuple):
    design: Design  # of which only the chip counts
    space: Mapping[str, str]
    tied: Mapping[str, str]


@dataclass(frozen=True)
class SweepPlan:
    """`settings` are keywords of `Study`. `space` and `tied` are those of the design's own chip."""

    design: Design
    more_models: tuple[str, ...]
    space: Mapping[str, str]
    settings: Mapping[str, Any]
    out: Path
    model_names: Mapping[str, str] = field(default_factory=dict)  # as `Design.model_name`, for each of `more_models`
    tied: Mapping[str, str] = field(default_factory=dict)
    more_chips: tuple[ChipPlan, ...] = ()

    @classmethod
    def of(cls, study: Study) -> SweepPlan | None:
        """The plan that goes on with a stored sweep, if a command can describe it."""
        sources = [entry["source"] for entry in study._setup.models if entry["source"] and not entry["training"]]
        if len(sources) < len(study.models) or study._setup.where or study._folder is None:
            return None
        if study._setup.cost_model_version != evaluation.COST_MODEL_VERSION:
            return None
        dims = {name: size for source in reversed(sources) for name, size in source["dims"].items()}
        model, *others = (source["source"] for source in sources)
        first, *more = (
            ChipPlan(
                Design(
                    model,
                    str(study._folder.hardware_file(index)),
                    chip,
                    dims=dims,
                    batch=sources[0]["batch"],
                    mode=study.mode,
                    mapping=study.mapping,
                ),
                {name: values_text(values) for name, values in space_of(study, base.name).items()},
                base.tied,
            )
            for index, (base, chip) in enumerate(zip(study._setup.bases, study.bases.values(), strict=True))
        )
        settings = {name: getattr(study, name) for name in _STORED} | {
            "objectives": [f"{name}:{way[:3]}" for name, way in study.directions.items()],
            "where": list(study.where),
            "data": data_of(study),
        }
        plan = cls(first.design, tuple(others), first.space, settings, study._folder.path, {}, first.tied, tuple(more))
        is_same = [model.digest for model in plan.models] == [entry["digest"] for entry in study._setup.models]
        return plan if is_same else None

    @property
    def chips(self) -> list[ChipPlan]:
        return [ChipPlan(self.design, self.space, self.tied), *self.more_chips]

    @property
    def moved(self) -> list[str]:
        """The names that are varied or tied on any chip."""
        return [name for each in self.chips for name in (*each.space, *each.tied)]

    @cached_property
    def bases(self) -> list[Design]:
        """They differ in their chips alone."""
        shared = self.design.leaving_free(self.moved)
        return [shared.with_chip_of(each.design.leaving_free([*each.space, *each.tied])) for each in self.chips]

    @cached_property
    def models(self) -> list[Model]:
        """As on the command line, the sizes hold for every model that has them."""
        base = self.bases[0]

        def load(more: dict[str, int]) -> list[Model]:
            sources, dims = [base.model_source, *self.more_models], {**base.dims, **more}
            if not self.more_models:
                return [replace(base, dims=dims).model]
            return load_several(
                sources, dims=dims, batch=base.batch, weight_inputs=base.weight_inputs, outputs=base.outputs
            )

        sized = {name: text for each in self.chips for name, text in dims_at(each.design.base, each.space).items()}
        names = [base.model_name, *map(self.model_names.get, self.more_models)]
        return [_named(model, name) for model, name in zip(loaded_for(base.chip, sized, load), names, strict=True)]

    def study(self) -> Study:
        return Study(self.models, [base.chip for base in self.bases], **self.spaces(), **self.keywords(), out=self.out)

    def spaces(self) -> dict[str, Any]:
        """The keywords of `Study` that each chip has its own of."""
        spaces, ties = [dict(each.space) for each in self.chips], [dict(each.tied) for each in self.chips]
        chosen = slice(None) if self.more_chips else 0
        return {"space": spaces[chosen]} | ({"tied": ties[chosen]} if any(ties) else {})

    def keywords(self) -> dict[str, Any]:
        """The other keywords. A setting takes the place of the design's own."""
        return given({**self.bases[0].options, **self.settings})


def space_of(study: Study, base: str) -> dict[str, Any]:
    if len(study._setup.bases) == 1:
        return study.space
    (own,) = (each.space for each in study._setup.bases if each.name == base)
    return {name: study.space[f"{base}:{name}"] for name in own if name != "hardware"}


def values_text(values: Iterable[Any] | Range, name: str = "") -> str:
    """One axis of a space as it is typed. Given its `name`, sizes are in KiB and MiB."""
    if not isinstance(values, Range):
        return ", ".join(value_text(value, name) or "none" for value in values)
    return ":".join([value_text(values.low, name), value_text(values.high, name), *str(values).split(":")[2:]])


def value_text(value: Any, name: str) -> str:
    is_real = isinstance(value, float) and not (is_size(name) and value.is_integer())
    return number_text(value) if is_real else as_text(value, name)


def given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value}


def _named(model: Model, name: str | None) -> Model:
    """A stored sweep's copy of a file is called `sweep-model-0`, and a new sweep must not call it that."""
    if name is None or name == model.name or model.source:
        return model
    renamed = copy.copy(model)
    renamed.name = name
    return renamed
