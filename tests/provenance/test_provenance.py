import json
import shlex

import numpy as np
import pandas as pd
import pytest

import workbench as wb
from tests.views.samples import own_components
from workbench.cli import main


@pytest.fixture
def command(capfd, tmp_path, monkeypatch):
    """Runs a line as a shell would split it, and returns its JSON."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        with pytest.raises(SystemExit) as stop:
            main([*shlex.split(line, comments=True)[1:], "--json"])
        out, errors = capfd.readouterr()
        assert not stop.value.code, errors
        return json.loads(out)

    return run


def numbers(values):
    return {name: value for name, value in values.items() if name not in ("model", "compile_time_s", "provenance")}


def small():
    net = wb.Builder("small")
    return net.build(net.dense(net.dense(net.input((32,)), 16), 4))


def test_the_command_gives_the_same_numbers(command):
    chip = wb.load_hardware("isaac", core_count=12).replace(crossbar_size=64, adc_pj=1 / 3, name="it's $mine")
    options = {"mode": "throughput", "rate_samples_s": 29.97, "seed": 3, "layer_bits": {"conv*": {"weight_bits": 4}}}
    result = wb.evaluate(wb.load_model("lenet", batch=2), chip, **options)
    record = result.provenance()
    changes = {"core_count": 12, "crossbar_rows": 64, "crossbar_columns": 64, "adc_pj": 1 / 3}
    assert record.hardware[0]["changes"] == changes and not record.notes
    assert record.versions["numpy"] == np.__version__ and record.command in str(record)
    again = command(record.command + " --provenance")
    assert numbers(again) == numbers(result.to_dict())
    assert again["provenance"] == json.loads(json.dumps(record.to_dict()))


def test_a_file_is_named_until_it_changes(command, tmp_path):
    path = tmp_path / "my net's.onnx"
    small().save(path)
    result = wb.evaluate(wb.load_model(path).with_batch(4), "edge-npu")
    assert numbers(command(result.provenance().command)) == numbers(result.to_dict())
    wb.load_model("lenet").save(path)
    assert path.name not in result.provenance().command and "has changed" in result.provenance().notes[0]


def test_a_decoder_is_named_by_its_folder(command, tmp_path):
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "llama", "vocab_size": 50, **sizes}))
    result = wb.evaluate(wb.load_model(tmp_path, dims={"prompt_tokens": 8, "output_tokens": 2}), "l40s")
    assert numbers(command(result.provenance().command)) == numbers(result.to_dict())
    (tmp_path / "config.json").unlink()
    assert result.provenance().command is None


@pytest.mark.filterwarnings("ignore::workbench.WorkbenchWarning")
def test_what_was_made_in_python_must_be_saved_first(command, tmp_path):
    model, chip = small(), wb.load_hardware(own_components(tmp_path))
    result = wb.evaluate(model, chip)
    record = result.provenance()
    assert record.hardware[0]["differences"]["components"] == chip.to_dict()["components"]
    assert "chip.save('design.yaml')" in record.notes[0] and "model.save('model.onnx')" in record.notes[1]
    model.save("model.onnx")
    chip.save("design.yaml")
    assert numbers(command(record.command)) == numbers(result.to_dict())
    typed = command("workbench run model.onnx --hw mine.yaml --set core_count=4 --provenance")
    assert not typed["provenance"]["notes"] and numbers(command(typed["provenance"]["command"])) == numbers(typed)


def test_only_the_usual_training_step_has_a_command(command):
    model = wb.load_model("lenet", batch=8)
    result = wb.evaluate(model.training_graph(), "dgx-a100")
    assert numbers(command(result.provenance().command)) == numbers(result.to_dict())
    record = wb.evaluate(model.training_graph(optimizer="adam"), "dgx-a100").provenance()
    assert record.command is None and record.models[0]["training"]["optimizer"] == "adam"


def test_run_writes_a_report(command, tmp_path):
    command("workbench run lenet --hw edge-npu --report paper --format 'MD, tex'")
    names = {f"{table}.{suffix}" for table in ("result", "layers", "components") for suffix in ("md", "tex")}
    assert {file.name for file in (tmp_path / "paper").iterdir()} == {*names, "provenance.txt"}


def rows(table):
    return pd.DataFrame(table).drop(columns=["model", "compile_time_s"]).astype(object).fillna(-1).to_dict("records")


@pytest.mark.filterwarnings("ignore::workbench.WorkbenchWarning")
def test_a_sweeps_command_gives_its_table_again(command, tmp_path):
    study = wb.sweep(
        [small(), "lenet"],
        [wb.load_hardware("isaac", adc_bits=6), wb.load_hardware("edge-npu", array_size=8, name="mine")],
        [{"core_count": range(8, 40, 4)}, {"array_size": [16, 32], "clock_period_ns": wb.Range(1, 2 + 1 / 3)}],
        derived={"edp": "energy_pj * latency_ms"},
        objectives={"edp": "min", "area_mm2": "max"},
        limits={"latency_ms": {"small": 5}},
        tied=[{"crossbar_count": "core_count * 2"}, {}],
        where="core_count != 12",
        rate_samples_s={"small": 30},
        trials=5,
        seed=2,
        out="it's here",
        progress=False,
    )
    record = wb.load_sweep(study.out).provenance()
    assert record.command == study.provenance().command and "core_count=8:36:4" in record.command
    assert [model["digest"] for model in record.models] == [small().digest, wb.load_model("lenet").digest]
    again = command(record.command + " --provenance")
    assert rows(again["results"]) == rows(study.results) and again["provenance"]["hardware"] == record.hardware
    files = command(f"workbench report {shlex.quote(str(study.out))} --out paper --format md")["files"]
    assert files == ["front.md", "provenance.txt"] and record.command in (tmp_path / "paper" / files[1]).read_text()


def test_a_sweep_that_no_command_gives_says_why():
    space = {"array_size": [8, 16]}
    ruled = wb.Study("lenet", "edge-npu", space, where=lambda _: True).provenance()
    batches = wb.Study([wb.load_model("lenet", batch=2), "cifar10_cnn"], "edge-npu", space).provenance()
    assert ruled.command is None and "`where` is a function" in ruled.notes[0]
    assert batches.command is None and "different sizes" in batches.notes[0]
