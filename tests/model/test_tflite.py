"""Files from TensorFlow's converter, beside what LiteRT computed from them. `tflite/make.py` records both."""

import contextlib
import random
import struct
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import workbench as wb
from workbench import cli
from workbench.core.errors import UnsupportedError
from workbench.model.importers.tflite import conversion, flatbuffer
from workbench.model.operators.own import rules
from workbench.validation import validate
from workbench.widgets.controls.browser import Upload

FOLDER = Path(__file__).parent / "tflite"
NAMES = sorted(path.stem for path in FOLDER.glob("*.npz"))
DIMS = {"any_size": {"batch": 2, "image_height": 7, "image_width": 6}}
MOBILE_MACS = 30 * 8 * 27 + 30 * 32 * 8 + 30 * 32 * 9 + 30 * 8 * 32 + 4 * 32 * 72 + 32 * 40
MACS = {
    **{name: MOBILE_MACS for name in NAMES if name.startswith("mobile")},
    "lstm": 2 * 5 * 24 * (3 + 6) + 5 * 16 * (12 + 4) + 4 * 3,
    "gru": 6 * (5 * 3 + 4 * 6) + 12 * (5 * 6 + 4 * 4),  # The product with the first state is a constant.
    "transformer": 4 * 6 * 8 * 8 + 2 * 2 * 6 * 6 * 4 + 6 * 8 * 16 + 16 * 3,
    "dilated": 56 * 4 * 27 + 12 * 4 * 9 + 12 * 2 * 12,
}


def load(name, **options):
    return wb.load_model(FOLDER / f"{name}.tflite", dims=DIMS.get(name), **options)


@pytest.mark.parametrize("name", NAMES)
def test_the_outputs_are_those_of_litert(name):
    model, recorded = load(name), dict(np.load(FOLDER / f"{name}.npz"))
    inputs = {key: recorded.pop(key, np.zeros_like(x)) for key, x in model.random_inputs(0).items()}
    outputs = model.reference(inputs)
    assert recorded
    for key, expected in recorded.items():
        # LiteRT's kernels round in fixed point, an LSTM's at every step, and round a dynamic-range layer's input too.
        steps = {"lstm_int8": 3, "mobile_int16": 3}.get(name, 1) if "int" in name else 0
        share = 5e-3 if name == "mobile_dynamic" else 1e-5
        assert (outputs[key].shape, outputs[key].dtype) == (expected.shape, expected.dtype), key
        expected = expected.astype(float)
        np.testing.assert_allclose(outputs[key], expected, 0, steps or share * np.abs(expected).max(), err_msg=key)


def test_variables_that_only_training_changes_are_weights():
    model = load("trainable")
    assert (list(model.random_inputs(0)), wb.analyze(model)["parameters"]) == (["infer_x:0"], 4 * 6 + 6)


@pytest.mark.parametrize("name", MACS)
def test_macs_are_those_counted_by_hand_at_any_batch(name):
    assert (load(name).macs, load(name, batch=3).macs) == (MACS[name], 3 * MACS[name])


@pytest.mark.parametrize("name", ["mobile", "mobile_int8", "mobile_uint8", "mobile_fp16", "mobile_dynamic", "lstm"])
def test_it_verifies_on_a_crossbar_and_is_costed_on_the_other_kinds(name):
    model = load(name)
    assert wb.evaluate(model, "isaac", fidelity="verify").metrics["max_error"] < model.tolerance
    assert {wb.evaluate(model, chip, mode="latency").status for chip in ("systolic-64", "l40s")} == {"ok"}


