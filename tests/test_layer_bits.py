"""Widths for single layers, against figures worked out on paper and against the chip-wide fields."""

import functools
import json

import numpy as np
import pytest
from pytest import approx

import workbench as wb
from tests.test_hardware_contract import decoder, network, repeatable
from workbench import cli
from workbench.core.layer_bits import checked, matches
from workbench.evaluation import layer_names

pytestmark = pytest.mark.filterwarnings("error::workbench.WorkbenchWarning")
# A row of 32 columns holds 8 weights of 8 bits, 16 of 4 bits and 32 of 2 bits.
CROSSBARS = {"crossbar_size": 32, "cell_bits": 2, "dac_bits": 1, "weight_bits": 8, "activation_bits": 8}
MIXED = {"first": {"weight_bits": 4, "activation_bits": 3}, "second": {"weight_bits": 2}}
SYSTOLIC = {"edge-npu": {"core_count": 2, "shared_memory_bytes": 4096}, "systolic-16": {}}


@functools.cache
def dense():
    net = wb.Builder("three")
    x = net.dense(net.input((64,)), 96, activation="relu", name="first")
    return net.build(net.dense(net.dense(x, 64, activation="relu", name="second"), 32, name="third"))


def crossbars(**fields):
    return wb.load_hardware("edge-rram", **CROSSBARS | {"core_count": 4} | fields)


def systolic(preset, **fields):
    return wb.load_hardware(preset, **SYSTOLIC[preset] | fields)


def column(result, name):
    return result.layers.groupby("layer")[name].sum().to_dict()


def test_globs_ignore_leading_slashes_and_keep_their_order():
    assert matches("layer1*", "/layer1/layer1.0/conv1/Conv") and matches("/layer1*", "layer1.0.conv1")
    assert matches("*/fc/*", "/fc/Gemm") and matches("x[0]", "x[0]") and not matches("conv1", "layer1.0.conv1")
    flat = {"a:0*:weight_bits": "4", "*": {"activation_bits": 8}, "a:0*:activation_bits": 2}
    entries = [(glob, widths) for glob, widths in checked(flat).items() if matches(glob, "a:0")]
    assert functools.reduce(dict.__or__, dict(entries).values()) == {"weight_bits": 4, "activation_bits": 2}


@pytest.mark.parametrize(
    ("layer_bits", "words"),
    [
        ("first", "must be a dict"),
        ({"first": 4}, "needs globs and widths"),
        ({"first": {}}, "needs globs and widths"),
        ({"first": {"bits": 4}}, "weight_bits and activation_bits, but no 'bits'"),
        *(({"first": {"weight_bits": bits}}, "from 1 to 64") for bits in (0, 2.5, True, "four", None, np.nan)),
        ({"frist": {"weight_bits": 4}}, "Did you mean 'first'"),
        ({"Sec*": {"weight_bits": 4}}, "Did you mean '\\*sec\\*'"),
        ({"x*": {"weight_bits": 4}}, "Its layers are first, "),
    ],
)
def test_bad_widths_are_refused(layer_bits, words):
    with pytest.raises(wb.InputError, match=words):
        wb.evaluate(dense(), "systolic-16", layer_bits=layer_bits)


@pytest.mark.parametrize("preset", ["edge-rram", "systolic-16"])
def test_the_later_glob_wins_and_no_layer_is_wider_than_the_chip(preset):
    def run(layer_bits):
        return repeatable(wb.evaluate(dense(), preset, layer_bits=layer_bits).to_dict())

    assert run({"first": {"weight_bits": 16}, "*": {"weight_bits": 8}}) == run({}) == run(None)
    wide = run({"*": {"weight_bits": 8}, "first": {"weight_bits": 16}})
    assert wide["status"] == "infeasible" and "needs 16 weight_bits for layer 'first'; the chip has 8" in wide["reason"]


@pytest.mark.parametrize("preset", ["edge-rram", "edge-npu"])
def test_a_glob_that_matches_only_fused_layers_warns(preset):
    with pytest.warns(wb.WorkbenchWarning, match="'\\*.relu' change nothing"):
        wb.evaluate(dense(), preset, layer_bits={"*.relu": {"activation_bits": 4}})


