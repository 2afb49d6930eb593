import itertools
import pickle

import numpy as np
import pytest

import workbench as wb
from benchmarks import scalesim_agreement, systolic_quality, systolic_silicon
from benchmarks._designs import FAMILIES, random_model, random_systolic_design
from workbench.hardware.pricing.systolic_physical import OVERHEADS
from workbench.systolic.export import write_simdit

AMPLE = {"shared_memory_bytes": 2**30, "global_memory_gb_s": 1e5}


def chip(**fields):
    plain = {"core_count": 1, "array_size": 16, "dataflow": "weight", "overlap_passes": False, "power_gating": False}
    return wb.load_hardware("edge-npu", **plain | fields)


def one_layer(shape, layer, *arguments, **keywords):
    net = wb.Builder("one")
    return net.build(getattr(net, layer)(net.input(shape), *arguments, **keywords))


def array_cycles(model, **fields):
    return wb.evaluate(model, chip(**AMPLE, **fields)).layers.array_compute_cycles.sum()


def dram_bytes(model, hardware, **options):
    return wb.evaluate(model, hardware, **options).layers.dram_bits.sum() / 8


@pytest.fixture(scope="module")
def resnet():
    return wb.load_model("resnet18")


# The array


@pytest.mark.parametrize(
    ("dataflow", "apart", "overlapped"),
    [
        ("weight", 2 * 3 * (100 + 46), 2 * 3 * 100 + 46),
        ("output", 7 * 3 * (32 + 30), 7 * 3 * 32 + 30),
        ("input", 2 * 7 * (48 + 46), 2 * 7 * 48 + 46),
    ],
)
def test_a_product_of_100_by_32_by_48_worked_out_on_paper(dataflow, apart, overlapped):
    model = one_layer((100, 32), "dense", 48)
    assert [array_cycles(model, dataflow=dataflow, overlap_passes=x) for x in (False, True)] == [apart, overlapped]


@pytest.mark.parametrize("dataflow", scalesim_agreement.DATAFLOWS)
def test_cycles_are_those_that_scale_sim_recorded(dataflow):
    for case, theirs in zip(scalesim_agreement.cases(), scalesim_agreement.their_cycles(dataflow), strict=True):
        ours = scalesim_agreement.our_cycles(case, dataflow) - 1  # It counts from 0.
        assert ours <= theirs if case.is_thin else ours == theirs, case


def test_the_best_dataflow_is_chosen_for_each_layer():
    net = wb.Builder("two")
    model = net.build(net.dense(net.flatten(net.conv(net.input((16, 20, 20)), 16, 1)), 512))
    cycles = {
        name: wb.evaluate(model, chip(**AMPLE, dataflow=name)).layers for name in ("weight", "output", "input", "best")
    }
    best = cycles.pop("best")
    assert list(best.array_compute_cycles) == list(np.min([x.array_compute_cycles for x in cycles.values()], axis=0))
    assert list(best.dataflow) == ["weight", "output"]


def test_thin_layers_fold_onto_idle_rows():
    fields = {"array_size": 64, "overlap_passes": True}
    fill = 3 * 64 - 2
    # 3 x 3 x 3 taps are 27 rows. Two by two positions take 3 x 4 x 4 rows, and all 64 columns.
    assert array_cycles(one_layer((3, 66, 66), "conv", 16, 3), **fields) == 64 * 64 // 4 + fill
    # Six by six positions of one channel take all 8 x 8 rows.
    assert array_cycles(one_layer((8, 62, 62), "conv", 8, 3, groups=8), **fields) == 8 * 100 + fill


def test_two_activations_take_two_cycles_where_weights_are_half_as_wide():
    model = one_layer((64, 32), "attention", 1)
    scores = [
        wb.evaluate(model, chip(**AMPLE, weight_bits=bits)).layers.set_index("layer").array_compute_cycles
        for bits in (8, 4)
    ]
    assert dict(scores[1] / scores[0]).items() >= {"attention1.scores": 2, "attention1.query": 1}.items()


def test_cores_share_a_layer_and_pay_for_their_network():
    model = one_layer((64, 32, 32), "conv", 64, 3, padding=1)
    one, four = (wb.evaluate(model, chip(**AMPLE, core_count=count)) for count in (1, 4))
    assert one.metrics.cycles / four.metrics.cycles == pytest.approx(4, rel=0.01)
    assert (four.metrics.used_core_count, set(four.timeline.core), len(four.cores)) == (4, {0, 1, 2, 3}, 4)
    networks = [each.components.set_index("component").loc["network"] for each in (one, four)]
    assert not networks[0].any() and networks[1].all()


