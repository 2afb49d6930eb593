"""Every `python` and `sh` block of the README and of docs/ runs, top to bottom, in an empty folder for each page.

A comment on the line above a block changes that: `<!-- needs: torch keras -->` leaves it out where those modules are
missing, and `<!-- not run: REASON -->` leaves it out everywhere. `<!-- file: NAME -->` saves a block of any language
under that name for the examples after it. Run one page with `pytest tests/test_docs_examples.py -k sweeps.md`.
"""

import re
import shlex
import sys
import textwrap
from fnmatch import fnmatchcase
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from urllib.parse import unquote, urlsplit

import onnx.parser
import pandas as pd
import pytest

import workbench as wb
from workbench import cli, evaluation
from workbench.core.result import COLUMNS, TABLE_COLUMNS
from workbench.hardware.loading import KINDS
from workbench.model.operators import OPERATORS, arithmetic

ROOT = Path(__file__).parents[1]
README, GUIDE, ARCHITECTURE = ROOT / "README.md", ROOT / "docs/guide.md", ROOT / "docs/architecture.md"
PAGES = [README, *sorted(ROOT.glob("docs/**/*.md"))]
FENCE = re.compile(
    r"^(?: *<!-- (?P<mark>needs|not run|file): (?P<detail>[^\n]+) -->\n+)? *```(?P<language>\w*)\n(?P<body>.*?)^ *```$",
    re.MULTILINE | re.DOTALL,
)
# These install, serve or measure, and have tests of their own.
NOT_RUN = re.compile(r"(make|pip|git|papermill|jupyter|workbench lab|python3? -m (venv|pip|benchmarks))\b")


def run_commands(lines):
    for line in lines.replace("\\\n", "").splitlines():
        words = shlex.split(line.removeprefix(".venv/bin/"), comments=True)
        if words and not NOT_RUN.match(" ".join(words)):
            assert words[0] == "workbench", line
            with pytest.raises(SystemExit) as ending:
                cli.main(words[1:])
            assert not ending.value.code, line


def run(page, names):
    text = page.read_text("utf-8")
    for block in FENCE.finditer(text):
        body, mark, detail = textwrap.dedent(block["body"]), block["mark"], block["detail"]
        if mark == "not run" or (mark == "needs" and not all(map(find_spec, detail.split()))):
            continue
        if mark == "file":
            Path(detail).write_text(body, "utf-8")
        elif block["language"] == "sh":
            run_commands(body)
        elif block["language"] == "python":
            # Padded, so that a traceback gives the line in the page.
            exec(compile("\n" * text.count("\n", 0, block.start("body")) + body, page, "exec"), names)
    return names


