"""What every kind of hardware promises. Kinds, presets, modes and fidelities are looked up, so a new one is covered."""

import functools
import inspect
import json
import math
import re
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from pytest import approx

import workbench as wb
from workbench import cli, evaluation
from workbench.core.options import FIDELITIES, MODES, OPTIONAL
from workbench.core.result import COLUMNS, TABLE_COLUMNS
from workbench.hardware import preset_names

BATCH = 8
CHIPS = {name: wb.load_hardware(name) for name in preset_names()}
CASES = [
    (preset, mode, fidelity)
    for preset, chip in CHIPS.items()
    for mode in evaluation.backend(chip).MODES
    for fidelity in evaluation.backend(chip).FIDELITIES
    # Generation compiles several programs, and needs a checkpoint to verify.
    if mode != "generation" or chip.kind != "crossbar" or (preset, fidelity) == ("digital-cim", "estimate")
]
WORDS = ("model", "hardware", "mode", "fidelity", "status", "reason", "bottleneck")
FIGURES = [name for name in COLUMNS if name not in WORDS]
every_case = pytest.mark.parametrize(("preset", "mode", "fidelity"), CASES)


@functools.cache
def network():
    net = wb.Builder("small")
    x = net.max_pool(net.conv(net.input((3, 6, 6)), 8, 3, activation="relu"), 2)
    return net.build(net.dense(net.flatten(x), 5)).with_batch(BATCH)


@functools.cache
def decoder():
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "small.json")).write_text(json.dumps({"model_type": "llama", "vocab_size": 50, **sizes}))
        return wb.load_model(path, batch=BATCH, dims={"prompt_tokens": 4, "output_tokens": 3})


def model_for(mode):
    return decoder() if mode == "generation" else network()


@functools.cache
def result_of(preset, mode, fidelity):
    return wb.evaluate(model_for(mode), CHIPS[preset], mode=mode, fidelity=fidelity)


@pytest.fixture(params=evaluation.BACKENDS)
def chip(request):
    """The first preset of each kind."""
    presets = [each for each in CHIPS.values() if each.kind == request.param]
    assert presets, f"{request.param} hardware needs a preset"
    return presets[0]


def has_roofline(chip):
    return type(chip).roofline is not wb.Hardware.roofline


def repeatable(values):
    return {name: value for name, value in values.items() if name != "compile_time_s"}


def assert_sound(result, chip):
    """The types of the columns, and the identities between them."""
    values = result.to_dict()
    assert tuple(values) == COLUMNS and json.loads(json.dumps(values, allow_nan=False)) == values
    assert (values["status"], values["reason"]) == ("ok", None)
    for name in FIGURES:
        if (value := values[name]) is not None:
            assert type(value) is (int if name.endswith(("cycles", "_bytes", "_count")) else float), name
            assert value > 0 or name in ("max_error", "snr_db"), name
    assert (values["area_mm2"] is not None) == chip.has_area
    assert (values["max_error"] is not None) == (values["fidelity"] == "verify")

    batch_ms = BATCH / values["throughput_samples_s"] * 1e3
    assert batch_ms == approx(values["latency_ms"]) or values["mode"] == "throughput"
    assert batch_ms <= values["latency_ms"] * (1 + 1e-9)
    assert values["power_mw"] * batch_ms * 1e6 == approx(values["energy_pj"] * BATCH)
    macs = (network().training_graph() if values["mode"] == "training" else network()).macs
    if values["mode"] == "generation":
        macs = result.layers["macs"].sum()
    assert values["tops_per_w"] == approx(2 * macs / BATCH / values["energy_pj"])
    assert 0 < values["utilization"] <= 1
    assert values["power_mw"] <= (values["peak_power_mw"] or math.inf) * (1 + 1e-9)
    if values["cycles"] is not None:
        assert values["cycles"] == approx(values["latency_ms"] * 1e6 / chip.clock_period_ns, abs=0.51)


