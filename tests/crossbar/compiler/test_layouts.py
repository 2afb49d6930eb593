"""Turns, phases and teams: each must compute the network, and be quicker where it is meant to be."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

import workbench as wb
from benchmarks import mapping_quality
from workbench.crossbar.compiler.estimate import measure
from workbench.crossbar.compiler.map import runs
from workbench.crossbar.compiler.planning import Plan
from workbench.crossbar.compiler.route import route
from workbench.crossbar.compiler.schedule import schedule


@pytest.fixture(scope="module")
def transformer():
    net = wb.Builder("blocks")
    x = net.input((48, 32))
    for _ in range(4):
        x = net.add(x, net.attention(net.layer_norm(x), 2))
        x = net.add(x, net.dense(net.dense(net.layer_norm(x), 64, activation="gelu"), 32))
    return net.build(x)


def verified(model, chip, **options):
    values = wb.evaluate(model, chip, fidelity="verify", **options).to_dict()
    assert values["status"] == "ok", values["reason"]
    return values


def test_copies_of_the_weights_take_tokens_in_turn():
    net = wb.Builder("tokens")
    model = net.build(net.dense(net.dense(net.input((61, 128)), 16, activation="relu"), 16))
    chip = wb.load_hardware("isaac", core_count=16, crossbar_count=1)
    # Eight copies of each layer: eight products one after another, and one more for the second layer.
    assert verified(model, chip)["latency_ms"] * 1e6 / chip.costs().multiply_ns(16) == pytest.approx(9, rel=0.15)


def test_stages_take_all_cores_for_latency_and_teams_of_them_for_throughput(transformer):
    chip = wb.load_hardware("edge-rram", core_count=20, vector_width=4)
    assert Plan(transformer, chip.costs(), "throughput").schedule.dataflow.mapping.teams
    quick, streaming = verified(transformer, chip), verified(transformer, chip, mode="throughput")
    assert quick["latency_ms"] < streaming["latency_ms"]
    assert streaming["throughput_samples_s"] > 1.2 * quick["throughput_samples_s"]


@pytest.mark.parametrize("fields", [{"core_count": 24}, {"core_count": 4, "crossbar_count": 8, "reload_weights": True}])
def test_equal_phases_that_are_scheduled_once_add_up_to_all_of_them(transformer, monkeypatch, fields):
    monkeypatch.setattr(runs, "_FOLDED_FROM_FIRINGS", 0)
    chip = wb.load_hardware("isaac", local_memory_bytes=8192, **fields)
    costs = chip.costs()
    plan = Plan(transformer, costs)
    mapping = plan.schedule.dataflow.mapping
    assert mapping.repeats
    whole = measure(schedule(route(replace(mapping, repeats=()), costs), costs, 0.12), costs, False)
    once = measure(schedule(plan.schedule.dataflow, costs, 0.12), costs, False)
    assert once.latency_ns == pytest.approx(whole.latency_ns, rel=0.04)
    np.testing.assert_allclose(once.dynamic_pj, whole.dynamic_pj, rtol=1e-6)
    np.testing.assert_allclose(once.layer_end_ns, whole.layer_end_ns, atol=0.04 * whole.latency_ns)
    assert set(once.spans()["layer"]) == set(whole.spans()["layer"])
    verified(transformer, chip)


def test_the_next_weights_are_written_while_these_work():
    net = wb.Builder("deep")
    x = net.input((48, 128))
    for _ in range(8):
        x = net.dense(x, 128, activation="relu")
    chip = wb.load_hardware("digital-cim", core_count=1, crossbar_count=2, weight_sets=3, reload_weights=True)
    result = wb.evaluate(net.build(x), chip, fidelity="verify")
    assert result.status == "ok"
    busy_ms = (result.timeline["end_ms"] - result.timeline["start_ms"]).groupby(result.timeline["activity"]).sum()
    writes, products = (result.timeline.query(f"activity == '{name}'") for name in ("weight write", "matrix"))
    overlaps = np.minimum.outer(writes["end_ms"].to_numpy(), products["end_ms"].to_numpy())
    overlaps -= np.maximum.outer(writes["start_ms"].to_numpy(), products["start_ms"].to_numpy())
    assert overlaps.clip(0).sum() > 0.1 * busy_ms["weight write"]


@pytest.mark.parametrize("ratios", ["more_hardware_ratios", "aim_ratios", "batch_ratios"])
@pytest.mark.thorough
def test_the_promises_on_a_few_random_designs(ratios):
    assert max(islice(getattr(mapping_quality, ratios)(), 5)) < 1.03
