"""The way from a model to a saved program, its timing and its outputs."""

from dataclasses import replace

import numpy as np
import pytest

import workbench as wb
from workbench.crossbar import backend
from workbench.crossbar.isa import Op
from workbench.crossbar.verification import Tolerance, verify


@pytest.fixture(scope="module")
def model():
    return wb.load_model("lenet")


@pytest.mark.parametrize("mode", backend.MODES)
@pytest.mark.parametrize("preset", ["isaac", "pimcomp"])
def test_a_saved_program_times_and_computes_as_the_model(tmp_path, model, preset, mode):
    chip = wb.load_hardware(preset)
    verified = wb.evaluate(model, chip, mode=mode, fidelity="verify").to_dict()
    assert verified["status"] == "ok" and verified["max_error"] < 1e-5

    wb.compile(model, chip, mode=mode).save(tmp_path)
    program = wb.load_program(tmp_path)
    unset = {"fidelity": "simulate", "compile_time_s": None, "max_error": None}
    assert wb.simulate(program, tmp_path / "hardware.yaml").to_dict() == verified | unset
    inputs = model.random_inputs(7)
    for name, expected in model.reference(inputs).items():
        found = wb.execute(tmp_path, chip, inputs)[name]
        assert found.dtype == expected.dtype
        np.testing.assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max())


def test_altering_one_instruction_is_noticed(model):
    chip = wb.load_hardware("pimcomp")
    program = wb.compile(model, chip)
    instructions = program.instructions.copy()
    instructions["opcode"][np.flatnonzero(instructions["opcode"] == Op.VVADD)[-1]] = Op.VVSUB
    verdict = verify(model, replace(program, instructions=instructions), chip.costs(), 0, Tolerance(model.tolerance))
    assert verdict["status"] == "mismatch"


@pytest.mark.parametrize(
    ("change", "message"),
    [({"crossbar_rows": 16}, "rows in a crossbar, and the chip has 16"), ({"local_memory_bytes": 64}, "has 64")],
)
def test_a_program_for_another_chip_is_refused(model, change, message):
    with pytest.raises(wb.InputError, match=message):
        wb.simulate(wb.compile(model, "isaac"), wb.load_hardware("isaac", **change))


def test_utilization_counts_only_what_crossbars_multiply(tmp_path):
    net = wb.Builder("mostly depthwise")
    x = net.conv(net.conv(net.input((4, 24, 24)), 4, 7, groups=4), 4, 1, stride=9)
    model, chip = net.build(x), wb.load_hardware("isaac", core_count=1, crossbar_count=1, crossbar_size=32)
    wb.compile(model, chip).save(tmp_path)
    # The crossbar holds 32 x 4 weights of 8 cells, and the second layer has 2 x 2 positions of 4 x 4 weights.
    at_peak_ms = 2 * 2 * 4 * 4 / (32 * 4) * chip.costs().multiply_ns(16) / 1e6
    for result in wb.evaluate(model, chip), wb.simulate(tmp_path, chip):
        assert result.metrics["utilization"] == pytest.approx(at_peak_ms / result.metrics["latency_ms"])
