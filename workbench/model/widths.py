"""From the globs of `layer_bits` to the widths of a model's layers on one chip."""

import re
import warnings
from collections.abc import Collection, Sequence
from typing import Literal

from workbench.core.errors import InputError, UnsupportedError, WorkbenchWarning, does_not_fit
from workbench.core.layer_bits import FULL, HasWidths, LayerBits, Narrowed, Widths, matches
from workbench.core.options import suggestion
from workbench.model.model import Model

Phase = Literal["prefill", "decode"]
_NUMBERED = re.compile(r"\b(block|expert)\d+\.")
_NAMES_SHOWN = 8


def names_of(model: Model) -> list[str]:
    """All that a glob can match."""
    phases = model._layer_names("prefill"), model._layer_names("decode")
    return list(dict.fromkeys(name for layers in phases for names in layers.values() for name in names))


def narrowed(model: Model, layer_bits: LayerBits | None, chip: HasWidths, phase: Phase = "prefill") -> Narrowed:
    """The layers that are narrower than the chip. Raises InfeasibleError if one is wider."""
    if not layer_bits:
        return {}
    check_globs(layer_bits, names_of(model), model.name)
    found = {}
    for layer, names in model._layer_names(phase).items():
        own: dict[str, int] = {}
        for glob, widths in layer_bits.items():
            own |= widths if _matches_any(glob, names) else {}
        for field, bits in own.items():
            if bits > (most := getattr(chip, field)):
                advice = f"Give the chip the widest layer's {field}, and narrow the other layers"
                raise does_not_fit(bits, f"{field} for layer '{layer}'", "the chip", most, advice)
        if own := {field: bits for field, bits in own.items() if bits < getattr(chip, field)}:
            found[layer] = Widths(**own)
    return found


def narrowed_in_generation(decoder: Model, layer_bits: LayerBits | None, chip: HasWidths) -> Narrowed:
    """One block stands for all there, and one expert for any, and the same weights serve the prefill and the steps."""
    if not layer_bits:
        return {}
    first, later = (narrowed(decoder, layer_bits, chip, phase) for phase in ("prefill", "decode"))
    for layer in decoder._layer_names("prefill"):
        like = _NUMBERED.sub(r"\g<1>0.", layer)
        if first.get(layer, FULL) != first.get(like, FULL):
            raise UnsupportedError(
                f"In generation mode one block stands for all, and one expert for any, so '{layer}' cannot have "
                f"other widths than '{like}'. Use a glob such as '*.{layer.rpartition('.')[2]}', or latency mode."
            )
        if first.get(layer, FULL) != later.get(layer, FULL):
            raise UnsupportedError(f"'{layer}' cannot have other widths in the prefill than in the steps after it.")
    return first


def warn_of_idle_globs(model: Model, layer_bits: LayerBits | None, takers: Collection[str], others: str) -> None:
    """`takers` are the layers that can have widths of their own on this chip, and `others` says what the rest are."""
    if not layer_bits:
        return
    names = [name for layer, own in model._layer_names("prefill").items() if layer in takers for name in own]
    for glob in layer_bits:
        if not _matches_any(glob, names):
            message = f"The widths for {glob!r} change nothing in {model.name}: it matches only layers that {others}."
            warnings.warn(message, WorkbenchWarning, stacklevel=2)


def check_globs(globs: Collection[str], names: Sequence[str], owner: str) -> None:
    for glob in globs:
        if not _matches_any(glob, names):
            raise InputError(f"No layer of {owner} matches {glob!r:.200}.{_hint(glob, names)}")


def _hint(glob: str, names: Sequence[str]) -> str:
    stem = glob.strip("/*")
    for wider in (f"{stem}*", f"*{stem}*", f"*{stem.lower()}*"):
        if _matches_any(wider, names):
            return f" Did you mean {wider!r}?"
    listed = ", ".join(names[:_NAMES_SHOWN]) + ", ..." * (len(names) > _NAMES_SHOWN)
    return f"{suggestion(stem, names)} Its layers are {listed}"


def _matches_any(glob: str, names: Sequence[str]) -> bool:
    return any(matches(glob, name) for name in names)