# The memory


def test_padding_is_never_fetched_nor_an_input_for_each_tap():
    model = one_layer((32, 14, 14), "conv", 64, 3, padding=1)
    (layer,) = wb.evaluate(model, wb.load_hardware("systolic-64", rules="physical")).layers.itertuples()
    assert (layer.dram_input_bits, layer.dram_output_bits, layer.dram_weight_bits) == (8 * 6272, 8 * 12544, 0)


def test_weights_that_do_not_fit_stream_at_the_rate_of_the_interface():
    model, weight_bytes = one_layer((2048,), "dense", 2048, bias=False), 2**22
    result = wb.evaluate(model, chip(shared_memory_bytes=2**20, global_memory_gb_s=1, dataflow="best"))
    assert result.layers.dram_weight_bits.sum() / 8 == pytest.approx(weight_bytes - 2**20, rel=0.01)
    assert result.metrics.cycles == pytest.approx(result.layers.dram_bits.sum() / 8, rel=0.001)
    assert result.explain().iloc[0][["resource", "field"]].tolist() == ["global memory", "global_memory_gb_s"]


def test_the_next_layers_weights_arrive_during_this_one():
    net = wb.Builder("two")
    x = net.global_average_pool(net.conv(net.input((16, 64, 64)), 256, 3, padding=1))
    model = net.build(net.dense(x, 1024))
    hardware = chip(shared_memory_bytes=2**19, tile_buffer_bytes=2**19, global_memory_gb_s=1)
    overlapped, in_turn = (wb.evaluate(model, hardware.replace(overlap_transfers=x)).layers for x in (True, False))
    assert overlapped.dram_weight_bits.iloc[-1] == 8 * 2**18 and overlapped.array_stall_cycles.iloc[-1] < 2000
    assert in_turn.array_stall_cycles.iloc[-1] > 2**18


def test_element_wise_work_is_fused_and_hidden():
    plain, activated = (one_layer((16, 32, 32), "conv", 16, 3, activation=name) for name in (None, "relu"))
    before, after = (wb.evaluate(model, chip(shared_memory_bytes=2**13)).layers for model in (plain, activated))
    assert list(after.fused) == ["relu"] and after.simd_operations[0] == 16 * 30 * 30
    assert (after.dram_bits[0], after.cycles[0]) == (before.dram_bits[0], before.cycles[0])


@pytest.mark.parametrize("family", FAMILIES)
def test_traffic_falls_to_the_inputs_and_outputs_and_never_below_what_must_move(family):
    model = random_model(np.random.default_rng(3), family, 2)
    passing = sum(x.size for ports in (model.primitives().inputs, model.primitives().outputs) for x in ports.values())
    assert dram_bytes(model, chip(**AMPLE)) == passing
    for size in 2**12, 2**14, 2**16:
        # Only a few rows of an embedding are read.
        weights = 0 if family == "transformer" else wb.analyze(model).layers["parameters"].sum()
        assert dram_bytes(model, chip(shared_memory_bytes=size)) >= passing + max(0, weights - size)


def test_a_recurrence_fetches_its_weights_once_if_they_fit_and_else_in_each_turn():
    model = random_model(np.random.default_rng(1), "recurrent", 4).with_batch(1)
    weights = wb.analyze(model).layers["parameters"].sum()
    assert dram_bytes(model, chip(shared_memory_bytes=2**12)) > 5 * weights
    assert dram_bytes(model, chip(shared_memory_bytes=int(weights))) < weights


def test_a_batch_goes_in_parts_that_fit(resnet):
    hardware = chip(array_size=64, shared_memory_bytes=2**21, global_memory_gb_s=2)
    one, many = (wb.evaluate(resnet.with_batch(batch), hardware) for batch in (1, 32))
    assert 1 < many.layers.samples[0] < 32 and many.metrics.latency_ms < 0.6 * 32 * one.metrics.latency_ms
    assert many.layers.macs.sum() == 32 * resnet.macs


def test_batch_statistics_keep_a_batch_whole(resnet):
    result = wb.evaluate(resnet.with_batch(8), chip(shared_memory_bytes=2**22), mode="training")
    assert set(result.layers.samples) == {8} and "tensor_transpose" not in set(result.layers.operation)


