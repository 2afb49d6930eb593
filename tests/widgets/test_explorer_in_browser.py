"""One server and one page serve all these tests, as starting them costs more than any test. Each sets up its design."""

import json

import onnx
import pandas as pd
import pytest
from playwright.sync_api import expect

import workbench as wb
from tests.views.samples import HOSTILE, hostile_model, own_components, tiny_decoder
from tests.widgets.lab import PATIENCE_MS, opened
from tests.widgets.steps import OVERFLOWING, POINTS, finished, plotted, shows, start, sweep
from workbench.core import display
from workbench.core.units import quantity
from workbench.model import Builder

pytestmark = pytest.mark.thorough


@pytest.fixture(scope="module")
def lab(chromium, tmp_path_factory):
    with opened(tmp_path_factory.mktemp("lab"), chromium) as lab:
        yield lab
        assert not [url for url in lab.requests if not url.startswith(("http://127.0.0.1:", "blob:", "data:"))]


def test_it_opens_by_itself_and_the_numbers_follow_the_sliders(lab):
    shows(lab, "resnet18", "digital-cim")
    expect(lab.find(".wb-hardware select").locator("option").first).to_have_text("digital-cim")
    expect(lab.find(".wb-knob-crossbar_size input")).to_have_attribute("placeholder", "128 × 64")
    lab.choose("wb-hardware", "isaac")
    first = shows(lab, "resnet18")
    expect(lab.find(".wb-sentence")).to_contain_text(first.metrics["bottleneck"])
    expect(lab.find(".wb-sentence")).to_contain_text(f"Doubling {first.explain()['field'].dropna().iloc[0]}")
    expect(lab.find(".barlayer .trace").first.locator(".point")).to_have_count(len(first.layers))
    lab.press("Pin")
    lab.handle("core_count").press("ArrowRight")
    second = shows(lab, "resnet18", core_count=192)
    growth = second.metrics["area_mm2"] / first.metrics["area_mm2"] - 1
    expect(lab.find("[data-column=area_mm2] .wb-worse")).to_have_text(f"{growth:+.1%}")

    track = lab.find(".wb-knob-core_count .noUi-base").bounding_box()
    lab.handle("core_count").hover()
    lab.page.mouse.down()
    for share in 0.2, 0.9, 0.3, 1.1:
        lab.page.mouse.move(track["x"] + share * track["width"], track["y"], steps=4)
    lab.page.mouse.up()
    shows(lab, "resnet18", core_count=512)
    expect(lab.find(".wb-knob-core_count input")).to_have_value("512")
    expect(lab.find(".wb-headline")).to_have_css("opacity", "1")


def test_a_decoder_has_cards_and_sliders_of_its_own(lab):
    config = tiny_decoder(lab.folder)
    start(lab, "lenet", "edge-npu")
    lab.choose("wb-model", "From a file…")
    lab.type("wb-model", config.parent)
    lab.handle("prompt_tokens").press("ArrowRight")
    result = wb.evaluate(wb.load_model(config, dims={"prompt_tokens": 256}), "edge-npu")
    for column in "first_token_ms", "token_ms", "token_energy_pj", "cache_bytes":
        expect(lab.card(column)).to_have_text(quantity(column, result.metrics[column]))
    expect(plotted(lab)).to_contain_text("Prefill")
    assert lab.page.evaluate(OVERFLOWING) == []
    lab.choose("wb-model", "lenet")
    expect(lab.card("latency_ms")).to_be_visible()


def test_a_chip_that_is_too_small_offers_what_would_fit(lab):
    result = start(lab, "cifar10_cnn", core_count=4)
    expect(lab.find(".wb-sentence")).to_contain_text(result.metrics["reason"].rstrip("."))
    offer = lab.find(".wb-suggestions button").filter(has_text="Core count")
    cores = int(offer.inner_text().split()[-1])
    offer.click()
    assert shows(lab, "cifar10_cnn", core_count=cores).status == "ok"


def test_grouped_knobs_errors_and_the_two_checks(lab):
    start(lab, "lenet", core_count=8)
    lab.find(".jupyter-widget-Collapse-header").filter(has_text="Converters").click()
    lab.type("wb-knob-adc_count", 0)
    expect(lab.find(".wb-alert")).to_contain_text("adc_count must be a whole number from 1")
    lab.type("wb-knob-adc_count", 4)
    shows(lab, "lenet", core_count=8, adc_count=4)
    expect(lab.find(".wb-alert")).to_have_count(0)
    for fidelity in "simulate", "verify":
        lab.press(fidelity.capitalize())
        expect(lab.find(".wb-badge")).to_have_text(fidelity)
    shows(lab, "lenet", fidelity="simulate", core_count=8, adc_count=4)
    expect(lab.find(".wb-sentence")).to_contain_text("matches the reference")
    lab.find(".jupyter-widget-Collapse-header").filter(has_text="Converters").click()


