import json
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import workbench as wb
from workbench.cli import main
from workbench.core.errors import InputError
from workbench.validation import validate


def save_dense(path, after="Relu", rows=1):
    weights = numpy_helper.from_array(np.random.default_rng(0).normal(size=(150, 20)).astype(np.float32), "w")
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["h"]), helper.make_node(after, ["h"], ["y"])],
        "dense",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, rows, 150])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [weights],
    )
    path.parent.mkdir(exist_ok=True)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), path)
    return path


def fake_pimsim(folder, body):
    path = folder / "ChipTest"
    path.write_text(f"#!{sys.executable}\nimport sys, time\n{body}\n")
    path.chmod(0o755)
    return path


def test_one_failing_model_does_not_stop_the_rest(tmp_path, capsys):
    (tmp_path / "a_broken.onnx").write_text("not a model")
    save_dense(tmp_path / "b_unknown.onnx", after="Det", rows=20)
    save_dense(tmp_path / "c_plain.onnx")
    save_dense(tmp_path / "deeper/d_sequence.ONNX", rows="seq")
    with pytest.raises(SystemExit) as stopped:
        main(["validate", str(tmp_path), "--hw", "isaac", "--dim", "seq=3", "--json"])
    rows = json.loads(capsys.readouterr().out)["results"]
    assert stopped.value.code == 1
    assert [row["status"] for row in rows] == ["error"] * 2 + ["unsupported"] * 2 + ["ok"] * 4
    assert [row["mode"] for row in rows] == ["latency", "throughput"] * 4
    assert all(row["max_error"] < 1e-5 and row["used_crossbar_count"] >= 4 for row in rows[4:])


def test_the_table_for_people(tmp_path, capsys):
    with pytest.raises(SystemExit) as stopped:
        main(["validate", str(save_dense(tmp_path / "dense.onnx")), "--hw", "pimcomp"])
    lines = capsys.readouterr().out.splitlines()
    assert (stopped.value.code, lines[1].split()[:3], lines[-1]) == (0, ["dense", "latency", "pass"], "2 of 2 passed.")


@pytest.mark.parametrize(("atol", "passed"), [(0, False), (1e-3, True)])
def test_the_tolerances_decide(tmp_path, atol, passed):
    table = validate(
        save_dense(tmp_path / "m.onnx", rows=4), "isaac", modes="latency", rtol=0, atol=atol, progress=False
    )
    assert table["passed"].tolist() == [passed]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("time.sleep(30)", "did not finish within"),
        ("sys.exit('bad config')", "status 1: bad config"),
        ("print('hello')", "no finished sample"),
    ],
)
def test_a_failing_pimsim_is_reported_and_fails_nothing(tmp_path, body, reason):
    binary, timeout_s = fake_pimsim(tmp_path, body), 0.3 if "sleep" in body else 30
    table = validate(save_dense(tmp_path / "m.onnx"), "pimcomp", modes="latency", pimsim=binary, timeout_s=timeout_s)
    assert table["passed"].all() and reason in table["pimsim_reason"][0]


def test_both_results_are_shown(tmp_path):
    body = "open(sys.argv[2]), open(sys.argv[1] + '/core_0.pim')\n"
    body += "print('  - latency:  1.5e-05 ms\\n  - average energy:  7 pJ')"
    table = validate(save_dense(tmp_path / "m.onnx"), "pimcomp", modes="latency", pimsim=fake_pimsim(tmp_path, body))
    row = table.iloc[0]
    assert (row["pimsim_latency_ms"], row["pimsim_energy_pj"]) == (1.5e-5, 7)
    assert row[["same_files_latency_ms", "same_files_energy_pj"]].tolist() == pytest.approx(
        row[["latency_ms", "energy_pj"]].tolist()
    )


def test_bad_arguments_are_refused_before_any_run(tmp_path):
    for models, options, message in [
        (tmp_path, {}, "no .onnx file"),
        (["lenet", "resnet19"], {}, "Did you mean"),
        ("lenet", {"pimsim": tmp_path / "none"}, "not an executable"),
        ("lenet", {"rtol": -1}, "rtol"),
        ("lenet", {"modes": "training"}, "mode"),
    ]:
        with pytest.raises(InputError, match=message):
            validate(models, "isaac", **options)


def test_a_zoo_name_is_not_hidden_by_the_folder_of_its_program(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    wb.compile("lenet", "isaac").save("lenet")
    assert list(validate("lenet", "isaac", modes=["latency"], progress=False)["passed"]) == [True]
