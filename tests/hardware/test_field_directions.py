"""Raises each numeric field of a crossbar chip, and checks which columns rise and fall.

Each design is mapped anew by a search, so between neighbouring values a column can step the other way.
"""

import pytest

import workbench as wb
from workbench.hardware import CrossbarHardware
from workbench.model import Builder


def step(low, high, rises="", falls="", **context):
    return (low, high), context, rises.split(), falls.split()


TRADE_OFFS = {
    "core_count": step(4, 16, rises="area_mm2 peak_power_mw", falls="latency_ms"),
    "chip_count": step(
        1, 4, rises="area_mm2 peak_power_mw", falls="latency_ms", core_count=2, crossbar_count=2, reload_weights=True
    ),
    "chip_link_gb_s": step(
        0.1, 25.6, rises="area_mm2", falls="latency_ms", chip_count=4, core_count=2, crossbar_count=2
    ),
    "crossbar_count": step(8, 64, rises="area_mm2 peak_power_mw", falls="latency_ms", core_count=4),
    "crossbar_size": step(64, 256, rises="area_mm2", falls="used_crossbar_count"),
    "crossbar_rows": step(32, 256, rises="area_mm2", falls="used_crossbar_count snr_db", adc_bits=6),
    "crossbar_columns": step(32, 256, rises="area_mm2", falls="used_crossbar_count"),
    "weight_sets": step(1, 4, rises="area_mm2"),
    "cell_bits": step(1, 4, falls="used_crossbar_count snr_db"),
    "dac_bits": step(1, 4, rises="area_mm2", falls="latency_ms snr_db"),
    "dac_count": step(16, 128, rises="area_mm2", falls="latency_ms snr_db"),
    "dac_count_limit": step(16, 128, rises="area_mm2", falls="latency_ms snr_db"),
    "adc_bits": step(4, 10, rises="energy_pj area_mm2 latency_ms snr_db"),
    "adc_count": step(1, 8, rises="area_mm2", falls="latency_ms", cell_type="rram"),
    "weight_bits": step(4, 16, rises="used_crossbar_count snr_db"),
    "activation_bits": step(4, 16, rises="latency_ms energy_pj area_mm2 snr_db"),
    "partial_sum_bits": step(8, 32, rises="energy_pj area_mm2 snr_db"),
    "rob_size": step(1, 256, rises="area_mm2", falls="latency_ms"),
    "vector_width": step(1, 32, rises="area_mm2", falls="latency_ms"),
    "matrix_unit_macs": step(0, 64, rises="area_mm2 peak_power_mw", falls="latency_ms"),
    "local_memory_bytes": step(65536, 1048576, rises="area_mm2 energy_pj"),
    "local_memory_port_bytes": step(2, 64, rises="area_mm2", falls="latency_ms"),
    "global_memory_bytes": step(1048576, 8388608, rises="area_mm2 energy_pj", global_memory_type="edram"),
    "global_memory_port_bytes": step(8, 4096, rises="energy_pj latency_ms"),
    "global_memory_gb_s": step(0.1, 25.6, rises="area_mm2", falls="latency_ms"),
    "flit_bytes": step(1, 32, rises="area_mm2", falls="latency_ms"),
    "mesh_rows": step(4, 16, rises="energy_pj"),
    "mesh_columns": step(4, 16, rises="energy_pj"),
    "vector_step_cycles": step(1, 16, rises="latency_ms", falls="area_mm2"),
    "vector_function_steps": step(1, 64, rises="latency_ms", falls="area_mm2"),
    "supply_v": step(0.6, 1.0, rises="energy_pj", falls="latency_ms"),
    "clock_period_ns": step(1, 10, rises="latency_ms", falls="peak_power_mw"),
}
# These describe the process, the cells or the data.
ASSUMPTIONS = {
    "technology_nm": step(14, 65, rises="area_mm2 energy_pj latency_ms"),
    "input_activity": step(0.1, 1, rises="energy_pj"),
    "programming_noise": step(0.01, 0.05, falls="snr_db"),
    "read_noise": step(0.01, 0.05, falls="snr_db"),
    "drift_exponent": step(0.01, 0.1, falls="snr_db", cell_type="pcm"),
    "drift_spread": step(0.005, 0.04, falls="snr_db", cell_type="pcm"),
    "drift_time_s": step(20, 3.2e7, falls="snr_db", cell_type="pcm"),
    "stuck_low_rate": step(0, 0.01, falls="snr_db"),
    "stuck_high_rate": step(0, 0.01, falls="snr_db"),
}
FIGURES = [knob.name for knob in CrossbarHardware.knobs() if knob.group == "Figures"]
BASE = {"core_count": 16, "crossbar_count": 16, "weight_bits": 8, "activation_bits": 8}


@pytest.fixture(scope="module")
def evaluate():
    net = Builder("walk")
    x = net.conv(net.input((8, 12, 12)), 32, 3, padding=1, activation="relu")
    x = net.max_pool(net.conv(x, 32, 3, padding=1, activation="tanh"), 4)
    model = net.build(net.dense(net.flatten(x), 24))
    net = Builder("depthwise")
    depthwise = net.build(net.conv(net.input((32, 12, 12)), 32, 5, groups=32))

    def run(**fields):
        chip = wb.load_hardware("isaac", **(BASE | fields))
        values = wb.evaluate(
            depthwise if "matrix_unit_macs" in fields else model, chip, fidelity="simulate", snr=True
        ).to_dict()
        assert values["status"] == "ok", values["reason"]
        return values

    return run


def test_every_numeric_field_has_a_direction():
    numeric = {knob.name for knob in CrossbarHardware.knobs() if knob.type in (int, float)}
    assert numeric == {*TRADE_OFFS, *ASSUMPTIONS, *FIGURES}


@pytest.mark.parametrize("field", TRADE_OFFS | ASSUMPTIONS)
def test_the_direction_holds(evaluate, field):
    values, context, rises, falls = (TRADE_OFFS | ASSUMPTIONS)[field]
    low, high = (evaluate(**context, **{field: value}) for value in values)
    assert rises or falls
    for column in rises:
        assert high[column] > low[column], column
    for column in falls:
        assert high[column] < low[column], column


def test_no_design_choice_is_free():
    for field, (_, _, rises, falls) in TRADE_OFFS.items():
        assert set(rises) - {"snr_db"} or "snr_db" in falls, field


@pytest.mark.parametrize("figure", FIGURES)
def test_a_larger_figure_costs_more(evaluate, figure):
    column = "latency_ms" if figure.endswith("_ns") else "area_mm2" if figure.endswith("_um2") else "energy_pj"
    # Crossbars are written only on a chip that is too small to hold the model.
    small = {"core_count": 2, "crossbar_count": 2, "reload_weights": True} if "_write_" in figure else {}
    small |= {"matrix_unit_macs": 64} if figure.startswith("matrix_unit") else {}
    modelled = wb.load_hardware("isaac", **BASE).figures()[figure]
    assert evaluate(**small, **{figure: 10 * modelled + 10})[column] > evaluate(**small)[column]
