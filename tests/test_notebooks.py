"""Each notebook runs once under papermill, with small parameters, and all checks of it share that run."""

import ast
import functools
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import nbformat
import pandas as pd
import papermill
import pytest
from jupyter_client.manager import start_new_kernel
from playwright.sync_api import sync_playwright

import workbench as wb
from tests.conftest import _missing
from workbench import cli
from workbench.storage.shipped import shipped_folder

FOLDER = shipped_folder("notebooks")
PAGE = (Path(__file__).parents[1] / "docs/notebooks.md").read_text("utf-8")
NAMES = sorted(path.stem for path in FOLDER.glob("*.ipynb") if path.stem != "done")
PATH = [name for name in NAMES if name[0].isdigit()]
FIGURE = "application/vnd.plotly.v1+json"

SPACE = {"core_count": [1, 8, 16, 32], "crossbar_size": [64, 128], "crossbar_count": [16, 32]}
DECODER = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 128}
DECODERS = {"edge_model": "tiny.json", "server_model": "tiny.json", "server_batch": 2, "output_tokens": 2}
NETWORKS = {"model_name": "lenet", "transformer_name": "cifar10_cnn", "trials": 2}
CLUSTER = {"model_name": "lenet", "node_count": 1, "devices_per_node": 2, "scaling_node_counts": [1, 2]}
# For each notebook, its parameters and the number of its figures. The page's commands run the first two.
RUNS = {
    "sweep": ({"models": ["lenet"], "space": SPACE}, 1),
    "3-reading-results": ({}, 3),
    "1-first-design": ({"model_name": "cifar10_cnn"}, 2),
    "2-your-own-model": ({}, 1),
    "4-choosing-a-chip": ({"core_counts": [1]}, 1),
    "accuracy": ({"adc_bits": [3, 9]}, 2),
    "cluster": (CLUSTER, 3),
    "crossbar-or-systolic": (NETWORKS | {"area_mm2": 60}, 2),
    "language-models": (DECODERS | {"contexts": [16, 32]}, 1),
    "product-requirement": ({"camera_name": "cifar10_cnn", "trials": 8}, 1),
    "systolic-budget": ({"model_name": "lenet", "trials": 12}, 2),
    "workload": ({"model_name": "lenet"}, 3),
    "explorer": ({}, 0),
}
# What users' scripts may pass.
RELEASED = {
    "3-reading-results": "folder",
    "crossbar-or-systolic": "model_name transformer_name area_mm2 trials",
    "language-models": "edge_model edge_batch server_model server_batch contexts output_tokens gpu_area_mm2",
    "product-requirement": "camera_name frames_s words_s word_ms power_mw area_mm2 trials out",
    "sweep": "models hardware space trials out objectives limits seed jobs derived tied where "
    "rate_samples_s layer_bits",
    "systolic-budget": "sram_bytes port_bits mode trials",
}


class Run(NamedTuple):
    folder: Path
    cells: list

    def shown(self, kind):
        outputs = (output.get("data", {}) for cell in self.cells for output in cell.get("outputs", []))
        return [data[kind] for data in outputs if kind in data]

    @property
    def answer(self):
        (output,) = code_of(self.cells)[-1].outputs
        return output.data["text/markdown"]


def cells_of(file):
    return nbformat.read(file, 4).cells


def code_of(cells):
    return [cell for cell in cells if cell.cell_type == "code"]


def write_decoder(folder):
    (folder / "tiny.json").write_text(json.dumps({"model_type": "llama", "vocab_size": 256, **DECODER}))


def need_minilm():
    from huggingface_hub import hf_hub_download

    try:
        hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except Exception as error:
        _missing(f"needs MiniLM from the Hugging Face hub: {error}")


@pytest.fixture(scope="module")
def documented(tmp_path_factory):
    """The runs of the page's commands, by the notebook's name."""
    root, runs = tmp_path_factory.mktemp("documented"), {}
    folder = shutil.copytree(FOLDER, root / "notebooks", ignore=shutil.ignore_patterns("results"))
    sweep, *rest = map(shlex.split, re.findall(r"^(?:papermill notebooks|jupyter nbconvert).*", PAGE, re.MULTILINE))
    sweep += ["-p", "trials", "14", "-y", json.dumps(RUNS["sweep"][0])]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for command in sweep, *rest:
        subprocess.run(command, cwd=root, env=os.environ | {"PATH": path}, check=True)
        if command[0] == "papermill":
            runs[Path(command[1]).stem] = Run(folder, cells_of(folder / "done.ipynb"))
    return runs


@pytest.fixture(scope="module")
def kernel():
    """One kernel for all runs but the page's, since starting one and importing take longer than most notebooks."""
    manager, client = start_new_kernel()
    client.stop_channels()
    yield manager
    manager.shutdown_kernel(now=True)


