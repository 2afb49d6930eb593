import json
import shlex

import numpy as np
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
    options = {"mode": "throughput", "rate_samples_s": 29.97, "seed": 3}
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
    assert record.hardware[0]["differences"]["components"] == "(a table)"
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