def test_training_keeps_weights_and_their_state_where_they_fit():
    model = one_layer((64,), "dense", 10).with_batch(4)
    # The inputs and the labels come in, and the outputs and the loss go out.
    assert dram_bytes(model, chip(**AMPLE), mode="training") == 4 * 64 + 4 + 4 * 10 + 1
    assert dram_bytes(model, chip(shared_memory_bytes=256), mode="training") > 2 * 2 * 4 * 640


def test_a_prime_batch_is_cut_too(resnet):
    hardware = chip(array_size=64, shared_memory_bytes=2**21, global_memory_gb_s=2)
    odd, even = (wb.evaluate(resnet.with_batch(batch), hardware) for batch in (31, 32))
    assert odd.metrics.latency_ms <= even.metrics.latency_ms and odd.layers.macs.sum() == 31 * resnet.macs


def test_gradients_without_an_update_keep_a_batch_whole():
    model = one_layer((256, 64), "dense", 64).with_batch(8)
    hardware = chip(shared_memory_bytes=2**17, global_memory_gb_s=1)
    samples = [wb.evaluate(model.training_graph(optimizer=x), hardware).layers.samples[0] for x in ("sgd", None)]
    assert samples[0] < samples[1] == 8


def test_for_throughput_each_core_may_take_a_batch_of_its_own():
    model, hardware = wb.load_model("lenet"), chip(core_count=4, array_size=64, **AMPLE)
    alone, joined = (wb.evaluate(model, hardware, mode="throughput", mapping=x) for x in ("latency", "throughput"))
    assert joined.metrics.throughput_samples_s > 1.5 * alone.metrics.throughput_samples_s
    assert joined.metrics.latency_ms == pytest.approx(4000 / joined.metrics.throughput_samples_s)
    assert joined.layers.macs.sum() == model.macs


