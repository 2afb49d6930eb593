"""The result of a full accuracy simulation."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from workbench.core import display
from workbench.precision.calibration import decibels
from workbench.precision.layer import EFFECTS

if TYPE_CHECKING:
    import pandas as pd


@dataclass
class LayerLoss:
    """Noise-to-signal ratios."""

    effects: Counter[str]  # at the model's outputs, from each effect alone in this layer
    together: float = 0.0  # likewise, from them all
    cumulative: float = 0.0  # at the layer's own output, with every layer on the chip


@dataclass(frozen=True, repr=False)
class AccuracyReport:
    """How far a chip's outputs are from the float model's, and which layers and effects are the cause."""

    snr_db: float
    top1_agreement: float | None  # the share of predictions that are the float model's
    accuracy: float | None  # the share that match the labels
    float_accuracy: float | None
    inputs: str  # what was run, in words
    _losses: Mapping[str, LayerLoss]

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("snr_db", *self._shares(), "inputs")}

    @cached_property
    def layers(self) -> pd.DataFrame:
        """One row per layer on crossbars, or on a systolic array.

        `snr_db` is what the model would have if that layer alone were on the chip, and the columns of the effects
        divide it further. These are first-order estimates. `cumulative_snr_db` is measured at the layer's output.
        """
        import pandas as pd

        rows = [
            (
                name,
                decibels(loss.together),
                decibels(loss.cumulative),
                loss.effects.most_common(1)[0][0],
                *(decibels(loss.effects[effect]) for effect in EFFECTS),
            )
            for name, loss in self._losses.items()
        ]
        by_effect = (f"{effect}_snr_db" for effect in EFFECTS)
        return pd.DataFrame(rows, columns=["layer", "snr_db", "cumulative_snr_db", "worst_effect", *by_effect])

    @cached_property
    def effects(self) -> pd.DataFrame:
        """The `snr_db` that each effect alone would give, to first order, and its share of the noise. Worst first."""
        import pandas as pd

        ratios = {effect: sum(loss.effects[effect] for loss in self._losses.values()) for effect in EFFECTS}
        total = sum(ratios.values()) or 1
        rows = [(effect, decibels(ratio), ratio / total) for effect, ratio in ratios.items()]
        table = pd.DataFrame(rows, columns=["effect", "snr_db", "share"])
        return table.sort_values("share", ascending=False, kind="stable", ignore_index=True)

    def _shares(self) -> dict[str, float | None]:
        return {name: getattr(self, name) for name in ("top1_agreement", "accuracy", "float_accuracy")}

    def _headline(self) -> dict[str, str]:
        shares = {name: f"{share:.1%}" for name, share in self._shares().items() if share is not None}
        return {"snr_db": f"{self.snr_db:.1f} dB", **shares}

    def _effect_rows(self) -> list[tuple[str, str, str]]:
        return [(effect, f"{snr_db:.1f} dB", f"{share:.0%}") for effect, snr_db, share in self.effects.to_numpy()]

    def __repr__(self) -> str:
        lines = [f"Accuracy on {self.inputs}"]
        lines += [f"  {name:<26}{text:>9}" for name, text in self._headline().items()]
        lines += ["Each effect alone, and its share of the noise"]
        lines += [f"  {effect:<26}{snr:>9}{share:>6}" for effect, snr, share in self._effect_rows()]
        if self._losses:
            lines += ["The layers that lose most, each alone"]
            worst = self.layers.nsmallest(5, "snr_db")[["layer", "snr_db", "worst_effect"]]
            lines += [f"  {layer:<26}{snr_db:>6.1f} dB  {effect}" for layer, snr_db, effect in worst.to_numpy()]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        effects = display.table_html(("Effect", "SNR alone", "Share of noise"), self._effect_rows())
        return display.card_html("Accuracy", f"On {self.inputs}", self._headline(), effects)
