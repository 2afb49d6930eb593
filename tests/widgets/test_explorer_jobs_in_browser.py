"""Whole jobs in the explorer, with the slips that people make in them. One server and one page serve them all."""

import contextlib
import re
import shlex

import onnx
import pandas as pd
import pytest
from playwright.sync_api import expect

import workbench as wb
from tests.widgets.lab import opened
from tests.widgets.steps import OVERFLOWING, POINTS, finished, plotted, shows, start, sweep, varied
from workbench import cli
from workbench.core.units import quantity
from workbench.model import Builder
from workbench.storage.shipped import shipped_folder

pytestmark = pytest.mark.thorough
SMALL = {"core_count": "4, 16", "crossbar_count": "32", "crossbar_size": "128"}
OVERLAPPING = """ticks => ticks.map(tick => tick.getBoundingClientRect()).sort((a, b) => a.top - b.top)
    .filter((box, index, all) => index && box.top < all[index - 1].bottom - 0.5).length"""


@pytest.fixture(scope="module")
def lab(chromium, tmp_path_factory):
    with opened(tmp_path_factory.mktemp("jobs"), chromium) as lab:
        yield lab


def alert(lab):
    return lab.find(".wb-alert")


def open_stored(lab, name):
    lab.press("Design")
    lab.press("Sweep")
    lab.choose("wb-open", name)
    expect(lab.find(".wb-progress b")).to_have_text(name)


def store(lab, name, models, space, **settings):
    return wb.sweep(models, "isaac", space, out=lab.folder / "results" / name, progress=False, **settings)


def column(lab, number):
    return lab.find(f"tbody td:nth-child({number})")


def shell(line, cwd):
    program, *arguments = shlex.split(line)
    with contextlib.chdir(cwd), pytest.raises(SystemExit) as ending:
        cli.main(arguments)
    assert program == "workbench" and not ending.value.code


def test_the_page_shows_numba_at_work(lab):
    start(lab, "lenet")
    lab.execute(
        "import threading, workbench.evaluation as evaluation, workbench.core.jit as jit\n"
        "real, compiled = (jit.progress, evaluation.evaluate), threading.Event()\n"
        "jit.progress, evaluation.evaluate = lambda: (2, 5), lambda *a, **k: compiled.wait() and real[1](*a, **k)"
    )
    lab.type("wb-knob-core_count", 8)
    expect(lab.find(".wb-compiling")).to_contain_text("2 of at most 5 kernels")
    lab.execute("jit.progress, evaluation.evaluate = real; compiled.set()")
    shows(lab, "lenet", core_count=8)
    expect(lab.find(".wb-compiling")).to_have_count(0)


def test_a_message_stays_until_its_cause_is_gone(lab):
    start(lab, "lenet")
    lab.type("wb-knob-core_count", -1)
    expect(alert(lab)).to_contain_text("core_count must be")
    sweep(lab, "never", 2, **SMALL | {"core_count": "4, many"})
    expect(alert(lab)).to_contain_text("not many")
    for words in "Why", "Timeline", "Pin", "Export", "Sweep", "Start":
        lab.press(words)
    expect(alert(lab)).to_contain_text("not many")
    varied(lab, "crossbar_count").fill("64")
    lab.settle()
    expect(alert(lab)).to_contain_text(re.compile("not -1.*not many", re.DOTALL))
    varied(lab, "core_count").fill("4")
    expect(alert(lab)).not_to_contain_text("many")
    expect(alert(lab)).to_contain_text("not -1")
    lab.press("Design")
    lab.type("wb-knob-core_count", 8)
    expect(alert(lab)).to_have_count(0)


def test_the_last_good_sizes_return(lab):
    start(lab, "lenet")
    lab.type("wb-sizes", "batch=2")
    shows(lab, wb.load_model("lenet", batch=2))
    for text, words in ("batch=0", "batch must be"), ("batch=4, depth=3", "no dimension 'depth'"), ("4", "NAME=SIZE"):
        lab.type("wb-sizes", text)
        expect(alert(lab)).to_contain_text(words)
        expect(lab.field("Sizes")).to_have_value(text)
        shows(lab, wb.load_model("lenet", batch=2))
    lab.type("wb-knob-core_count", 8)
    shows(lab, wb.load_model("lenet", batch=2), core_count=8)
    expect(alert(lab)).to_have_count(0)
    lab.type("wb-sizes", "")
    shows(lab, "lenet", core_count=8)