def test_the_known_error_and_the_caveats_follow_a_design_with_its_own_components(lab):
    result = start(lab, "lenet", core_count=8)
    for column, low, _, high in result.bands.itertuples():
        ends = display.band(column, low, high).split()[0]
        expect(lab.find(f"[data-column={column}] .wb-band")).to_contain_text(ends)
    expect(lab.find(".wb-notes")).to_contain_text(display.hardware_sentence(wb.load_hardware("isaac")))
    expect(lab.find(".wb-doubt")).to_have_text("⚠ 1")
    converters = lab.find(".jupyter-widget-Collapse-header").filter(has_text="Converters")
    converters.click()
    path = own_components(lab.folder)
    lab.choose("wb-hardware", "From a file…")
    lab.type("wb-hardware", path.name)
    shows(lab, "lenet", path)
    lab.choose("wb-knob-adc_model", "short")
    lab.type("wb-knob-adc_bits", 8)
    expect(lab.find(".wb-caveats li")).to_have_text(wb.load_hardware(path, adc_model="short", adc_bits=8).caveats())
    expect(lab.find(".wb-alert")).to_have_count(0)
    converters.click()
    lab.choose("wb-hardware", "digital-cim")
    shows(lab, "lenet", "digital-cim")
    expect(lab.find(":is(.wb-doubt, .wb-caveats)")).to_have_count(0)


def test_why_draws_every_core(lab):
    result = start(lab, "lenet", core_count=8)
    lab.press("Why")
    lab.press("Chip")
    expect(lab.find(".heatmap-label")).to_have_count(len(result.cores.dropna(subset="layer")))
    lab.press("Load")
    expect(lab.find(".cbtitle")).to_contain_text("Busy time")
    lab.press("Timeline")
    expect(lab.find(".legendtext")).to_have_count(result.timeline["layer"].nunique())
    assert plotted(lab).locator(".js-line").count() >= result.timeline["core"].nunique()
    lab.press("Memory")
    expect(plotted(lab).locator(".barlayer .point")).to_have_count(8)
    lab.press("Components")
    expect(plotted(lab).locator(".barlayer .point")).to_have_count(2 * len(result.components))


def test_a_sweep_is_drawn_loaded_compared_and_taken_away(lab):
    start(lab, "lenet")
    lab.press("Pin")
    sweep(lab, "small", 18, core_count="2, 16, 32", crossbar_count="16, 64", crossbar_size="32:128:2:log")
    finished(lab, 18)
    study = wb.load_sweep(lab.folder / "results" / "small")
    fitting = study.results.query("status == 'ok'")
    assert 8 <= len(fitting) < 18
    expect(plotted(lab).locator(POINTS)).to_have_count(len(fitting))
    expect(plotted(lab).locator(".scatterlayer .trace").last.locator(".point")).to_have_count(len(study.front))

    box = plotted(lab).locator(".scatterlayer .trace").last.locator(".point").last.bounding_box()
    lab.page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, steps=3)
    lab.settle()
    trial = int(plotted(lab).locator(".hovertext tspan").first.text_content().split()[1])
    lab.page.mouse.down()
    lab.page.mouse.up()
    shows(lab, "lenet", **study.point(trial))
    lab.press("Parallel")
    expect(plotted(lab).locator(".parcoords .y-axis")).to_have_count(6)
    lab.press("Importance")
    expect(plotted(lab).locator(".barlayer .point")).to_have_count(9)
    lab.press("Heat map")
    expect(lab.find(".heatmap-label")).to_have_count(len(fitting.groupby(["core_count", "crossbar_count"])))
    lab.press("Table")
    expect(lab.find("tbody tr")).to_have_count(18)
    trial = int(fitting["trial"].iloc[0])
    lab.find(f"tr[data-action='{trial}']").click()
    result = shows(lab, "lenet", **study.point(trial))

    lab.press("Compare")
    lab.press("Plot")
    lab.find(".wb-choices li").filter(has_text="small").click()
    pins = lab.find("[data-action^=unpin]").count()
    expect(plotted(lab).locator(POINTS)).to_have_count(pins + len(study.front))
    lab.press("Table")
    expect(lab.find("thead th")).to_have_count(1 + pins + 1)

    lab.press("Export")
    table = pd.read_parquet(lab.download("sweep.parquet"))
    pd.testing.assert_frame_equal(table.drop(columns="on_front"), study.results)
    assert pd.read_csv(lab.download("front.csv"))["trial"].tolist() == study.front["trial"].tolist()
    assert wb.load_hardware(lab.download("design.yaml")) == study.design(trial)
    lab.find("[data-copy]").first.click()
    expect(lab.find("[data-copy]").first).to_have_text("Copied")
    names = {}
    exec(lab.page.evaluate("navigator.clipboard.readText()"), names)
    assert names["result"].metrics["energy_pj"] == result.metrics["energy_pj"]

    report = lab.download("report.html")
    offline = lab.page.context.browser.new_context(offline=True).new_page()
    offline.goto(report.as_uri(), timeout=PATIENCE_MS)
    expect(offline.locator("h2:text-is('Pareto front') + div").locator(POINTS)).to_have_count(len(fitting))
    offline.close()


