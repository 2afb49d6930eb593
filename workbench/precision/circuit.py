"""The part of a chip's description that decides its arithmetic."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from workbench.core.layer_bits import Widths
from workbench.hardware import CrossbarHardware
from workbench.hardware.systolic import SystolicHardware

Chip = CrossbarHardware | SystolicHardware

EXACT_ADC_BITS = 52
MOST_BITS = 32  # Wider operands are as good as exact.
_DRIFT_START_S = 20.0


@dataclass(frozen=True)
class Circuit:
    weight_bits: int
    activation_bits: int
    partial_sum_bits: int
    cell_bits: int
    dac_bits: int
    driven_rows: int  # summed in one conversion
    adc_bits: int
    calibrated: bool = True
    programming_noise: float = 0.0
    read_noise: float = 0.0
    drift_spread: float = 0.0  # of the logarithm of a cell's conductance, once the mean drift is corrected
    stuck_low_rate: float = 0.0
    stuck_high_rate: float = 0.0
    digital: bool = False
    depthwise: bool = False  # whether such convolutions are quantised too, or are vector work

    @classmethod
    def of(cls, chip: Chip) -> Circuit:
        if isinstance(chip, SystolicHardware):
            return cls(
                weight_bits=min(chip.weight_bits, MOST_BITS),
                activation_bits=min(chip.activation_bits, MOST_BITS),
                partial_sum_bits=min(chip.partial_sum_bits, MOST_BITS),
                cell_bits=1,
                dac_bits=1,
                driven_rows=chip.array_rows,
                adc_bits=EXACT_ADC_BITS,
                digital=True,
                depthwise=True,
            )
        exact = cls(
            weight_bits=chip.weight_bits,
            activation_bits=chip.activation_bits,
            partial_sum_bits=chip.partial_sum_bits,
            cell_bits=1,  # a digital macro stores each bit by itself, however many share a column
            dac_bits=1,
            driven_rows=min(chip.dac_count, chip.crossbar_rows),
            adc_bits=EXACT_ADC_BITS,
            stuck_low_rate=chip.stuck_low_rate,
            stuck_high_rate=chip.stuck_high_rate,
            digital=chip.compute == "digital",
        )
        if exact.digital:
            return exact
        figures = chip.figures()
        age = math.log(max(chip.drift_time_s / _DRIFT_START_S, 1))
        return replace(
            exact,
            cell_bits=chip.cell_bits,
            dac_bits=chip.dac_bits,
            adc_bits=chip.adc_bits,
            calibrated=chip.adc_range == "calibrated",
            programming_noise=figures["programming_noise"],
            # The gain that restores drifted conductances raises the read noise with them.
            read_noise=figures["read_noise"] * math.exp(figures["drift_exponent"] * age),
            drift_spread=figures["drift_spread"] * age,
        )

    def narrowed(self, widths: Widths) -> Circuit:
        own = widths.on(self)
        return replace(self, weight_bits=own.weight_bits, activation_bits=own.activation_bits)

    def stored(self, weights: np.ndarray) -> np.ndarray:
        """Signed integers as the levels, from zero up, that cells hold."""
        return (weights.astype(np.int64) + self.offset) // self.level_value

    @property
    def offset(self) -> int:
        return 2 ** (self.weight_bits - 1)

    @property
    def level_value(self) -> int:
        """The two levels of a 1-bit weight are -1 and 1."""
        return 2 if self.weight_bits == 1 else 1

    @property
    def slices(self) -> list[tuple[int, int]]:
        """The lowest bit and the width of each cell's part of a weight, least first. The first may be short."""
        from_the_top = _parts(self.weight_bits, self.cell_bits)
        return [(self.weight_bits - above - width, width) for above, width in reversed(from_the_top)]

    @property
    def passes(self) -> list[tuple[int, int]]:
        """The same for the part of an input in each pass. Here the last may be short."""
        return _parts(self.activation_bits, self.dac_bits)

    @property
    def top_code(self) -> float:
        return 2.0**self.adc_bits - 1

    @property
    def top_digit(self) -> int:
        return 2 ** min(self.dac_bits, self.activation_bits) - 1


def _parts(bits: int, width: int) -> list[tuple[int, int]]:
    return [(low, min(width, bits - low)) for low in range(0, bits, width)]