def run_code(kernel, code, **options):
    """With a client of its own, since a kernel answers only the newest of a manager's clients."""
    client = kernel.client()
    client.start_channels()
    client.wait_for_ready(timeout=120)
    reply = client.execute_interactive(code, timeout=120, **options)
    client.stop_channels()
    assert reply["content"]["status"] == "ok"


@pytest.fixture(scope="module")
def execute(kernel):
    def execute(name, folder, parameters):
        write_decoder(folder)
        run_code(kernel, f"import os\nos.chdir({str(folder)!r})\n%reset -f")
        options = {"km": kernel, "progress_bar": False, "request_save_on_cell_execute": False}
        done = papermill.execute_notebook(FOLDER / f"{name}.ipynb", folder / "done.ipynb", parameters, **options)
        return Run(folder, done.cells)

    return execute


@pytest.fixture(scope="module")
def ran(execute, request, tmp_path_factory):
    @functools.cache
    def ran(name):
        if f"papermill notebooks/{name}.ipynb" in PAGE:
            return request.getfixturevalue("documented")[name]
        if name == "accuracy":
            need_minilm()
        return execute(name, tmp_path_factory.mktemp(name), RUNS[name][0])

    ran("explorer")  # First, so that its size counts all that a kernel sends only once.
    return ran


@pytest.mark.parametrize("name", [name for name in NAMES if name != "explorer"])
def test_a_notebook_opens_with_its_question_and_ends_with_a_computed_answer(name, ran):
    run = ran(name)
    assert re.fullmatch(r"# [A-Z].*\?", run.cells[0].source.splitlines()[0])
    assert RUNS[name][0].keys() <= papermill.inspect_notebook(FOLDER / f"{name}.ipynb").keys()

    heading, answer = run.cells[-3:-1] if name in PATH else run.cells[-2:]
    assert "## The answer" in heading.source and answer is code_of(run.cells)[-1]
    assert set(re.findall(r"\d[\d,.]*", run.answer)) - set(re.findall(r"\d[\d,.]*", answer.source))
    assert not re.search(r"\b(nan|inf|None(?! of))\b|<NA>|np\.", run.answer)

    figures = run.shown(FIGURE)
    assert len(figures) == RUNS[name][1] and all(figure["data"] for figure in figures)
    assert not any(re.search(r"\.\.\.</t[hd]>", table) for table in run.shown("text/html"))


def test_the_path_leads_from_each_notebook_to_the_next_and_the_page_lists_all():
    assert [int(name[0]) for name in PATH] == list(range(1, len(PATH) + 1))
    for name, following in zip(PATH, [*PATH[1:], "product-requirement"], strict=True):
        assert f"]({following}.ipynb)" in cells_of(FOLDER / f"{name}.ipynb")[-1].source
    assert sorted(re.findall(r"^\| `(.*)\.ipynb` \|", PAGE, re.MULTILINE)) == NAMES == sorted(RUNS)


def test_released_parameters_stay():
    for name, parameters in RELEASED.items():
        assert set(parameters.split()) <= papermill.inspect_notebook(FOLDER / f"{name}.ipynb").keys(), name
    exec(code_of(cells_of(FOLDER / "sweep.ipynb"))[0].source, {}, defaults := {})
    assert {name: value for name, value in defaults.items() if value is not None} == {
        "models": ["resnet18"],
        "hardware": "isaac",
        "space": {
            "core_count": [32, 64, 96, 128, 168, 256],
            "crossbar_size": [64, 128, 256],
            "crossbar_count": [32, 64, 96],
        },
        "trials": 54,
        "out": "results/demo",
        "seed": 0,
        "jobs": 1,
    }


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("name", "parameters", "words"),
    [
        ("1-first-design", {"model_name": "cifar10_cnn", "core_count": 1}, "does not run"),
        ("2-your-own-model", {"model_file": "cifar10_cnn", "core_count": 1}, "**No. "),
        ("4-choosing-a-chip", {"presets": ["edge-npu"], "core_counts": [1], "area_mm2": 0.01}, "None of the 4 designs"),
        ("cluster", CLUSTER | {"batch": 2**22}, "no strategy that runs"),
        ("crossbar-or-systolic", NETWORKS | {"area_mm2": 0.1}, "No design that was tried runs `lenet`"),
        ("product-requirement", {"camera_name": "lenet", "trials": 2, "area_mm2": 0.001}, "No design"),
        ("systolic-budget", {"model_name": "lenet", "trials": 2, "sram_bytes": 256}, "No split"),
    ],
)
def test_the_answer_says_when_nothing_fits(name, parameters, words, execute, tmp_path):
    assert words in execute(name, tmp_path, parameters).answer
    assert not list(tmp_path.rglob("chosen.yaml"))


