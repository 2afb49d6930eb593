"""Python and the command line give the same numbers and the same refusals, on every kind of hardware."""

import json
import re
import shlex

import numpy as np
import onnx
import pandas as pd
import pytest

import workbench as wb
from workbench.cli import main

# Crossbars and systolic arrays under both of their rules, and a cluster.
CHIPS = ("edge-rram", "pimcomp", "edge-npu", "systolic-16", "l40s")
CROSSBARS, SYSTOLIC, CLUSTER = CHIPS[:2], CHIPS[2:4], CHIPS[4:]
# Flags, the same as keywords, and the hardware that has them.
OPTIONS = [
    ("", {}, CHIPS),
    ("--mode throughput", {"mode": "throughput"}, CHIPS),
    ("--mode training", {"mode": "training"}, SYSTOLIC + CLUSTER),
    ("--mode generation", {"mode": "generation"}, ()),
    ("--fidelity verify --seed 3", {"fidelity": "verify", "seed": 3}, CROSSBARS),
    ("--mapping energy", {"mapping": "energy"}, CROSSBARS + SYSTOLIC),
    ("--rate 10", {"rate_samples_s": 10}, CHIPS),
    ("--layer-bits fc1:weight_bits=4", {"layer_bits": {"fc1": {"weight_bits": 4}}}, CROSSBARS + SYSTOLIC),
    ("--snr", {"snr": True}, CROSSBARS + SYSTOLIC),
    ("--accuracy --data data.npz", {"accuracy": True, "data": "data.npz"}, CROSSBARS + SYSTOLIC),
    ("--strategy data", {"strategy": "data"}, CLUSTER),
]
DECODER = {"model_type": "llama", "hidden_size": 16, "intermediate_size": 32, "vocab_size": 32}
DECODER |= {"num_hidden_layers": 1, "num_attention_heads": 2}


def save(path, body, **weights):
    head = '<ir_version: 8, opset_import: ["": 17]> net (float[N, 16] x) => (float[N, 4] y)'
    model = onnx.parser.parse_model(f"{head} {{ {body} }}")
    for node in model.graph.node:
        node.name = node.output[0]
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in weights.items())
    onnx.save(model, path)


@pytest.fixture
def command(capfd, tmp_path, monkeypatch):
    """Runs a command line beside some tiny models, and returns its exit status, standard output and standard error."""
    monkeypatch.chdir(tmp_path)
    a, b, x = (np.random.default_rng(0).standard_normal(shape, np.float32) for shape in ((16, 8), (8, 4), (4, 16)))
    save("net.onnx", "fc1 = MatMul(x, a) act = Relu(fc1) y = MatMul(act, b)", a=a, b=b)
    rounded = "q = QuantizeLinear(x, s) d = DequantizeLinear(q, s) y = MatMul(d, a)"
    save("int8.onnx", rounded, a=a[:, :4], s=np.float32(0.1))
    np.savez("data.npz", x=x)
    (tmp_path / "decoder.json").write_text(json.dumps(DECODER))

    def run(line):
        capfd.readouterr()
        with pytest.raises(SystemExit) as stop:
            main(shlex.split(line))
        return stop.value.code, *capfd.readouterr()

    return run


def untimed(values):
    return {name: values[name] for name in wb.Result({}).to_dict() if name != "compile_time_s"}


@pytest.mark.parametrize(("flags", "keywords", "able"), OPTIONS, ids=[each[0] for each in OPTIONS])
def test_an_option_gives_the_same_result_or_the_same_refusal(command, flags, keywords, able):
    for chip in CHIPS:
        result = wb.evaluate("net.onnx", chip, **keywords)
        status, out, _ = command(f"run net.onnx --hw {chip} {flags} --json")
        assert (status, result.status) == ((0, "ok") if chip in able else (1, "unsupported")), chip
        assert untimed(json.loads(out)) == untimed(result.to_dict()), chip


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("run int8.onnx --hw l40s", 1, "Train the float model. A cluster trains by default. For inference, use lat"),
        ("run net.onnx --hw l40s --layer-bits fc1:weight_bits=4", 1, "so --layer-bits does not apply"),
        ("run net.onnx --hw l40s --data data.npz", 1, "so --data does not apply"),
        ("run net.onnx --hw l40s --mode latency --save-strategy s.txt", 2, "Give --mode training"),
        ("run net.onnx --hw edge-npu --rate 0", 2, "The rate, --rate, must"),
        ("run net.onnx --hw edge-npu --output-at nowhere", 2, "--output-at has 'nowhere'"),
        ("run lenet --hw isaac --set core_count=1 --set crossbar_count=2", 1, "(1 core x 2)"),
        ("compile net.onnx --dump map", 2, "Give --hw"),
        ("compile net.onnx --hw edge-npu --dump map", 2, "Only crossbar hardware"),
        ("compile net.onnx --dump graph --mapping energy", 2, "need a crossbar chip"),
        ("export int8.onnx --mode training --out step.onnx --json", 1, '"status": "unsupported"'),
        ("sweep net.onnx --hw l40s --vary node_count=1,2 --objective snr_db --out s", 2, "on it has no snr_db"),
        ("sweep net.onnx --hw edge-npu --vary core_count=1,2 --where cycles<9 --out s", 2, "--limit or --floor"),
    ],
)
def test_what_cannot_work_says_so_in_the_commands_words(command, line, status, words):
    code, out, err = command(line)
    assert code == status and words in out + err