def test_crossbars_passes_and_energy_on_paper():
    chip = crossbars()
    plain, mixed = (wb.evaluate(dense(), chip, fidelity="simulate", layer_bits=each) for each in (None, MIXED))
    assert column(plain, "crossbar_count") == {"first": 2 * 12, "second": 3 * 8, "third": 2 * 4}
    assert column(mixed, "crossbar_count") == {"first": 2 * 6, "second": 3 * 2, "third": 2 * 4}
    assert mixed.metrics["area_mm2"] == plain.metrics["area_mm2"]
    # Each crossbar makes a pass for each bit of its input.
    for result in mixed, wb.evaluate(dense(), chip, layer_bits=MIXED):
        adc = result.components.set_index("component").loc["adc"]
        passes = 12 * 3 + 6 * 8 + 8 * 8
        assert adc["energy_pj"] - adc["static_pj"] == approx(passes * chip.costs().pass_pj()["adc"])


def test_narrow_weights_make_a_model_fit():
    chip = crossbars(core_count=2, crossbar_count=16, reload_weights=False)
    assert "needs 56 crossbars" in wb.evaluate(dense(), chip).metrics["reason"]
    assert wb.evaluate(dense(), chip, layer_bits=MIXED).metrics["used_crossbar_count"] == 26


def test_reloaded_weights_come_at_their_own_widths():
    chip = crossbars(core_count=1, crossbar_count=12, reload_weights=True)
    plain, estimate = (wb.evaluate(dense(), chip, layer_bits=each).metrics for each in (None, MIXED))
    saved_bytes = 64 * 96 * 4 // 8 + 96 * 64 * 6 // 8
    assert plain["used_global_memory_bytes"] - estimate["used_global_memory_bytes"] == approx(saved_bytes, abs=256)
    verified = wb.evaluate(dense(), chip, fidelity="verify", layer_bits=MIXED).metrics
    assert verified["status"] == "ok" and verified["energy_pj"] == approx(estimate["energy_pj"], rel=0.02)


@pytest.mark.parametrize("field", ["weight_bits", "activation_bits"])
def test_all_layers_on_crossbars_agree_with_the_chips_field(field):
    chip, options = crossbars(), {"fidelity": "simulate", "snr": True}
    each = wb.evaluate(network(), chip, layer_bits={"*": {field: 4}}, **options).metrics
    whole = wb.evaluate(network(), chip.replace(**{field: 4}), **options).metrics
    for name in "latency_ms", "used_crossbar_count", "utilization", "snr_db":
        assert each[name] == approx(whole[name])


def test_a_pass_that_is_partly_filled_counts_under_pimsim_rules():
    chip = wb.load_hardware("isaac", rules="pimsim-nn", core_count=4, dac_bits=2)
    one, two, three, four = (
        wb.evaluate(dense(), chip, fidelity="simulate", layer_bits={"*:activation_bits": bits}).metrics["latency_ms"]
        for bits in (1, 2, 3, 4)
    )
    assert one == two < three == four


@pytest.mark.parametrize("binary", [True, False])
def test_a_mixed_program_is_saved_timed_and_run(tmp_path, binary):
    chip, inputs = crossbars(), dense().random_inputs(0)
    wb.compile(dense(), chip, layer_bits=MIXED).save(tmp_path, binary=binary)
    program = wb.load_program(tmp_path)
    assert program.extensions == ("mvmul with dbiw",)
    assert "mbiw=4, relu=0, dbiw=3" in "".join(map(program.listing, program.core_ids))
    expected, timed = wb.evaluate(dense(), chip, fidelity="verify", layer_bits=MIXED), wb.simulate(program, chip)
    assert expected.status == "ok"
    for name in "latency_ms", "energy_pj", "utilization":
        assert timed.metrics[name] == expected.metrics[name]
    for name, output in wb.execute(program, chip, inputs).items():
        np.testing.assert_allclose(output, dense().reference(inputs)[name], atol=1e-5)
    with pytest.raises(wb.InputError, match="needs 32 2-bit weights in a crossbar's row"):
        wb.simulate(program, chip.replace(crossbar_columns=16))


