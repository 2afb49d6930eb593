"""Small files that rebuild faults of public models, against the values worked out for them."""

import csv
import warnings

import pytest

import workbench as wb

CHIPS = ("isaac", "systolic-64", "dgx-a100")
CUTS = {"nonzero.onnx": ["/Greater_4_out0"]}
FLAGS = {"if_flag.onnx": {"use_cache_branch": 1}}


def loaded(folder, row):
    dims = {name: int(size) for name, _, size in (pair.rpartition("=") for pair in row["dims"].split(";") if pair)}
    with warnings.catch_warnings(action="ignore"):
        name = row["file"]
        return wb.load_model(folder / name, dims=dims | FLAGS.get(name, {}), outputs=CUTS.get(name))


def faults_of(folder, row):
    model = loaded(folder, row)
    if row["macs"] and model.macs != int(row["macs"]):
        yield f"{model.macs} macs"
    for chip in CHIPS:
        fidelity = "verify" if row["check"] == "verify" and chip == "isaac" else "estimate"
        result = wb.evaluate(model, chip, mode="latency", fidelity=fidelity).metrics
        if result["status"] != "ok":
            yield f"on {chip}: {result['reason']}"
        elif row["like"]:
            control = wb.evaluate(folder / row["like"], chip, mode="latency").metrics
            if (ratio := result["latency_ms"] / control["latency_ms"]) > 2:
                yield f"on {chip}: {ratio:.2f} times the control's time"


@pytest.mark.filterwarnings("ignore::workbench.WorkbenchWarning")
def test_every_row_holds(shared):
    with (shared / "faults/expected.csv").open() as file:
        rows = list(csv.DictReader(file))
    found = {}
    for row in rows:
        try:
            found[row["file"]] = list(faults_of(shared / "faults", row))
        except wb.WorkbenchError as error:
            found[row["file"]] = [str(error)]
    assert len(rows) >= 30 and {name: faults for name, faults in found.items() if faults} == {}