def prose(page):
    return FENCE.sub("", page.read_text("utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [page for page in PAGES if page not in (GUIDE, ARCHITECTURE)], ids=lambda p: p.name)
def test_a_pages_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run(page, {})


def test_the_guide_leads_to_the_most_frugal_chip_within_its_budget(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run(GUIDE, {})
    budget, first = names["study"].limits["area_mm2"], names["first"]
    assert first.metrics["area_mm2"] > budget
    for column in "energy_pj", "area_mm2":
        assert first.bands.loc[column, "low"] < first.metrics[column] < first.bands.loc[column, "high"]
    assert names["small"].status == "infeasible"

    trials = pd.read_csv("results/keywords.csv")
    within = trials[(trials["area_mm2"] <= budget) & (trials["snr_db"] >= 20)]
    assert len(trials) == 39 and within["hardware"].nunique() == 3
    saved = wb.evaluate("keywords.onnx", "results/chip.yaml")
    assert saved.metrics["energy_pj"] == pytest.approx(within["energy_pj"].min())
    assert not names["chip"].caveats()
    assert "keywords" in Path("results/report.html").read_text("utf-8")

    from_the_shell = wb.load_sweep("results/from-the-shell").front
    assert from_the_shell["energy_pj"].min() == pytest.approx(saved.metrics["energy_pj"])


def undefined(names):
    """Those that start no row of a table on the page of results. There `*` stands for any text."""
    cells = re.findall(r"^\| ([^|]+) \|", prose(ROOT / "docs/reference/results.md"), re.MULTILINE)
    patterns = re.findall(r"`([^`]+)`", " ".join(cells))
    return {name for name in names if not any(fnmatchcase(name, pattern) for pattern in patterns)}


@pytest.mark.parametrize(
    ("model", "preset", "mode"),
    [
        *(("lenet", preset, None) for preset in ("edge-rram", "systolic-16", "edge-npu", "dgx-a100")),
        ("lenet", "dgx-a100", "latency"),
        ("smollm2_135m", "dgx-a100", "generation"),
    ],
)
def test_the_reference_explains_every_column_and_its_tables_add_up(model, preset, mode):
    result = wb.evaluate(wb.load_model(model, batch=8), preset, mode=mode)
    tables, explained = {name: getattr(result, name) for name in TABLE_COLUMNS}, result.explain()
    named = {*COLUMNS, *result.components["component"], *result.timeline["activity"], *explained["resource"]}
    assert result.status == "ok" and not undefined(named.union(explained, result.bands, *tables.values()))
    for column in "energy_pj", "area_mm2":
        if (total := result.metrics[column]) is not None:
            sums = [tables[name][column].sum() for name in ("layers", "components", "breakdown")]
            assert sums == pytest.approx([total] * 3)


def test_the_reference_explains_the_columns_of_sweeps_sensitivity_and_accuracy():
    study = wb.sweep("lenet", "edge-rram", {"core_count": [8]}, limits={"area_mm2": 1e3}, rate_samples_s=1)
    ratios = wb.sensitivity("lenet", "edge-npu", fields="core_count", mode="throughput")
    report = wb.accuracy("lenet", "edge-npu")
    tables = study.refine(), study.results, study.robustness(10), ratios, report.layers, report.effects
    assert undefined(set().union(*tables)) <= {knob.name for knob in study.hardware.knobs()}


@pytest.fixture
def module(monkeypatch):
    """The architecture page's examples, with the names that `arithmetic.py` gives its rules."""
    module = ModuleType("ideal_backend")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setitem(OPERATORS, "Expm1", None)  # so that it leaves the table again
    vars(module).update({name: getattr(arithmetic, name) for name in ("operator", "Emitter", "Node", "Tensor")})
    run(ARCHITECTURE, vars(module))
    return module


def test_the_example_of_an_operator_computes_what_onnx_does(module):
    graph = "g (float[1, 8] x) => (float[1, 8] y) { t = Sigmoid(x) y = Expm1(t) }"
    model = wb.load_model(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 29]> {graph}'))
    assert wb.evaluate(model, "isaac", fidelity="verify").status == "ok"
    assert wb.analyze(model, free="batch").grid(batch=3)["flops"][0] == 3 * 8 * (4 + 2)


def test_the_example_of_a_graph_prints_what_the_page_shows(module):
    assert f"```text\n{wb.load_model(module.proto, batch=8).graph()}\n```" in ARCHITECTURE.read_text()


def test_the_example_of_a_back_end_plugs_in(module, monkeypatch):
    monkeypatch.setitem(KINDS, "ideal", module.IdealHardware)
    monkeypatch.setitem(evaluation.BACKENDS, "ideal", module.__name__)
    study = wb.sweep("lenet", {"kind": "ideal"}, {"macs_per_ns": [10, 100]}, progress=False)
    assert list(study.front["latency_ms"]) == pytest.approx([416_520 / 100 / 1e6])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\(([^)\s]+)\)", prose(page)):
        url = urlsplit(link)
        target = page.parent / unquote(url.path) if url.path else page
        if not url.scheme and not (target.exists() and (not url.fragment or url.fragment in anchors(target))):
            broken.append(link)
    assert not broken