def test_a_running_sweep_grows_live_leaves_the_page_usable_stops_and_resumes(lab):
    start(lab, "lenet")
    sweep(lab, "long", 50_000, core_count="4:64", crossbar_count="16:128", crossbar_size="64:256")
    expect(lab.find(".wb-progress [title$='long']")).to_be_visible()
    seen = plotted(lab).locator(POINTS).count()
    expect(plotted(lab).locator(POINTS).nth(seen + 1)).to_be_attached()
    lab.press("Design")
    lab.type("wb-knob-core_count", 20)
    shows(lab, "lenet", core_count=20)
    lab.press("Sweep")
    lab.press("Stop")
    expect(lab.find(".wb-primary")).to_be_enabled()
    before = wb.load_sweep(lab.folder / "results" / "long").results
    lab.type("wb-trials", len(before) + 5)
    lab.press("Resume")
    finished(lab, f"{len(before) + 5:,}")
    after = wb.load_sweep(lab.folder / "results" / "long").results
    assert after["energy_pj"][: len(before)].equals(before["energy_pj"]) and len(after) == len(before) + 5


def test_limits_and_objectives_reach_the_sweep_which_reopens_and_refines(lab):
    start(lab, "lenet")
    lab.press("Sweep")
    lab.choose("wb-limits", "used_core_count ≤")
    lab.type("wb-limits", "many")
    expect(lab.find(".wb-limits select")).to_have_value("Add…")
    lab.choose("wb-objectives", "Throughput")
    sweep(lab, "limited", 4, core_count="4, 16", crossbar_count="32, 64", crossbar_size="128")
    expect(lab.find(".wb-alert")).to_contain_text("must be a finite number")
    lab.type("wb-limits", 4)
    lab.press("Start")
    expect(lab.find(".legendtext").first).to_have_text("Past a limit (2)")
    finished(lab, 4)
    lab.press("Refine")
    lab.settle()
    finished(lab, 4)
    study = wb.load_sweep(lab.folder / "results" / "limited")
    assert "throughput_samples_s" in study.objectives and len(study.refined) == len(study.front) > 0

    space = {"core_count": [8, 16], "crossbar_count": [32], "crossbar_size": [128]}
    stored = wb.sweep("cifar10_cnn", "isaac", space, out=lab.folder / "results" / "elsewhere", progress=False)
    lab.press("Design")
    lab.press("Sweep")
    lab.choose("wb-open", "elsewhere")
    expect(lab.find(".wb-limits .wb-entry")).to_have_count(0)
    lab.press("Table")
    expect(lab.find("tbody tr")).to_have_count(2)
    lab.find("tr[data-action='1']").click()
    shows(lab, "cifar10_cnn", **stored.point(1))


