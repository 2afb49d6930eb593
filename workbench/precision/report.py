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
    """How far a chip's outputs are from the float model's, and which layers and effects are the cause.

    Attributes:
        snr_db: the power of the float model's outputs over that of the error.
        top1_agreement: the share of predictions that are the float model's.
        accuracy: the share that match the labels, or None without labels.
        float_accuracy: the same share for the float model.
        inputs: what was run, in words.
    """

    snr_db: float
    top1_agreement: float | None
    accuracy: float | None
    float_accuracy: float | None
    inputs: str
    _losses: Mapping[str, LayerLoss]

    def to_dict(self) -> dict[str, Any]:
        """The attributes by name."""
        return {name: getattr(self, name) for name in ("snr_db", *self._shares(), "inputs")}

    @cached_property
    def layers(self) -> pd.DataFrame:
        """A row for each layer on crossbars, or on a systolic array.

        Columns:
            layer: its name.
            snr_db: what the model would have if this layer alone were on the chip, to first order.
            cumulative_snr_db: measured at the layer's own output, with every layer on the chip.
            worst_effect: the effect that adds most to this layer's error.
            *_snr_db: its `snr_db` with only the effect of that name.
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
        """A row for each source of error, worst first.

        Columns:
            effect: its name.
            snr_db: what this effect alone would give, to first order.
            share: its share of the noise.
        """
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