def test_the_flags_of_another_compilers_multiplies_stay_ignored(tmp_path):
    wb.compile(dense(), crossbars(), layer_bits=MIXED).save(tmp_path)
    (tmp_path / "workbench.json").unlink()
    assert wb.load_program(tmp_path).extensions == ()


def test_only_a_program_with_widths_has_the_version_that_earlier_releases_refuse(tmp_path):
    for layer_bits, version in (None, 1), ({"first": {"weight_bits": 4}}, 2), (MIXED, 2):
        wb.compile(dense(), crossbars(), layer_bits=layer_bits).save(tmp_path)
        saved = json.loads((tmp_path / "workbench.json").read_text())
        assert saved["version"] == version
    # In version 1 the flags of a multiply meant nothing, and held whatever another compiler had left there.
    del saved["narrow_layers"]
    (tmp_path / "workbench.json").write_text(json.dumps(saved | {"version": 1}))
    assert wb.load_program(tmp_path).extensions == ()


def test_narrow_weights_are_not_slower_where_the_first_mapping_is_poor():
    model = wb.load_model("resnet18")
    full, narrow = (wb.evaluate(model, "isaac", layer_bits=each) for each in (None, {"layer1*": {"weight_bits": 4}}))
    assert narrow.metrics["latency_ms"] <= full.metrics["latency_ms"]


@pytest.mark.parametrize("preset", SYSTOLIC)
@pytest.mark.parametrize("mode", ["latency", "training", "generation"])
@pytest.mark.parametrize("field", ["weight_bits", "activation_bits"])
def test_all_layers_on_an_array_move_what_the_chips_field_would(preset, mode, field):
    model, chip = decoder() if mode == "generation" else network(), systolic(preset)
    plain, each = (wb.evaluate(model, chip, mode=mode, layer_bits=bits) for bits in (None, {"*": {field: 4}}))
    whole = wb.evaluate(model, chip.replace(**{field: 4}), mode=mode)
    traffic = "memory_bytes" if mode == "generation" else "dram_bits"
    assert each.layers[traffic].sum() == approx(whole.layers[traffic].sum(), rel=0.01)
    for name in "used_global_memory_bytes", "cache_bytes":
        assert each.to_dict()[name] == whole.to_dict()[name]
    assert each.metrics["area_mm2"] == plain.metrics["area_mm2"]
    assert each.metrics["energy_pj"] < plain.metrics["energy_pj"]


