"""On seeded random models and designs, we double the first `field` that
[`result.explain()`](../results.md#what-takes-the-time) names, and evaluate again from the start.
"""

import itertools
import warnings
from typing import NamedTuple

import numpy as np

import workbench as wb
from benchmarks._designs import FAMILIES, pick, random_design, random_model, random_systolic_design
from benchmarks._tables import table

DESIGNS = 100
SYSTOLIC_FIELDS = {
    **dict.fromkeys(("array_rows", "array_columns"), (8, 16, 32, 64, 128)),
    **dict.fromkeys((f"{name}_port_bits" for name in ("input", "weight", "output", "vector")), (16, 64, 256, 1024)),
    **dict.fromkeys((f"{name}_buffer_bytes" for name in ("input", "weight", "output")), (2**15, 2**17, 2**20)),
    "fusion": (False, True),
}
CLUSTER_FIELDS = {
    "node_count": (1, 2, 4, 8),
    "devices_per_node": (1, 2, 4, 8),
    "pipeline_stages": (1, 1, 2),
    "accumulation_steps": (1, 2, 4),
    "network_gb_s": (1.25, 12.5, 100),
    "device_link_gb_s": (4, 32, 300),
}


class Outcome(NamedTuple):
    field: str | None
    ratio: float  # of the time with that field doubled
    agrees: bool


def _changed(rng, presets, fields):
    drawn = {name: pick(rng, values) for name, values in fields.items() if rng.random() < 0.6}
    return wb.load_hardware(pick(rng, presets), **drawn)


def draw(kind, seed, scales=(1, 1, 2, 4)):
    """A model and hardware. `kind` is `npu`, `systolic` for SimDIT's rules, `cluster`, or a crossbar chip's rules."""
    if kind == "npu":
        return random_systolic_design(seed, scales)
    if kind not in ("systolic", "cluster"):
        design = random_design(seed, kind, scales)
        return design.model, design.chip()
    rng = np.random.default_rng(seed)
    model = random_model(rng, list(FAMILIES)[seed % len(FAMILIES)], pick(rng, scales))
    if kind == "systolic":
        return model, _changed(rng, ("systolic-16", "systolic-64"), SYSTOLIC_FIELDS)
    presets = ("dgx-a100", "dgx1-v100", "dgx1-p100")
    # At a preset's own `launch_us`, such small models do little but launch kernels.
    chip = _changed(rng, presets, CLUSTER_FIELDS).replace(launch_us=pick(rng, (0, 0.5, 5)))
    return model.with_batch(pick(rng, (64, 512, 4096))), chip


def outcomes(kind, mode, first_seed=0, **drawing):
    """Without end, for each design that fits."""
    for seed in itertools.count(first_seed):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", wb.WorkbenchWarning)
            model, chip = draw(kind, seed, **drawing)
            if (result := wb.evaluate(model, chip, mode=mode)).status != "ok":
                continue
            explained, ratio = result.explain(), 1.0
            if field := next(iter(explained["field"].dropna()), None):
                doubled = wb.evaluate(model, chip.replace(**{field: 2 * getattr(chip, field)}), mode=mode)
                ratio = result.metrics["throughput_samples_s"] / (doubled.metrics["throughput_samples_s"] or 1e-30)
        resource = explained.groupby("resource")["share"].sum().idxmax()
        # The column has one name for transfers, within a core or between two.
        named = result.metrics["bottleneck"].partition(" in ")[0].replace("data transfers", "network")
        yield Outcome(field, ratio, named == resource)


def promise():
    """The change has *helped* if the latency, or in throughput mode the interval, is at least 3% shorter. The last
    column counts the designs whose `bottleneck` names the resource with the largest total share.

    On systolic chips and clusters a field is tried before it is named, so those rows only check that the trial is
    faithful. On a crossbar chip it is a prediction from the critical path, and the mapper may choose differently on the
    changed chip.
    """
    crossbars = itertools.product(("physical", "pimsim-nn"), ("latency", "throughput"))
    rows = []
    arrays = itertools.product(("npu", "systolic"), ("latency", "training"))
    names = {"npu": "Systolic, `physical` rules", "systolic": "Systolic, `simdit` rules", "cluster": "Cluster"}
    for kind, mode in (*crossbars, *arrays, ("cluster", "training")):
        found = list(itertools.islice(outcomes(kind, mode), DESIGNS))
        ratios = np.array([each.ratio for each in found if each.field])
        name = names.get(kind, f"Crossbar, `{kind}` rules")
        helped = f"{np.mean(ratios <= 0.97):.0%}", f"{1 - np.median(ratios):.0%}"
        rows.append([name, f"`{mode}`", len(found), len(ratios), *helped, sum(each.agrees for each in found)])
    header = "Hardware", "Mode", "Designs", "With a field", "Of those, helped", "Median saving", "`bottleneck` agrees"
    return table(header, rows)


TABLES = (promise,)