def test_an_upload_asks_for_its_sizes_in_the_box_and_a_failed_verify_keeps_the_estimate(lab):
    start(lab, "lenet", core_count=8)
    net = Builder("free")
    proto = net.build(net.conv(net.input((3, 8, 8)), 8, 3)).to_onnx()
    for value, name in (proto.graph.input[0], "seq"), (proto.graph.output[0], "rows"):
        value.type.tensor_type.shape.dim[2].dim_param = name
    for weight in proto.graph.initializer:
        proto.graph.input.append(onnx.helper.make_tensor_value_info(weight.name, weight.data_type, weight.dims))
    proto.graph.ClearField("initializer")
    onnx.save(proto, path := lab.folder.parent / "free.onnx")
    lab.choose("wb-model", "From a file…")
    lab.page.locator(".wb-model input[type=file]").set_input_files(path)
    expect(alert(lab).locator("span")).to_have_text(
        "The model needs a size for 'seq'. Type it in the Sizes box: seq=128"
    )
    lab.type("wb-sizes", "seq=16")
    shows(lab, model := wb.load_model(path, dims={"seq": 16}), core_count=8)
    lab.type("wb-weights", "kernel")
    expect(alert(lab)).to_contain_text("The Weights box has 'kernel'")
    expect(lab.field("Weights")).to_have_value("kernel")
    lab.press("Verify")
    expect(alert(lab)).to_contain_text("Verify failed (unsupported): free has no weights")
    expect(lab.find(".wb-badge")).to_have_text("estimate")
    shows(lab, model, core_count=8)


@pytest.mark.filterwarnings("ignore:The batch is too small")
@pytest.mark.parametrize(
    ("preset", "knob", "memory", "view", "part"),
    [
        ("systolic-64", "input_buffer_bytes", "Buffers used", "Timeline", "Array"),
        ("dgx-a100", "local_memory_bytes", "Device memory", "Memory", "Device"),
    ],
)
def test_each_kind_has_its_own_words_and_sizes_have_units(lab, preset, knob, memory, view, part):
    start(lab, "cifar10_cnn", preset)
    expect(lab.find("[data-column=used_local_memory_bytes] .wb-card-label")).to_have_text(memory)
    for words in "Why", view, "Sweep":
        lab.press(words)
        lab.settle(300)
        if words == view:
            expect(plotted(lab)).to_contain_text(part)
        text = " ".join([*lab.find(":is(.wb-top, .wb-headline, .wb-main)").all_inner_texts()])
        text += " ".join(lab.find(".wb-rail :is(.wb-add, .wb-entries)").all_text_contents())
        assert not re.search(r"crossbar|\bcores?\b|simulate|refine", text, re.IGNORECASE), words
        assert not re.search(r"\d{5}", " ".join(field.input_value() for field in lab.find("input[type=text]").all()))
        assert lab.page.evaluate(OVERFLOWING) == [], words
    lab.press("Design")
    if part == "Device":
        lab.find(".jupyter-widget-Collapse-header").filter(has_text="Device").click()
    expect(lab.find(f".wb-knob-{knob} input")).to_have_value(re.compile(r"\d+ [KG]iB"))
    lab.type(f"wb-knob-{knob}", "1.5 mib")
    shows(lab, "cifar10_cnn", preset, **{knob: 3 << 19})
    expect(lab.find(f".wb-knob-{knob} input")).to_have_value("1.5 MiB")
    expect(lab.find(".wb-sentence")).not_to_contain_text("bytes")


def test_a_systolic_chip_shows_the_knobs_and_the_memory_of_its_rules(lab):
    start(lab, "cifar10_cnn", "edge-npu")
    lab.type("wb-knob-shared_memory_bytes", "2 MiB")
    shows(lab, "cifar10_cnn", "edge-npu", shared_memory_bytes=2**21)
    expect(lab.find(".wb-knob-input_buffer_bytes")).to_have_count(0)
    lab.press("Why")
    lab.press("Memory")
    expect(plotted(lab)).to_contain_text("Capacity 2 MiB")
    assert lab.page.evaluate(OVERFLOWING) == []
    lab.choose("wb-hardware", "systolic-64")
    expect(lab.find(".wb-knob-input_buffer_bytes")).to_have_count(1)
    expect(lab.find(".wb-knob-shared_memory_bytes")).to_have_count(0)


