"""What was fitted to fabricated macros. `python -m benchmarks.macro_calibration` prints these values."""

from typing import NamedTuple


class Constants(NamedTuple):
    """For 32 nm, 0.8 V and an input at full scale. An exponent is that of the node."""

    switched_cell_pj: float = 0.0058  # Reading an SRAM cell of one bit, with `charge` or `discharge`
    conducting_cell_pj: float = 0.0287  # The same with `current`
    resistive_cell_pj: float = 0.0563  # Reading a resistive cell, for each input bit
    dac_bit_pj: float = 0.144  # Each bit of a DAC after the first
    toggle_share: float = 1.11  # The energy of a macro's gates, over ZigZag's
    analog_energy_exponent: float = 0.615  # Analog energy goes as the node to this power
    digital_energy_exponent: float = 0.225  # The same if digital. It rests on eight chips: take care far from 22 nm

    stored_bit_um2: float = 0.612  # A bit of SRAM
    analog_multiplier_um2: float = 1.01  # An analog multiplier, for each bit of a weight
    resistive_bit_um2: float = 1.05  # A bit in a resistive cell
    adc_um2: float = 59.0  # An ADC, over 2^(bits/2)
    dac_bit_um2: float = 12.2  # Each bit of a DAC
    gate_area_share: float = 0.532  # The area of a macro's gates, over ZigZag's
    periphery_um2: float = 8460.0  # A macro's decoders, timing and write circuits
    area_exponent: float = 1.08  # Area goes as the node to this power

    pulse_step_ns: float = 0.376  # A step of a DAC's pulse
    row_ns: float = 0.0909  # Each row's part in the settling of a bit line
    resistive_read_ns: float = 8.07  # Reading a resistive cell
    adc_bit_ns: float = 0.332  # Each bit of a conversion
    adder_level_ns: float = 0.157  # A level or a bit of an adder tree


CONSTANTS = Constants()

# In energy and in area, the factor within which two chips of three lie when a fit has not seen them.
SPREADS = {
    "crossbar": (2.3, 2.4),
    "dac": (1.4, 2.7),
    "adc": (2.2, 3.4),
    "shift_add": (2.0, 1.4),
    "buffers": (2.2, 3.4),
    "macro": (2.1, 2.6),
    "uncalibrated": (6.5, 4.5),
}

# The least and the most among the measured chips, and the cells that they had for each way to compute.
MEASURED_ANALOG = {
    "technology_nm": (7, 180),
    "supply_v": (0.45, 1.8),
    "crossbar_rows": (1, 2304),
    "crossbar_columns": (1, 512),
    "weight_sets": (1, 8384),
    "cell_bits": (1, 8),
    "dac_bits": (1, 8),
    "adc_bits": (1, 12),
}
MEASURED_DIGITAL = {
    "technology_nm": (4, 55),
    "supply_v": (0.5, 1.0),
    "crossbar_rows": (8, 256),
    "crossbar_columns": (1, 96),
    "weight_sets": (1, 64),
    "cell_bits": (4, 12),
    "dac_bits": (1, 8),
}
MEASURED_CELLS = {
    "current": ("mram", "pcm", "rram", "sram"),
    "discharge": ("sram",),
    "charge": ("sram",),
    "digital": ("sram",),
}
