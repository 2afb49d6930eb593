"""Energy and power at a rate, against figures worked out from the tables of costs."""

import pickle

import pytest
from pytest import approx

import workbench as wb
from tests.test_hardware_contract import model_for, network, repeatable
from workbench import cli
from workbench.hardware.pricing.systolic import systolic_costs
from workbench.hardware.pricing.systolic_physical import physical_costs

SMALL = {"digital-cim": {"core_count": 4}, "edge-npu": {"core_count": 2}, "systolic-16": {}, "l40s": {}}
CASES = [
    *((preset, mode, "estimate") for preset in SMALL for mode in ("latency", "throughput", "generation")),
    *((preset, "training", "estimate") for preset in ("edge-npu", "l40s")),
    *(("digital-cim", "latency", fidelity) for fidelity in ("simulate", "verify")),
]


def idle_mw(chip, **options):
    """By component. From one sample a second to one in two, each sample gains a second of waiting."""
    slow, slower = (wb.evaluate(network(), chip, rate_samples_s=rate, **options)._parts() for rate in (1, 0.5))
    return {name: (slower[name][0] - slow[name][0]) / 1e9 for name in slow}


@pytest.mark.parametrize(("preset", "mode", "fidelity"), CASES)
def test_columns_and_tables_at_a_rate(preset, mode, fidelity):
    def run(rate):
        return wb.evaluate(model_for(mode), chip, mode=mode, fidelity=fidelity, rate_samples_s=rate)

    chip = wb.load_hardware(preset, **SMALL[preset])
    flat_out = run(None)
    plain = flat_out.to_dict()
    own = plain["throughput_samples_s"]
    assert repeatable(run(own).to_dict()) == repeatable(plain)

    result = pickle.loads(pickle.dumps(run(own / 4))) if chip.kind == "systolic" else run(own / 4)
    values = result.to_dict()
    moved = {name for name, value in repeatable(values).items() if value != plain[name]}
    assert moved == {"energy_pj", "power_mw", "tops_per_w"} | ({"token_energy_pj"} if mode == "generation" else set())
    energy_pj = values["energy_pj"]
    assert energy_pj > plain["energy_pj"] and values["power_mw"] < plain["power_mw"]
    assert values["power_mw"] == approx(energy_pj * own / 4 / 1e9)
    assert values["tops_per_w"] * energy_pj == approx(plain["tops_per_w"] * plain["energy_pj"])
    assert mode != "generation" or values["token_energy_pj"] == approx(energy_pj / 3)
    for table in result.layers, result.components, result.breakdown:
        assert table["energy_pj"].sum() == approx(energy_pj)
    parts = result.components.set_index("component")[["energy_pj", "area_mm2"]]
    assert result._parts() == {name: (pj, mm2 if chip.has_area else None) for name, pj, mm2 in parts.itertuples()}
    if chip.has_area:
        low, value, high = result.bands.loc["energy_pj"]
        assert low < value == energy_pj < high
        # Three parts of waiting leak no more than three of running.
        running, waiting = flat_out.components, result.components
        assert (waiting["static_pj"] <= 4.000001 * running["static_pj"]).all()
        assert waiting["dynamic_pj"].to_numpy() == approx(running["dynamic_pj"].to_numpy())


def test_an_ungated_crossbar_chip_leaks_for_the_whole_period():
    chip = wb.load_hardware("digital-cim", core_count=4, power_gating=False)
    costs, plain = chip.costs(), wb.evaluate(network(), chip)
    static_mw = 4 * sum(costs.core_static_mw.values()) + sum(costs.chip_static_mw.values())
    power_mw = wb.evaluate(network(), chip, rate_samples_s=30).metrics["power_mw"]
    assert power_mw == approx(static_mw + 30 * plain.components["dynamic_pj"].sum() / 1e9)


def test_a_gated_crossbar_chip_retains_only_what_it_uses():
    chip = wb.load_hardware("digital-cim")
    costs, plain, found = chip.costs(), wb.evaluate(network(), chip), idle_mw(chip)
    memories = plain.cores["used_local_memory_bytes"].sum() / chip.local_memory_bytes  # both in cores' worth
    crossbars = plain.metrics["used_crossbar_count"] / 4
    assert 0 < memories < plain.metrics["used_core_count"] < 32
    for name, used in ("local_memory", memories), ("crossbar", crossbars):
        assert found[name] == approx(costs.core_static_mw[name] * (0.25 * used + 0.0002 * (32 - used)))
    assert found["vector"] == approx(0.03 * 32 * costs.core_static_mw["vector"])
    assert found["off_chip_link"] == approx(0.03 * costs.chip_static_mw["off_chip_link"])


def test_a_systolic_chip_keeps_its_clock_unless_it_is_gated():
    chip = wb.load_hardware("edge-npu", power_gating=False, clock_period_ns=2)
    costs = physical_costs(chip)
    assert idle_mw(chip) == approx(
        costs.static_mw | {"clock_tree": (8 * costs.core_clock_pj + costs.chip_clock_pj) / 2}
    )

    gated = chip.replace(power_gating=True)
    kept = wb.evaluate(network(), gated).layers["kept_weight_bytes"].min() / chip.shared_memory_bytes
    expected = {name: 0.03 * mw for name, mw in costs.static_mw.items()}
    expected["shared_memory"] = costs.static_mw["shared_memory"] * (0.25 * kept + 0.0002 * (1 - kept))
    assert kept > 0 and idle_mw(gated) == approx(expected)


def test_under_simdits_rules_buffers_are_retained():
    chip = wb.load_hardware("systolic-16")
    static_mw, gated = systolic_costs(chip).static_mw, idle_mw(chip.replace(power_gating=True))
    assert idle_mw(chip) == approx(static_mw)
    assert (gated["array"], gated["input_buffer"]) == approx((0.03 * static_mw["array"], static_mw["input_buffer"] / 4))


@pytest.mark.parametrize("mode", ["latency", "training"])
def test_every_device_of_a_cluster_idles(mode):
    chip = wb.load_hardware("dgx-h100", devices_per_node=2, device_power_w=500, idle_power_fraction=0.1)
    found = idle_mw(chip, mode=mode)
    assert found["idle"] == approx(100_000) == sum(found.values())


@pytest.mark.parametrize("mode", ["latency", "throughput"])
def test_a_rate_that_the_chip_does_not_reach(mode):
    own = wb.evaluate(network(), "edge-npu", mode=mode).metrics["throughput_samples_s"]
    result = wb.evaluate(network(), "edge-npu", mode=mode, rate_samples_s=1e9)
    reason = result.metrics["reason"]
    assert (result.status, result.shortfall, result._parts()) == ("infeasible", approx(1e9 / own), {})
    assert "needs 1,000,000,000 samples" in reason and f"reaches {float(f'{own:.4g}'):,.0f}" in reason
    assert ("throughput mode" in reason) == (mode == "latency")
    statuses = [
        wb.evaluate(network(), "edge-npu", mode=mode, rate_samples_s=own * x).status for x in (1 + 1e-12, 1.001)
    ]
    assert statuses == ["ok", "infeasible"]


def test_a_printed_result_names_its_rate(capsys):
    assert "at 30 samples a second" in repr(wb.evaluate(network(), "edge-npu", rate_samples_s=30))
    assert "a second" not in repr(wb.evaluate(network(), "edge-npu"))
    with pytest.raises(SystemExit, match="0"):
        cli.main(["run", "lenet", "--hw", "systolic-16", "--rate", "30"])
    assert "are at 30 samples a second" in capsys.readouterr().out