@pytest.mark.parametrize("format", ["onnx", "onnx-basic", "simdit", "tabla"])
@pytest.mark.filterwarnings("ignore::workbench.WorkbenchWarning")
def test_both_export_the_same_file(command, tmp_path, format):
    wb.export("net.onnx", "ours", format=format)
    assert command(f"export net.onnx --format {format} --out theirs")[0] == 0
    assert (tmp_path / "ours").read_bytes() == (tmp_path / "theirs").read_bytes()
    with pytest.raises(wb.InputError, match="would be overwritten"):
        wb.export("net.onnx", "net.onnx", format=format)


def test_the_graph_needs_no_crossbar_chip(command):
    graph = wb.dump_stage("net.onnx", "edge-rram", "graph")
    assert wb.dump_stage("net.onnx", "l40s", "graph") == graph
    for flags in "", "--hw edge-npu", "--hw edge-rram":
        assert command(f"compile net.onnx --dump graph {flags}")[:2] == (0, f"{graph}\n")


def test_both_compile_a_decoders_prefill(command):
    program = wb.compile(wb.load_model("decoder.json", dims={"prompt_tokens": 2}), "edge-rram")
    status, out, _ = command("compile decoder.json --dim prompt_tokens=2 --hw edge-rram --out program --json")
    assert status == 0 and json.loads(out)["instruction_count"] == len(program.instructions)


def test_a_results_table_has_its_layers_widths(command):
    plain, narrow = (wb.evaluate("net.onnx", "edge-npu", layer_bits=x) for x in (None, {"fc1": {"weight_bits": 4}}))
    for table in narrow, wb.views.comparison_table({"plain": plain, "narrow": narrow}):
        (row,) = (line for line in wb.views.format_table(table, "markdown").splitlines() if "bits of fc1" in line)
        assert row.split("|")[-2].strip() == "4"


def test_a_sweep_extended_from_python_renews_its_robustness(command):
    line = "sweep net.onnx --hw edge-npu --vary core_count=1,2,4 --sampler grid --trials 2 --robustness --out sweep"
    assert command(line)[0] == 0
    study = wb.load_sweep("sweep").run(3, progress=False)
    assert pd.read_csv("sweep/robustness.csv")["front_share"].tolist() == study.robustness()["front_share"].tolist()
    assert study.trial_count == 3


def test_rules_read_a_size_that_does_not_vary(command):
    line = "sweep net.onnx --batch 4 --hw edge-npu --vary core_count=1,2,8 --where core_count<batch"
    assert command(f"{line} --tie array_rows=batch*core_count --out sweep")[0] == 0
    study = wb.load_sweep("sweep")
    assert sorted(study.design(trial).array_rows for trial in study.results["trial"]) == [4, 8]
    with pytest.raises(wb.InputError, match="the models differ in batch"):
        wb.Study([wb.load_model("net.onnx", batch=4), "int8.onnx"], "edge-npu", {"core_count": [1]}, where="batch > 1")


def test_a_report_names_what_is_left_of_an_earlier_one(command):
    line = "run net.onnx --hw l40s --mode latency --report paper --format md"
    status, out, err = command(line)
    assert status == 0 and "Devices used" in out and "earlier" not in err
    assert "still has layers.md, components.md of an earlier report" in command(f"{line} --rate 1e15")[2]


def test_refining_a_front_that_has_no_such_fidelity_says_so(command):
    line = "sweep net.onnx --hw edge-npu --hw edge-rram --objective latency_ms --refine simulate --out sweep"
    assert "Nothing is refined: the front is all edge-npu" in command(line)[2]


def test_both_validate_alike(command):
    table = wb.validate("net.onnx", "edge-rram", progress=False)
    rows = json.loads(command("validate net.onnx --hw edge-rram --json")[1])["results"]
    assert [(row["passed"], row["latency_ms"]) for row in rows] == [(True, each) for each in table["latency_ms"]]