def test_a_path_needs_its_dimensions_and_an_upload_may_be_large(lab):
    start(lab, "lenet")
    net = Builder("wide")
    proto = net.build(net.dense(net.input((2048,)), 1536)).to_onnx()
    onnx.save(proto, lab.folder.parent / "wide.onnx")
    assert proto.ByteSize() > 10 << 20
    lab.choose("wb-model", "From a file…")
    lab.page.locator(".wb-model input[type=file]").set_input_files(lab.folder.parent / "wide.onnx")
    shows(lab, lab.folder.parent / "wide.onnx")

    net = Builder("any size")
    proto = net.build(net.conv(net.input((3, 8, 8)), 8, 3)).to_onnx()
    proto.graph.input[0].type.tensor_type.shape.dim[2].dim_param = "height"
    proto.graph.output[0].type.tensor_type.shape.dim[2].dim_param = "rows"
    onnx.save(proto, lab.folder / "free.onnx")
    for name, words in ("missing.onnx", "missing.onnx"), ("free.onnx", "height"):
        lab.type("wb-model", name)
        expect(lab.find(".wb-alert")).to_contain_text(words)
        expect(lab.card("latency_ms")).to_have_text("–")
    lab.type("wb-sizes", "height=40")
    shows(lab, wb.load_model(lab.folder / "free.onnx", dims={"height": 40}))


def test_names_stay_text(lab):
    start(lab, "lenet", core_count=4)
    name = "=cmd()<img src=x onerror=window.hit=1>"
    onnx.save(hostile_model().to_onnx(), lab.folder / f"{name}.onnx")
    lab.choose("wb-model", "From a file…")
    lab.type("wb-model", f"{name}.onnx")
    expect(lab.find(".wb-title b")).to_have_text(f"{name} on isaac")
    expect(lab.find(".ytick text")).to_contain_text([HOSTILE[-20:], "=cmd()"])
    lab.press("Pin")
    lab.press("Compare")
    lab.press("Plot")
    expect(lab.find(".legendtext").last).to_contain_text(name)
    lab.press("Export")
    assert pd.read_csv(lab.download("layers.csv"))["layer"].iloc[-1] == "'=cmd()"
    assert pd.read_csv(lab.download("result.csv"))["model"][0] == f"'{name}"
    assert lab.page.locator(".wb :is(img, script, a[href])").count() == 0
    assert lab.page.evaluate("window.hit") is None


def test_nothing_overflows_at_1280_by_720_in_either_theme(lab):
    def look():
        lab.settle(300)
        red = lab.card("latency_ms").evaluate(r"element => +getComputedStyle(element).color.match(/\d+/)[0]")
        return red > 128, lab.find("*").evaluate_all("all => all.map(each => each.getBoundingClientRect().toJSON())")

    lab.press("Compare")
    lab.settle()
    for count in reversed(range(lab.find("[data-action^=unpin]").count())):
        lab.find("[data-action^=unpin]").first.click()
        expect(lab.find("[data-action^=unpin]")).to_have_count(count)
    start(lab, "resnet18")
    lab.press("Pin")
    sweep(lab, "frame", 8, core_count="128, 256", crossbar_count="64, 96", crossbar_size="128, 256")
    finished(lab, 8)
    tabs = {
        "Design": [],
        "Why": ["Chip", "Timeline", "Memory", "Components"],
        "Workload": ["Counts", "Roofline", "Growth"],
        "Sweep": ["Front", "Parallel", "Importance", "Heat map", "Table"],
        "Compare": ["Plot", "Table"],
        "Export": [],
    }
    for tab, views in tabs.items():
        for words in tab, *views:
            lab.press(words)
            lab.settle(300)
            assert lab.page.evaluate(OVERFLOWING) == [], (tab, words)
    lab.press("Design")
    is_pale, places = look()
    lab.theme("Dark")
    assert not is_pale and look() == (True, places)  # a theme changes the colours, and moves nothing


def test_only_the_starter_cell_runs_by_itself(lab):
    """This is the cell of an earlier release's explorer.ipynb."""
    notebook = json.loads((lab.folder / "sweep.ipynb").read_text())
    stale = {"output_type": "stream", "name": "stdout", "text": "from an earlier day"}
    cell = {"cell_type": "code", "id": "only", "metadata": {}, "execution_count": 1, "outputs": [stale]}
    for name, more in ("other", "\nopen('ran', 'w')"), ("saved", ""):
        notebook["cells"] = [cell | {"source": f"import workbench as wb\n\nwb.Explorer(){more}"}]
        (lab.folder / f"{name}.ipynb").write_text(json.dumps(notebook))
        lab.command("docmanager:open", path=f"{name}.ipynb")
        expect(lab.page.locator(".jp-mod-current.lm-TabBar-tab")).to_contain_text(name)
    shows(lab, "resnet18")
    assert not (lab.folder / "ran").exists()
    lab.command("docmanager:open", path="explorer.ipynb")