@pytest.mark.thorough
def test_a_sweep_with_no_front_is_answered_and_read(execute, tmp_path):
    small = {"models": ["lenet"], "space": {"core_count": [4, 8]}, "limits": {"area_mm2": 0.01}}
    assert "None of the 2 tried" in execute("sweep", tmp_path, small | {"out": "empty"}).answer
    assert "None of the 2 tried" in execute("3-reading-results", tmp_path, {"folder": "empty"}).answer
    assert not list(tmp_path.rglob("chosen.yaml"))


@pytest.mark.thorough
def test_notebook_3_makes_a_sweep_of_its_own(execute, tmp_path):
    answer = execute("3-reading-results", tmp_path, {}).answer
    front = wb.load_sweep(tmp_path / "results/two-networks").front
    assert f"holds {front['trial'].nunique()} of" in answer and "`lenet` and" in answer


def test_the_first_answer_is_what_evaluate_gives(ran):
    answer, chip = ran("1-first-design").answer, wb.load_hardware("digital-cim")
    field, change = re.search(r"Doubling `(\w+)` .* the latency by (\S+),", answer).groups()
    doubled = chip.replace(**{field: 2 * getattr(chip, field)})
    before, after = (wb.evaluate("cifar10_cnn", each).metrics["latency_ms"] for each in (chip, doubled))
    assert f"takes {before:.3g} ms" in answer and change == f"{after / before - 1:+.0%}"


def test_the_example_network_is_verified(ran):
    answer = ran("2-your-own-model").answer
    assert answer.startswith("**Yes.") and float(re.search(r"onnxruntime is (\S+)\. ", answer)[1]) < 1e-4


def test_the_chosen_chip_takes_the_least_energy_within_the_budget(ran):
    run = ran("4-choosing-a-chip")
    table = pd.read_csv(run.folder / "results/choice/sweep.csv").query("area_mm2 <= 4 and snr_db >= 20")
    winner, second = table.sort_values("energy_pj").drop_duplicates("hardware").head(2).itertuples()
    chosen = wb.evaluate("lenet", run.folder / "results/choice/chosen.yaml").metrics
    assert chosen["energy_pj"] == pytest.approx(winner.energy_pj)
    assert f"Choose {winner.hardware} " in run.answer and f"{chosen['area_mm2']:.2f} mm²" in run.answer
    assert f"best {second.hardware} design takes {second.energy_pj / winner.energy_pj:.2f} times" in run.answer


