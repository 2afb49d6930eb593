"""What the browser tests do to the explorer, and how they look at it."""

from playwright.sync_api import expect

import workbench as wb
from tests.widgets.lab import PATIENCE_MS
from workbench.core.units import quantity

expect.set_options(timeout=PATIENCE_MS / 2)

POINTS = ".scatterlayer .point"
# What sticks out of the explorer, is cut off or makes the notebook scroll. Lists that scroll by design may be long.
OVERFLOWING = """() => {
    const root = document.querySelector(".wb"), frame = root.getBoundingClientRect();
    const page = root.closest(".jp-WindowedPanel-outer").getBoundingClientRect();
    const faults = frame.right > page.right || frame.bottom > page.bottom ? ["the frame"] : [];
    for (const element of root.querySelectorAll("div, button, select, input, table, .main-svg > g text")) {
        const box = element.getBoundingClientRect();
        if (!box.width || !element.checkVisibility() || element.closest(".legend, .modebar, .noUi-origin")) continue;
        const scrolls = element.parentElement.closest(".wb-rail, .wb-table, .wb-export");
        const outside = box.left < frame.left - 1 || box.right > frame.right + 1;
        const cut = element.matches(".wb-card > div, .wb-rail, .wb-table, .wb-export, .wb-top, button");
        const below = !scrolls && box.bottom > frame.bottom + 1;
        if (outside || below || (cut && element.scrollWidth > element.clientWidth + 1))
            faults.push(element.outerHTML.slice(0, 120));
    }
    return faults;
}"""


def shows(lab, model, preset="isaac", fidelity="estimate", **fields):
    """Wait for the page to show the numbers that the library gives for this design."""
    result = wb.evaluate(model, wb.load_hardware(preset, **fields), fidelity=fidelity)
    for column in "latency_ms", "energy_pj", "area_mm2", "used_local_memory_bytes":
        expect(lab.card(column)).to_have_text(quantity(column, result.metrics[column]))
    return result


def start(lab, model, preset="isaac", **fields):
    """In one move: going through the controls would evaluate and draw each design on the way."""
    lab.execute(
        "from workbench.widgets.state.design import Design\n"
        f"Out[1]._session.change(Design.of({model!r}, {preset!r}).with_knobs(**{fields!r}))"
    )
    lab.press("Design")
    expect(lab.find(".wb-title b")).to_have_text(f"{model} on {preset}")
    return shows(lab, model, preset, **fields)


def plotted(lab):
    return lab.find(".js-plotly-plot")


def sweep(lab, name, trials, **space):
    lab.press("Sweep")
    for label, values in space.items():
        varied(lab, label).fill(values)
    lab.type("wb-trials", trials)
    lab.field("Folder").fill(name)
    lab.press("Front")
    lab.press("Start")


def varied(lab, label):
    return lab.find(".wb-entry").filter(has_text=label.replace("_", " ")).locator("input")


def finished(lab, trials):
    expect(lab.find(".wb-progress")).to_contain_text(f"{trials} trials")
    expect(lab.find(".wb-primary")).to_be_enabled()
