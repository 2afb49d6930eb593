import gzip
import json
import math

import pandas as pd
import pytest

import workbench as wb
from workbench import cli
from workbench.systolic.export import write_simdit

HARDWARE = {
    "ARRAY_N": 8, "ARRAY_M": 32, "ACT_DATA_WIDTH": 8, "WGT_DATA_WIDTH": 4, "BIAS_WIDTH": 16, "ACC_WIDTH": 32,
    "IBUF_CAPACITY_BITS": 80000, "WBUF_CAPACITY_BITS": 160000, "BBUF_CAPACITY_BITS": 8000, "OBUF_CAPACITY_BITS": 240000,
    "SIMD_VMEM_CAPACITY_BITS": 320000, "IBUF_AXI_DATA_WIDTH": 16, "PARAMBUF_AXI_DATA_WIDTH": 24,
    "OBUF_AXI_DATA_WIDTH": 64, "SIMD_AXI_DATA_WIDTH": 128, "INST_MEM_CAPACITY_BITS": 8192,
}  # fmt: skip


def entry(operation, parameters=None, **sizes):
    return {"operation": operation, "iterable_dimensions": sizes, "operation_parameters": parameters or {}}


def conv(n=1, ic=4, oc=8, k=3, o=6, **parameters):
    return entry("conv", {"stride": 1} | parameters, OC=oc, N=n, IC=ic, KH=k, KW=k, OH=o, OW=o)


@pytest.fixture
def saved(tmp_path):
    def save(*program, mode="inference"):
        (tmp_path / "spec.json").write_text(json.dumps({"mode": mode, "program": program}))
        return tmp_path / "spec.json"

    return save


def test_hardware_gets_whole_buffers_in_bytes(tmp_path):
    path = tmp_path / "design.json"
    path.write_text(json.dumps({key.lower(): str(value) for key, value in HARDWARE.items()}), encoding="utf-8-sig")
    chip = wb.load_hardware(path)
    assert (chip.kind, chip.name, chip.array_rows, chip.array_columns) == ("systolic", "design", 8, 32)
    assert (chip.input_buffer_bytes, chip.output_buffer_bytes, chip.vector_memory_bytes) == (10000, 60000, 80000)
    assert chip.link_model == "mcpat"
    chip.save(tmp_path / "again.json")
    assert wb.load_hardware(tmp_path / "again.json") == chip


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("ACC_WIDTH", "ACC_WITDH", "'ACC_WITDH'. Did you mean 'ACC_WIDTH'"),
        (": 80000", ": -1", "IBUF_CAPACITY_BITS must"),
    ],
)
def test_bad_hardware_is_explained(tmp_path, old, new, message):
    (tmp_path / "design.json").write_text(json.dumps(HARDWARE).replace(old, new))
    with pytest.raises(wb.InputError, match=message):
        wb.load_hardware(tmp_path / "design.json")


def test_entries_without_sizes_are_listed_and_change_nothing(saved):
    relu = entry("relu", N=1, C=4, H=8, W=8)
    plain = wb.evaluate(saved(relu, conv()), "systolic-16").metrics.cycles
    with pytest.warns(wb.WorkbenchWarning, match=r"tensor_transpose4d \(2\), mystery \(1\)"):
        model = wb.load_model(saved(relu, *[{"operation": "tensor_transpose4d"}] * 2, {"operation": "mystery"}, conv()))
    assert wb.evaluate(model, "systolic-16").metrics.cycles == plain


def test_sized_entries_that_simdit_ignores_are_costed_or_named(saved):
    program = [entry("relu2d", N=1, C=64), entry("softmax", N=1, C=10), entry("matmul3d", B=1, M=4, N=5, P=6)]
    program.append(entry("depthwise_conv", {"stride": 1}, N=1, C=8, KH=3, KW=3, OH=2, OW=2))
    layers = wb.evaluate(wb.load_model(saved(*program), batch=2), "systolic-16").layers
    assert (layers.cycles > 0).all() and list(layers.macs) == [0, 0, 240, 576]
    result = wb.evaluate(saved(conv(), entry("roialign", N=1, C=4)), "systolic-16")
    assert result.status == "unsupported" and "roialign" in result.metrics.reason


@pytest.mark.parametrize("written", [1, 32])
def test_the_batch_finds_a_weight_gradient_with_one_input_channel(saved, written):
    program = conv(n=written, ic=1), conv(n=1, ic=written, k=6, o=3), entry("sgd4d", N=8, C=1, H=3, W=3)
    forward, gradient, update = wb.load_model(saved(*program, mode="training"), batch=5).entries
    assert (forward.sizes["N"], gradient.sizes["N"], gradient.sizes["IC"], update.sizes["N"]) == (5, 1, 5, 8)


