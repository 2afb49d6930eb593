"""How a design is to be evaluated: what a back end is told besides the model and the hardware."""

import difflib
import math
import os
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from workbench.core.errors import InputError
from workbench.core.layer_bits import LayerBits, checked

MODES = ("latency", "throughput", "training", "generation")
FIDELITIES = ("estimate", "simulate", "verify")
MAPPINGS = ("latency", "throughput", "energy")
# The options that not every kind of hardware can honour. Beside each is what a kind needs for it.
OPTIONAL = {
    "mapping": "choice of mappings",
    **dict.fromkeys(("data", "accuracy", "snr"), "model of quantisation and noise for snr_db"),
    "strategy": "parallel strategies",
    "layer_bits": "widths for single layers",
    "rate_samples_s": "model of idle power",
}
_LEAST_RATE = 1e-9


def suggestion(name: object, known: Iterable[str]) -> str:
    """A sentence, after a space, that names the nearest known name. Nothing when none is near."""
    spelling = {each.lower(): each for each in known}
    nearest = difflib.get_close_matches(str(name).lower(), spelling, n=1)
    return f" Did you mean {spelling[nearest[0]]!r}?" if nearest else ""


def check_choice(what: str, value: object, choices: Iterable[str]) -> None:
    """Raise an InputError that suggests the nearest choice, unless `value` is one of them."""
    choices = list(choices)
    if isinstance(value, str) and value in choices:
        return
    listed = ", ".join(choices[:20]) + (", ..." if len(choices) > 20 else "")
    raise InputError(f"Unknown {what} {value!r:.200}.{suggestion(value, choices) or f' Choose from {listed}.'}")


def check_count(what: str, value: object, least: int) -> None:
    """Raise an InputError unless `value` is a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{what} must be a whole number of at least {least}, not {value!r}.")


def check_switch(what: str, value: Any) -> None:
    """Raise an InputError unless `value` is a truth value. Text such as "no" would count as true."""
    if not (value is None or (isinstance(value, Hashable) and value in (False, True))):
        raise InputError(f"{what} must be True or False, not {value!r:.200}.")


def check_positive(what: str, value: Any, unit: str, below: float = math.inf) -> None:
    """Raise an InputError unless `value` is a number above 0."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and 0 < value < below):
        raise InputError(f"{what} must be a number of {unit} above 0, not {value!r:.200}.")


def check_arrays(what: str, value: object) -> None:
    if not isinstance(value, str | os.PathLike | Mapping):
        raise InputError(f"{what} must be an .npz file or a dict of arrays by name, not {type(value).__name__}.")


@dataclass(frozen=True)
class Options:
    mode: str = "latency"
    fidelity: str = "estimate"
    mapping: str | None = None  # what the compiler aims for; None is the mode's own aim
    seed: int = 0  # of random inputs, noise and searches
    snr: bool = False  # fill `snr_db` from the cheap estimate
    accuracy: bool = False  # fill it from the full simulation
    data: str | os.PathLike[str] | Mapping[str, Any] | None = None  # inputs and labels for either; implies the first
    strategy: object = None  # clusters only: a name, a file or a result's strategy
    layer_bits: LayerBits | None = None  # widths for the layers that match each glob
    rate_samples_s: float | None = None  # at which samples arrive; None is as fast as the hardware takes them

    def __post_init__(self) -> None:
        check_choice("mode", self.mode, MODES)
        check_choice("fidelity", self.fidelity, FIDELITIES)
        if self.mapping is not None:
            check_choice("mapping", self.mapping, MAPPINGS)
        check_count("seed", self.seed, 0)
        check_switch("snr", self.snr)
        check_switch("accuracy", self.accuracy)
        if self.data is not None:
            check_arrays("data", self.data)
        if self.layer_bits is not None:
            object.__setattr__(self, "layer_bits", checked(self.layer_bits) or None)
        if self.rate_samples_s is not None:
            check_positive("The rate, rate_samples_s,", self.rate_samples_s, "samples a second")
            if self.rate_samples_s < _LEAST_RATE:
                raise InputError(f"The rate, rate_samples_s, is at least {_LEAST_RATE:g}, about one in 30 years.")

    @property
    def wants_snr(self) -> bool:
        return bool(self.accuracy or self.snr or self.data is not None)

    def asked(self) -> list[str]:
        """Those of `OPTIONAL` that are set."""
        switches = {"snr": self.snr or None, "accuracy": self.accuracy or None}
        return [name for name in OPTIONAL if switches.get(name, getattr(self, name)) is not None]