def assert_has_no_figures(result, status):
    values = result.to_dict()
    assert tuple(values) == COLUMNS and values["status"] == status and values["reason"]
    assert all(values[name] for name in ("model", "hardware", "mode", "fidelity"))
    assert [values[name] for name in (*FIGURES, "bottleneck")] == [None] * (len(FIGURES) + 1)
    assert (result.shortfall is not None) == (status == "infeasible")


@every_case
def test_the_columns(preset, mode, fidelity):
    result, chip = result_of(preset, mode, fidelity), CHIPS[preset]
    assert_sound(result, chip)
    values = result.to_dict()
    assert [values[name] for name in WORDS[:4]] == ["small", preset, mode, fidelity]
    assert values["snr_db"] is result.accuracy is result.shortfall is None
    assert isinstance(result.metrics, pd.Series) and result.metrics.to_dict() == values
    if has_roofline(chip):
        operations_s = values["tops_per_w"] * values["power_mw"] * 1e9
        assert values["utilization"] == approx(operations_s / chip.roofline().peak_flops_s)


@every_case
def test_the_explanation_covers_the_time(preset, mode, fidelity):
    result = result_of(preset, mode, fidelity)
    explained, empty = result.explain(), wb.Result({}).explain()
    assert list(explained) == ["resource", "layer", "share", "field"] and explained.dtypes.equals(empty.dtypes)
    assert explained["share"].sum() == approx(1) and explained["share"].is_monotonic_decreasing and empty.empty
    assert (explained["share"] > 0).all() and set(explained["layer"]) <= set(result.layers["layer"])
    assert set(explained["field"].dropna()) <= {knob.name for knob in result._chip.knobs() if knob.type in (int, float)}


@every_case
def test_the_tables_add_up(preset, mode, fidelity):
    result = result_of(preset, mode, fidelity)
    values, layers, components, cores = result.to_dict(), result.layers, result.components, result.cores
    if all(getattr(result, name).empty for name in TABLE_COLUMNS):
        pytest.skip("this back end gives no tables")
    for name, columns in TABLE_COLUMNS.items():
        table, empty = getattr(result, name), getattr(wb.Result({}), name)
        assert len(table) and tuple(table.columns[: len(columns)]) == tuple(empty) == columns
        numeric = [column for column in columns if column not in ("layer", "component", "activity")]
        assert table[numeric].dtypes.equals(empty[numeric].dtypes) and not (table[numeric] < 0).any(axis=None)
        assert "layer" not in table or set(table["layer"].dropna()) <= set(layers["layer"])
    assert layers["layer"].is_unique and values["bottleneck"].partition(" in ")[2] in set(layers["layer"])

    for column in "energy_pj", "area_mm2":
        if values[column] is None:
            assert all(table[column].isna().all() for table in (layers, components, result.breakdown))
            continue
        for key, table in ("layer", layers), ("component", components):
            assert table[column].sum() == approx(values[column])
            parts = result.breakdown.groupby(key)[column].sum().reindex(table[key], fill_value=0)
            assert list(parts) == approx(list(table[column]))
    parts_pj = components["dynamic_pj"] + components["static_pj"]
    assert parts_pj.isna().all() or list(parts_pj) == approx(list(components["energy_pj"]))

    latency_ms = values["latency_ms"] * (1 + 1e-9)
    for spans in layers, result.timeline:
        assert (spans["start_ms"] <= spans["end_ms"]).all() and (spans["end_ms"] <= latency_ms).all()
    assert result.timeline["end_ms"].max() == approx(latency_ms, rel=0.01)
    assert (layers["busy_ms"] <= latency_ms).all() and (cores["busy_ms"] <= latency_ms).all()
    assert list(cores["core"]) == list(range(len(cores))) and not cores.duplicated(["row", "column"]).any()
    assert cores["used_local_memory_bytes"].max() == values["used_local_memory_bytes"]
    working = cores["core"][cores["layer"].notna()]
    assert set(result.timeline["core"]) == set(working) and values["used_core_count"] in (None, len(working))


