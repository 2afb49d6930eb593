"""Each field doubled and halved, against the laws of the cost model and against single evaluations."""

import json

import numpy as np
import pytest
from pytest import approx

import workbench as wb
from tests.test_hardware_contract import decoder, network
from workbench import cli

RATIOS = ["latency_ms", "energy_pj", "area_mm2"]
HALVED = [f"halved_{name}" for name in RATIOS]


def rows_of(chip, fields=None, model=None, **options):
    return wb.sensitivity(model or network(), chip, fields=fields, **options).set_index("field")


@pytest.fixture(scope="module")
def table():
    return wb.sensitivity(network(), "edge-npu")


def test_ratios_are_those_of_single_evaluations(table):
    chip = wb.load_hardware("edge-npu")
    base = wb.evaluate(network(), chip).metrics[RATIOS]
    for row in table.to_dict("records"):
        for value, status, columns in (
            (2 * row["value"], "status", RATIOS),
            (row["halved_value"], "halved_status", HALVED),
        ):
            result = wb.evaluate(network(), chip.replace(**{row["field"]: value}))
            assert row[status] == result.status
            expected = (result.metrics[RATIOS] / base).tolist() if result.status == "ok" else [np.nan] * 3
            assert [row[name] for name in columns] == approx(expected, nan_ok=True)
    assert np.log(table[RATIOS + HALVED]).abs().max(axis=1).is_monotonic_decreasing


def test_the_fields_that_are_tried_and_those_that_are_wasted(table):
    fields, wasted = set(table["field"]), set(table["field"][table["wasted"]])
    assert {"core_count", "array_rows", "array_columns", "supply_v", "global_memory_gb_s"} <= fields
    assert not fields & {"array_size", "tile_buffer_bytes", "dram_byte_pj", "input_buffer_bytes", "power_gating"}
    assert "shared_memory_bytes" in wasted and not wasted & {"weight_bits", "technology_nm", "global_memory_gb_s"}


def test_known_laws():
    clock = rows_of("systolic-16", "clock_period_ns").iloc[0]
    assert (clock["latency_ms"], clock["halved_latency_ms"]) == approx((2, 0.5))
    power = rows_of("l40s", "device_power_w", decoder()).iloc[0]
    assert power[["energy_pj", "halved_energy_pj", "tokens_s", "token_ms"]].tolist() == approx([2, 0.5, 1, 1])
    assert np.isnan(power["area_mm2"]) and not power["wasted"]
    overlapped = rows_of("systolic-16", "clock_period_ns", mode="throughput")
    assert overlapped["throughput_samples_s"].item() == approx(0.5)


def test_a_crossbar_chips_figures_shorthand_and_contradictions():
    chip = wb.load_hardware("analog-cim", core_count=3)
    rows = rows_of(chip, ["router_area_um2, Crossbar_Size", "mesh_rows", "core_count"])
    parts = wb.evaluate(network(), chip).components.set_index("component")["area_mm2"]
    assert rows.loc["router_area_um2", "area_mm2"] == approx(1 + parts["network"] / parts.sum())
    assert rows.loc["crossbar_size", "area_mm2"] > 1.5 and rows.loc["core_count", "halved_value"] == 2
    assert rows.loc["mesh_rows", "status"] == "invalid" and "core_count is 3" in rows.loc["mesh_rows", "reason"]


def test_fields_that_cannot_change_say_why():
    words = {"tile_buffer_bytes": "is 0", "dram_byte_pj": "no value", "input_port_bits": "not use", "bias_bits": "128"}
    rows = rows_of(wb.load_hardware("edge-npu", bias_bits=64), words)
    assert rows[RATIOS].isna().to_numpy().all() and set(rows["status"]) == {"invalid"}
    assert all(word in rows.loc[name, "reason"] for name, word in words.items())
    assert rows.index[0] == "bias_bits" and rows.iloc[0]["halved_status"] == "ok"


def test_a_rate_is_held_to():
    own = wb.evaluate(network(), "systolic-16").metrics["throughput_samples_s"]
    row = rows_of("systolic-16", "clock_period_ns", rate_samples_s=0.9 * own).iloc[0]
    assert (row["status"], row["halved_status"]) == ("infeasible", "ok")
    with pytest.raises(wb.InfeasibleError, match=r"nothing to compare with: needs .* samples a second") as raised:
        rows_of("systolic-16", rate_samples_s=3 * own)
    assert raised.value.shortfall == approx(3)


@pytest.mark.parametrize(
    ("fields", "words"), [("core_cont", "core_count"), ("dataflow", "not a number"), ([], "at least one"), (3, "not 3")]
)
def test_bad_fields(fields, words):
    with pytest.raises(wb.InputError, match=words):
        rows_of("edge-npu", fields)


def test_the_tornado(table):
    figure = wb.views.plot_sensitivity(table, "area_mm2")
    labels, bars = figure.layout.yaxis.ticktext, figure.data[0]
    drawn = {labels[round(y)].split()[0]: 2**x for x, y in zip(bars.x, bars.y, strict=True)}
    assert drawn == approx(table.set_index("field")["area_mm2"][list(drawn)].to_dict())
    assert labels[0] == "technology_nm" and "shared_memory_bytes <b>(wasted)</b>" in labels
    assert wb.views.plot_sensitivity(table).layout.xaxis3.title.text.startswith("Area")
    assert f"Not shown: {len(table) - len(labels)} field" in figure.layout.legend.title.text
    assert not wb.views.plot_sensitivity(table[:0]).data
    with pytest.raises(wb.InputError, match="the table that"):
        wb.views.plot_sensitivity(table[["field"]])


def test_the_command(capsys):
    def run(*flags):
        with pytest.raises(SystemExit) as raised:
            cli.main(["sensitivity", "lenet", "--hw", "edge-npu", "--field", "supply_v,shared_memory_bytes", *flags])
        return raised.value.code, capsys.readouterr().out

    status, text = run()
    assert status == 0 and "Energy depends most on supply_v" in text and "shared_memory_bytes is wasted" in text
    first = json.loads(run("--json")[1])["results"][0]
    assert (first["field"], first["halved_status"], first["halved_energy_pj"]) == ("supply_v", "infeasible", None)
    narrow = json.loads(run("--json", "--layer-bits", "*:weight_bits=2")[1])["results"][0]
    expected = wb.sensitivity("lenet", "edge-npu", fields="supply_v", layer_bits={"*": {"weight_bits": 2}})
    assert narrow["energy_pj"] == approx(expected["energy_pj"].item()) != first["energy_pj"]
    status, text = run("--json", "--rate", "1e9")
    assert (status, json.loads(text)["status"]) == (1, "infeasible")
    assert run("--json", "--field", "nothing") == (2, "")