@pytest.mark.parametrize("chip", CHIPS)
def test_sweeps_sensitivities_and_recorded_commands_agree(command, chip):
    field = "node_count" if chip in CLUSTER else "clock_period_ns"
    model, choices = wb.load_model("net.onnx", batch=4), [1, 2]
    same = f"net.onnx --batch 4 --hw {chip} --rate 10 --json"

    study = wb.sweep(model, chip, {field: choices}, rate_samples_s=10, progress=False)
    swept = json.loads(command(f"sweep {same} --vary {field}={choices[0]},{choices[1]} --out sweep")[1])
    assert swept["objectives"] == list(study.objectives)
    for column in field, *study.objectives:
        assert [row[column] for row in swept["results"]] == study.results[column].tolist()

    ratios = wb.sensitivity(model, chip, fields=field, rate_samples_s=10)
    (row,) = json.loads(command(f"sensitivity {same} --field {field}")[1])["results"]
    assert [row["latency_ms"], row["energy_pj"]] == ratios.loc[0, ["latency_ms", "energy_pj"]].tolist()

    result = wb.evaluate(model, chip, rate_samples_s=10)
    again = command(result.provenance().command.removeprefix("workbench ") + " --json")[1]
    assert untimed(json.loads(again)) == untimed(result.to_dict())


def test_the_shell_hands_over_a_page_and_the_chips(command, tmp_path):
    command("run net.onnx --hw edge-npu --set core_count=3 --report one --format html,yaml")
    assert wb.load_hardware("one/design.yaml") == wb.load_hardware("edge-npu", core_count=3)
    status, _, error = command("run net.onnx --hw one/design.yaml --set core_count=2 --report one --format yaml")
    assert status == 2 and "exists and differs" in error and wb.load_hardware("one/design.yaml").core_count == 3
    assert "net on edge-npu" in (tmp_path / "one/report.html").read_text("utf-8")

    study = wb.sweep("net.onnx", "edge-npu", {"core_count": [1, 2]}, out="sweep", progress=False)
    files = json.loads(command("report sweep --out all --format YML,html --json")[1])["files"]
    assert files == [*(f"trial-{trial}.yaml" for trial in study.front["trial"]), "report.html", "provenance.txt"]
    assert wb.load_hardware(f"all/{files[0]}") == study.design(study.front["trial"].iloc[0])


def test_both_calibrate_alike(command):
    model, chip = wb.load_model("net.onnx", batch=4), wb.load_hardware("dgx-a100", devices_per_node=1)
    rate = 2 * wb.evaluate(model, chip).metrics["throughput_samples_s"]
    line = f"calibrate net.onnx --batch 4 --samples-s {rate} --out mine.yaml --hw"
    assert "launch_us" in command(f"{line} dgx-a100 --set devices_per_node=1")[1]
    assert wb.load_hardware("mine.yaml") == wb.calibrate(model, chip, rate)
    assert wb.evaluate(model, "mine.yaml").metrics["throughput_samples_s"] == pytest.approx(rate, rel=0.02)
    assert [command(f"{line} {other}")[0] for other in ("mine.yaml", "edge-npu")] == [2, 2]


def test_both_say_what_is_easy_to_misread(command):
    chip = wb.load_hardware("dgx-h100", devices_per_node=2)
    model = wb.load_model("net.onnx", batch=4)
    slow, free = wb.evaluate(model, chip), wb.evaluate(model, chip.replace(launch_us=0))
    share = int(re.search(r"Launching kernels takes (\d+)%", str(slow))[1]) / 100
    assert share == round(1 - free.metrics["latency_ms"] / slow.metrics["latency_ms"], 2)
    assert "Launching" not in str(free)
    printed = command("run net.onnx --batch 4 --hw dgx-h100 --set devices_per_node=2")[1]
    assert f"takes {share:.0%} of the step" in printed and "2 devices, and computes in bf16" in printed

    words = "A 4-bit weight still takes a whole cell of 8 bits"
    assert words in str(wb.evaluate(model, "digital-cim", layer_bits={"fc1": {"weight_bits": 4}}))
    assert words in command("run net.onnx --hw digital-cim --set weight_bits=4")[1]
    assert words in command("run net.onnx --hw digital-cim --set weight_bits=4 --json")[2]
    assert words not in command("run net.onnx --hw digital-cim --set weight_bits=4 --set cell_bits=4")[1]


@pytest.mark.parametrize(
    ("chip", "given", "meant"),
    [
        ("l40s", "device_count", "devices_per_node"),
        ("l40s", "weight_bits", "precision"),
        ("edge-npu", "precision", "weight_bits"),
    ],
)
def test_a_field_of_another_kind_leads_to_its_counterpart(chip, given, meant):
    with pytest.raises(wb.InputError, match=f"Did you mean '{meant}'"):
        wb.load_hardware(chip, **{given: 4})