@every_case
def test_a_saved_chip_and_model_give_the_same_result_again(preset, mode, fidelity, tmp_path):
    CHIPS[preset].save(tmp_path / "chip.yaml")
    network().save(tmp_path / "small.onnx")
    first, model = result_of(preset, mode, fidelity), decoder() if mode == "generation" else tmp_path / "small.onnx"
    again = wb.evaluate(model, tmp_path / "chip.yaml", mode=mode, fidelity=fidelity)
    assert repeatable(again.to_dict()) == repeatable(first.to_dict())
    assert again.layers.equals(first.layers)


def test_a_mode_or_fidelity_that_it_lacks_is_named(chip):
    backend = evaluation.backend(chip)
    assert wb.evaluate(network(), chip).metrics["mode"] == backend.MODES[0]
    for what, every, offered in ("mode", MODES, backend.MODES), ("fidelity", FIDELITIES, backend.FIDELITIES):
        assert set(offered) <= set(every)
        for value in set(every) - set(offered):
            result = wb.evaluate(network(), chip, **{what: value})
            assert_has_no_figures(result, "unsupported")
            assert all(word in result.metrics["reason"] for word in (what, value, *offered))
        with pytest.raises(wb.InputError, match=f"Did you mean '{every[0]}'"):
            wb.evaluate(network(), chip, **{what: every[0][:-1]})


def test_a_training_graph_is_a_training_step(chip):
    step = wb.evaluate(network().training_graph(), chip).to_dict()
    expected = wb.evaluate(network(), chip, mode="training").to_dict()
    assert repeatable(step) == repeatable(expected) | {"model": "small_training"}


@pytest.mark.parametrize("option", OPTIONAL)
def test_an_option_acts_or_is_refused(chip, option):
    data = {"input": np.ones((BATCH, 3, 6, 6), np.float32)}
    value = {"mapping": "energy", "strategy": "search", "data": data, "rate_samples_s": 1}.get(option, True)
    value = {"*": {"activation_bits": 4}} if option == "layer_bits" else value
    # A search has nothing to try on one device, so it is quick.
    small = chip.replace(devices_per_node=1) if hasattr(chip, "devices_per_node") else chip
    plain, result = wb.evaluate(network(), small), wb.evaluate(network(), small, **{option: value})
    if option not in evaluation.backend(chip).OPTIONS:
        assert_has_no_figures(result, "unsupported")
        assert f"`{option}`" in result.metrics["reason"]
        return
    assert_sound(plain if option == "rate_samples_s" else result, small)
    if option == "rate_samples_s":
        assert result.metrics["power_mw"] == approx(result.metrics["energy_pj"] / 1e9)
    elif option == "mapping":
        assert result.metrics["energy_pj"] <= plain.metrics["energy_pj"]
    elif option == "layer_bits":
        assert result.metrics["energy_pj"] != plain.metrics["energy_pj"]
        assert result.metrics["area_mm2"] == plain.metrics["area_mm2"]
    elif option == "strategy":
        assert result.strategy and result.metrics["latency_ms"] <= plain.metrics["latency_ms"]
    else:
        assert result.metrics["snr_db"] is not None and (result.accuracy is not None) == (option == "accuracy")
    if value is not True:
        with pytest.raises(wb.InputError):
            wb.evaluate(network(), small, **{option: "no such thing"})


def test_an_operator_that_cannot_be_costed_is_named(chip):
    proto = network().to_onnx()
    node = next(node for node in proto.graph.node if node.op_type == "Relu")
    node.op_type, node.domain, node.name = "Mystery", "com.example", "the_odd_one"
    proto.opset_import.append(onnx.helper.make_opsetid("com.example", 1))
    for mode in set(evaluation.backend(chip).MODES) - {"generation"}:
        result = wb.evaluate(proto, chip, mode=mode)
        assert_has_no_figures(result, "unsupported")
        assert "Mystery" in result.metrics["reason"] and "the_odd_one" in result.metrics["reason"]