@pytest.mark.parametrize(
    ("program", "message"),
    [
        ([conv(o=0)], r"Entry 0 \(conv\): OH must be a whole number"),
        ([conv(), entry("gemm", M=1, N=2)], r"Entry 1 \(gemm\).*needs P"),
        ([conv() | {"operation_parameters": {"strid": 2}}], "strid'. Did you mean 'stride'"),
        ([conv(groups=3)], "multiples"),
        ([{"operaton": "relu"}], "'operaton'. Did you mean 'operation'"),
        ([], "nothing to cost"),
    ],
)
def test_a_bad_spec_is_explained(saved, program, message):
    with pytest.raises(wb.InputError, match=message):
        wb.load_model(saved(*program))


def test_a_spec_is_for_systolic_hardware_and_its_own_mode(saved):
    for hardware, mode in (("isaac", None), ("dgx-a100", None), ("systolic-16", "training")):
        result = wb.evaluate(saved(conv()), hardware, mode=mode)
        assert result.status == "unsupported" and "SimDIT spec" in result.metrics.reason


def test_a_sweep_of_a_spec_is_stored_and_resumed(saved, tmp_path):
    model = wb.load_model(saved(conv(), conv(n=4, ic=1, k=6, o=3), mode="training"), batch=6)
    wb.sweep(model, "systolic-16", {"array_size": [4, 8, 16]}, trials=2, out=tmp_path / "out", progress=False)
    study = wb.load_sweep(tmp_path / "out")
    study.run(3, progress=False)
    assert len(study.results) == 3
    for row in study.results.itertuples():
        expected = wb.evaluate(model, study.design(row.trial)).metrics
        assert (row.mode, row.cycles) == ("training", expected.cycles)


def test_a_recurrent_layers_weight_gradient_sums_over_the_batch_in_an_export(shared, tmp_path):
    model = wb.load_model(shared / "models/lstm_legacy.onnx", dims={"seq": 9}).training_graph()
    write_simdit(model, tmp_path / "spec.json")
    again = wb.evaluate(wb.load_model(tmp_path / "spec.json", batch=32), "systolic-16").metrics.cycles
    assert again == pytest.approx(wb.evaluate(model.with_batch(32), "systolic-16", mode="training").metrics.cycles, 0.1)


def test_an_export_reads_back_at_another_batch(tmp_path):
    model = wb.load_model("cifar10_cnn").training_graph(optimizer="sgd")
    write_simdit(model, tmp_path / "spec.json.gz")
    again = wb.evaluate(wb.load_model(tmp_path / "spec.json.gz", batch=16), "systolic-16").metrics.cycles
    assert again == pytest.approx(
        wb.evaluate(model.with_batch(16), "systolic-16", mode="training").metrics.cycles, 0.02
    )


def test_an_export_says_what_simdit_gets_wrong(tmp_path):
    net = wb.Builder("awkward")
    x = net.conv(net.input((1, 40, 53)), 8, 3, activation="sigmoid", name="first")
    model = net.build(net.dense(net.flatten(net.conv(x, 8, 3, groups=8, name="depthwise")), 4)).with_batch(2)
    notes = "\n".join(write_simdit(model.training_graph(), tmp_path / "spec.json.gz"))
    for words in ("Sigmoid (1)", "groups", "one input channel", "never finish", "momentum", "batch size to 2"):
        assert words in notes
    first = json.loads(gzip.decompress((tmp_path / "spec.json.gz").read_bytes()))["program"][0]["iterable_dimensions"]
    positions = first["OH"] * first["OW"]
    assert 38 * 51 <= positions < 1.02 * 38 * 51 and positions // math.gcd(first["OH"], first["OW"]) ** 2 <= 49


def test_the_commands_write_and_read_simdits_files(tmp_path, monkeypatch, capfd):
    def command(*words):
        with pytest.raises(SystemExit) as ending:
            cli.main(list(words))
        assert not ending.value.code
        return capfd.readouterr()

    monkeypatch.chdir(tmp_path)
    (tmp_path / "design.json").write_text(json.dumps(HARDWARE))
    assert (
        "will ignore" in command("export", "lenet", "--format", "simdit", "--mode", "training", "--out", "s.json").err
    )
    done = command("run", "s.json", "--hw", "design.json", "--batch", "4", "--json", "--simdit-csv", "layers.csv")
    assert pd.read_csv(tmp_path / "layers.csv")["total cycles"].sum() == json.loads(done.out)["cycles"]


def test_a_training_spec_is_never_shown_under_another_mode(saved, tmp_path):
    path = saved(conv(), conv(n=4, ic=1, k=6, o=3), mode="training")
    assert "only mode is training" in wb.evaluate(path, "systolic-16", mode="latency").metrics["reason"]
    explorer = wb.Explorer(path, "systolic-16", results=tmp_path)

    def menus(widget):
        inner = [menu for child in getattr(widget, "children", ()) for menu in menus(child)]
        return [widget.value] if getattr(widget, "description", "") == "Mode" else inner

    assert (explorer.result.status, menus(explorer)) == ("ok", ["training"])
    assert explorer._session.design.mode is None