@pytest.mark.parametrize("preset", SYSTOLIC)
def test_traffic_on_paper(preset):
    chip = systolic(preset, shared_memory_bytes=1024) if preset == "edge-npu" else systolic(preset)
    plain, mixed = (wb.evaluate(dense(), chip, layer_bits=each) for each in (None, MIXED))
    bits = column(mixed, "dram_weight_bits")
    assert [bits[name] for name in ("first", "second")] == [64 * 96 * 4, 96 * 64 * 2]
    saved_bytes = plain.metrics["used_global_memory_bytes"] - mixed.metrics["used_global_memory_bytes"]
    assert saved_bytes == approx(64 * 96 * 4 // 8 + 96 * 64 * 6 // 8, abs=64)


def test_narrow_operands_save_waiting_but_no_step_of_the_array():
    plain, mixed = (wb.evaluate(dense(), "systolic-16", layer_bits=each) for each in (None, MIXED))
    # A step of the 16 x 16 array for each 256 weights, and 30 cycles to fill it for each tile.
    steps = 96 * 64 // 256
    assert column(mixed, "array_compute_cycles")["second"] in range(steps + 30, 31 * steps + 1, 30)
    assert mixed.metrics["cycles"] < plain.metrics["cycles"]


def test_a_tensor_is_stored_for_its_widest_reader():
    net = wb.Builder("fork")
    x = net.input((64,))
    model = net.build(net.dense(x, 16, name="left"), net.dense(x, 16, name="right"))

    def input_bits(glob):
        return column(wb.evaluate(model, "systolic-16", layer_bits={glob: {"activation_bits": 4}}), "dram_input_bits")

    assert (input_bits("left")["left"], input_bits("*")["left"]) == (64 * 8, 64 * 4)


@pytest.mark.parametrize("preset", ["digital-cim", "edge-npu"])
def test_snr_is_that_of_weights_rounded_by_hand(preset):
    chip = wb.load_hardware(preset, core_count=4, weight_bits=16, activation_bits=16, partial_sum_bits=32)
    model, layer_bits = dense(), {"second": {"weight_bits": 4}}
    x = np.random.default_rng(0).standard_normal((64, 64), np.float32)
    weights, bias = model.get_weights("second").values()
    steps = np.abs(weights).max(axis=weights.shape.index(96), keepdims=True) / 7
    exact, rounded = (
        model.predict(x),
        model.with_weights({"second": [np.rint(weights / steps) * steps, bias]}).predict(x),
    )
    expected_db = 10 * np.log10(np.square(exact).sum() / np.square(rounded - exact).sum())
    report = wb.accuracy(model, chip, data={"input": x}, layer_bits=layer_bits)
    assert report.snr_db == approx(expected_db, abs=0.05)
    assert report.layers.set_index("layer")["snr_db"].idxmin() == "second"
    cheap = wb.evaluate(model, chip, data={"input": x}, layer_bits=layer_bits)
    assert cheap.metrics["snr_db"] == approx(expected_db, abs=1.5)


def test_an_array_quantises_depthwise_layers_too():
    net = wb.Builder("depthwise")
    model = net.build(net.conv(net.input((8, 6, 6)), 8, 3, groups=8))
    for options in {"snr": True}, {"accuracy": True}:
        # Each bit is worth 6 dB.
        four, six = (
            wb.evaluate(model, "edge-npu", layer_bits={"*:weight_bits": bits}, **options).metrics["snr_db"]
            for bits in (4, 6)
        )
        assert six - four == approx(12, abs=2.5)
    assert wb.evaluate(model, "edge-npu", mode="training", snr=True).status == "unsupported"


def test_generation_takes_the_names_of_its_rows():
    model, chip = decoder()._with_sizes({"prompt_tokens": 1, "output_tokens": 1}, 1), crossbars(crossbar_count=32)
    plain = wb.evaluate(model, chip).metrics["used_crossbar_count"]
    narrow = wb.evaluate(model, chip, layer_bits={"blocks.up": {"weight_bits": 2}})
    assert "prefill/blocks.up" in set(narrow.layers["layer"]) & set(layer_names(decoder()))
    assert plain - narrow.metrics["used_crossbar_count"] == 2 * (8 - 2)  # two blocks, each with a matrix of 32 x 64


@pytest.mark.parametrize(("glob", "words"), [("block1.*", "one block stands for all"), ("decode/*", "in the prefill")])
@pytest.mark.parametrize("preset", ["digital-cim", "edge-npu"])
def test_generation_refuses_what_it_cannot_tell_apart(preset, glob, words):
    result = wb.evaluate(decoder(), preset, layer_bits={glob: {"weight_bits": 4}})
    assert result.status == "unsupported" and words in result.metrics["reason"]


def test_equal_blocks_can_differ_in_one_pass():
    result = wb.evaluate(decoder(), "systolic-16", mode="latency", layer_bits={"block1.up": {"weight_bits": 2}})
    bits = column(result, "dram_weight_bits")
    assert bits["block0.up"] == 4 * bits["block1.up"]


def test_the_commands(tmp_path, capsys):
    dense().save(path := tmp_path / "three.onnx")
    flags = [str(path), "--hw", "edge-rram", "--json"]
    for text in "first:weight_bits=2", "*:weight_bits=8", "first:weight_bits=4":
        flags += ["--layer-bits", text]
    expected = wb.evaluate(dense(), "edge-rram", layer_bits={"first": {"weight_bits": 4}}).metrics["energy_pj"]
    for command in ["run"], ["compile", "--out", str(tmp_path / "program"), "--dump", "lower"]:
        with pytest.raises(SystemExit, match="0"):
            cli.main([*command, *flags])
        printed = json.loads(capsys.readouterr().out)
        assert printed["energy_pj"] == approx(expected)
    assert printed["dump"].count("weight_bits=") == printed["dump"].count("weight_bits=4") == 1
    with pytest.raises(SystemExit, match="2"):
        cli.main(["run", *flags, "--layer-bits", "first=4"])
    assert "GLOB:FIELD=BITS" in capsys.readouterr().err