def test_running_out_of_memory_is_a_result(chip, monkeypatch):
    monkeypatch.setattr(evaluation.backend(chip), "evaluate", lambda *_: np.empty(2**62, np.uint8))
    result = wb.evaluate(network(), chip)
    assert_has_no_figures(result, "error")
    assert "out of memory" in result.metrics["reason"]


@pytest.mark.filterwarnings("ignore::workbench.WorkbenchWarning")
@pytest.mark.thorough
def test_each_end_of_each_knob_gives_a_sound_result_or_says_what_is_short(chip):
    misfits = 0
    for knob in chip.knobs():
        for value in knob.choices or (knob.minimum, knob.maximum):
            try:
                changed = chip.replace(**{knob.name: value})
            except wb.InputError as error:  # it contradicts another field, as a mesh larger than the chip does
                assert knob.name in str(error)
                continue
            result = wb.evaluate(network(), changed)
            try:
                if result.status == "ok":
                    assert_sound(result, changed)
                elif result.status == "unsupported":
                    assert knob.name in result.metrics["reason"]
                else:
                    assert_has_no_figures(result, "infeasible")
                    figures = re.match(r"needs ([\d,]+) .*; .* has ([\d,]+)", result.metrics["reason"])
                    needed, available = (int(figure.replace(",", "")) for figure in figures.groups())
                    assert needed > available and result.shortfall == approx(needed / available)
                    misfits += 1
            except AssertionError as error:
                raise AssertionError(f"With {knob.name}={value}: {result}") from error
    assert misfits or not any(knob.name.endswith("memory_bytes") for knob in chip.knobs())


def test_the_command_prints_the_same_columns(chip, tmp_path, capsys):
    network().save(tmp_path / "small.onnx")
    with pytest.raises(SystemExit) as ending:
        cli.main(["run", str(tmp_path / "small.onnx"), "--hw", chip.name, "--json"])
    printed = json.loads(capsys.readouterr().out)
    assert not ending.value.code and tuple(printed) == COLUMNS
    assert repeatable(printed) == repeatable(wb.evaluate(network(), chip).to_dict())


def test_a_sweep_gives_what_evaluate_gives(chip, tmp_path):
    knob = next(knob for knob in chip.knobs() if knob.main and knob.steps)
    space = {knob.name: list(knob.steps[:2]), "batch": [16, 32]}
    wb.sweep(network(), chip, space, out=tmp_path, progress=False)
    study = wb.load_sweep(tmp_path)
    assert len(study.results) == 4 and len(study.front)
    for row in study.results.to_dict("records"):
        alone = wb.evaluate(network().with_batch(row["batch"]), chip.replace(**{knob.name: row[knob.name]}))
        stored = {name: None if pd.isna(row[name]) else row[name] for name in COLUMNS}
        assert repeatable(stored) == repeatable(alone.to_dict())
    assert wb.views.plot_front(study).data


def test_every_view_of_a_result_draws(chip, tmp_path):
    result = wb.evaluate(network(), chip)
    views = [getattr(wb.views, name) for name in wb.views.__all__ if name.startswith("plot_")]
    views = [view for view in views if next(iter(inspect.signature(view).parameters)) == "result"]
    assert len(views) >= 6
    for view in views:
        has_data = result.strategy if view is wb.views.plot_strategy else len(result.layers)
        assert bool(view(result).data) == bool(has_data), view.__name__
    assert wb.views.plot_comparison({"one": result}).data
    assert not has_roofline(chip) or wb.views.plot_roofline(wb.analyze(network()), chip).data
    assert all(chip.name in text and "Latency" in text for text in (repr(result), result._repr_html_()))
    wb.views.write_report(tmp_path / "report.html", result, hardware=chip)
    assert chip.name in (tmp_path / "report.html").read_text("utf-8")