def test_more_cores_do_not_stand_for_a_larger_batch(resnet):
    chips = (
        chip(core_count=n * n, array_size=128 // n, shared_memory_bytes=2**22, global_memory_gb_s=1) for n in (1, 4)
    )
    few, many = (wb.evaluate(resnet, each, mode="throughput").metrics.throughput_samples_s for each in chips)
    assert many == pytest.approx(few, rel=0.1)


@pytest.mark.parametrize("side", [1, 8, 64])
def test_a_quick_start_does_not_fetch_the_input_again(resnet, side):
    assert dram_bytes(resnet, chip(array_size=side, overlap_passes=True)) == 3 * 224 * 224 + 1000


def test_what_is_out_of_step_is_not_fused():
    net = wb.Builder("crossed")
    x = net.dense(net.input((512, 64)), 512)
    crossed = net.build(net.add(x, net.transpose(x, (0, 2, 1))))
    assert dram_bytes(crossed, chip(shared_memory_bytes=2**14)) > 3 * 512 * 512


def test_too_small_a_memory_is_a_result_that_says_what_would_do(resnet):
    result = wb.evaluate(resnet, chip(shared_memory_bytes=64))
    assert result.status == "infeasible" and "shared_memory_bytes" in result.metrics.reason
    assert wb.evaluate(resnet, chip(shared_memory_bytes=round(64 * result.shortfall))).status == "ok"


# Random designs


@pytest.mark.parametrize(
    ("ratios", "most"),
    [
        (systolic_quality.more_hardware_ratios, 1.03),
        (systolic_quality.aim_ratios, 1.01),
        (systolic_quality.batch_ratios, 1.001),
    ],
)
def test_rankings_hold(ratios, most):
    assert max(itertools.islice(ratios(), 45)) <= most


@pytest.mark.parametrize("seed", range(15))
def test_a_result_adds_up_and_respects_its_chip(seed):
    (model, hardware), mode = random_systolic_design(seed), ("latency", "throughput", "training")[seed % 3]
    result = wb.evaluate(model, hardware, mode=mode)
    values, layers, roofline = result.metrics, result.layers, hardware.roofline()
    macs, time_s = layers.macs.sum(), model.batch / values.throughput_samples_s
    assert macs == (model.training_graph() if mode == "training" else model).macs
    assert time_s >= max(2 * macs / roofline.peak_flops_s, 0.999 * layers.dram_bits.sum() / 8 / roofline.memory_bytes_s)
    assert layers.end_ms.iloc[-1] == pytest.approx(values.latency_ms) == pytest.approx(result.timeline.end_ms.max())
    assert result.components.energy_pj.sum() == pytest.approx(values.energy_pj)
    assert values.used_local_memory_bytes <= hardware.shared_memory_bytes and values.power_mw <= values.peak_power_mw
    assert pickle.loads(pickle.dumps(result)).explain().share.sum() == pytest.approx(1)


# Prices and presets


def test_an_element_and_the_way_to_dram_cost_what_they_do_on_a_crossbar_chip(resnet):
    ours, theirs = (wb.evaluate(resnet, name) for name in ("edge-npu", "digital-cim"))
    # A released preset keeps its values, so a corrected area model moves the two apart: by 1.3% today.
    assert ours.metrics.area_mm2 == pytest.approx(theirs.metrics.area_mm2, rel=0.02)
    ours, theirs = (each.components.set_index("component") for each in (ours, theirs))
    assert ours.area_mm2["off_chip_link"] == theirs.area_mm2["off_chip_link"]
    assert ours.dynamic_pj["array"] / resnet.macs == pytest.approx(
        wb.load_hardware("digital-cim").costs().matrix_unit_pj
    )


def test_presets_agree_with_their_chips():
    found = {"nvdla": [], "eyeriss": []}
    for row in systolic_silicon.PUBLISHED:
        found[row.preset].append(systolic_silicon.factors(row))
    for name, most in {"rate": 1.45, "area": 1.4, "power": 1.7}.items():
        assert systolic_silicon.mean_factor([each[name] for each in found["nvdla"] if name in each]) <= most
    for name, most in {"rate": 2, "area": 1.5, "power": 2}.items():
        assert all(1 / most <= each[name] <= most for each in found["eyeriss"])
    model = wb.load_model("resnet50", batch=32)
    tpu = wb.evaluate(model, "tpu-v1", mode="throughput").metrics
    assert 2000 <= tpu.throughput_samples_s < 92e12 / (2 * model.macs / 32) and tpu.area_mm2 < 331


def test_the_overheads_are_those_of_the_calibration():
    assert systolic_silicon.fit(systolic_silicon.PUBLISHED) == pytest.approx(OVERHEADS, rel=0.05)


def test_a_block_pays_nothing_off_the_chip(resnet):
    parts = wb.evaluate(resnet, "nvdla").components.set_index("component")
    assert not parts.loc[["global_memory", "off_chip_link"]].to_numpy().any()


# Fields


def test_physical_rules_start_from_the_buffers_and_ports():
    hardware = wb.load_hardware("systolic-64", rules="physical", bias_buffer_bytes=2**18)
    assert (hardware.shared_memory_bytes, hardware.global_memory_gb_s) == (3 * 2**20, 64)


@pytest.mark.parametrize(("preset", "field"), [("systolic-64", "core_count"), ("edge-npu", "weight_port_bits")])
def test_a_field_that_the_rules_ignore_is_not_changed_in_silence(preset, field):
    with pytest.warns(wb.WorkbenchWarning, match=f"{field} only acts with rules"):
        wb.load_hardware(preset, **{field: 4})


def test_a_file_that_forgets_the_rules_has_a_caveat():
    assert wb.load_hardware({"kind": "systolic", "dataflow": "output"}).caveats() == [
        "dataflow only acts with rules: physical, not simdit."
    ]


def test_simdits_files_need_its_rules(tmp_path):
    result = wb.evaluate("lenet", "edge-npu")
    with pytest.raises(wb.InputError, match="SimDIT's rules"):
        wb.simdit_table(result)
    write_simdit(wb.load_model("lenet"), tmp_path / "spec.json")
    refused = wb.evaluate(tmp_path / "spec.json", "edge-npu")
    assert refused.status == "unsupported" and "rules: simdit" in refused.metrics.reason


def test_the_memory_view_stacks_what_is_held(resnet):
    result = wb.evaluate(resnet, "edge-npu")
    weights, kept, tiles, traffic = (np.array(trace.x) for trace in wb.views.plot_memory(result).data)
    assert (weights + kept + tiles).max() * 2**20 == pytest.approx(result.metrics.used_local_memory_bytes, abs=3)
    assert np.count_nonzero(traffic) == 2


@pytest.mark.parametrize("rules", ["simdit", "physical"])
@pytest.mark.parametrize("weight_buffer_bytes", [2**13, 2**14, 2**16])
def test_there_is_no_cliff_with_the_batch(rules, weight_buffer_bytes):
    hardware = wb.load_hardware("systolic-64", rules=rules, weight_buffer_bytes=weight_buffer_bytes)
    times = {n: wb.evaluate(wb.load_model("lenet", batch=n), hardware).metrics.latency_ms for n in (1, 2, 4, 7, 16)}
    assert all(time <= n * times[1] * (1 + 1e-9) for n, time in times.items())