def test_names_of_layers_and_large_ratios_are_legible(lab):
    small = start(lab, "lenet", core_count=2)
    lab.press("Pin")
    large = start(lab, "resnet18", core_count=512)
    ratio = large.metrics["energy_pj"] / small.metrics["energy_pj"]
    assert ratio > 1000
    expect(lab.find("[data-column=energy_pj] .wb-change")).to_have_text(f"{ratio:,.0f}×")
    for tab in "Design", "Workload":
        lab.press(tab)
        lab.settle(300)  # or the tab before would answer
        expect(lab.find(".ytick text").first).to_have_text("conv1")
        lab.settle(300)
        assert lab.find(".ytick text").count() > 8 and lab.find(".ytick text").evaluate_all(OVERLAPPING) == 0


def test_a_knob_that_is_set_and_varied_exports_a_command_that_gives_the_same_rows(lab):
    start(lab, "lenet", core_count=8, crossbar_size=64)
    sweep(lab, "both", 2, **SMALL)
    finished(lab, 2)
    lab.press("Export")
    line = lab.find("section").filter(has_text="The sweep on the command line").locator("pre").inner_text()
    out = lab.folder / "results" / "both"
    rows = wb.load_sweep(out).results.drop(columns="compile_time_s")
    out.rename(out.with_name("first"))
    shell(line, lab.folder.parent)
    pd.testing.assert_frame_equal(wb.load_sweep(out).results.drop(columns="compile_time_s"), rows)


def test_a_double_click_starts_one_sweep_and_refine_shows_what_it_finds(lab):
    start(lab, "lenet")
    lab.press("Sweep")
    for name, values in SMALL.items():
        varied(lab, name).fill(values)
    lab.field("Folder").fill("")
    lab.find(".wb-primary").dblclick(delay=40)
    expect(lab.find(".wb-progress b")).to_have_text("lenet-isaac-1")
    finished(lab, 2)
    lab.find(".wb-progress").evaluate(
        "line => new MutationObserver(() => window.said += line.innerText).observe(line, { childList: true })"
    )
    lab.press("Refine")
    expect(lab.find(".wb-progress")).to_contain_text("simulated")
    assert "simulating 1 of" in lab.page.evaluate("window.said")
    (folder,) = (lab.folder / "results").glob("lenet-isaac-*")
    best = wb.load_sweep(folder).front.iloc[0]
    expect(lab.find("thead th").nth(5)).to_have_text("Latency, simulated")
    for number, name in (5, "latency_ms"), (6, "simulate_latency_ms"):
        expect(column(lab, number).first).to_have_text(quantity(name, best[name]))
    assert lab.page.evaluate(OVERFLOWING) == []


def test_each_of_two_models_has_its_own_best_and_rows_and_the_download_is_the_table_on_screen(lab):
    study = store(lab, "two", ["lenet", "cifar10_cnn"], {"core_count": [4, 40, 64], "crossbar_count": [16, 32]})
    ok = study.results.query("status == 'ok'")
    open_stored(lab, "two")
    lab.press("Table")
    for model, rows in ok.groupby("model"):
        best = lab.find(".wb-best button").filter(has_text=model)
        expect(best).to_contain_text(quantity("latency_ms", rows["latency_ms"].min()))
        trial = int(rows["trial"].iloc[-1])
        lab.find(f"tr[data-action='{trial} {study.models.index(model)}']").click()
        shows(lab, model, **study.point(trial))
        (other,) = set(study.models) - {model}
        expect(lab.find(".wb-more-models .wb-chip")).to_contain_text(other)
    lab.type("wb-filter", "lenet core_count >= 40")
    for _ in range(2):
        lab.find("thead th").filter(has_text="Area").click()
    wanted = study.results.query("model == 'lenet' and core_count >= 40").sort_values("area_mm2", ascending=False)
    expect(column(lab, 1)).to_have_text([str(trial) for trial in wanted["trial"]])

    lab.press("Compare")
    lab.find(".wb-choices li[data-action='sweep:two']").click()
    lab.press("Table")
    lab.field("Each sweep's best").select_option(label="Area")
    lab.type("wb-filter", "two")
    lab.find("th[data-action='sort:model']").click()
    smallest = wb.views.comparison_table({"two": study}, "area_mm2").sort_values("model")
    names = [f"two ({row.model}), trial {row.trial}" for row in smallest.itertuples()]
    expect(lab.find("thead th")).to_have_text(["", *names])
    lab.press("Export")
    table = pd.read_csv(lab.download("comparison.csv"))
    assert table["name"].tolist() == names
    for name in "area_mm2", "core_count", "crossbar_count", "adc_bits":
        assert table[name].tolist() == pytest.approx(smallest[name].tolist())