def mobile_in_onnx():
    nodes, weights = [], []

    def stored(array):
        weights.append(numpy_helper.from_array(array, f"w{len(weights)}"))
        return weights[-1].name

    def add(operator, *inputs, **attributes):
        nodes.append(helper.make_node(operator, inputs, [f"y{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def layer(operator, x, shape, **attributes):
        numbers = np.random.default_rng(len(nodes)).random(shape, np.float32)
        return add(operator, x, stored(numbers), stored(numbers.ravel()[: shape[0]]), **attributes)

    limits = [stored(np.array(limit, np.float32)) for limit in (0, 6)]
    x = add("Clip", layer("Conv", "x", (8, 3, 3, 3), strides=[2, 2], pads=[0, 0, 1, 1]), *limits)
    y = add("Relu", layer("Conv", x, (32, 8, 1, 1)))
    y = add("Clip", layer("Conv", y, (32, 1, 3, 3), group=32, pads=[1] * 4), *limits)
    x = add("Add", x, layer("Conv", y, (8, 32, 1, 1)))
    x = add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[0, 1, 1, 1])
    x = add("Relu", layer("Conv", x, (32, 8, 3, 3), pads=[0, 0, 1, 1]))
    y = add("Softmax", layer("Gemm", add("Flatten", add("GlobalAveragePool", x)), (40, 32), transB=1))
    ends = [[helper.make_tensor_value_info(*end)] for end in (("x", 1, ["N", 3, 12, 10]), (y, TensorProto.FLOAT, None))]
    graph = helper.make_graph(nodes, "mobile", *ends, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)


@pytest.mark.parametrize(
    ("chip", "mode"),
    [("isaac", "latency"), ("systolic-64", "latency"), ("systolic-64", "training"), ("dgx-a100", "training")],
)
def test_it_costs_what_the_same_network_does_with_channels_first(chip, mode, tmp_path):
    load("mobile", batch=8).save(tmp_path / "saved.onnx")
    twin = wb.evaluate(wb.load_model(mobile_in_onnx(), batch=8), chip, mode=mode).metrics
    for model in load("mobile", batch=8), load("mobile_fp16", batch=8), tmp_path / "saved.onnx":
        ours = wb.evaluate(model, chip, mode=mode).metrics
        for column in "latency_ms", "energy_pj":
            assert ours[column] == pytest.approx(twin[column], rel=0.01), model


def test_int8_costs_about_what_onnxruntime_s_quantised_network_does(tmp_path):
    from onnxruntime.quantization import quantize_static

    twin = wb.load_model(mobile_in_onnx())
    samples = SimpleNamespace(get_next=partial(next, iter([twin.random_inputs(0)]), None))
    quantize_static(mobile_in_onnx(), tmp_path / "twin.onnx", samples)
    for chip in "isaac", "systolic-64", "l40s":
        ours, theirs = (
            wb.evaluate(x, chip, mode="latency").metrics for x in (load("mobile_int8"), tmp_path / "twin.onnx")
        )
        assert ours["latency_ms"] == pytest.approx(theirs["latency_ms"], rel=0.25), chip


def test_integer_convolutions_round_on_a_crossbar_exactly_as_in_onnxruntime():
    model = load("mobile_int8", outputs=["net/head"], batch=16)
    operators = list(model.summary()["operator"])
    assert operators.count("QLinearConv") == 5 and "Pad" not in operators
    assert wb.evaluate(model, "isaac", fidelity="verify").metrics["max_error"] == 0


def test_an_unknown_operator_is_named_and_can_be_cut_off_or_written(monkeypatch):
    with pytest.raises(UnsupportedError, match="tflite::FlexAtan"):
        load("flex").summary()
    assert load("flex", outputs=["features2"]).macs == 30 * 4 * 18
    monkeypatch.setattr(rules, "_RULES", {})
    wb.operator("tflite::FlexAtan")(lambda op, x: op.Tanh(x))
    assert load("flex").macs == 30 * 4 * 18


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda content: b"", "it is empty"),
        (lambda content: content[: len(content) // 2], "truncated or damaged"),
        (lambda content: content[8:], "lacks the identifier"),
        (lambda content: b"PK\x03\x04" + content, "zip archive"),
        (lambda content: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    ],
)
def test_a_damaged_file_gets_exit_2_and_its_cause(tmp_path, monkeypatch, capsys, damage, words):
    (path := tmp_path / "net.TFLITE").write_bytes(damage((FOLDER / "mobile.tflite").read_bytes()))
    monkeypatch.setattr(sys, "argv", ["workbench", "run", str(path), "--hw", "isaac"])
    with pytest.raises(SystemExit, match="2"):
        cli.main()
    assert words in capsys.readouterr().err


@pytest.mark.parametrize(
    ("module", "limit", "name", "words"),
    [
        (flatbuffer, "MAX_ENTRIES", "mobile", "tensors and operators"),
        (flatbuffer, "MAX_LISTED", "mobile", "names and lists"),
        (flatbuffer, "MAX_SPARSE_ELEMENTS", "sparse", "past the limit"),
        (conversion, "MAX_STEPS", "gru", "shorter sequence"),
    ],
)
def test_a_file_past_a_limit_is_refused(monkeypatch, module, limit, name, words):
    monkeypatch.setattr(module, limit, 20)
    with pytest.raises(wb.InputError, match=words):
        load(name)


@pytest.mark.filterwarnings("ignore::workbench.WorkbenchWarning")
def test_a_file_with_any_count_or_index_changed_loads_or_is_refused(tmp_path):
    rng, loaded = random.Random(0), 0
    for name in ["mobile_int8", "lstm_int8", "sparse", "streaming", "dilated"] * 30:
        content = bytearray((FOLDER / f"{name}.tflite").read_bytes())
        places = np.flatnonzero(np.frombuffer(content, np.uint32, len(content) // 4) < 2**12)
        for _ in range(rng.randint(1, 4)):
            struct.pack_into("<i", content, 4 * rng.choice(places), rng.choice([0, 1, 3, 40, -1, 2**31 - 1, -(2**31)]))
        (path := tmp_path / "net.tflite").write_bytes(content)
        with contextlib.suppress(wb.InputError, UnsupportedError):
            loaded += wb.load_model(path).macs > 0
    assert 0 < loaded < 150


@pytest.mark.parametrize("names", [["mobile.TFLITE", "labels.csv", "a.txt"], ["topology.csv", "a.cfg"]])
def test_an_upload_hands_over_the_model_among_other_files(tmp_path, names):
    picked = []
    upload = Upload(tmp_path, picked.append, contextlib.nullcontext)
    for message in {"names": names}, {"finished": True}:
        upload._receive(None, message, [])
    assert [path.name for path in picked] == names[:1]


def test_validate_finds_the_files_in_a_folder(tmp_path):
    (tmp_path / "net.tflite").write_bytes((FOLDER / "sparse.tflite").read_bytes())
    assert set(validate([tmp_path], "isaac")["status"]) == {"ok"}
