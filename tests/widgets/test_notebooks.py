import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pandas as pd
import papermill
import pytest
from jupyter_client.manager import run_kernel
from playwright.sync_api import sync_playwright

import workbench as wb
from workbench import cli
from workbench.storage.shipped import shipped_folder

FOLDER = shipped_folder("notebooks")
TEACHING = sorted(path.name for path in FOLDER.glob("[0-9]-*.ipynb"))


def run(name, folder, /, **parameters):
    done = papermill.execute_notebook(FOLDER / name, folder / name, parameters, cwd=folder, progress_bar=False)
    return [output for cell in done.cells for output in cell.get("outputs", [])]


@pytest.mark.parametrize("name", TEACHING)
def test_teaching_notebooks_run_and_draw(name, tmp_path):
    outputs = run(name, tmp_path)
    figures = [figure for output in outputs if (figure := output.get("data", {}).get("application/vnd.plotly.v1+json"))]
    assert figures and all(figure["data"] for figure in figures)
    assert not [
        output for output in outputs if re.search(r"\.\.\.</t[hd]>", output.get("data", {}).get("text/html", ""))
    ]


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


def test_the_documented_commands_end_in_a_page_with_figures(chromium, tmp_path):
    shutil.copytree(FOLDER, tmp_path / "notebooks", ignore=shutil.ignore_patterns("results"))
    page = (Path(__file__).parents[2] / "docs/explorer.md").read_text("utf-8")
    sweep, *rest = map(shlex.split, re.findall(r"^(?:papermill notebooks|jupyter nbconvert).*", page, re.MULTILINE))
    sweep += ["-y", "{models: [lenet], space: {core_count: [4, 8], crossbar_count: [32, 64]}}"]
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for command in sweep, *rest:
        subprocess.run(command, cwd=tmp_path, env=os.environ | {"PATH": path}, check=True)

    assert wb.load_sweep(tmp_path / "notebooks/results/mine").trial_count == 4
    assert (tmp_path / "notebooks/done.ipynb").stat().st_size < 3_000_000
    sizes, text = drawn(chromium, tmp_path / "notebooks/done.html")
    assert len(sizes) == 3 and all(width > 800 and height > 300 for width, height in sizes)
    assert "Sweep of lenet on isaac" in text
    assert re.findall(r"Simulate: +(\d+)%", text) == ["100"]


def test_a_cell_that_a_person_runs_needs_no_other_for_its_figures():
    code = "import workbench as wb\nfor _ in 1, 2: wb.views.style.notice('</script>').show()"
    messages = []
    with run_kernel() as client:
        for _ in 1, 2:
            client.execute_interactive(code, allow_stdin=True, output_hook=messages.append, timeout=120)
    pages = [each["content"]["data"]["text/html"] for each in messages if each["msg_type"] == "display_data"]
    assert [page.count("</script>") for page in pages] == [2, 1, 2, 1]  # plotly.js, and the figure's own


def test_a_missing_sweep_gets_one_sentence(tmp_path):
    with pytest.raises(papermill.PapermillExecutionError):
        run("3-reading-results.ipynb", tmp_path, folder="results/absent")
    cells = nbformat.read(tmp_path / "3-reading-results.ipynb", 4).cells
    ((line,),) = [output.traceback for cell in cells for output in cell.get("outputs", [])]
    assert "absent" in line and "\n" not in line and ". " not in line


def test_crossbar_and_systolic_chips_are_compared_at_equal_area(tmp_path):
    models = {"model_name": "lenet", "transformer_name": "cifar10_cnn"}
    outputs = run("crossbar-or-systolic.ipynb", tmp_path, **models, area_mm2=60, trials=2)
    assert sum("application/vnd.plotly.v1+json" in output.get("data", {}) for output in outputs) == 2
    shown = [output.data for output in outputs if output.output_type == "execute_result"]
    (table,) = [data["text/plain"] for data in shown if "latency_ms" in data["text/plain"]]
    rows = [(kind, float(a), float(t)) for kind, a, t in re.findall(r"(\w+-\w+) +([\d.]+) +([\d.]+)", table)]
    assert [kind for kind, *_ in rows] == 2 * ["analog-cim", "digital-cim", "edge-npu"]
    assert all(0.95 * 60 <= area <= 60 for _, area, _ in rows)
    (fast, _, least), (second, _, time) = sorted(rows[:3], key=lambda row: row[2])[:2]
    assert f"On lenet, {fast} is {time / least:.1f} times as fast as {second}" in str(shown)


def test_three_kinds_of_hardware_generate_and_the_answer_names_the_winners(tmp_path):
    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 128}
    (tmp_path / "tiny.json").write_text(json.dumps({"model_type": "llama", "vocab_size": 256, **sizes}))
    models = {"edge_model": "tiny.json", "server_model": "tiny.json", "server_batch": 2}
    outputs = run("language-models.ipynb", tmp_path, **models, contexts=[16, 32], output_tokens=2)
    shown = {kind: value for output in outputs for kind, value in output.get("data", {}).items()}
    traces = shown["application/vnd.plotly.v1+json"]["data"]
    assert len(traces) == 2 * 3 * 3
    assert {trace["name"] for trace in traces} == {"GPU", "systolic", "digital crossbars", "analog crossbars"}
    answers = shown["text/markdown"].splitlines()
    assert len(answers) == 6 and not any("GPU" in line for line in answers if "mm²" in line)


def test_the_explorer_runs_without_a_browser_and_stays_small(tmp_path):
    (output,) = [output for output in run("explorer.ipynb", tmp_path) if output.output_type == "execute_result"]
    assert "application/vnd.jupyter.widget-view+json" in output.data
    assert (tmp_path / "explorer.ipynb").stat().st_size < 500_000


def test_the_sweep_notebook_gives_the_table_of_the_command(tmp_path):
    space = {"core_count": [1, 4, 8, 16], "crossbar_size": [32, 128], "crossbar_count": [8, 32]}
    run("sweep.ipynb", tmp_path, models=["lenet"], hardware="isaac", space=space, trials=10, out="notebook")
    varied = [f"--vary={name}={','.join(map(str, values))}" for name, values in space.items()]
    with pytest.raises(SystemExit) as ending:
        cli.main(["sweep", "lenet", "--hw=isaac", *varied, "--trials=10", f"--out={tmp_path / 'command'}"])
    assert not ending.value.code
    notebook, command = (pd.read_parquet(tmp_path / out / "results.parquet") for out in ("notebook", "command"))
    assert set(notebook["status"]) == {"ok", "infeasible"}
    pd.testing.assert_frame_equal(notebook.drop(columns="compile_time_s"), command.drop(columns="compile_time_s"))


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
