import json
import math

import pytest

import workbench as wb
from tests.views.samples import tiny_decoder
from tests.widgets.test_explorer_state import controls, press, run_command, timeless
from workbench.model.decoders.decoder import Decoder
from workbench.widgets.panels import recipes
from workbench.widgets.panels.fitting import _more_chips
from workbench.widgets.state.design import Design


@pytest.fixture
def explorer(tmp_path, monkeypatch):
    """It starts on another model, in a mode of the user's choice."""
    monkeypatch.setattr(Decoder, "_bound", property(lambda _: pytest.fail("The whole graph was built.")))
    explorer = wb.Explorer("lenet", "edge-npu", results=tmp_path)
    explorer._design_rail._mode.value = "throughput"
    explorer._session.wait()
    assert "generation" not in explorer._design_rail._mode.options
    explorer._design_rail._pick_model(str(tiny_decoder(tmp_path).parent))
    explorer._session.wait()
    controls(explorer)["output_tokens"]._field.value = "3"
    explorer._session.wait()
    return explorer


def test_the_mode_and_the_knobs_follow_the_model(explorer, monkeypatch, capfd):
    rail, session = explorer._design_rail, explorer._session
    controls(explorer)["batch"]._picker.value = "4"
    assert explorer.result.metrics["cache_bytes"] == 128 * 4 * 130 and rail._mode.value == "generation"
    controls(explorer)["prompt_tokens"]._field.value = "0"
    assert "prompt_tokens must be" in session.alert and controls(explorer)["prompt_tokens"]._field.value == "128"
    session.messages.dismiss()
    run_command(recipes.design_command(session.shown) + " --json", monkeypatch)
    assert timeless(json.loads(capfd.readouterr().out)) == timeless(explorer.result.to_dict())
    for words in "Workload", "Roofline":
        press(explorer, words)
    assert "prefill: " in explorer._panels["Workload"]._plot.figure and not session.alert
    rail._pick_model("lenet")
    assert explorer.result.metrics["mode"] == "latency" and "generation" not in rail._mode.options


def test_a_point_of_a_sweep_brings_its_sizes(explorer, monkeypatch, capfd):
    controls(explorer)["prompt_tokens"]._field.value = "7"
    press(explorer, "Sweep")
    panel, session = explorer._panels["Sweep"], explorer._session
    panel._form._vary.reset(panel._form._vary.labels, {"prompt_tokens": "16, 32"})
    press(explorer, "Start")
    study = explorer.study
    assert study.objectives == ("tokens_s", "token_energy_pj", "area_mm2") and not session.alert
    run_command(recipes.sweep_command(session.plan, 2, 1), monkeypatch)  # the folder would refuse another sweep
    for opened in False, True:
        if opened:
            panel._open(study.out)
        panel._load(int(opened))
        row = study.results.iloc[int(opened)]
        assert explorer.result.metrics["tokens_s"] == row["tokens_s"]
        assert explorer.model.dims == {"prompt_tokens": row["prompt_tokens"], "output_tokens": 3}
        assert controls(explorer)["prompt_tokens"]._field.value == str(row["prompt_tokens"])
    assert panel._form._vary.entries == {"prompt_tokens": "16, 32"}


@pytest.mark.thorough
def test_a_decoder_that_outgrows_a_chip_is_offered_more_chips(tmp_path):
    design = Design.of(tiny_decoder(tmp_path), "isaac").with_knobs(core_count=4, crossbar_count=4)
    needed = math.ceil(design.evaluate().shortfall)
    (offer,) = _more_chips(design, lambda: True)
    assert offer["chip_count"] >= needed > 1 and design.with_knobs(**offer).evaluate().status == "ok"