def drawn(chromium, page_file):
    """The width and height of each figure of a page that has no network, and the page's text."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(offline=True)
        page.goto(page_file.as_uri())
        page.wait_for_function("document.querySelectorAll('.js-plotly-plot .trace').length")
        page.evaluate("window.workbenchUnpacked.then(() => new Promise(requestAnimationFrame))")
        boxes = [figure.bounding_box() for figure in page.locator(".js-plotly-plot .svg-container").all()]
        return [(box["width"], box["height"]) for box in boxes], page.inner_text("body")


def test_the_documented_commands_end_in_a_page_with_figures(chromium, ran):
    folder = ran("3-reading-results").folder
    assert (folder / "done.ipynb").stat().st_size < 3_000_000
    sizes, text = drawn(chromium, folder / "done.html")
    assert len(sizes) == 3 and all(width > 800 and height > 300 for width, height in sizes)
    assert "Sweep of lenet on isaac" in text
    assert re.findall(r"Simulate: +(\d+)%", text) == ["100"]


def test_the_sweep_notebook_gives_the_table_of_the_command_and_names_its_fastest_trial(ran, tmp_path):
    varied = [f"--vary={name}={','.join(map(str, values))}" for name, values in SPACE.items()]
    with pytest.raises(SystemExit) as ending:
        cli.main(["sweep", "lenet", "--hw=isaac", *varied, "--trials=14", f"--out={tmp_path}"])
    assert not ending.value.code
    command = pd.read_parquet(tmp_path / "results.parquet").drop(columns="compile_time_s")
    notebook = pd.read_parquet(ran("sweep").folder / "results/mine/results.parquet")
    assert set(notebook["status"]) == {"ok", "infeasible"}
    pd.testing.assert_frame_equal(notebook[command.columns], command)  # Reading the sweep has added simulated columns.
    fastest = command.sort_values(["latency_ms", "energy_pj", "area_mm2"])["trial"].iloc[0]
    for name in "sweep", "3-reading-results":
        assert f"best in `latency_ms` is trial {fastest}," in ran(name).answer


def test_a_cell_that_a_person_runs_needs_no_other_for_its_figures(kernel):
    code = "import workbench as wb\nfor _ in 1, 2: wb.views.style.notice('</script>').show()"
    messages = []
    for _ in 1, 2:
        run_code(kernel, code, allow_stdin=True, output_hook=messages.append)
    pages = [each["content"]["data"]["text/html"] for each in messages if each["msg_type"] == "display_data"]
    assert [page.count("</script>") for page in pages] == [2, 1, 2, 1]  # plotly.js, and the figure's own


def test_a_missing_sweep_gets_one_sentence(execute, tmp_path):
    with pytest.raises(papermill.PapermillExecutionError):
        execute("3-reading-results", tmp_path, {"folder": "results/absent"})
    ((line,),) = [output.traceback for cell in cells_of(tmp_path / "done.ipynb") for output in cell.get("outputs", [])]
    assert "absent" in line and "\n" not in line and ". " not in line


def test_too_few_adc_bits_lose_the_digits(ran):
    run = ran("accuracy")
    assert all(figure["layout"]["xaxis"]["title"]["text"].startswith("Energy") for figure in run.shown(FIGURE))
    texts = run.shown("text/plain")
    assert any(text.startswith("Epoch 30/30: 100%") for text in texts)
    few_bits, many_bits, encoder = (text for text in texts if text.startswith("Accuracy on"))
    low, high = (float(text.split(" accuracy")[1].split("%")[0]) for text in (few_bits, many_bits))
    assert low < 90 < high and "needs 9 bits" in run.answer and f"gets {high}% right" in run.answer
    measured_db = float(re.search(r"snr_db +(\S+) dB", encoder)[1])
    assert f"gives {measured_db} dB" in run.answer and ("reaches 20 dB" in run.answer) == (measured_db >= 20)


def test_crossbar_and_systolic_chips_are_compared_at_equal_area(ran):
    run = ran("crossbar-or-systolic")
    (table,) = [text for text in run.shown("text/plain") if "latency_ms" in text]
    rows = [(kind, float(a), float(t)) for kind, a, t in re.findall(r"(\w+-\w+) +([\d.]+) +([\d.]+)", table)]
    assert [kind for kind, *_ in rows] == 2 * ["analog-cim", "digital-cim", "edge-npu"]
    assert all(0.95 * 60 <= area <= 60 for _, area, _ in rows)
    (fast, _, least), (second, _, time) = sorted(rows[:3], key=lambda row: row[2])[:2]
    assert f"{fast} is {time / least:.1f} times as fast as {second}" in run.answer.splitlines()[0]


def test_three_kinds_of_hardware_generate_and_the_answer_names_the_winners(ran):
    run = ran("language-models")
    traces = run.shown(FIGURE)[0]["data"]
    assert len(traces) == 2 * 3 * 3
    assert {trace["name"] for trace in traces} == {"GPU", "systolic", "digital crossbars", "analog crossbars"}
    answers = [line for line in run.answer.splitlines() if line.startswith("- ")]
    assert len(answers) == 6 and not any("GPU" in line for line in answers if "mm²" in line)


def test_one_notebook_takes_a_requirement_to_a_chip(ran):
    run = ran("product-requirement")
    nodes = [node for cell in code_of(run.cells) for node in ast.walk(ast.parse(cell.source))]
    assert not any(isinstance(x, ast.For | ast.While | ast.comprehension | ast.FunctionDef | ast.Lambda) for x in nodes)
    chosen = wb.evaluate("cifar10_cnn", run.folder / "results/product/chosen.yaml", rate_samples_s=30).metrics
    assert chosen["power_mw"] < 180 and chosen["area_mm2"] < 10
    assert f"chip of {chosen['area_mm2']:.1f} mm²" in run.answer


def test_the_explorer_is_one_cell_that_runs_without_a_browser_and_stays_small(ran):
    (cell,) = cells_of(FOLDER / "explorer.ipynb")
    assert cell.source == 'import workbench as wb\n\nwb.Explorer("resnet18", "digital-cim")'
    run = ran("explorer")
    (output,) = [output for output in code_of(run.cells)[-1].outputs if output.output_type == "execute_result"]
    assert "application/vnd.jupyter.widget-view+json" in output.data
    assert (run.folder / "done.ipynb").stat().st_size < 500_000


def test_notebooks_are_committed_without_outputs():
    # Git's copy is what counts: `make lab` saves outputs into the working one.
    if not shutil.which("git") or not (FOLDER.parent / ".git").exists():
        pytest.skip("needs a git checkout")

    def git(*arguments):
        return subprocess.run(["git", *arguments], cwd=FOLDER, check=True, capture_output=True).stdout.decode()

    names = git("ls-files", "*.ipynb").splitlines()
    assert "explorer.ipynb" in names
    for name in names:
        notebook = json.loads(git("show", f":./{name}"))
        assert "widgets" not in notebook["metadata"], name
        assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook["cells"]), name