def test_a_stored_sweep_comes_back_with_its_name_form_and_total(lab):
    settings = {"objectives": {"latency_ms": "min", "used_core_count": "max"}, "sampler": "random", "seed": 3}
    space = {"core_count": "4:64", "local_memory_bytes": [65536, 131072]}
    out = lab.folder / "results" / "deep" / "er" / "half"
    study = wb.Study(
        ["cifar10_cnn", "lenet"], "puma", space, limits={"area_mm2": 80}, mode="throughput", out=out, **settings
    )
    study.run(6, progress=False, on_row=lambda _: study.stop())
    start(lab, "lenet")
    open_stored(lab, "deep/er/half")
    expect(lab.find(".wb-progress")).to_contain_text(f"{study.trial_count} of 6")
    expect(lab.find(".wb-title b")).to_have_text("cifar10_cnn on puma")
    for label, value in {"Trials": "6", "Sampler": "random", "Seed": "3", "Folder": "deep/er/half"}.items():
        expect(lab.field(label)).to_have_value(value)
    for label, value in {"Core count": "4:64", "Local memory": "64 KiB, 128 KiB", "area": "80"}.items():
        expect(varied(lab, label)).to_have_value(value)
    expect(lab.find(".wb-direction")).to_have_text(["min", "max"])
    expect(lab.find(".wb-more-models .wb-chip")).to_contain_text("lenet")
    lab.type("wb-trials", 0)
    expect(alert(lab)).to_contain_text("Trials must be")
    expect(lab.field("Trials")).to_have_value("6")
    lab.press("Resume")
    finished(lab, 6)
    lab.type("wb-trials", 7)
    lab.press("Start")  # which the folder accepts only if the form describes the same sweep
    finished(lab, 7)
    expect(alert(lab)).to_have_count(0)
    lab.press("Export")
    expect(lab.find(".wb-export")).to_contain_text("--objective used_core_count:max")


def test_the_sweep_of_the_readmes_command_is_listed(lab):
    shell("workbench sweep lenet --hw isaac --vary core_count=4,8 --out results/demo", lab.folder.parent)
    open_stored(lab, "../results/demo")
    finished(lab, 2)
    lab.press("Compare")
    lab.find(".wb-choices li").filter(has_text="../results/demo").click()
    lab.press("Plot")
    expect(lab.find(".legendtext").filter(has_text="../results/demo")).to_be_visible()


def test_a_point_of_a_simulated_sweep_shows_the_figures_of_its_row(lab):
    space = {"core_count": [8], "adc_bits": [6]}
    (row,) = store(
        lab, "noisy", "lenet", space, objectives=["latency_ms", "snr_db"], fidelity="simulate", seed=5
    ).results.to_dict("records")
    open_stored(lab, "noisy")
    lab.press("Front")
    expect(plotted(lab).locator(POINTS)).to_have_count(1)
    lab.settle()
    box = plotted(lab).locator(POINTS).bounding_box()
    lab.page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, steps=3)
    lab.settle()
    lab.page.mouse.down()
    lab.page.mouse.up()
    expect(lab.find(".wb-badge")).to_have_text("simulate")
    for name in "latency_ms", "energy_pj", "snr_db":
        expect(lab.card(name)).to_have_text(quantity(name, row[name]))
    assert lab.page.evaluate(OVERFLOWING) == []
    lab.press("Export")
    expect(lab.find(".wb-export")).to_contain_text("--fidelity simulate --seed 5 --snr")


def test_the_design_outlives_the_kernel_and_saving_leaves_the_notebook_as_it_was(lab):
    def run(command):
        lab.page.evaluate("name => jupyterapp.commands.execute(name).then(() => {})", command)

    start(lab, "lenet", core_count=12)
    run("docmanager:save")
    lab.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    run("notebook:run-cell-and-select-next")
    lab.type("wb-knob-crossbar_count", 48)
    shows(lab, "lenet", core_count=12, crossbar_count=48)
    lab.press("Why")
    lab.page.on("dialog", lambda dialog: dialog.accept())
    lab.page.reload()
    shows(lab, "lenet", core_count=12, crossbar_count=48)
    expect(lab.find(".wb-tabs .mod-active")).to_have_text("Why")  # so it is the same explorer, and not a second one
    expect(lab.find(".heatmap-label").first).to_be_visible()
    run("notebook:run-cell-and-select-next")
    run("docmanager:save")
    assert (lab.folder / "explorer.ipynb").read_bytes() == (shipped_folder("notebooks") / "explorer.ipynb").read_bytes()
